"""`run` and `status`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from sweeps.cli.jobs import submit
from sweeps.cli.options import RUNS, Changes, Data, Folder, Json, Runs, SweepName
from uqtrain.errors import InputError

if TYPE_CHECKING:
    from sweeps.definition.sweep_file import Sweep


def run(
    sweep: SweepName,
    runs: Runs = RUNS,
    data: Data = None,
    changes: Changes = None,
    address: Annotated[
        str | None, Option(help="A Ray cluster: HOST:PORT or auto. With --detach, its dashboard.")
    ] = None,
    detach: Annotated[bool, Option("--detach", help="Submit it as a Ray job, and return at once.")] = False,
    upload: Annotated[
        Literal["data", "features", "nothing"],
        Option(help="With --detach, send the data, the images' features, or nothing if the head has the data."),
    ] = "data",
) -> None:
    """Run, resume or extend a sweep."""
    if upload != "data" and not detach:
        raise InputError("--upload goes with --detach.")
    from sweeps.environment import require_unix
    from sweeps.stopping import ending_on_signals

    require_unix()
    with ending_on_signals("Interrupted. What was finished is stored: run the same command to resume."):
        from sweeps.definition.sweep_file import load_sweep

        definition = load_sweep(sweep, data=data, changes=changes or ())
        if detach:
            submit(definition, address, upload)
        else:
            _run_attached(definition, runs, address)


def _run_attached(sweep: "Sweep", runs: Path, address: str | None) -> None:
    from sweeps.display import Display
    from sweeps.runner import require_finished, run_sweep

    with Display() as display:
        results = run_sweep(sweep, runs, display, address=address)

    from sweeps.api import StoredSweep
    from sweeps.cli.printing import print_verdict

    if results.trained():
        print_verdict(StoredSweep(results)._verdict())
        folder, elsewhere = results.folder.shown, "" if runs == RUNS else f" --runs {shlex.quote(str(runs))}"
        print(f"\nNext:\n  uqsweep report {folder}\n  uqsweep ui{elsewhere}\n  uqsweep export {folder} --out model")
    require_finished(results)


def status(folder: Folder, as_json: Json = False) -> None:
    """Show how far a sweep has come, while it runs or afterwards."""
    from sweeps.cli.printing import print_json
    from sweeps.evaluation.results import Results
    from sweeps.search.progress import ProgressMeter, describe_progress
    from sweeps.store.folder import SweepFolder

    results = Results(SweepFolder(folder))
    running = results.folder.is_running()
    progress = (running and results.folder.read_progress()) or ProgressMeter(results).read()
    states = Counter(results.state(config) for config in results.configurations)
    has_crashed = any(config.stopped == "crashed" for config in results.wanted())  # The next run tries those again.
    state = (
        "running" if running else "finished" if progress.settled == progress.trials and not has_crashed else "stopped"
    )
    seeds = sum(len(results.stored_seeds(config)) for config in results.configurations)
    if as_json:
        counts = {
            "configurations": dict(states),
            "seeds_stored": seeds,
            "damaged": list(map(str, results.damaged)),
        }
        return print_json({"name": results.spec.name, "state": state, **progress.model_dump(), **counts})
    print(f"{results.spec.name}: {state}, {describe_progress(progress)}.")
    print(", ".join([*(f"{n} {name.replace('_', ' ')}" for name, n in states.items()), f"{seeds:,} seeds stored."]))
    lines = [f"Best so far: {progress.best}"] if progress.best else []
    lines += [f"Failed: {results.name(c)}. {c.cause}" for c in results.configurations if c.failed]
    lines += [f"Damaged: {path}" for path in results.damaged]
    if state == "stopped":
        lines.append("The command that started it resumes it.")
    return print(*lines, sep="\n")

"""Bringing MLflow in line with a sweep folder. It can be stopped anywhere and done again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from sweeps.evaluation.results import Results
from sweeps.report import freshness
from sweeps.report.brief import Brief
from sweeps.selection.checks import Checks
from sweeps.selection.choice import choose
from sweeps.selection.criteria import Criteria
from sweeps.selection.verdict import Verdict
from sweeps.store.folder import SweepFolder
from sweeps.tracking.address import TrackingAddress
from sweeps.tracking.client import BrokenStoreError, connect, patiently, using_mlflow
from sweeps.tracking.contents import RunContents
from sweeps.tracking.descriptions import above_the_runs
from sweeps.tracking.embedded import repair
from sweeps.tracking.experiments import describe_experiment, experiment_of
from sweeps.tracking.parameters import varied_settings
from sweeps.tracking.runs import Runs
from sweeps.tracking.versions import link_versions
from sweeps.tracking.view import Eligibility, eligibilities, save_view
from sweeps.tracking.writing import Report, write_run
from uqtrain.errors import InputError

_LEADERS, _LEADERS_SO_FAR = 20, 5  # While a large sweep runs, most that lead are soon overtaken.
_RUNNING = "The sweep is running. The order is provisional, and there is no winner yet."
_NO_FIGURES = "No configuration has results."
_DUPLICATE = Eligibility(None, "no: an earlier run has this configuration")


def address_of(folder: SweepFolder, uri: str | None = None) -> TrackingAddress:
    """The sweep's own store, or `uri`."""
    return TrackingAddress.choose(folder.path.resolve().parent, uri or folder.read_manifest().spec.tracking.uri)


def stays_here(folder: SweepFolder) -> bool:
    """Whether the sweep's store is the one in its runs folder."""
    try:
        return address_of(folder).is_embedded
    except InputError:
        return False


def sync_folder(
    folder: SweepFolder, uri: str | None = None, *, repair_first: bool = False, known: Results | None = None
) -> str:
    """Returns what was done, in words."""
    address = address_of(folder, uri)
    lines = _repair_store(address, folder) if repair_first else []
    runs = sync(folder, address, final=not folder.is_running(), read=partial(_known_if_current, known))
    return "\n".join([*lines, f"{address} has {runs} runs of this sweep."])


def _known_if_current(known: Results | None, folder: SweepFolder) -> Results:
    results = Results(folder)
    if known and (known.manifest, known.configurations) == (results.manifest, results.configurations):
        return known if freshness.state_digest(known) == freshness.state_digest(results) else results
    return results


def prepare(path: Path, address: TrackingAddress) -> None:
    with connect(address) as client, FileLock(path / "sync.lock"):
        experiment_of(client, address, SweepFolder(path))


def sync(
    folder: SweepFolder,
    address: TrackingAddress,
    *,
    final: bool = True,
    read: Callable[[SweepFolder], Results] = Results,
) -> int:
    """Return the number of runs. Unless `final`, there is no winner and only settled configurations get a run.

    `read` gives the folder's present results. It may reuse earlier ones, whose figures need not be computed again.
    """
    folder.read_manifest()
    with _naming_the_cure(folder), connect(address) as client, FileLock(folder.path / "sync.lock"):
        results = read(folder)
        criteria, checks, varied = Criteria.current(results), Checks.of(results), varied_settings(results)
        choice = choose(results, criteria) if results.trained() else None
        first, places = choice.winner.config if choice else None, eligibilities(results, choice)
        if final:
            freshness.refresh(results)
        report = Report(freshness.state_digest(results), freshness.current_page(results))
        verdict = Verdict.of(choice) if final and choice else None
        won = verdict if choice and choice.meets_requirements else None
        summary = above_the_runs(Brief.of(verdict)) if verdict else _NO_FIGURES if final else _RUNNING

        experiment = patiently(lambda _: experiment_of(client, address, folder))
        patiently(lambda _: save_view(client, experiment, results.manifest, criteria, varied))
        patiently(lambda _: describe_experiment(client, experiment, summary))
        runs = Runs(client, experiment, address.embedded_file if address.is_embedded else None)
        stored = runs.by_config()

        def write(contents: RunContents, is_repeat: bool) -> None:
            config = contents.config
            if is_repeat:
                stored.update(runs.by_config())
            if config.id not in stored:
                stored[config.id] = [runs.create(config.id)]
            run, *duplicates = stored[config.id]
            if run.is_deleted:  # A new one would lack its notes and models, and be a second winner once it is restored.
                runs.restore(run)
            write_run(runs, run, contents, report if config is first else None, final=final)
            for duplicate in duplicates:
                write_run(runs, duplicate, replace(contents, eligibility=_DUPLICATE, won=None), None, final=final)

        leaders = _LEADERS if final or results.manifest.trials <= _LEADERS else _LEADERS_SO_FAR
        # MLflow's own order is newest first, so the best are made last.
        for config in sorted(results.configurations, key=lambda config: places[config.id].order, reverse=True):
            is_settled = results.state(config) != "waiting"
            if is_settled or config.id in stored or (final and results.seeds(config)):
                place, own = places[config.id], won if config is first else None
                leads = place.order <= leaders
                patiently(partial(write, RunContents(results.of(config), criteria, place, leads, own, checks, varied)))
        if final and address.is_database:  # An earlier release left the links out, and so may a kill.
            link_versions(client, experiment)
        return len(stored)


def _repair_store(address: TrackingAddress, folder: SweepFolder) -> list[str]:
    """Upgrade or replace the embedded store, and sync the other sweeps beside this one to it."""
    if not address.is_embedded:
        address = TrackingAddress.embedded(address.artifacts.parent)  # `ui` shows every sweep from there.
    lines = []
    if address.embedded_file.exists():
        with using_mlflow(address), FileLock(address.lock_file):
            kept, is_upgraded = repair(address.embedded_file)
        lines.append(
            f"The store was upgraded with all that it held. The old one is kept as {kept}."
            if is_upgraded
            else f"The store was built anew from the sweeps' folders. What you added in MLflow's pages stays in {kept}."
        )
    for manifest in sorted(address.artifacts.parent.glob("*/sweep.json")):
        other = SweepFolder(manifest.parent)
        try:
            if not other.path.samefile(folder.path) and other.read_manifest().spec.tracking.uri is None:
                lines.append(f"{other.path.name}: {sync(other, address, final=not other.is_running())} runs.")
        except InputError as error:
            lines.append(f"{other.path.name} was left out: {error}")
    return lines


@contextmanager
def _naming_the_cure(folder: SweepFolder) -> Iterator[None]:
    try:
        yield
    except BrokenStoreError as error:
        raise BrokenStoreError(
            f"{error} No result is lost. To mend it, run `uqsweep sync {folder.shown} --repair`."
        ) from None

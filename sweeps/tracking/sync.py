"""Bringing MLflow in line with a sweep folder. It can be stopped anywhere and done again."""

import math
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from sweeps.evaluation.results import Results
from sweeps.selection.choice import choose
from sweeps.selection.criteria import Criteria
from sweeps.store.folder import SweepFolder
from sweeps.tracking.address import TrackingAddress
from sweeps.tracking.client import BrokenStoreError, connect, patiently, using_mlflow
from sweeps.tracking.contents import RunContents, Series
from sweeps.tracking.embedded import has_known_tables, repair, replace_history
from sweeps.tracking.experiments import experiment_of
from uqtrain.errors import InputError

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

__all__ = ["prepare", "sync", "sync_folder"]

_STAMP = "uqsweep.synced"  # Set last, so that a run that was cut off in the middle is done again.
_OPTIONAL_TAGS = ("winner", "cause", "baseline", "warnings", "data.positive_guessed")
_STATUS = {
    "finished": "FINISHED",
    "raced_out": "FINISHED",
    "failed": "FAILED",
    "waiting": "KILLED",
    "retired": "KILLED",
}


def sync_folder(folder: SweepFolder, uri: str | None = None, *, repair_first: bool = False) -> str:
    """Sync to the sweep's own store, or to `uri`. Returns what was done, in words."""
    address = TrackingAddress.choose(folder.path.resolve().parent, uri or folder.read_manifest().spec.tracking.uri)
    lines = _repair_store(address, folder) if repair_first else []
    runs = sync(folder, address, final=not folder.is_running())
    return "\n".join([*lines, f"{address} has {runs} runs of this sweep."])


def prepare(path: Path, address: TrackingAddress) -> None:
    with connect(address) as client, FileLock(path / "sync.lock"):
        experiment_of(client, address, SweepFolder(path))


def sync(folder: SweepFolder, address: TrackingAddress, *, final: bool = True) -> int:
    """Returns the number of runs. Unless `final`, there is no winner and only settled configurations count."""
    folder.read_manifest()
    with _naming_the_cure(folder), connect(address) as client, FileLock(folder.path / "sync.lock"):
        results = Results(folder)
        experiment = patiently(lambda _: experiment_of(client, address, folder))
        runs = _runs_by_config(client, experiment)
        criteria, checks = Criteria.current(results), folder.read_checks()
        choice = choose(results, criteria) if final and results.trained() else None
        winner = choice.winner.config if choice and choice.meets_requirements else None

        def write(contents: RunContents, is_repeat: bool) -> None:
            if is_repeat:
                runs.update(_runs_by_config(client, experiment))
            if contents.config.id not in runs:
                runs[contents.config.id] = client.create_run(experiment, tags=contents.tags())
            _RunWriter(client, address, runs[contents.config.id]).write(contents)

        for config in results.configurations:
            is_settled = results.state(config) != "waiting"
            if is_settled or (final and (results.seeds(config) or config.id in runs)):
                patiently(
                    partial(
                        write, RunContents(results.of(config), criteria, choice if config is winner else None, checks)
                    )
                )
        if choice and (page := folder.report / "index.html").is_file():
            client.log_artifact(runs[choice.winner.config.id].info.run_id, str(page), "report")
        return len(runs)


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
            f"{error} No result is lost. To mend it, run: uqsweep sync {folder.shown} --repair"
        ) from None


def _runs_by_config(client: "MlflowClient", experiment: str) -> dict[str, "Run"]:
    runs: dict[str, Run] = {}
    token = None
    while True:
        page = client.search_runs([experiment], page_token=token)
        runs |= {run.data.tags["config_id"]: run for run in page if "config_id" in run.data.tags}
        if not (token := page.token):
            return runs


class _RunWriter:
    def __init__(self, client: "MlflowClient", address: TrackingAddress, run: "Run") -> None:
        self._client, self._address, self._run, self._id = client, address, run, run.info.run_id

    def write(self, contents: RunContents) -> None:
        from mlflow.entities import Param, RunTag

        client, stored, wanted = self._client, self._run.data.tags, contents.tags()
        stamp = contents.stamp
        if stored.get(_STAMP) != stamp:
            if _STAMP in stored:
                client.delete_tag(self._id, _STAMP)
            test_keys = {key for key in self._run.data.metrics if key.startswith(("test.", "outside.", "stress."))}
            is_new = not stored.get(_STAMP, "").startswith(contents.digest)
            if is_new:
                client.log_batch(self._id, params=[Param(*item) for item in contents.params().items()])
                self._replace(self._run.data.metrics.keys() - test_keys, contents.validation_series())
            with tempfile.TemporaryDirectory() as files:
                if is_new:
                    contents.write_charts(Path(files))
                contents.write_summary(Path(files))
                client.log_artifacts(self._id, files)
            self._replace(test_keys, contents.test_series())
        # So that the duration which the UI shows is the training's.
        ending = _STATUS[wanted["state"]], self._run.info.start_time + int(1000 * contents.training_seconds)
        if (self._run.info.status, self._run.info.end_time) != ending:
            client.set_terminated(self._id, *ending)
        for key in _OPTIONAL_TAGS:
            if key in stored and key not in wanted:
                client.delete_tag(self._id, key)
        if changed := [RunTag(k, v) for k, v in (wanted | {_STAMP: stamp}).items() if stored.get(k) != v]:
            client.log_batch(self._id, tags=changed)

    def _replace(self, keys: Collection[str], series: Series) -> None:
        """Make these the run's values. A server cannot forget one, so there the latest stands for it."""
        from mlflow.entities import Metric

        stored_keys, now = {key for key in keys if _is_ours(key)}, int(time.time() * 1000)
        if self._address.is_embedded and has_known_tables(self._address.embedded_file):
            earlier = [(key, values[:-1]) for key, values in series.items() if len(values) > 1]
            replace_history(self._address.embedded_file, self._id, {*stored_keys, *series}, earlier, now)
            points = {(key, len(values) - 1): values[-1] for key, values in series.items()}
        else:
            points = {(key, step): value for key, values in series.items() for step, value in enumerate(values)}
            with_steps = {key for key in stored_keys if key.startswith(("seed.", "loss.", "stress."))}
            history = (m for key in with_steps for m in self._client.get_metric_history(self._id, key))
            latest = {(m.key, m.step): m.value for m in sorted(history, key=lambda m: m.timestamp)}
            latest |= {(key, 0): self._run.data.metrics[key] for key in stored_keys - with_steps}
            points = dict.fromkeys(latest, math.nan) | points
            points = {at: v for at, v in points.items() if at not in latest or not _same(latest[at], v)}
        self._client.log_batch(self._id, [Metric(key, float(v), now, step) for (key, step), v in points.items()])


def _is_ours(key: str) -> bool:
    return key.partition(".")[0] in {"val", "test", "seed", "loss", "threshold", "seeds", "cut", "outside", "stress"}


def _same(one: float, other: float) -> bool:
    return math.isclose(one, other) or (math.isnan(one) and math.isnan(other))

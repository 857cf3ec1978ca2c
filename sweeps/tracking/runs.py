"""Reading and changing an experiment's runs through MLflow's client."""

import math
import shutil
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import url2pathname

from sweeps.tracking.tables import erase_metrics

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

Series = dict[str, dict[int, float]]  # Each metric's values, by step.

_WITH_STEPS = ("seed.", "loss.", "stress.")


@dataclass(frozen=True)
class StoredRun:
    """`ending` is its status and end time, and `metrics` are the latest values."""

    id: str
    artifact_uri: str
    start_time: int
    ending: tuple[str, int | None]
    params: dict[str, str]
    tags: dict[str, str]
    metrics: dict[str, float]
    is_deleted: bool


@dataclass(frozen=True)
class Change:
    """A tag of None is removed. The stored metrics in `erased` go, and `series` come."""

    params: Mapping[str, str] = field(default_factory=dict)
    tags: Mapping[str, str | None] = field(default_factory=dict)
    erased: Collection[str] = ()
    series: Series = field(default_factory=dict)
    ending: tuple[str, int] | None = None


class Runs:
    def __init__(self, client: "MlflowClient", experiment: str, embedded_file: Path | None) -> None:
        self._client, self._experiment, self._embedded_file = client, experiment, embedded_file

    def by_config(self) -> dict[str, list[StoredRun]]:
        """Return each configuration's own run, which may have been deleted, and then any others that are active.

        An earlier release made a second run when one was deleted, and the first may have been restored since.
        """
        from mlflow.entities import ViewType

        pages = [self._client.search_runs([self._experiment], run_view_type=ViewType.ALL)]
        while token := pages[-1].token:
            pages.append(self._client.search_runs([self._experiment], run_view_type=ViewType.ALL, page_token=token))
        ours = [_stored(run) for page in pages for run in page if "config_id" in run.data.tags]
        runs: dict[str, list[StoredRun]] = {}
        for run in sorted(ours, key=lambda run: (run.is_deleted, run.start_time)):
            if not (run.is_deleted and run.tags["config_id"] in runs):
                runs.setdefault(run.tags["config_id"], []).append(run)
        return runs

    def create(self, config_id: str) -> StoredRun:
        return _stored(self._client.create_run(self._experiment, tags={"config_id": config_id}, run_name=config_id))

    def tags_now(self, run: StoredRun) -> dict[str, str]:
        return self._client.get_run(run.id).data.tags

    def restore(self, run: StoredRun) -> None:
        self._client.restore_run(run.id)

    def apply(self, run: StoredRun, change: Change) -> None:
        """Tags are set last, so that they can vouch for the rest."""
        from mlflow.entities import Metric, Param, RunTag

        if change.erased and self._embedded_file and erase_metrics(self._embedded_file, run.id, change.erased):
            change = replace(change, erased=())
        now = int(time.time() * 1000)
        metrics = [Metric(key, value, now, step) for (key, step), value in self._new_points(run, change).items()]
        params = [Param(*item) for item in change.params.items()]
        if metrics or params:
            self._client.log_batch(run.id, metrics, params)
        if change.ending:
            self._client.set_terminated(run.id, *change.ending)
        for key in [key for key, value in change.tags.items() if value is None]:
            self._client.delete_tag(run.id, key)
        if tags := [RunTag(key, value) for key, value in change.tags.items() if value is not None]:
            self._client.log_batch(run.id, tags=tags)

    def add_files(self, run: StoredRun, folder: Path) -> None:
        self._client.log_artifacts(run.id, str(folder))

    def remove_files(self, run: StoredRun, names: Collection[str]) -> None:
        if run.artifact_uri.startswith("file:"):  # MLflow would decode the path twice, and miss one with a % or a ?.
            for path in (Path(url2pathname(urlsplit(run.artifact_uri).path), name) for name in names):
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            return
        try:
            from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
        except ImportError:
            return  # The client cannot delete, so without this private name the files stay.
        files = get_artifact_repository(run.artifact_uri, self._client.tracking_uri)
        for file in files.list_artifacts():
            if file.path in names:
                files.delete_artifacts(file.path)

    def _new_points(self, run: StoredRun, change: Change) -> dict[tuple[str, int], float]:
        """The client cannot erase a value, so NaN is logged over it."""
        with_steps = {key for key in change.erased if key.startswith(_WITH_STEPS)}
        history = (point for key in with_steps for point in self._client.get_metric_history(run.id, key))
        stored = {(point.key, point.step): point.value for point in sorted(history, key=lambda point: point.timestamp)}
        stored |= {(key, 0): run.metrics[key] for key in change.erased if key not in with_steps}
        wanted = {(key, step): value for key, values in change.series.items() for step, value in values.items()}
        wanted |= {at: math.nan for at in stored if at not in wanted}
        return {at: value for at, value in wanted.items() if at not in stored or not _is_same(stored[at], value)}


def _is_same(one: float, other: float) -> bool:
    return math.isclose(one, other) or (math.isnan(one) and math.isnan(other))


def _stored(run: "Run") -> StoredRun:
    info, data = run.info, run.data
    ending, is_deleted = (info.status, info.end_time), info.lifecycle_stage != "active"
    return StoredRun(
        info.run_id, info.artifact_uri, info.start_time, ending, data.params, data.tags, data.metrics, is_deleted
    )

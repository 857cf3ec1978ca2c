"""The embedded store's runs, read and changed in SQL. MLflow's client takes ten times as long, and cannot erase.

This is the one use of MLflow's tables.
"""

import math
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sweeps.tracking.runs import Change, Runs, StoredRun

if TYPE_CHECKING:
    from mlflow import MlflowClient

__all__ = ["EmbeddedRuns", "has_known_tables"]

_METRIC = ("run_uuid", "key", "timestamp", "step", "value", "is_nan")
_PAIR = ("run_uuid", "key", "value")
_FILLED = {"metrics": _METRIC, "latest_metrics": _METRIC, "params": _PAIR, "tags": _PAIR}
_OF_RUNS = {"run_uuid", "name", "artifact_uri", "start_time", "status", "end_time", "experiment_id", "lifecycle_stage"}
_MOST = sys.float_info.max  # MLflow stores an infinity as this.


class EmbeddedRuns(Runs):
    def __init__(self, client: "MlflowClient", experiment: str, file: Path) -> None:
        super().__init__(client, experiment)
        self._file = file

    def by_config(self) -> dict[str, StoredRun]:
        def rows(columns: str, table: str = "") -> sqlite3.Cursor:
            joined = f"JOIN {table} USING (run_uuid)" if table else ""
            ours = "experiment_id = ? AND lifecycle_stage = 'active'"
            return store.execute(f"SELECT run_uuid, {columns} FROM runs {joined} WHERE {ours}", [self._experiment])

        with _transaction(self._file) as store:
            runs = {
                run_id: StoredRun(run_id, artifacts, start, (status, end))
                for run_id, artifacts, start, status, end in rows("artifact_uri, start_time, status, end_time")
            }
            for run_id, key, value in rows("key, value", "tags"):
                runs[run_id].tags[key] = value
            for run_id, key, value, is_nan in rows("key, value, is_nan", "latest_metrics"):
                runs[run_id].metrics[key] = math.nan if is_nan else value
        return {run.tags["config_id"]: run for run in runs.values() if "config_id" in run.tags}

    def apply(self, run: StoredRun, change: Change) -> None:
        now = int(time.time() * 1000)

        def point(key: str, step: int, value: float) -> tuple[object, ...]:
            if math.isfinite(value):
                return run.id, key, now, step, value, 0
            return run.id, key, now, step, *((0, 1) if math.isnan(value) else (math.copysign(_MOST, value), 0))

        erased, series = [(run.id, key) for key in change.erased], change.series.items()
        gone = {"metrics": erased, "latest_metrics": erased}
        gone["tags"] = [(run.id, key) for key, value in change.tags.items() if value is None]
        new = {
            "metrics": [point(key, *at) for key, values in series for at in values.items()],
            "latest_metrics": [point(key, *max(values.items())) for key, values in series if values],
            "params": [(run.id, *item) for item in change.params.items()],
            "tags": [(run.id, key, value) for key, value in change.tags.items() if value is not None],
        }
        with _transaction(self._file, "IMMEDIATE") as store:
            for table, keys in gone.items():
                store.executemany(f"DELETE FROM {table} WHERE run_uuid = ? AND key = ?", keys)
            for table, columns in _FILLED.items():
                marks = ", ".join("?" * len(columns))
                store.executemany(f"REPLACE INTO {table} ({', '.join(columns)}) VALUES ({marks})", new[table])
            if name := change.tags.get("mlflow.runName"):
                store.execute("UPDATE runs SET name = ? WHERE run_uuid = ?", [name, run.id])
            if change.ending:
                store.execute("UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?", [*change.ending, run.id])


def has_known_tables(file: Path) -> bool:
    """Whether `EmbeddedRuns` may be used. If another MLflow has other tables, its client serves instead."""
    with _transaction(file) as store:
        found = {
            table: {row[1] for row in store.execute(f"PRAGMA table_info({table})")} for table in [*_FILLED, "runs"]
        }
    return found["runs"] >= _OF_RUNS and all(found[table] == set(columns) for table, columns in _FILLED.items())


@contextmanager
def _transaction(file: Path, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(file, timeout=30)) as store, store:
        store.execute(f"BEGIN {kind}")
        yield store

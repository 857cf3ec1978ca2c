"""The embedded store's runs, read and changed in SQL. MLflow's client is several times slower, and cannot erase.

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
    from sqlalchemy import Connection

__all__ = ["EmbeddedRuns", "follow_move", "has_known_tables", "is_of_another_version"]

_METRIC = ("run_uuid", "key", "timestamp", "step", "value", "is_nan")
_PAIR = ("run_uuid", "key", "value")
_FILLED = {"metrics": _METRIC, "latest_metrics": _METRIC, "params": _PAIR, "tags": _PAIR}
_OF_RUNS = {"run_uuid", "name", "artifact_uri", "start_time", "status", "end_time", "experiment_id", "lifecycle_stage"}
_PLACES = [("experiments", "artifact_location"), ("runs", "artifact_uri"), ("logged_models", "artifact_location")]
_PLACES += [("model_versions", "source"), ("model_versions", "storage_location")]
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
        new: dict[str, list[tuple[object, ...]]] = {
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


def follow_move(file: Path, artifacts: Path) -> None:
    """MLflow holds absolute paths, so it would lose its files and models with a runs folder that is moved or copied."""
    with _transaction(file) as store:
        locations = [location for (location,) in store.execute("SELECT artifact_location FROM experiments")]
    for old in filter(None, locations):
        here = artifacts / old.rpartition(f"/{artifacts.name}/")[2]
        if here.parent == artifacts and here.is_dir() and old != (new := here.as_uri()):
            with _transaction(file, "IMMEDIATE") as store:
                for table, column in _PLACES:
                    store.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [old, new])


def has_known_tables(file: Path) -> bool:
    """Whether this module may be used. If another MLflow has other tables, its client serves instead."""
    with _transaction(file) as store:

        def columns(table: str) -> set[str]:
            return {row[1] for row in store.execute(f"PRAGMA table_info({table})")}

        has_places = all(column in columns(table) for table, column in _PLACES)
        return has_places and columns("runs") >= _OF_RUNS and all(columns(t) == set(_FILLED[t]) for t in _FILLED)


def is_of_another_version(database: "Connection") -> bool:
    """Whether its tables are an earlier or a later MLflow's. Those of an empty database are neither."""
    from alembic.runtime.migration import MigrationContext
    from alembic.script import ScriptDirectory
    from mlflow.store import db_migrations

    ours = ScriptDirectory(db_migrations.__path__[0]).get_current_head()
    return MigrationContext.configure(database).get_current_revision() not in {None, ours}


@contextmanager
def _transaction(file: Path, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(file, timeout=30)) as store, store:
        store.execute(f"BEGIN {kind}")
        yield store

"""The CPU time of writing a sweep to MLflow: `python -m benchmarks.mlflow_writer [FOLDER]`.

Without a folder, ten configurations are trained, and their predictions are copied to many, as the writer cannot tell.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import CHECKOUT, UQSWEEP
from sweeps.environment import NO_TELEMETRY
from sweeps.report.formats import Amount, Table
from sweeps.store.folder import SweepFolder
from sweeps.store.records import Configuration

__all__ = ["measure"]

CONFIGURATIONS = 200
_SWEEP = {
    "name": "large",
    "data": {"builtin": "breast_cancer"},
    "seeds": 100,
    "space": {"hidden": [8], "epochs": 15, "learning_rate": {"low": 0.003, "high": 0.03}},
    "search": {"sampler": "random", "trials": 10, "race": False},
    "resources": {"gpus": 0},
}


def measure(scratch: Path, folder: Path | None = None) -> list[Table]:
    if folder is None:
        (scratch / "sweep.yaml").write_text(json.dumps(_SWEEP))
        _cpu_seconds(scratch, "run", "sweep.yaml", MLFLOW_TRACKING_URI="http://127.0.0.1:9")  # Nothing listens there.
        folder = enlarged(scratch / "runs" / "large", scratch / "large", CONFIGURATIONS)
    runs = scratch / "synced"
    seconds = _cpu_seconds(scratch, "sync", str(shutil.copytree(folder, runs / folder.name)))
    files = [runs / "mlflow.db", *(runs / "mlflow.artifacts").rglob("*.*")]
    size = sum(file.stat().st_size for file in files if file.is_file()) / 1e6
    count = len(json.loads((folder / "configurations.json").read_bytes()))
    row = {"configurations": count, "CPU seconds": Amount(seconds), "MB": Amount(size)}
    return [Table("`uqsweep sync` to a new store", "", [row])]


def enlarged(source: Path, folder: Path, count: int) -> Path:
    shutil.copytree(source, folder, ignore=lambda *_: ["predictions"])
    trained, copies = json.loads((source / "configurations.json").read_bytes()), []
    for number in range(count):
        original = trained[number % len(trained)]
        params = original["params"] | {"learning_rate": original["params"]["learning_rate"] + number * 1e-6}
        copies.append(original | {"id": f"{number:010x}", "params": params})
        shutil.copytree(source / "predictions" / original["id"], folder / "predictions" / copies[-1]["id"])
    SweepFolder(folder).write_configurations([Configuration(**each) for each in copies])
    return folder


def _cpu_seconds(folder: Path, *arguments: str, **variables: str) -> float:
    inherited = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    variables |= NO_TELEMETRY | {"PYTHONPATH": str(CHECKOUT), "OMP_NUM_THREADS": "1"}
    before = os.times()
    subprocess.run([*UQSWEEP, *arguments], cwd=folder, env=inherited | variables, stdout=sys.stderr, check=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


if __name__ == "__main__":
    _parser = argparse.ArgumentParser(description=__doc__)
    _parser.add_argument("folder", nargs="?", type=Path, help="a finished sweep, of which copies are written")
    with tempfile.TemporaryDirectory() as _scratch:
        for _table in measure(Path(_scratch), _parser.parse_args().folder):
            print(f"{_table.title}\n\n{_table.markdown()}")

"""The CPU time of writing a large sweep to MLflow: `python -m benchmarks.mlflow_writer [--earlier CHECKOUT]`.

Ten configurations are trained, and their predictions are copied to as many as are wanted, which the writer cannot tell.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from sweeps.environment import NO_TELEMETRY
from sweeps.report.formats import Amount, Table

__all__ = ["measure"]

HERE = Path(__file__).parents[1]
CONFIGURATIONS = 1000
_FEW = (20, 100)  # An earlier release is timed at these sizes, and the line through them is extended.
_SWEEP = {
    "name": "large",
    "data": {"builtin": "breast_cancer"},
    "seeds": 100,
    "space": {"hidden": [8], "epochs": 15, "learning_rate": {"low": 0.003, "high": 0.03}},
    "search": {"sampler": "random", "trials": 10, "race": False},
    "resources": {"gpus": 0},
}


def measure(scratch: Path, earlier: Path | None = None) -> list[Table]:
    (scratch / "sweep.yaml").write_text(json.dumps(_SWEEP))
    # The earlier release makes the folder, so that both can read it. Nothing listens at this address.
    _cpu_seconds(earlier or HERE, scratch, "run", "sweep.yaml", MLFLOW_TRACKING_URI="http://127.0.0.1:9")

    def written(checkout: Path, configurations: int) -> tuple[float, float]:
        runs = scratch / f"{checkout.name}-{configurations}"
        folder = enlarged(scratch / "runs" / "large", runs / "large", configurations)
        seconds = _cpu_seconds(checkout, scratch, "sync", str(folder))
        files = [runs / "mlflow.db", *(runs / "mlflow.artifacts").rglob("*.*")]
        return seconds, sum(file.stat().st_size for file in files if file.is_file()) / 1e6

    found = {"this checkout": written(HERE, CONFIGURATIONS)}
    if earlier:
        steps = (CONFIGURATIONS - _FEW[0]) / (_FEW[1] - _FEW[0])
        seconds, size = (a + steps * (b - a) for a, b in zip(*(written(earlier, few) for few in _FEW), strict=True))
        found[f"earlier, from {_FEW[0]} and {_FEW[1]} configurations"] = seconds, size
    slowest = max(seconds for seconds, _ in found.values())
    rows = [
        {"writer": name, "CPU seconds": Amount(seconds), "speed": Amount(slowest / seconds), "MB": Amount(size)}
        for name, (seconds, size) in found.items()
    ]
    return [Table(f"`uqsweep sync` of {CONFIGURATIONS:,} configurations with 100 seeds, to a new store", "", rows)]


def enlarged(source: Path, folder: Path, count: int) -> Path:
    shutil.copytree(source, folder, ignore=lambda *_: ["predictions"])
    trained, copies = json.loads((source / "configurations.json").read_bytes()), []
    for number in range(count):
        original = trained[number % len(trained)]
        params = original["params"] | {"learning_rate": original["params"]["learning_rate"] + number * 1e-6}
        copies.append(original | {"id": f"{number:010x}", "params": params})
        shutil.copytree(source / "predictions" / original["id"], folder / "predictions" / copies[-1]["id"])
    (folder / "configurations.json").write_text(json.dumps(copies))
    return folder


def _cpu_seconds(checkout: Path, folder: Path, *arguments: str, **variables: str) -> float:
    inherited = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    variables |= NO_TELEMETRY | {"PYTHONPATH": str(checkout.resolve()), "OMP_NUM_THREADS": "1"}
    before = os.times()
    command = [sys.executable, "-m", "sweeps", *arguments]
    subprocess.run(command, cwd=folder, env=inherited | variables, stdout=sys.stderr, check=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


if __name__ == "__main__":
    _parser = argparse.ArgumentParser(description=__doc__)
    _parser.add_argument("--earlier", type=Path, help="a checkout of an earlier release, to time beside this one")
    with tempfile.TemporaryDirectory() as _scratch:
        for _table in measure(Path(_scratch), _parser.parse_args().earlier):
            print(f"{_table.title}\n\n{_table.markdown()}")

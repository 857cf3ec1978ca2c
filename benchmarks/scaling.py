"""Ten times the rows, seeds or trials, memory on many rows, and what a block costs the driver. MLflow is left out."""

from itertools import count
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.timing import TimedRun, peak_bytes, saved, timed_run
from benchmarks.workloads import SMALLEST, two_classes, xray_like
from sweeps.report.formats import Amount, Table

__all__ = ["measure", "measure_driver", "measure_memory"]

_NO_MLFLOW: dict[str, Any] = {"tracking": {"uri": "http://127.0.0.1:9"}}  # Nothing listens there.


def measure(scratch: Path) -> list[Table]:
    """In CPU seconds of all processes, beyond start-up. The machine's speed drifts, so the base runs in between."""
    names = (scratch / str(number) for number in count())
    start_up = timed_run(SMALLEST | _NO_MLFLOW, next(names)).cpu_seconds
    larger = {
        "rows": _with_folds(scratch, rows=21_960),
        "seeds": _with_folds(scratch, seeds=200),
        "trials": _with_folds(scratch, trials=40),
    }
    bases, runs = [timed_run(_with_folds(scratch), next(names))], {}
    for name, keys in larger.items():
        runs[f"ten times the {name}"] = timed_run(keys, next(names))
        bases.append(timed_run(_with_folds(scratch), next(names)))
    base_seconds = [base.cpu_seconds - start_up for base in bases]

    def row(name: str, run: TimedRun) -> dict[str, Any]:
        seconds = run.cpu_seconds - start_up
        return (
            {"sweep": name, "CPU seconds": Amount(seconds), "growth": Amount(seconds / mean(base_seconds))}
            | {"for each second of training": f"{seconds / run.training_seconds:.2f}"}
            | {"largest worker, GB": f"{run.worker_bytes / 1e9:.2f}", "driver, GB": f"{run.driver_bytes / 1e9:.2f}"}
        )

    rows = [row("2,196 rows, 20 seeds, 4 trials", base) for base in bases] + [row(*each) for each in runs.items()]
    return [Table(f"Scaling, beyond {start_up:.1f} CPU seconds of start-up", "", rows)]


def measure_memory(scratch: Path) -> list[Table]:
    data = {"features": saved(two_classes(500_000), scratch / "many.npz")}
    space = {"method": "mc_dropout", "hidden": [8], "epochs": 1, "passes": 4, "batch_size": 512, "learning_rate": 0.02}
    rows = []
    for seeds in (10, 100):
        run = timed_run({"data": data, "seeds": seeds, "space": space} | _NO_MLFLOW, scratch / str(seeds))
        held = {name: peak_bytes(name, str(run.results.folder.path)) for name in ("best", "report")}
        held = {"largest worker": run.worker_bytes, "driver": run.driver_bytes} | held
        rows.append({"seeds": seeds} | {f"{name}, GB": f"{size / 1e9:.2f}" for name, size in held.items()})
    return [Table("Peak memory on 500,000 rows", "", rows)]


def measure_driver(scratch: Path) -> list[Table]:
    return [Table("The driver", "", [_driver_cost(scratch)])]


def _with_folds(scratch: Path, rows: int = 2196, seeds: int = 20, trials: int = 4) -> dict[str, Any]:
    """It is judged as `init`'s sweep is. It has no racing, so that the training grows as the sweep does."""
    search = {"trials": trials, "race": False, "blend": True, "objective": "brier", "recalibrate": True}
    return _NO_MLFLOW | {
        "data": {"features": saved(xray_like(rows), scratch / f"{rows}.npz")},
        "split": {"folds": 10},
        "seeds": seeds,
        "space": {"method": "emc_dropout", "members": 3, "learning_rate": {"low": 0.001, "high": 0.002}},
        "search": search,
    }


def _driver_cost(scratch: Path) -> dict[str, Any]:
    """From two sweeps of blocks that train next to nothing."""
    keys: dict[str, Any] = _NO_MLFLOW | {"data": {"features": saved(xray_like(), scratch / "x.npz")}, "seeds": 10}
    keys["space"] = {"hidden": [], "epochs": 1, "learning_rate": {"low": 0.01, "high": 0.1}}
    few, many = (
        timed_run(keys | {"search": {"sampler": "random", "trials": trials, "race": False}}, scratch / f"{trials}")
        for trials in (100, 600)
    )
    seconds = (many.driver_seconds - few.driver_seconds) / (many.blocks - few.blocks)
    return {"blocks": f"{few.blocks} and {many.blocks}", "CPU seconds for each further block": seconds}

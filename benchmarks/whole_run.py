"""Whole runs, with start-up and logging, against what people would otherwise run.

A script given as `--stock-loop` is called with `FEATURES.npz --seeds N`, and prints JSON with
`seconds_per_seed` and `accuracy`.
"""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks import stock_recipe
from benchmarks.baselines import ordinary
from benchmarks.engine import CORES, EMC, seconds_per_seed, warm_pool
from benchmarks.timing import saved, timed_run
from benchmarks.workloads import problem_of, xray_like
from sweeps.report.formats import Amount, Table

__all__ = ["measure"]

REPEATS, SEEDS_OF_A_LOOP = 3, 6


def measure(scratch: Path, stock_loop: Path | None) -> list[Table]:
    dataset = xray_like()
    features, problem = saved(dataset, scratch / "x.npz"), problem_of(dataset, range(100))
    keys = {"data": {"features": features}, "space": {"method": EMC.method}, "split": {"test_per_seed": True}}
    found: dict[str, list[tuple[float, float]]] = {}
    for turn in range(REPEATS):
        if stock_loop:
            command = [sys.executable, str(stock_loop), features, "--seeds", str(SEEDS_OF_A_LOOP)]
            printed = json.loads(subprocess.check_output(command))
            found.setdefault(stock_loop.name, []).append((100 * printed["seconds_per_seed"], printed["accuracy"]))
        else:
            with warm_pool() as pool:
                seconds, accuracies = seconds_per_seed(pool, ordinary, SEEDS_OF_A_LOOP, problem, EMC)
            found.setdefault("ordinary loop", []).append((100 * seconds, float(np.mean(accuracies))))
        run = timed_run(keys, scratch / str(turn))
        accuracy = run.results.evaluations()[0].values("accuracy", "test").mean()
        found.setdefault("uqsweep run", []).append((run.seconds, accuracy))
    with contextlib.chdir(scratch), contextlib.redirect_stdout(sys.stderr):
        found["Tune, Optuna and MLflow as usual"] = [stock_recipe.seconds_for_100_seeds(dataset, EMC, scratch)]

    medians = {way: np.median(turns, 0) for way, turns in found.items()}
    baseline = next(iter(medians.values()))[0]
    rows = [
        {
            "way": way,
            "seconds for 100 seeds": Amount(seconds),
            "speed": Amount(baseline / seconds),
            "accuracy": accuracy,
        }
        for way, (seconds, accuracy) in medians.items()
    ]
    outside = Amount(run.seconds - run.training_seconds / CORES)
    return [Table(f"One configuration, whole; {outside:.1f} s of the last run were not training", "", rows)]

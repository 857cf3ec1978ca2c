"""Training and prediction alone: each way runs on one single-threaded process per core, taking turns."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from multiprocessing import get_context
from multiprocessing.pool import Pool

import numpy as np
import torch

from benchmarks.baselines import ordinary, stacked, with_vmap
from benchmarks.workloads import problem_of, xray_like
from sweeps.report.formats import Amount, Table
from uqtrain.data.builtin import load_builtin
from uqtrain.problem import Problem
from uqtrain.settings import Settings

__all__ = ["CORES", "EMC", "measure", "seconds_per_seed", "warm_pool"]

Loop = Callable[[Problem, Settings], list[float]]

CORES, REPEATS = len(os.sched_getaffinity(0)), 5
EMC = Settings(method="emc_dropout")
# The slow ways take the same time for every seed, so a few seeds measure them.
WAYS: dict[str, tuple[Loop, int]] = {"ordinary loop": (ordinary, 6), "vmap": (with_vmap, 20), "uqsweep": (stacked, 100)}


def measure() -> list[Table]:
    works = {
        "150-128-64-32, 2,196 rows": (problem_of(xray_like(), range(100)), EMC),
        "2-32-32, moons": (problem_of(load_builtin("moons"), range(100)), replace(EMC, hidden=(32, 32))),
    }
    tables = []
    with warm_pool() as pool:
        for title, (problem, settings) in works.items():
            turns = [[seconds_per_seed(pool, *way, problem, settings) for way in WAYS.values()] for _ in range(REPEATS)]
            seconds = np.array([[each for each, _ in turn] for turn in turns])
            floor = _operations(problem, settings) / sum(pool.map(_operations_per_second, range(CORES), 1))
            seconds = np.column_stack([seconds, np.full(REPEATS, floor)])
            accuracies = [float(np.mean(found[: WAYS["ordinary loop"][1]])) for _, found in turns[0]] + [math.nan]
            rows = [
                {"way": way, "seconds for 100 seeds": Amount(100 * np.median(own)), "speed": Amount(np.median(speeds))}
                | {"range": f"{speeds.min():.1f} to {speeds.max():.1f}", "accuracy": accuracy}
                for way, own, accuracy in zip([*WAYS, "matrix products alone"], seconds.T, accuracies, strict=True)
                for speeds in [seconds[:, 0] / own]
            ]
            tables.append(Table(title, "", rows))
    return tables


def warm_pool() -> Pool:
    pool = get_context("spawn").Pool(CORES, torch.set_num_threads, (1,))
    for loop, _ in WAYS.values():
        seconds_per_seed(pool, loop, CORES, problem_of(xray_like(200), range(CORES)), replace(EMC, epochs=1))
    return pool


def seconds_per_seed(
    pool: Pool, loop: Loop, seeds: int, problem: Problem, settings: Settings
) -> tuple[float, list[float]]:
    """Wall time, and each seed's accuracy."""
    shares = np.array_split(np.arange(max(seeds, CORES)), CORES)
    work = [(replace(problem, folds={int(seed): problem.folds[seed] for seed in share}), settings) for share in shares]
    started = time.perf_counter()
    accuracies = [accuracy for part in pool.starmap(loop, work, 1) for accuracy in part]
    return (time.perf_counter() - started) / len(accuracies), accuracies


def _operations(problem: Problem, settings: Settings) -> float:
    """In one seed's matrix products, with the first layer computed once for all passes."""
    first, *others = (2 * a * b for a, b in pairwise([problem.inputs, *settings.hidden, problem.target.outputs]))
    training = settings.epochs * problem.epoch_rows["none"] * (2 * first + 3 * sum(others))
    return settings.members * (
        training + len(problem.folds[0].predicted_rows) * (first + settings.passes * sum(others))
    )


def _operations_per_second(_: int) -> float:
    matrix, product = torch.randn(1024, 1024), torch.empty(1024, 1024)
    started = time.perf_counter()
    for _ in range(40):
        torch.mm(matrix, matrix, out=product)
    return 40 * 2 * 1024**3 / (time.perf_counter() - started)

"""Timing `uqsweep` as a user runs it."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from sweeps.evaluation.results import Results
from uqtrain.data.dataset import Dataset

__all__ = ["TimedRun", "saved", "seconds_of", "timed_run"]

UQSWEEP = [sys.executable, "-m", "sweeps"]


@dataclass(frozen=True)
class TimedRun:
    """`driver_seconds` and `worker_seconds` are CPU time, and `worker_bytes` is the most that any worker held."""

    results: Results
    seconds: float
    driver_seconds: float
    worker_seconds: float
    worker_bytes: int

    @property
    def blocks(self) -> int:
        return sum(len(self.results.blocks(config)) for config in self.results.configurations)

    @property
    def training_seconds(self) -> float:
        return sum(b.provenance.seconds for c in self.results.configurations for b in self.results.blocks(c))


def saved(dataset: Dataset, path: Path) -> str:
    np.savez(path, X=dataset.features, y=dataset.labels)
    return str(path)


def timed_run(keys: dict[str, Any], folder: Path) -> TimedRun:
    """In a new runs folder, so that making MLflow's store counts too."""
    folder.mkdir()
    (folder / "sweep.yaml").write_text(json.dumps({"name": "timed", "resources": {"gpus": 0}} | keys))
    started, driver_seconds, worker_bytes = time.perf_counter(), 0.0, 0
    worker_seconds: dict[int, float] = {}
    with psutil.Popen([*UQSWEEP, "run", "sweep.yaml", "--runs", "runs"], cwd=folder, stdout=sys.stderr) as driver:
        while True:
            try:
                status = driver.wait(1)
                break
            except psutil.TimeoutExpired:
                with suppress(psutil.Error):
                    driver_seconds = sum(driver.cpu_times()[:2])
                    workers = [child for child in driver.children(recursive=True) if child.name().startswith("ray::")]
                    worker_seconds |= {worker.pid: sum(worker.cpu_times()[:2]) for worker in workers}
                    worker_bytes = max([worker_bytes, *(worker.memory_info().rss for worker in workers)])
    seconds = time.perf_counter() - started
    if status:
        raise RuntimeError(f"uqsweep run ended with status {status}.")
    return TimedRun(
        Results.open(folder / "runs" / "timed"), seconds, driver_seconds, sum(worker_seconds.values()), worker_bytes
    )


def seconds_of(*arguments: str) -> float:
    """The median of five runs of a command."""
    times = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run([*UQSWEEP, *arguments], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - started)
    return float(np.median(times))

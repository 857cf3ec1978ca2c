"""Timing `uqsweep` as a user runs it."""

import json
import os
import platform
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

__all__ = ["CHECKOUT", "TimedRun", "peak_bytes", "processor", "saved", "seconds_of", "timed_run"]

UQSWEEP = [sys.executable, "-m", "sweeps"]
CHECKOUT = Path(__file__).parents[1]
_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_WEIGHINGS = 0.5, 0.005


@dataclass(frozen=True)
class TimedRun:
    """`seconds` are by the clock, and the others are CPU time. The bytes are the most that such a process held."""

    results: Results
    seconds: float
    cpu_seconds: float
    driver_seconds: float
    worker_seconds: float
    driver_bytes: int
    worker_bytes: int

    @property
    def blocks(self) -> int:
        return sum(len(self.results.blocks(config)) for config in self.results.configurations)

    @property
    def training_seconds(self) -> float:
        return sum(b.provenance.seconds for c in self.results.configurations for b in self.results.blocks(c))


def processor() -> str:
    """A virtual machine may hide the name, and the family and model then still tell."""
    if not (file := Path("/proc/cpuinfo")).exists():
        return platform.processor()
    facts = {key.strip(): value for line in file.read_text().splitlines() for key, _, value in [line.partition(": ")]}
    return (
        f"{facts.get('model name', platform.machine())} (family {facts.get('cpu family')}, model {facts.get('model')})"
    )


def saved(dataset: Dataset, path: Path) -> str:
    np.savez(path, X=dataset.features, y=dataset.labels)
    return str(path)


def timed_run(keys: dict[str, Any], folder: Path, checkout: Path = CHECKOUT) -> TimedRun:
    """In a new runs folder, so that making MLflow's store counts too."""
    folder.mkdir()
    (folder / "sweep.yaml").write_text(json.dumps({"name": "timed", "resources": {"gpus": 0}} | keys))
    command, variables = [*UQSWEEP, "run", "sweep.yaml", "--runs", "runs"], os.environ | {"PYTHONPATH": str(checkout)}
    started, workers = time.perf_counter(), set()
    cpu_seconds: dict[int, float] = {}
    held: dict[int, int] = {}
    with psutil.Popen(command, cwd=folder, env=variables, stdout=sys.stderr) as driver:
        while True:
            try:
                status = driver.wait(_SECONDS_BETWEEN_LOOKS)
                break
            except psutil.TimeoutExpired:
                with suppress(psutil.Error):
                    for process in [driver, *driver.children(recursive=True)]:
                        cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
                        held[process.pid] = max(held.get(process.pid, 0), process.memory_info().rss)
                        if process.name().startswith("ray::") and "Agent" not in "".join(process.cmdline()):
                            workers.add(process.pid)
    seconds = time.perf_counter() - started
    if status:
        raise RuntimeError(f"uqsweep run ended with status {status}.")
    return TimedRun(
        results=Results.open(folder / "runs" / "timed"),
        seconds=seconds,
        cpu_seconds=sum(cpu_seconds.values()),
        driver_seconds=cpu_seconds[driver.pid],
        worker_seconds=sum(cpu_seconds[worker] for worker in workers),
        driver_bytes=held[driver.pid],
        worker_bytes=max((held[worker] for worker in workers), default=0),
    )


def peak_bytes(*arguments: str) -> int:
    """The most memory that a command held."""
    most = 0
    with psutil.Popen([*UQSWEEP, *arguments], stdout=sys.stderr) as process:
        while process.poll() is None:
            most = max(most, process.memory_info().rss)
            time.sleep(_SECONDS_BETWEEN_WEIGHINGS)
    if process.returncode:
        raise RuntimeError(f"uqsweep {arguments[0]} ended with status {process.returncode}.")
    return most


def seconds_of(*arguments: str) -> float:
    """The median of five runs of a command."""
    times = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run([*UQSWEEP, *arguments], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - started)
    return float(np.median(times))

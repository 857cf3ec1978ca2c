"""The newcomer's whole path from `init`'s defaults, each command in a fresh process, in turns with another checkout.

python -m benchmarks.newcomer DATA... [--against CHECKOUT]
"""

import argparse
import os
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.timing import CHECKOUT, UQSWEEP, processor
from sweeps.environment import environment
from sweeps.report.formats import Amount, Table

PATH = ("init", "run", "report", "export", "predict")


def commands(data: Path, new: Path, changes: list[str]) -> dict[str, list[str]]:
    """Return each one's arguments. The model predicts, and is validated on, the `new` cases."""
    settings = [word for change in ["name=timed", *changes] for word in ("--set", change)]
    return {
        "init": [str(data)],
        "run": ["sweep.yaml", *settings],
        "report": ["runs/timed"],
        "export": ["runs/timed", "--out", "model"],
        "predict": ["model", str(new), "--csv", "predicted.csv"],
        "validate": ["runs/timed", str(new)],
    }


def seconds_in(folder: Path, name: str, arguments: list[str], checkout: Path = CHECKOUT) -> float:
    """Run one command there, and return its seconds by the clock."""
    started, variables = time.perf_counter(), os.environ | {"PYTHONPATH": str(checkout)}
    done = subprocess.run([*UQSWEEP, name, *arguments], cwd=folder, env=variables, capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(f"uqsweep {name} failed in {checkout}: {done.stderr.decode()}")
    return time.perf_counter() - started


def timed(checkout: Path, data: Path, changes: list[str]) -> dict[str, float]:
    """Return each command's seconds. A newcomer has no features of images in the cache."""
    with TemporaryDirectory() as folder, environment({"UQSWEEP_CACHE": f"{folder}/cache"}):
        path = commands(data, data, changes)
        found = {name: seconds_in(Path(folder), name, arguments, checkout) for name, arguments in path.items()}
    return found | {"init to predict": sum(found[name] for name in PATH)}


def measure(data: Path, against: Path | None, turns: int, changes: list[str]) -> Table:
    checkouts = [CHECKOUT, *([against] if against else [])]
    found = [[timed(checkout, data, changes) for checkout in checkouts] for _ in range(turns)]
    rows = []
    for name in found[0][0]:
        seconds = np.array([[side[name] for side in turn] for turn in found])
        row = {"command": name, "seconds": Amount(np.median(seconds[:, 0]))}
        if against:
            speeds = seconds[:, 1] / seconds[:, 0]
            row |= {"the other's seconds": Amount(np.median(seconds[:, 1])), "speed": f"{np.median(speeds):.2f}"}
            row["range"] = f"{speeds.min():.2f} to {speeds.max():.2f}"
        rows.append(row)
    return Table(data.name, "", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+", help="tables, or labels files of images")
    parser.add_argument("--against", type=Path, help="another checkout, with its kernel built")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="passed on to `run`")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores of {processor()}")
    for data in options.data:
        table = measure(data.resolve(), options.against and options.against.resolve(), options.turns, options.set)
        print(f"\n{table.title}\n\n{table.markdown()}", flush=True)


if __name__ == "__main__":
    main()

"""The newcomer's path beside AutoGluon, which gets more and more time, on patients that neither saw.

python -m benchmarks.peer DATA PYTHON [--only NAME]...
"""

import argparse
import os
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.draws import Draw, augrc
from benchmarks.engine import CORES
from benchmarks.newcomer import PATH, commands, seconds_in
from benchmarks.real_data import SETS
from benchmarks.timing import processor
from sweeps.environment import NO_TELEMETRY
from sweeps.report.formats import Amount, Table

_LIMITS, _LIMITS_FOR_IMAGES = (5, 20, 80), (20, 80)  # Seconds. In five it fits no model to a backbone's features.
_FOLDS = 8


class Fitted(NamedTuple):
    """AutoGluon's probabilities for the remainder, and its seconds by the clock, with start-up and prediction."""

    probabilities: np.ndarray
    models: list[str]
    seconds: float


def autogluon(draw: Draw, python: Path, seconds: float, cores: int = 1) -> Fitted:
    """It reads a table as it is, and images as our features."""
    rows = draw.dataset
    if draw.is_of_images:
        training, new = (pd.DataFrame(each).add_prefix("x") for each in (rows.features, draw.new_features))
    else:
        parts = (pd.read_csv(draw.folder / f"{part}.csv") for part in ("user", "remainder"))
        training, new = (part.drop(columns=["label", "patient"], errors="ignore") for part in parts)
    training["label"] = rows.labels
    if "patient" in draw.remainder:
        training["fold"] = pd.factorize(rows.groups)[0] % _FOLDS
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        training.to_csv(folder / "training.csv", index=False)
        new.to_csv(folder / "new.csv", index=False)
        started, script = time.perf_counter(), Path(__file__).with_name("autogluon_peer.py")
        subprocess.run([python, script, folder, str(seconds), str(cores)], check=True)
        taken, models = time.perf_counter() - started, (folder / "models.txt").read_text().split()
        return Fitted(pd.read_csv(folder / "probabilities.csv").to_numpy(), models, taken)


def measure(name: str, data: Path, python: Path, scratch: Path) -> Table:
    draw = Draw.of(name, 0, data, scratch)
    limits = _LIMITS_FOR_IMAGES if draw.is_of_images else _LIMITS
    # This also puts the features of images in the cache, so that neither side's time includes their extraction.
    peers = {limit: autogluon(draw, python, limit, CORES) for limit in limits}
    path = commands(draw.folder / "user.csv", draw.folder / "remainder.csv", draw.changes)
    (folder := draw.folder / "ours").mkdir()
    seconds = sum(seconds_in(folder, command, path[command]) for command in PATH)
    ours = pd.read_csv(folder / "predicted.csv")[[f"p_{each}" for each in draw.dataset.classes]].to_numpy()
    rows = [_row(draw, "init to predict", seconds, ours)]
    rows += [_row(draw, f"AutoGluon, {limit} s", each.seconds, each.probabilities) for limit, each in peers.items()]
    return Table(name, "", rows)


def _row(draw: Draw, way: str, seconds: float, probabilities: np.ndarray) -> dict[str, Any]:
    residuals = probabilities - np.eye(probabilities.shape[1])[draw.new_labels]
    area = augrc(probabilities.argmax(1) != draw.new_labels, -probabilities.max(1))
    return {
        "way": way,
        "seconds": Amount(seconds),
        "squared error": f"{(residuals**2).sum(1).mean():.4f}",
        "AUGRC times 1000": f"{1000 * area:.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds tables/, heart/ and cxr/")
    parser.add_argument("python", type=Path, help="an interpreter that has autogluon.tabular")
    parser.add_argument("--only", action="append", choices=list(SETS))
    options = parser.parse_args()
    os.environ.update(NO_TELEMETRY)
    print(f"{CORES} cores of {processor()}")
    for name in options.only or ("credit", "readmission", "x-rays"):
        with TemporaryDirectory() as scratch:
            table = measure(name, options.data, options.python, Path(scratch))
        print(f"\n{table.title}\n\n{table.markdown()}", flush=True)


if __name__ == "__main__":
    main()

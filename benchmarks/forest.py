"""What `init`'s small forest costs in quality, against the default one: python -m benchmarks.forest DATA_FOLDER."""

import argparse
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.draws import Draw, augrc
from benchmarks.real_data import SETS
from sweeps.api import StoredSweep
from sweeps.report.formats import Table
from uqtrain.fitting import Outcome, train_block
from uqtrain.learner import LearnerSettings
from uqtrain.problem import Problem

SEEDS, TRIALS = 10, 4
_SEARCH = {"trials": TRIALS, "blend": True, "objective": "brier", "require": ["usen>=0.5"], "recalibrate": True}
_ARMS: dict[str, dict[str, Any]] = {"small": {}, "default": {"baselines": ["logistic", "random_forest", "boosting"]}}


def measure(draw: Draw) -> dict[str, float]:
    """Return the small forest's sweep over the default one's, by their final models on the remainder."""
    trained: dict[tuple[str, int], Outcome] = {}

    def train_once(problem: Problem, settings: LearnerSettings, seeds: Sequence[int]) -> dict[int, Outcome]:
        missing = [seed for seed in seeds if (repr(settings), seed) not in trained]
        trained.update({(repr(settings), s): each for s, each in train_block(problem, settings, missing).items()})
        return {seed: trained[repr(settings), seed] for seed in seeds}

    found = []
    for name, keys in _ARMS.items():
        shutil.rmtree(draw.folder / name, ignore_errors=True)
        results = draw.sweep(name, SEEDS, keys | {"search": _SEARCH}, train_once)[0]
        model = StoredSweep(results).export(draw.folder / f"{name}-model", force=True)
        predicted = model.predict(draw.folder / "remainder.csv")
        probabilities = predicted[[f"p_{each}" for each in model.classes]].to_numpy()
        forest = next(config for config in results.configurations if config.label == "random_forest")
        found.append(
            {
                "AUGRC": augrc(probabilities.argmax(1) != draw.new_labels, predicted["score"].to_numpy()),
                "Brier": ((probabilities - np.eye(len(model.classes))[draw.new_labels]) ** 2).sum(1).mean(),
                "the forest's seconds": sum(block.provenance.seconds for block in results.blocks(forest)),
            }
        )
    return {name: found[0][name] / found[1][name] for name in found[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds tables/ and heart/")
    parser.add_argument("--draws", type=int, default=4)
    options = parser.parse_args()
    records = []
    with TemporaryDirectory() as scratch, threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name in SETS:
            draws = [Draw.of(name, number, options.data, Path(scratch)) for number in range(options.draws)]
            records += [{"data": name} | measure(draw) for draw in draws if not draw.is_of_images]
    logs = np.log(pd.DataFrame(records).set_index("data"))
    means = np.exp(pd.concat([logs.groupby("data").mean(), logs.mean().to_frame("all").T]))
    rows = means.rename_axis("data").reset_index().to_dict("records")
    print(Table("", "", rows).markdown())


if __name__ == "__main__":
    main()

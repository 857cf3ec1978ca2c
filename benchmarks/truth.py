"""Judge `init`'s defaults against the truth: a large remainder of real patients that the sweep never saw.

    python -m benchmarks.truth DATA [--runs runs] [--draws 5] [--only NAME]... [--autogluon PYTHON]

Each result is kept under --runs as soon as it is known, so the same command carries on. It uses one core.
"""

import argparse
import json
import os
import shutil
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.draws import Draw, truth
from benchmarks.peer import autogluon
from benchmarks.real_data import SETS
from benchmarks.truth_tables import tables
from sweeps.api import StoredSweep
from sweeps.environment import NO_TELEMETRY
from uqtrain import Model
from uqtrain.fitting import fit_seeds
from uqtrain.learners import settings_of
from uqtrain.problem import Problem

Record = dict[str, Any]

SEEDS, PEER_DRAWS = 20, 2


def single_split_keys(draw: Draw) -> dict[str, Any]:
    """Return what `init` writes in the last release without folds, for data of this size."""
    epochs = min(100, max(30, 5 * round(400 * 64 / (0.7 * len(draw.dataset)) / 5)))
    return {
        "split": {"validation": 0.15, "test": 0.15},
        "baselines": ["logistic"] if draw.is_of_images else ["logistic", "random_forest", "boosting"],
        "space": {
            "method": ["plain", "mc_dropout", "ensemble", "emc_dropout"],
            "hidden": [64, 32],
            "epochs": epochs,
            "patience": [0, 5],
            "learning_rate": [0.001, 0.003, 0.01],
            "schedule": "cosine",
            "weight_decay": [0, 0.003],
            "dropout": {"low": 0.1, "high": 0.5, "step": 0.1},
            "members": [3, 5],
            "beta": [0, 0.1, 1],
            "calibration": ["none", "temperature"],
        },
        "scores": ["entropy", "max_probability", "margin", "mutual_information"],
        "thresholds": "auto",
        "search": {"trials": 16, "blend": True, "objective": "uacc", "require": ["usen>=0.5"]},
    }


def swept(draw: Draw, name: str, keys: Mapping[str, Any]) -> Record:
    """Sweep, choose and export, then judge the model that is read back from disk."""
    started, folder = time.process_time(), draw.folder / f"{name}-model"
    shutil.rmtree(draw.folder / name, ignore_errors=True)  # A resumed sweep would seem quicker than it is.
    sweep = StoredSweep(draw.sweep(name, SEEDS, keys)[0])
    best = sweep.best()
    sweep.export(folder, force=True)
    seconds, model = time.process_time() - started, Model.load(folder)
    predicted = model.predict(draw.new_features if draw.is_of_images else draw.folder / "remainder.csv")
    probabilities = predicted[[f"p_{name}" for name in model.classes]].to_numpy()
    scores = predicted["score" if "score" in predicted else "entropy"].to_numpy()
    return {
        "winner": best["label"],
        "reported": best["test"],
        "truth": truth(draw, probabilities, scores, predicted["uncertain"].to_numpy()),
        "referred_with_guard": float(predicted["refer"].mean()),
        "bytes": sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()),
        "seconds": seconds,
    }


def refitted(draw: Draw) -> Record:
    """Train each part of the final model once on all rows, in place of once for each fold."""
    params, problem = Model.load(draw.folder / "folds-model").params, Problem.of_all_rows(draw.dataset, 0)
    probabilities = np.zeros((len(draw.new_labels), len(draw.dataset.classes)))
    for part, weight in zip(params.get("parts", [params]), params.get("weights", [1]), strict=True):
        [(_, _, fitted)] = fit_seeds(problem, settings_of(part), [0])
        probabilities += (
            weight * fitted.predict_features(draw.new_features, problem.splits[0].preprocessor).probabilities
        )
    return {"truth": truth(draw, probabilities)}


def logistic(draw: Draw) -> Record:
    rows = draw.dataset
    tuned = GridSearchCV(
        make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression(max_iter=300)),
        {"logisticregression__C": np.logspace(-4, 2, 7)},
        scoring="neg_log_loss",
        cv=StratifiedGroupKFold(5, shuffle=True, random_state=0),
    )
    tuned.fit(rows.features, rows.labels, groups=rows.groups)
    return {"truth": truth(draw, tuned.predict_proba(draw.new_features))}


def in_our_time(draw: Draw, python: Path) -> Record:
    """Give AutoGluon the seconds that our sweep and export took."""
    seconds = json.loads((draw.folder / "folds.json").read_text())["seconds"]
    fitted = autogluon(draw, python, seconds)
    return {"truth": truth(draw, fitted.probabilities), "models": fitted.models, "seconds": fitted.seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds tables/, heart/ and cxr/")
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--only", action="append", choices=list(SETS))
    parser.add_argument("--autogluon", type=Path, metavar="PYTHON", help="an interpreter that has autogluon.tabular")
    options = parser.parse_args()
    os.environ.update(NO_TELEMETRY | {"OMP_NUM_THREADS": "1"})
    arms: dict[str, Callable[[Draw], Record]] = {
        "folds": lambda draw: swept(draw, "folds", {}),
        "split": lambda draw: swept(draw, "split", single_split_keys(draw)),
        "refit": refitted,
        "logistic": logistic,
    }
    peer = {"autogluon": partial(in_our_time, python=options.autogluon)} if options.autogluon else {}
    records = []
    for number in range(options.draws):
        for name in options.only or SETS:
            draw = Draw.of(name, number, options.data, options.runs)
            for arm, measure in (arms | peer if number < PEER_DRAWS else arms).items():
                if not (file := draw.folder / f"{arm}.json").exists():
                    print(f"{name}, draw {number}: {arm}", file=sys.stderr, flush=True)
                    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
                        file.write_text(json.dumps(measure(draw)))
                records.append({"data": name, "draw": number, "arm": arm} | json.loads(file.read_text()))
    for table in tables(records):
        print(f"\n{table.title}\n\n{table.markdown()}")


if __name__ == "__main__":
    main()

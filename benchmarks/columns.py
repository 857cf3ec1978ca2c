"""Measure whether a column is heard beside an image: `python -m benchmarks.columns DATA_FOLDER`.

The features are those of the films in nih/. The labels are made up, from the features and from one of the columns.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from sweeps.environment import feature_cache
from uqtrain.data.dataset import Dataset
from uqtrain.data.preprocessing import Preprocessor
from uqtrain.data.splits import Splitter
from uqtrain.fitting import train_block
from uqtrain.images import ImageSource, load_images
from uqtrain.learners import settings_of
from uqtrain.problem import Problem, SeedSplit

SEEDS, STRENGTH = range(10, 15), 1.2  # The columns' share of the variance was chosen on seeds 0 to 2.
NETWORK = {"hidden": [64, 32], "epochs": 30, "patience": 5, "learning_rate": 0.003, "dropout": 0.3}
METHODS = ({"method": "logistic"}, {"method": "plain", "schedule": "cosine", **NETWORK})


def measure(films: Dataset, columns: int, is_telling: bool, seed: int) -> Iterator[dict[str, Any]]:
    rng, components = np.random.default_rng(seed), Preprocessor.fit(films.features, 40).transform(films.features)
    shown, table = components / components.std(axis=0) @ rng.normal(size=40), rng.normal(size=(len(films), columns))
    labels = rng.random(len(films)) < expit(STRENGTH * (shown / shown.std() + is_telling * table[:, 0]))
    both = np.hstack([table, films.features])
    ways = {"images alone": (films.features, 0), "appended": (both, 0), "data.columns": (both, columns)}
    for (way, (features, apart)), pca in product(ways.items(), (None, 50)):
        data = Dataset.from_arrays(features, labels, groups=films.groups)
        splitter = Splitter(data, validation=0.2, test=0.3, seed=seed)
        problem = Problem.of(data, splitter, {seed: SeedSplit.fit(data.features, splitter.roles(seed), pca, apart)})
        for params in METHODS:
            outcome = train_block(problem, settings_of(params), [seed])[seed]
            auroc = roc_auc_score(labels[outcome.rows], outcome.outputs.raw_probabilities[:, 1])
            setting = {"columns": columns, "one tells": is_telling, "pca": pca or 0, "method": params["method"]}
            yield setting | {"way": way, "AUROC": auroc}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backbone", default="timm:resnet18.a1_in1k")
    options = parser.parse_args()
    keys = {"label_sep": "|", "group": "Patient ID", "folder": "images", "backbone": options.backbone}
    films = load_images(ImageSource(options.folder / "nih/labels.csv", "Finding Labels", **keys), cache=feature_cache())
    found = pd.DataFrame([row for each in product((3, 20), (True, False), SEEDS) for row in measure(films, *each)])
    print(found.pivot_table("AUROC", ["columns", "one tells", "pca", "method"], "way", sort=False).round(3))


if __name__ == "__main__":
    main()

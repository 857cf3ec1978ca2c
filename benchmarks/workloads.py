"""The work that is timed. It is synthetic, since speed depends on shapes and not on what the rows mean."""

from sklearn.datasets import make_classification

from uqtrain.data.dataset import Dataset
from uqtrain.data.splits import Splitter
from uqtrain.problem import Fold, Problem

__all__ = ["SMALLEST", "problem_of", "xray_like"]

# A sweep that is all start-up.
SMALLEST = {"data": {"builtin": "moons"}, "seeds": 2, "space": {"method": "plain", "hidden": [8], "epochs": 1}}


def xray_like(rows: int = 2196, features: int = 150) -> Dataset:
    """In the shape of the X-ray study after oversampling and PCA."""
    return Dataset.from_arrays(
        *make_classification(rows, features, n_informative=30, n_classes=3, class_sep=2, random_state=0)
    )


def problem_of(dataset: Dataset, seeds: range) -> Problem:
    splitter = Splitter(dataset)
    return Problem.of(dataset, splitter, {seed: Fold.fit(dataset.features, splitter.roles(seed)) for seed in seeds})

"""Measure how well a model's arrays tell who trained it: `python -m benchmarks.membership DATA_FOLDER`.

The folder holds cxr/, which docs/unfamiliar.md describes. Each test knows the arrays and one film's features.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from sweeps.environment import feature_cache
from sweeps.report.formats import Table
from uqtrain.data.dataset import Dataset
from uqtrain.data.preprocessing import Preprocessor
from uqtrain.encoders import load_encoder
from uqtrain.images import ImageSource, load_images
from uqtrain.uncertainty.guard import IMAGE_SHRINKAGE, Guard, Mahalanobis

DRAWS, PATIENTS, COMPONENTS, FOLDS, REFERENCE_PATIENTS = 10, (60, 200, 500), (10, 50, 150), 10, 150


def by_axes(offsets: np.ndarray, axes: np.ndarray) -> list[np.ndarray]:
    """Return scores that are higher for a member: little lies across the axes, and much along the weakest ones."""
    strengths = np.linalg.norm(axes, axis=0)
    order = np.argsort(strengths)[np.sort(strengths) > 1e-6]
    along = np.square(offsets @ (axes[:, order] / strengths[order]))
    across = np.abs(np.square(offsets).sum(axis=1) - along.sum(axis=1)) + 1e-9
    # An axis's length gives its variance back, and with that the distance without any shrinkage.
    unshrunk = along @ (1 / np.square(strengths[order]) - 1).clip(min=0)
    return [-across, -unshrunk, along[:, : len(order) // 2].sum(axis=1) / across]


def by_means(features: np.ndarray, means: np.ndarray, reference: np.ndarray) -> list[np.ndarray]:
    """Return Homer's score for the mean of all rows, and the highest for the rows that one of the folds left out."""
    centre, covariance = reference.mean(axis=0), np.cov(reference.T)
    whitened = (features - centre) @ np.linalg.inv(covariance + 0.1 * np.diag(covariance.diagonal() + 1e-6))
    whitened /= np.sqrt((whitened * (features - centre)).sum(axis=1, keepdims=True))
    return [whitened @ (means.mean(axis=0) - centre), (whitened @ (means.mean(axis=0) - means).T).max(axis=1)]


def one_draw(data: Dataset, patients: int, seed: int) -> dict[str, float]:
    """Return the AUROC of the best test of each kind of array."""
    patient = np.random.default_rng(seed).permutation(data.groups.max() + 1)[data.groups]
    is_member, is_reference = patient < patients, patient > patient.max() - REFERENCE_PATIENTS
    features, members = data.features.astype(np.float64), np.flatnonzero(is_member)
    points = np.sign(features) * np.cbrt(np.square(features))
    whole = Mahalanobis.fit(points[members], IMAGE_SHRINKAGE, most_axes=points.shape[1])
    kept = Guard.fit(data.features, load_encoder(data.encoding), members, ~is_member, groups=data.groups).arrays()
    scores = {
        "a guard with all its axes": by_axes(points - whole.centre, whole.axes),
        "the guard": by_axes(points - kept["centre"], kept["axes"]),
    }
    for count in COMPONENTS:
        fitted = Preprocessor.fit(data.features[members], count)
        assert fitted.projection is not None
        scores[f"pca: {count}"] = by_axes((features - fitted.mean) * fitted.gain, fitted.projection)
    means = np.array([features[is_member & (patient % FOLDS != fold)].mean(axis=0) for fold in range(FOLDS)])
    scores["the means of ten folds"] = by_means(features, means, features[is_reference])
    tested = ~is_reference
    return {name: max(roc_auc_score(is_member[tested], each[tested]) for each in own) for name, own in scores.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backbone", default="timm:resnet18.a1_in1k")
    options = parser.parse_args()
    keys = {"group": "patient", "backbone": options.backbone, "classes": ("normal", "pneumonia")}
    data = load_images(ImageSource(options.folder / "cxr/labels.csv", **keys), cache=feature_cache())
    rows = [
        {"patients": patients, **pd.DataFrame([one_draw(data, patients, seed) for seed in range(DRAWS)]).mean()}
        for patients in PATIENTS
    ]
    print(Table("", "", rows).markdown())


if __name__ == "__main__":
    main()

"""One of each kind of thing that a sweep file can name by import path. `own-code.yaml` sweeps them."""

import numpy as np
import torch
from PIL import Image
from sklearn.ensemble import ExtraTreesClassifier
from torch import Tensor, nn

from uqtrain import Dense, Method
from uqtrain.images import Backbone

NOISE = 0.3


class NoisyWeights(Dense):
    """A stacked layer whose weights are multiplied by Gaussian noise, in training and at prediction."""

    def forward(self, x: Tensor, gain: float = 1.0) -> Tensor:
        noise = 1 + NOISE * self.streams.normal(*self.weight.shape[1:])
        return torch.baddbmm(self.bias, self.weight * noise, x, alpha=gain)

    def sample(self, networks: slice, passes: int, streams) -> tuple[Tensor, Tensor]:
        weight, bias = super().sample(networks, passes, streams)
        return weight * (1 + NOISE * streams.normal(passes, *weight.shape[2:])), bias


noisy_weights = Method(layer=NoisyWeights, settings=["passes"])


class Residual(nn.Module):
    """An ordinary module. It is given `hidden` and `dropout` because it asks for them."""

    def __init__(self, features: int, classes: int, hidden: tuple[int, ...], dropout: float) -> None:
        super().__init__()
        self.shortcut = nn.Linear(features, classes)
        self.branch = nn.Sequential(
            nn.Linear(features, hidden[0]), nn.GELU(), nn.Dropout(dropout), nn.Linear(hidden[0], classes)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.branch(x)


residual_mc_dropout = Method(module=Residual, settings=["hidden", "dropout", "passes"])


def confidence_penalty(log_probabilities: Tensor, labels: Tensor) -> Tensor:
    """A loss term: from `[..., rows, classes]` and `[..., rows]`, one value for each leading index."""
    return (log_probabilities.exp() * log_probabilities).sum(-1).mean(-1)


extra_trees = ExtraTreesClassifier(30, min_samples_leaf=3)  # Any scikit-learn classifier. Each seed gets a clone.


def gini(probabilities: np.ndarray) -> np.ndarray:
    """A score: from `[rows, classes]`, one number a row, which is greater for less trust."""
    return (probabilities * (1 - probabilities)).sum(1)


def thumbnail() -> Backbone:
    """A backbone whose features are the 64 pixels of a tiny grey copy."""

    def preprocess(picture: np.ndarray) -> np.ndarray:
        grey = picture if picture.ndim == 2 else picture.mean(axis=2)
        return np.asarray(Image.fromarray(grey).resize((64, 64)))[None]

    return Backbone(nn.Sequential(nn.AdaptiveAvgPool2d(8), nn.Flatten()), preprocess)

"""Scores: one number a row, which is greater the less the row's prediction should be trusted."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from uqtrain.outputs import Outputs

__all__ = ["ENTROPIES", "SCORES", "EntropyUnit", "Score", "predictive_entropy"]

EntropyUnit = Literal["normalised", "nats"]


@dataclass(frozen=True)
class Score:
    """A function of a model's outputs, with values from 0 to `greatest(classes)`."""

    title: str
    of_outputs: Callable[[Outputs], np.ndarray]
    greatest: Callable[[int], float] = lambda classes: 1.0

    def __call__(self, outputs: Outputs) -> np.ndarray:
        return self.of_outputs(outputs)


def predictive_entropy(probabilities: np.ndarray, unit: EntropyUnit = "normalised") -> np.ndarray:
    """The entropy over the last axis: in [0, 1] when normalised, or else in nats.

    >>> predictive_entropy(np.array([[0.5, 0.5], [1.0, 0.0]])).tolist()
    [1.0, 0.0]
    """
    logs = np.log(np.maximum(probabilities, np.finfo(np.float64).tiny, dtype=np.float64))
    most = np.log(probabilities.shape[-1])
    nats = np.clip(0.0 - np.einsum("...c,...c->...", probabilities, logs), 0, most)
    return nats / most if unit == "normalised" else nats


SCORES = {
    "entropy": Score("entropy (normalised)", lambda outputs: predictive_entropy(outputs.probabilities)),
    "entropy_nats": Score(
        "entropy (nats)", lambda outputs: predictive_entropy(outputs.probabilities, "nats"), math.log
    ),
}
ENTROPIES: dict[EntropyUnit, Score] = {"normalised": SCORES["entropy"], "nats": SCORES["entropy_nats"]}

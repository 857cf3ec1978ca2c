"""From a model's outputs to a decision. This is the one place that says whether a row is flagged."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uqtrain.outputs import Outputs
from uqtrain.scores import Score

__all__ = ["Decision", "Rule", "flagging_thresholds", "predicted_class"]


class Decision(NamedTuple):
    """For each row: the class's number, the score, and whether the row is flagged."""

    prediction: np.ndarray
    score: np.ndarray
    uncertain: np.ndarray


@dataclass(frozen=True)
class Rule:
    """A row is uncertain if its score is at least the threshold, or is NaN.

    >>> from uqtrain.scores import SCORES
    >>> Rule(SCORES["entropy"], 0.5)(Outputs(np.array([[0.99, 0.01], [0.4, 0.6]]))).uncertain.tolist()
    [False, True]
    """

    score: Score
    threshold: float

    def __call__(self, outputs: Outputs) -> Decision:
        score = self.score(outputs)
        return Decision(predicted_class(outputs), score, flagging_thresholds(score, [self.threshold]) > 0)


def predicted_class(outputs: Outputs) -> np.ndarray:
    return outputs.probabilities.argmax(-1)


def flagging_thresholds(score: np.ndarray, thresholds: ArrayLike) -> np.ndarray:
    """How many of the ascending thresholds flag each row, so that many rules can be judged in one pass.

    >>> flagging_thresholds(np.array([0.1, 0.5, np.nan]), [0.2, 0.5, 0.8]).tolist()
    [0, 2, 3]
    """
    return np.searchsorted(thresholds, score, side="right")

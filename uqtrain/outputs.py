"""What a fitted model says of some rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

__all__ = ["Outputs"]


@dataclass(frozen=True)
class Outputs:
    """Named arrays with an entry for each row. They may have an axis of seeds before that of the rows.

    Attributes:
        raw_probabilities: `[rows, classes]`, the mean over members and passes. In one-vs-all each is its own
            head's, and they need not sum to 1.
        aleatoric: `[rows, 1 + classes]`, the mean entropy of single passes in nats: of the whole prediction,
            then of each class against the rest. None if the learner cannot tell.
        is_normalised: Whether `raw_probabilities` are to be taken as they are.

    >>> Outputs(np.array([[0.2, 0.6]])).probabilities.round(2).tolist()
    [[0.25, 0.75]]
    """

    raw_probabilities: np.ndarray
    aleatoric: np.ndarray | None = None
    is_normalised: bool = False

    @cached_property
    def probabilities(self) -> np.ndarray:
        """They sum to 1, and are float64, since those that round to 1 would make ties."""
        values = np.asarray(self.raw_probabilities, np.float64)
        return values if self.is_normalised else values / values.sum(-1, keepdims=True)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        aleatoric = None if self.aleatoric is None else self.aleatoric[rows]
        return replace(self, raw_probabilities=self.raw_probabilities[rows], aleatoric=aleatoric)

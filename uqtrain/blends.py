"""A weighted mean of models, and the greedy choice of its weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uqtrain.learner import Fitted, with_prefix
from uqtrain.outputs import Outputs

__all__ = ["BLEND", "FittedBlend", "blended", "greedy_weights"]

BLEND = "blend"  # Its `method`. It is no learner, since it trains nothing.
_PICKS = 10


@dataclass(frozen=True)
class FittedBlend(Fitted):
    parts: Sequence[Fitted]
    weights: Sequence[float]
    takes_missing = True

    def predict(self, inputs: np.ndarray) -> Outputs:
        imputed = np.nan_to_num(inputs)  # Preprocessing has put each mean at 0.
        return blended([part.predict(inputs if part.takes_missing else imputed) for part in self.parts], self.weights)

    def arrays(self) -> dict[str, np.ndarray]:
        each = (with_prefix(part.arrays(), position) for position, part in enumerate(self.parts))
        return {name: array for arrays in each for name, array in arrays.items()}


def blended(parts: Sequence[Outputs], weights: Sequence[float]) -> Outputs:
    """The parts' members are the blend's, so that their disagreement with each other counts as epistemic."""

    def mean(arrays: list[np.ndarray]) -> np.ndarray:
        return np.average(arrays, 0, weights).astype(np.float32)

    aleatoric = [part.aleatoric for part in parts if part.aleatoric is not None]
    return Outputs(
        mean([part.raw_probabilities for part in parts]), mean(aleatoric) if len(aleatoric) == len(parts) else None
    )


def greedy_weights(residuals: np.ndarray) -> np.ndarray:
    """Caruana's ensemble selection: add, again and again, the model that most lowers the Brier score of the mean.

    `residuals` is `[models, values]`, each probability less its one-hot label.

    >>> greedy_weights(np.array([[0.2, -0.1], [-0.2, 0.1], [0.9, 0.9]])).tolist()
    [0.5, 0.5, 0.0]
    """
    products, picks = residuals @ residuals.T, np.zeros(len(residuals))
    best, least = picks, np.inf
    for count in range(1, _PICKS + 1):
        options = (picks + np.eye(len(picks))) / count
        losses = np.einsum("om,mn,on->o", options, products, options)
        picks = picks + (np.arange(len(picks)) == losses.argmin())
        if losses.min() < least * (1 - 1e-9):
            best, least = picks / count, losses.min()
    return best

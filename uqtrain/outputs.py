"""What a fitted model says of some rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

__all__ = ["Outputs", "of_members"]

_TINY = 1e-30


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

    @classmethod
    def joined(cls, parts: Sequence["Outputs"]) -> Self:
        """Of all the parts' rows, as float32."""
        aleatoric = [part.aleatoric for part in parts if part.aleatoric is not None]
        raw = np.concatenate([part.raw_probabilities for part in parts], dtype=np.float32)
        return cls(raw, np.concatenate(aleatoric, dtype=np.float32) if aleatoric else None)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """They sum to 1, and are float64, since those that round to 1 would make ties."""
        if self.is_normalised:
            return np.asarray(self.raw_probabilities, np.float64)
        values = np.array(self.raw_probabilities, np.float64)
        values /= values.sum(-1, keepdims=True)
        return values

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        aleatoric = None if self.aleatoric is None else self.aleatoric[rows]
        return replace(self, raw_probabilities=self.raw_probabilities[rows], aleatoric=aleatoric)


def of_members(probabilities: Iterable[np.ndarray], temperatures: np.ndarray) -> Outputs:
    """From `[members, rows, outputs]` for each head. Several heads are binary. A temperature scales their mean."""
    from scipy.special import softmax

    by_head = [np.maximum(each, _TINY) for each in probabilities]
    tempered = [softmax(np.log(each.mean(0)) / t, -1) for each, t in zip(by_head, temperatures, strict=True)]
    is_one_vs_all = len(by_head) > 1
    draws = np.stack([each[..., 1] for each in by_head], -1) if is_one_vs_all else by_head[0]
    mean = np.maximum(np.stack([each[..., 1] for each in tempered], -1) if is_one_vs_all else tempered[0], _TINY)
    # A temperature leaves alone the share of the entropy that lies within members.
    within_members = _entropies(draws).mean(0) / np.maximum(_entropies(draws.mean(0)), _TINY)
    return Outputs(mean, np.minimum(within_members, 1) * _entropies(mean))


def _entropies(probabilities: np.ndarray) -> np.ndarray:
    """`[..., 1 + classes]`, laid out as `Outputs.aleatoric`."""
    from scipy.special import entr

    whole = entr(probabilities / probabilities.sum(-1, keepdims=True)).sum(-1, keepdims=True)
    return np.concatenate([whole, entr(probabilities) + entr(np.maximum(1 - probabilities, 0))], -1)

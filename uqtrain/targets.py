"""What is predicted. A target owns the loss, the strata of a split, and what it means to be wrong."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from uqtrain.outputs import Outputs

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["TARGETS", "ClassWeight", "Target", "Task"]

Task = Literal["multiclass", "one_vs_all", "multilabel"]  # The sweep file's `task`.
ClassWeight = Literal["none", "balanced"]
Labels = TypeVar("Labels", np.ndarray, "Tensor")


@dataclass(frozen=True)
class Target:
    """One class of several, told apart by one head. A head is a network of its own within each member."""

    classes: int

    @property
    def heads(self) -> int:
        return 1

    @property
    def outputs(self) -> int:
        """Logits of each head."""
        return self.classes

    @property
    def has_class_views(self) -> bool:
        """Whether a class against the rest shows anything that the whole does not."""
        return self.classes > 2

    def head_labels(self, labels: Labels, head: "Labels | int") -> Labels:
        """The labels as a head learns them."""
        return labels

    def class_weights(self, labels: np.ndarray, head: int, kind: ClassWeight) -> np.ndarray:
        """`[outputs]`: what a row of each of the head's classes weighs. The mean over these rows is 1."""
        if kind == "none":
            return np.ones(self.outputs)
        sizes = np.bincount(self.head_labels(labels, head), minlength=self.outputs)
        return len(labels) / (np.count_nonzero(sizes) * np.maximum(sizes, 1))

    def loss(self, log_probabilities: "Tensor", head_labels: "Tensor") -> "Tensor":
        """Cross-entropy `[networks, rows]`, from `[networks, outputs, rows]` and `[networks, rows]`."""
        return -log_probabilities.gather(1, head_labels[:, None])[:, 0]

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """A number for each row. Every part of a split gets its share of each."""
        return labels

    @staticmethod
    def is_wrong(prediction: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return prediction != labels

    def against_rest(self, outputs: Outputs, label: int) -> Outputs:
        """The outputs as those of two classes: the rest, and this one."""
        raw = np.asarray(outputs.raw_probabilities, np.float64)
        aleatoric = None if outputs.aleatoric is None else outputs.aleatoric[..., [1 + label] * 3]
        return Outputs(np.stack([self._rest(raw, label), raw[..., label]], -1), aleatoric)

    def _rest(self, raw: np.ndarray, label: int) -> np.ndarray:
        return np.delete(raw, label, -1).sum(-1)


@dataclass(frozen=True)
class OneVsAll(Target):
    """One class of several, with a binary head for each class."""

    @property
    def heads(self) -> int:
        return self.classes

    @property
    def outputs(self) -> int:
        return 2

    @property
    def has_class_views(self) -> bool:
        return True

    def head_labels(self, labels: Labels, head: "Labels | int") -> Labels:
        return 1 * (labels == head)

    def _rest(self, raw: np.ndarray, label: int) -> np.ndarray:
        return 1 - raw[..., label]


TARGETS: dict[Task, type[Target]] = {"multiclass": Target, "one_vs_all": OneVsAll}

"""What is predicted. A target owns the loss, the strata of a split, and what it means to be wrong."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from uqtrain.data import UNKNOWN
from uqtrain.outputs import Outputs

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["TARGETS", "ClassWeight", "Findings", "Target", "Task"]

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

    @property
    def labels_a_row(self) -> int:
        return 1

    @property
    def separately(self) -> "Target":
        """The target as it is learnt by models that have a single softmax, such as trees."""
        return self

    def head_labels(self, labels: Labels, head: "Labels | int") -> Labels:
        """The labels as a head learns them."""
        return labels

    def class_weights(self, labels: np.ndarray, head: int, kind: ClassWeight) -> np.ndarray:
        """`[outputs]`: what a row of each of the head's classes weighs. The mean over these rows is 1."""
        if kind == "none":
            return np.ones(self.outputs)
        own = self.head_labels(labels, head)
        sizes = np.bincount(own[own != UNKNOWN], minlength=self.outputs)
        return sizes.sum() / (max(1, np.count_nonzero(sizes)) * np.maximum(sizes, 1))

    def log_probabilities(self, logits: "Tensor") -> "Tensor":
        """From `[networks, outputs, rows]`, as `loss` and `for_terms` take them."""
        return logits.log_softmax(1)

    def loss(
        self, log_probabilities: "Tensor", head_labels: "Tensor", class_weights: "Tensor | None" = None
    ) -> "Tensor":
        """Cross-entropy `[networks, rows]`. Labels and weights have networks as their first dimension too."""
        losses = -log_probabilities.gather(1, head_labels[:, None])[:, 0]
        return losses if class_weights is None else losses * class_weights.gather(1, head_labels)

    def for_terms(self, log_probabilities: "Tensor", head_labels: "Tensor") -> "tuple[Tensor, Tensor]":
        """As `[..., rows, classes]` and `[..., rows]`."""
        return log_probabilities.mT, head_labels

    def indicators(self, labels: np.ndarray) -> np.ndarray:
        """bool `[rows, kinds]`. Every part of a split needs a row of each kind."""
        return labels[:, None] == np.arange(self.classes)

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


@dataclass(frozen=True)
class EachFinding(OneVsAll):
    """Several findings a row, with a binary head for each. A head's label may be `UNKNOWN`."""

    def head_labels(self, labels: Labels, head: "Labels | int") -> Labels:
        return labels[..., head]


@dataclass(frozen=True)
class Findings(Target):
    """Several findings a row, told by one head with an output for each. `classes` counts the findings."""

    @property
    def has_class_views(self) -> bool:
        return True

    @property
    def labels_a_row(self) -> int:
        return self.classes

    @property
    def separately(self) -> Target:
        return EachFinding(self.classes)

    def class_weights(self, labels: np.ndarray, head: int, kind: ClassWeight) -> np.ndarray:
        """`[findings, 2]`."""
        return np.array([self.separately.class_weights(labels, finding, kind) for finding in range(self.classes)])

    def log_probabilities(self, logits: "Tensor") -> "Tensor":
        """`[networks, findings, 2, rows]`, of each finding's absence and presence."""
        import torch

        return torch.nn.functional.logsigmoid(torch.stack([-logits, logits], 2))

    def loss(
        self, log_probabilities: "Tensor", head_labels: "Tensor", class_weights: "Tensor | None" = None
    ) -> "Tensor":
        """The mean over findings, of which an unknown one adds nothing."""
        labels = head_labels.mT
        known = labels.clamp(min=0)
        losses = -log_probabilities.gather(2, known[:, :, None])[:, :, 0] * (labels != UNKNOWN)
        return (losses if class_weights is None else losses * class_weights.gather(2, known)).mean(1)

    def for_terms(self, log_probabilities: "Tensor", head_labels: "Tensor") -> "tuple[Tensor, Tensor]":
        return log_probabilities.mT, head_labels.mT

    def indicators(self, labels: np.ndarray) -> np.ndarray:
        return np.hstack([labels == 1, labels == 0])

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """A row's rarest finding, which a split most easily gets wrong. Rows without any are one more stratum."""
        sizes = np.where(labels == 1, (labels == 1).sum(0), len(labels) + 1)
        return np.unique(np.where((labels == 1).any(1), sizes.argmin(1), self.classes), return_inverse=True)[1]

    def _rest(self, raw: np.ndarray, label: int) -> np.ndarray:
        return 1 - raw[..., label]


TARGETS: dict[Task, type[Target]] = {"multiclass": Target, "one_vs_all": OneVsAll, "multilabel": Findings}

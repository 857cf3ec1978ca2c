"""What the planner and a worker say to each other."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from sweeps.store.records import Provenance
from uqtrain.fitting import Outcome
from uqtrain.learner import Form

__all__ = ["Block", "Failure", "Trained"]


@dataclass(frozen=True)
class Block:
    """`halvings` is as in `Hardware`."""

    config_id: str
    params: dict[str, Any] = field(compare=False)
    seeds: tuple[int, ...]
    form: Form = field(default_factory=Form)
    halvings: int = 0


@dataclass(frozen=True)
class Trained:
    """`weights` are the arrays of each seed of a costly learner, and `note` is for the user."""

    outcomes: dict[int, Outcome]
    provenance: Provenance
    weights: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)
    note: str | None = None


@dataclass(frozen=True)
class Failure:
    kind: Literal["diverged", "crashed"]
    cause: str
    traceback: str = ""

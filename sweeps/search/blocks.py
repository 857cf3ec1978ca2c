"""What the planner and a worker say to each other, and what a worker keeps of the models that it fits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from sweeps.store.records import Provenance
from uqtrain.fitting import Outcome, fit_seeds
from uqtrain.learner import Hardware, LearnerSettings, Representation
from uqtrain.learners import LEARNERS, get_learner
from uqtrain.problem import Problem

Weights = dict[int, dict[str, np.ndarray]]

_MAX_WEIGHT_BYTES = 256 << 20  # Of a block, which is sent whole.


@dataclass(frozen=True)
class Block:
    """Some seeds of one configuration.

    Attributes:
        halvings: As in `Hardware`.
        on_gpu: Whether a worker that has a GPU is to use it.
        exported: How many of the first seeds `export` takes by default.
    """

    config_id: str
    params: dict[str, Any] = field(compare=False)
    seeds: tuple[int, ...]
    representation: Representation = field(default_factory=Representation)
    halvings: int = 0
    on_gpu: bool = False
    exported: int = 0


@dataclass(frozen=True)
class Trained:
    """`weights` are the arrays of the seeds that are to be kept, and `note` is for the user."""

    outcomes: dict[int, Outcome]
    provenance: Provenance
    weights: Weights = field(default_factory=dict)
    note: str | None = None


@dataclass(frozen=True)
class Failure:
    kind: Literal["diverged", "crashed"]
    cause: str
    traceback: str = ""


def fit_block(
    problem: Problem, settings: LearnerSettings, seeds: Sequence[int], hardware: Hardware, exported: int = 0
) -> tuple[dict[int, Outcome], Weights, str | None]:
    """Return the `outcomes`, `weights` and `note` of a `Trained`.

    Weights come back if training again would take long, or would give another model on the CPU that exports it.
    So do those of the first `exported` seeds, unless they are of the user's code, whose saving may fail.
    """
    learner = get_learner(settings.method)
    keeps_weights = learner.is_costly or (learner.uses_device and hardware.device != "cpu")
    outcomes, weights, note, room = {}, {}, None, _MAX_WEIGHT_BYTES
    for seed, outcome, fitted in fit_seeds(problem, settings, seeds, hardware):
        outcomes[seed], note = outcome, note or fitted.note
        if (keeps_weights or (seed < exported and settings.method in LEARNERS)) and room > 0:
            weights[seed] = fitted.arrays()
            room -= sum(array.nbytes for array in weights[seed].values())
    return outcomes, weights, note

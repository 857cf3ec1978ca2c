"""What the planner and a worker say to each other."""

from dataclasses import dataclass, field
from typing import Any, Literal

from sweeps.store.records import Provenance
from uqtrain.fitting import Outcome

__all__ = ["Block", "Failure", "Trained"]


@dataclass(frozen=True)
class Block:
    config_id: str
    params: dict[str, Any] = field(compare=False)
    seeds: tuple[int, ...]


@dataclass(frozen=True)
class Trained:
    outcomes: dict[int, Outcome]
    provenance: Provenance


@dataclass(frozen=True)
class Failure:
    kind: Literal["diverged", "crashed"]
    cause: str
    traceback: str = ""

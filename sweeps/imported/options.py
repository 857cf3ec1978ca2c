"""What a table of predictions cannot say of itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from sweeps.definition.messages import explain
from sweeps.definition.spec import SweepSpec
from uqtrain.errors import InputError, suggest

__all__ = ["ImportOptions"]

# The keys of a sweep file that are not about training.
_KEYS = (
    *("scores", "thresholds", "entropy", "tracking.uri"),
    *(f"search.{key}" for key in ("objective", "require", "operating_point", "accuracy_margin", "tie_margin")),
    *(f"data.{key}" for key in ("sep", "encoding", "sheet")),
)


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """`sweeps.import_predictions` describes them."""

    name: str
    positive: str | None = None
    group: str | None = None
    baselines: Sequence[str] = ()
    training_rows: int | None = None
    one_vs_all: bool = False
    comparison: bool = False
    uneven_seeds: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    keys: Mapping[str, Any] = field(default_factory=dict)

    def spec(self) -> SweepSpec:
        """With the name and the `keys` checked, before the table is read."""
        for section, value in self.keys.items():
            is_section = isinstance(value, Mapping) and section != "thresholds"
            for key in [f"{section}.{inner}" for inner in value] if is_section else [section]:
                if key not in _KEYS:
                    raise InputError(f"{key} cannot be set for imported predictions. {suggest(key, _KEYS)}")
        if self.training_rows is not None and self.training_rows < 1:
            raise InputError(f"--training-rows must be 1 or more, not {self.training_rows}.")
        try:
            return SweepSpec.model_validate({"name": self.name, "data": {}, "space": {}, "guard": False, **self.keys})
        except ValidationError as error:
            raise explain(error, SweepSpec) from None

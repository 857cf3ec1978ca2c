"""The configurations that a sweep may try. A setting that a method ignores is no part of them."""

import hashlib
import json
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from typing import Any, Self

from sweeps.definition.dimensions import SETTINGS, Choices, Dimension, Setting, parse_dimension
from sweeps.definition.spec import MAX_CONFIGURATIONS, SweepSpec
from uqtrain.data import DEFAULT_BACKBONE
from uqtrain.errors import InputError, suggest
from uqtrain.learner import Params
from uqtrain.learners import get_learner, own_paths, settings_of


def config_id(params: Params, own_backbone: str = "") -> str:
    """It starts with a letter, so that no spreadsheet takes it for a number."""
    identity = settings_of(params).identity()
    if identity.get("backbone") == own_backbone:  # Naming it changes nothing.
        del identity["backbone"]
    return "c" + hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:9]


@dataclass(frozen=True)
class Branch:
    """One map of the sweep file's `space`.

    Attributes:
        dimensions: For each of its methods, a dimension for every setting of that learner, in the learner's order.
    """

    label: str | None
    dimensions: dict[str, dict[str, Dimension]]

    @property
    def methods(self) -> Dimension:
        return next(iter(self.dimensions.values()))["method"]

    def draw(self, pick: Callable[[str, Dimension], Any]) -> Params:
        """A configuration, asking `pick` only about the settings that turn out to apply."""

        def value(name: str, dimension: Dimension) -> Any:
            return pick(name, dimension) if dimension.size > 1 else dimension.values[0]

        chosen: Params = {"method": value("method", self.methods)}
        kind = get_learner(chosen["method"]).settings
        for name, dimension in self.dimensions[chosen["method"]].items():
            if name not in chosen and kind.applies(name, chosen):
                chosen[name] = value(name, dimension)
        return kind(**chosen).params()

    def points(self) -> Iterator[Params]:
        for conditions, free in self._cases():
            for values in product(*(dimension.values for dimension in free.values())):
                yield settings_of(conditions | dict(zip(free, values, strict=True))).params()

    @cached_property
    def size(self) -> float:
        for method in self.dimensions:
            if (cases := math.prod(each.size for each in self._conditions(method).values())) > MAX_CONFIGURATIONS:
                return cases
        return sum(math.prod(dimension.size for dimension in free.values()) for _, free in self._cases())

    def __contains__(self, params: Params) -> bool:
        dimensions = self.dimensions[params["method"]]
        return all(
            (tuple(value) if isinstance(value, list) else value) in dimensions[name] for name, value in params.items()
        )

    def _conditions(self, method: str) -> dict[str, Dimension]:
        names = get_learner(method).settings.conditions
        return {name: self.dimensions[method][name] for name in names} | {"method": Choices((method,))}

    def _cases(self) -> Iterator[tuple[Params, dict[str, Dimension]]]:
        """Each value of the settings that others depend on, with the other dimensions that then apply."""
        for method, dimensions in self.dimensions.items():
            applies, deciding = get_learner(method).settings.applies, self._conditions(method)
            for values in product(*(dimension.values for dimension in deciding.values())):
                chosen = dict(zip(deciding, values, strict=True))
                yield chosen, {n: d for n, d in dimensions.items() if n not in chosen and applies(n, chosen)}


class Space:
    """The union of its branches.

    Attributes:
        own_backbone: The data's, for configurations that name none.
        names_backbones: Whether all configurations name theirs, as they do once any does or is fine-tuned.
    """

    def __init__(self, written: list[dict[str, Any]], own_backbone: str = "", baselines: Sequence[str] = ()) -> None:
        keys = ["space"] if len(written) == 1 else [f"space.{position}" for position in range(len(written))]
        self.branches = list(map(_branch, written, keys))
        methods = {*baselines, *(method for branch in self.branches for method in branch.dimensions)}
        self.own_backbone = own_backbone
        self.names_backbones = "finetune" in methods or any("backbone" in entry for entry in written)
        if self.names_backbones and own_backbone:
            self.branches = list(map(_branch, ({"backbone": own_backbone} | entry for entry in written), keys))
        self.size = sum(branch.size for branch in self.branches)  # An upper bound, if branches overlap.
        for branch in self.branches:
            if branch.label and branch.size == 1 and (first := self.label_of(next(branch.points()))) != branch.label:
                raise InputError(
                    f"space: {branch.label!r} is the same configuration as {first!r}, since a setting that "
                    "a method ignores does not count. Remove one, or make them differ."
                )

    @classmethod
    def of(cls, spec: SweepSpec) -> Self:
        own_backbone = (spec.data.backbone or DEFAULT_BACKBONE) if spec.data.source in {"images", None} else ""
        return cls(spec.space, own_backbone, spec.baseline_methods)

    def baselines(self, spec: SweepSpec) -> list[Params]:
        """Return each one's settings, which are its learner's defaults unless the sweep gives others."""
        return [self.complete({"method": each} if isinstance(each, str) else _fixed(each)) for each in spec.baselines]

    def id_of(self, params: Params) -> str:
        return config_id(params, self.own_backbone)

    def complete(self, params: Params) -> Params:
        """With every setting, and with the data's backbone named or not as it is in this space."""
        backbone = params.get("backbone") or self.own_backbone
        is_named = self.names_backbones or backbone != self.own_backbone
        return settings_of(params | {"backbone": backbone if is_named else ""}).params()

    def grid(self) -> list[Params]:
        """Every distinct configuration."""
        if self.size > MAX_CONFIGURATIONS:
            endless = [name for name, dimension in self._dimensions() if dimension.size == math.inf]
            if self.size == math.inf:
                raise InputError(f"space.{endless[0]}: a grid needs a list, or a range with a step.")
            raise InputError(
                f"space: the grid has {self.size:,} configurations, and the limit is {MAX_CONFIGURATIONS:,}. "
                "Narrow it, or set search.sampler to tpe."
            )
        points = (point for branch in self.branches for point in branch.points())
        return list({self.id_of(point): point for point in points}.values())

    def sample(self, count: int) -> list[Params]:
        """Typical configurations, for estimates."""
        rng = random.Random(0)

        def pick(_: str, dimension: Dimension) -> Any:
            if isinstance(dimension, Choices):
                return rng.choice(dimension.values)
            return dimension.tidy(rng.uniform(dimension.range.low, dimension.range.high))

        return [rng.choice(self.branches).draw(pick) for _ in range(count)]

    def branch_of(self, params: Params) -> int | None:
        return next((index for index, branch in enumerate(self.branches) if self._holds(branch, params)), None)

    def label_of(self, params: Params) -> str:
        """The label of the narrowest branch that has it, or else its method."""
        holders = (branch for branch in self.branches if self._holds(branch, params))
        narrowest = min(holders, key=lambda branch: (branch.size, not branch.label), default=None)
        return (narrowest.label if narrowest else None) or params["method"]

    @property
    def is_table_of_methods(self) -> bool:
        """Whether it only lists methods, each with fixed settings."""
        return all(branch.size == branch.methods.size for branch in self.branches)

    @property
    def import_paths(self) -> list[str]:
        choices = [(name, each) for name, each in self._dimensions() if isinstance(each, Choices)]
        return sorted({path for name, each in choices for value in each.values for path in own_paths({name: value})})

    @property
    def backbones(self) -> list[str]:
        """Those that configurations name, as written."""
        named = (value for name, each in self._dimensions() if name == "backbone" for value in each.values)
        return list(dict.fromkeys(str(value) for value in named if value))

    def _holds(self, branch: Branch, params: Params) -> bool:
        """Stored params may be of a method that can no longer be imported, or of a setting that it has lost."""
        dimensions = branch.dimensions.get(params["method"], {})
        return params.keys() <= dimensions.keys() and self.complete(params) in branch

    def _dimensions(self) -> Iterator[tuple[str, Dimension]]:
        return (item for branch in self.branches for each in branch.dimensions.values() for item in each.items())


def _fixed(entry: dict[str, Any]) -> Params:
    """Return the settings of a baseline that is written as a map."""
    dimensions = _branch(entry, "baselines").dimensions[entry["method"]]
    for name in entry:
        if name not in dimensions:
            raise InputError(f"baselines.{name}: {entry['method']} has no such setting.")
        if dimensions[name].size != 1:
            raise InputError(f"baselines.{name}: a baseline has one value. To search over it, put it under `space`.")
    return {name: dimensions[name].values[0] for name in entry}


def _branch(entry: dict[str, Any], key: str) -> Branch:
    def dimension(setting: Setting) -> Dimension:
        if setting.name not in entry:
            return Choices((setting.default,))
        return parse_dimension(setting, entry[setting.name], f"{key}.{setting.name}")

    kinds = {method: get_learner(method).settings for method in map(str, dimension(SETTINGS["method"]).values)}
    known = SETTINGS | {setting.name: setting for kind in kinds.values() for setting in fields(kind)}
    for name in (name for name in entry if name != "label"):
        if name not in known:
            raise InputError(f"{key}.{name}: there is no such setting. {suggest(name, [*known, 'label'])}")
        dimension(known[name])  # Even a setting that these methods ignore must be well formed.
    dimensions = {method: {each.name: dimension(each) for each in fields(kind)} for method, kind in kinds.items()}
    if any(each.get("alpha") == each.get("beta") == Choices((0,)) for each in dimensions.values()):
        raise InputError(f"{key}.alpha: with alpha and beta both 0 there is no loss to train on.")
    return Branch(None if entry.get("label") is None else str(entry["label"]), dimensions)

"""Pairs of configurations that differ in one setting, of which one is the best that has that setting."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sweeps.evaluation.results import Results
from sweeps.selection.candidates import Candidate, assess
from sweeps.selection.choice import ranked
from sweeps.selection.criteria import Criteria
from sweeps.store.records import Configuration
from uqtrain.learner import Params

MAX_VALUES = 8  # Of one setting.


class Contrast(NamedTuple):
    """`changed` is `base` with another value of the setting."""

    setting: str
    base: Configuration
    changed: Configuration

    @property
    def value(self) -> Any:
        return self.changed.params[self.setting]

    @property
    def base_value(self) -> Any:
        return self.base.params[self.setting]


def standing(results: Results) -> list[Candidate]:
    """Return the networks, best first by the sweep file's rules, and after them any other learners of the space."""
    criteria = Criteria.of_file(results)
    field = [c for c in results.trained() if not (c.blend or c.retired) and (is_network(c.params) or not c.baseline)]
    by_kind: dict[tuple[bool, int], list[Candidate]] = {}
    for config in field:
        key = is_network(config.params), results.seeds(config)
        by_kind.setdefault(key, []).append(assess(results.of(config), criteria))
    return [candidate for key in sorted(by_kind, reverse=True) for candidate in ranked(by_kind[key], criteria)]


def bases(best_first: Iterable[Configuration]) -> Iterator[tuple[str, Configuration]]:
    """Yield each setting with the first configuration that has it."""
    seen: set[str] = set()
    for config in best_first:
        yield from ((setting, config) for setting in config.params if setting not in seen)
        seen.update(config.params)


def contrasts(results: Results, best_first: Sequence[Configuration]) -> list[Contrast]:
    """Return those that the sweep has, whether the search or `search.effects` trained them, and those that failed."""
    variants = [config for config in results.variants if not config.retired]
    others = settled(results, [*results.configurations, *variants])
    found = []
    for setting, base in bases([*best_first, *variants]):
        if not base.failed and results.seeds(base):
            own = contrasts_of(setting, base, others)
            found += [own[round(place)] for place in np.linspace(0, len(own) - 1, min(len(own), MAX_VALUES))]
    return found


def settled(results: Results, configs: Iterable[Configuration]) -> list[Configuration]:
    """Return those that have figures of their own, or have failed."""
    return [config for config in configs if not config.blend and (config.failed or results.seeds(config))]


def contrasts_of(setting: str, base: Configuration, others: Iterable[Configuration]) -> list[Contrast]:
    """Return one for each value, with numbers in rising order. Of several, it is the first, and never the best."""
    by_value: dict[str, Contrast] = {}
    for other in others:
        if _changes(base.params, other.params) == [setting]:
            by_value.setdefault(str(other.params[setting]), Contrast(setting, base, other))
    return sorted(by_value.values(), key=lambda each: each.value if isinstance(each.value, int | float) else np.inf)


def is_network(params: Params) -> bool:
    return "epochs" in params


def _changes(base: Params, other: Params) -> list[str]:
    """A setting that only one of them has comes with another change. Another kind of learner is no single change."""
    are_small_networks = all(is_network(each) and "image_size" not in each for each in (base, other))
    if base["method"] != other["method"] and not are_small_networks:
        return []
    return [name for name, value in base.items() if other.get(name, value) != value]

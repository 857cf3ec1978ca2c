"""The variants that `search.effects` trains: the best network, with one setting changed at a time.

They are kept apart from the search's configurations, and cannot win. They were made to resemble the network that all
patients had picked, so no figure could be corrected for choosing among them.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from sweeps.definition.dimensions import Choices, Dimension
from sweeps.definition.space import Params, Space
from sweeps.evaluation.results import Results
from sweeps.search.racing import rungs
from sweeps.selection.contrasts import MAX_VALUES, bases, contrasts_of, settled, standing
from sweeps.store.records import NO_WAVE, Configuration
from sweeps.store.state import SweepState
from uqtrain.learners import get_learner

_FEW_NUMBERS = 3


def plan_variants(results: Results, space: Space, cost: Callable[[Params], float]) -> list[Configuration]:
    """Store and return those that the search has not trained. Any around an earlier best network are retired."""
    best_first = [candidate.config for candidate in standing(results)]
    earlier, planned = {config.id: config for config in results.variants}, list[Configuration]()
    taken = {config.id for config in results.configurations}
    # The list grows on the way, so that a setting that no trained method has is varied on a variant.
    for setting, base in bases(best_first):
        known = [each.value for each in contrasts_of(setting, base, settled(results, results.configurations))]
        for value in _values(space, base.params, setting):
            params = _changed(space, base.params | {setting: value}, best_first)
            if (key := space.id_of(params)) not in taken and params[setting] not in known and _has_a_loss(params):
                seeds = variant_seeds(results, is_costly=get_learner(params["method"]).is_costly)
                variant = Configuration(
                    id=key, label=params["method"], params=params, wave=NO_WAVE, cost=cost(params), variant_seeds=seeds
                )
                if key in earlier and earlier[key].stopped == "diverged":  # A crash is tried again.
                    variant.stopped, variant.cause = "diverged", earlier[key].cause
                taken.add(key)
                planned.append(variant)
                best_first.append(variant)
    retired = [config.model_copy(update={"retired": True}) for key, config in earlier.items() if key not in taken]
    results.variants = planned + retired
    results.save_configurations()
    return planned


def variant_seeds(sweep: SweepState, *, is_costly: bool = False) -> int:
    """Return the seeds of racing's first round, which every configuration of the search has too."""
    return rungs(
        sweep.spec.seeds, race=sweep.spec.search.races, is_costly=is_costly, folds=sweep.manifest.design.folds
    )[0]


def _values(space: Space, base: Params, setting: str) -> list[Any]:
    """Of many numbers, only the least and the greatest, where an effect is likeliest to show."""
    values = list(dict.fromkeys(value for each in _dimensions(space, base, setting) for value in _few_of(each)))
    numbers = sorted(value for value in values if isinstance(value, int | float))
    inner = numbers[1:-1] if len(numbers) > _FEW_NUMBERS else []
    return [value for value in values if value not in inner][:MAX_VALUES]


def _few_of(dimension: Dimension) -> list[Any]:
    if isinstance(dimension, Choices) or dimension.size <= _FEW_NUMBERS:
        return list(dimension.values)
    low, step = dimension.range.low, dimension.step
    high = dimension.range.high if step is None else low + (dimension.size - 1) * step
    return [dimension.tidy(low), dimension.tidy(high)]


def _dimensions(space: Space, params: Params, setting: str) -> list[Dimension]:
    """The setting's, for every method of the space that has it and is the same kind of learner."""
    kind = get_learner(params["method"]).settings
    return [
        Choices((method,)) if setting == "method" else own[setting]
        for branch in space.branches
        for method, own in branch.dimensions.items()
        if get_learner(method).settings is kind
        and kind.applies(setting, params | {"method": method})
        and (method == params["method"] or setting != "method" or "hidden" in own)
    ]


def _changed(space: Space, params: Params, best_first: list[Configuration]) -> Params:
    """A setting that comes with the change, as `members` does with an ensemble, is the best one's that has it."""
    kind = get_learner(params["method"]).settings
    donors = [config.params for config in best_first if get_learner(config.params["method"]).settings is kind]
    for name in (each.name for each in fields(kind) if each.name not in params and kind.applies(each.name, params)):
        values = [donor[name] for donor in donors if name in donor] or _values(space, params, name)
        params = params | {name: values[0]} if values else params
    return space.complete(params)


def _has_a_loss(params: Params) -> bool:
    return not params.get("alpha") == params.get("beta") == 0

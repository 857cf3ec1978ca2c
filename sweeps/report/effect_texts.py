"""The effects of a sweep's settings, in sentences."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from sweeps.evaluation.results import Results
from sweeps.report.wording import all_of, metric_word
from sweeps.selection.choice import Choice
from sweeps.selection.contrasts import Contrast, is_network
from sweeps.selection.criteria import Criteria
from sweeps.selection.effects import Effect, Effects
from uqtrain.errors import a_few, counted

NONE_VARIED = "No setting was varied alone. To vary those of the space, run the sweep with search.effects: true."
_MAX_LETTERS, _MAX_NAMED = 200, 3
_SETTING_WORDS = {"method": "the method", "members": "the ensemble's size", "hidden": "the layers"}
_METRIC_WORDS = {"coverage": "the share answered", "missed": "the share missed"}


def effects_sentence(choice: Choice) -> str | None:
    """Return what mattered for the objective in 200 letters at most, or None if `search.effects` has found nothing."""
    if not choice.results.spec.search.effects or not (effects := effects_of(choice)).contrasts:
        return None
    sentences = [_sentence(effects, effects.metrics[0], named) for named in range(_MAX_NAMED, -1, -1)]
    return next((each for each in sentences if len(each) <= _MAX_LETTERS), sentences[-1])


def effects_paragraph(choice: Choice) -> str:
    """Return a sentence for each metric, and one on any change that failed to train."""
    if not (effects := effects_of(choice)).contrasts:
        manifest = choice.results.manifest
        return "" if manifest.imported or manifest.fixed_comparison or manifest.spec.search.effects else NONE_VARIED
    told = [effects.metrics[0], *(name for name in effects.metrics[1:] if any(e.is_clear for e in effects.on(name)))]
    failed = [f"Training failed with {a_few([*map(change_text, effects.failed)], 8)}."] if effects.failed else []
    return " ".join([*(_sentence(effects, metric, named=8) for metric in told), *failed])


def effects_methods(choice: Choice) -> list[str]:
    """Return the sentences for a paper's methods, if the sweep varied any setting."""
    if not choice.results.spec.search.effects or not (effects := effects_of(choice)).contrasts:
        return []
    return [
        f"We then changed one setting of the best {kind_of_best(effects)} at a time, in "
        f"{counted(len(effects.contrasts), 'comparison')} on paired seeds and validation cases, which had no part in "
        "the choice. Their intervals were widened for its having been picked, and we applied Holm's correction."
    ]


def effects_of(choice: Choice) -> Effects:
    """Return them by the choice's rules. They are computed once, however many parts of a report ask."""
    results = choice.results
    stored = tuple((config.id, results.seeds(config)) for config in [*results.configurations, *results.variants])
    return _effects(results, choice.criteria, stored)


@lru_cache(2)
def _effects(results: Results, criteria: Criteria, stored: object) -> Effects:
    return Effects(results, criteria)


def _sentence(effects: Effects, metric: str, named: int) -> str:
    """It names so many of the clear changes, greatest first and one for each setting, and as many idle settings."""
    found, word = effects.on(metric), _METRIC_WORDS.get(metric, metric_word(metric))
    greatest: dict[str, Effect] = {}
    for effect in sorted(found, key=lambda each: -abs(each.change.difference.mean)):
        if effect.is_clear:
            greatest.setdefault(effect.contrast.setting, effect)
    if not greatest:
        return _nothing_clear(effects, found, word)
    if not named:
        return f"{counted(len(greatest), 'setting')} changed {word}. The report has the figures."
    clauses = [_clause(each, "it" if place else word) for place, each in enumerate([*greatest.values()][:named])]
    clauses += [f"{counted(len(greatest) - named, 'other setting')} mattered too"] if len(greatest) > named else []
    # An interval that leaves out 0, but not after Holm's correction, is neither a finding nor the lack of one.
    doubtful = {each.contrast.setting for each in found if not _holds_zero(each)}
    idle = [name for name in dict.fromkeys(each.contrast.setting for each in found) if name not in doubtful]
    if idle:
        listed = all_of([_SETTING_WORDS.get(name, name) for name in idle])
        clauses.append(
            f"{listed if len(idle) <= named else counted(len(idle), 'setting')} made no difference that can be seen"
        )
    return f"Around the best {kind_of_best(effects)}, {'; '.join(clauses)}."


def _nothing_clear(effects: Effects, found: Sequence[Effect], word: str) -> str:
    ends = [abs(end) for each in found for end in (each.change.difference.low, each.change.difference.high)]
    if any(map(math.isnan, ends)):
        return f"This sweep is too small to tell which settings matter for {word}."
    if max(ends) <= effects.criteria.tie_margin:
        return (
            f"Around the best {kind_of_best(effects)}, no setting changed {word} by more than {_numbers(max(ends))[0]}."
        )
    return (
        f"This sweep is too small to tell which settings matter: none clearly changed {word}, and changes of up to "
        f"{_numbers(max(ends))[0]} cannot be ruled out."
    )


def _clause(effect: Effect, word: str) -> str:
    change = effect.change.difference
    size, least, most = _numbers(abs(change.mean), *sorted([abs(change.low), abs(change.high)]))
    verb = "raised" if change.mean > 0 else "lowered"
    return f"{change_text(effect.contrast)} {verb} {word} by {size} ({least} to {most})"


def _numbers(*sizes: float) -> list[str]:
    """
    >>> _numbers(0.012, 0.004, 0.0203), _numbers(0.0012, 0.0002, 0.002)
    (['0.012', '0.004', '0.020'], ['0.0012', '0.0002', '0.0020'])
    """
    return [f"{size:.{3 if min(sizes) >= 0.002 else 4}f}" for size in sizes]


def _holds_zero(effect: Effect) -> bool:
    return effect.change.difference.low <= 0 <= effect.change.difference.high


def kind_of_best(effects: Effects) -> str:
    return "network" if is_network(effects.best.params) else "model"


def change_text(contrast: Contrast) -> str:
    return f"{contrast.setting} = {value_text(contrast.value)}"


def value_text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)

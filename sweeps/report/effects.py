"""The effects of a sweep's settings: as sentences, as tables and as a chart."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from sweeps.evaluation.results import Results
from sweeps.report.drawing import BLUE, GREY, ORANGE, chart, wrapped
from sweeps.report.formats import Small, Table, shown
from sweeps.report.wording import all_of, metric_word
from sweeps.selection.choice import Choice
from sweeps.selection.contrasts import Contrast, is_network
from sweeps.selection.criteria import Criteria
from sweeps.selection.effects import Effect, Effects
from uqtrain.errors import a_few, counted
from uqtrain.metrics import METRICS
from uqtrain.metrics.statistics import Estimate

NONE_VARIED = "No setting was varied alone. To vary those of the space, run the sweep with search.effects: true."
_MAX_LETTERS, _MAX_NAMED = 200, 3
_SETTING_WORDS = {"method": "the method", "members": "the ensemble's size", "hidden": "the layers"}
_METRIC_WORDS = {"coverage": "the share answered", "missed": "the share missed"}
_MARKS: dict[str, dict[str, Any]] = {
    "better": {"color": BLUE},
    "worse": {"color": ORANGE},
    "unclear": {"color": GREY, "markerfacecolor": "white"},
}
_COLUMNS = ["setting", "value", "difference", "low", "high"]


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
    failed = [f"Training failed with {a_few([*map(_change, effects.failed)], 8)}."] if effects.failed else []
    return " ".join([*(_sentence(effects, metric, named=8) for metric in told), *failed])


def effects_methods(choice: Choice) -> list[str]:
    """Return the sentences for a paper's methods, if the sweep varied any setting."""
    if not choice.results.spec.search.effects or not (effects := effects_of(choice)).contrasts:
        return []
    return [
        f"We then changed one setting of the best {_kind(effects)} at a time, in "
        f"{counted(len(effects.contrasts), 'comparison')} on paired seeds and validation cases, which had no part in "
        "the choice. Their intervals were widened for its having been picked, and we applied Holm's correction."
    ]


def effects_frame(choice: Choice) -> pd.DataFrame:
    """Return the rows of `effects.csv`, and its first columns even if there are none."""
    table = effect_tables(choice).get("effects")
    return table.frame() if table else pd.DataFrame(columns=[*_COLUMNS, "metric", "clear"])


def effect_tables(choice: Choice) -> dict[str, Table]:
    """Return them by the names of their files: `effects` for programs, and `ablation` for people."""
    effects = effects_of(choice)
    return {"effects": _for_programs(effects), "ablation": _ablation(effects)} if effects.contrasts else {}


def effect_charts(choice: Choice) -> dict[str, tuple[Callable[[], Figure], str]]:
    """Return what draws each chart, with its caption, by the name of its file.

    `effects` is the objective's. `importances` is the same under the name that the first release gave its chart.
    """
    effects, manifest = effects_of(choice), choice.results.manifest
    if not effects.contrasts:
        return {} if manifest.imported or manifest.fixed_comparison else {"importances": (_empty_chart, NONE_VARIED)}
    objective, *others = effects.metrics
    metrics = {"effects": objective, "importances": objective} | {f"effects_{name}": name for name in others}
    caption = (
        f"Each change to the best {_kind(effects)}, on validation rows, with its 95% interval. "
        "A hollow dot could be chance, among so many changes."
    )
    return {name: (partial(_chart, effects, metric), caption) for name, metric in metrics.items()}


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
    return f"Around the best {_kind(effects)}, {'; '.join(clauses)}."


def _nothing_clear(effects: Effects, found: Sequence[Effect], word: str) -> str:
    ends = [abs(end) for each in found for end in (each.change.difference.low, each.change.difference.high)]
    if any(map(math.isnan, ends)):
        return f"This sweep is too small to tell which settings matter for {word}."
    if max(ends) <= effects.criteria.tie_margin:
        return f"Around the best {_kind(effects)}, no setting changed {word} by more than {_numbers(max(ends))[0]}."
    return (
        f"This sweep is too small to tell which settings matter: none clearly changed {word}, and changes of up to "
        f"{_numbers(max(ends))[0]} cannot be ruled out."
    )


def _clause(effect: Effect, word: str) -> str:
    change = effect.change.difference
    size, least, most = _numbers(abs(change.mean), *sorted([abs(change.low), abs(change.high)]))
    return (
        f"{_change(effect.contrast)} {'raised' if change.mean > 0 else 'lowered'} {word} by {size} ({least} to {most})"
    )


def _numbers(*sizes: float) -> list[str]:
    """
    >>> _numbers(0.012, 0.004, 0.0203), _numbers(0.0012, 0.0002, 0.002)
    (['0.012', '0.004', '0.020'], ['0.0012', '0.0002', '0.0020'])
    """
    return [f"{size:.{3 if min(sizes) >= 0.002 else 4}f}" for size in sizes]


def _holds_zero(effect: Effect) -> bool:
    return effect.change.difference.low <= 0 <= effect.change.difference.high


def _kind(effects: Effects) -> str:
    return "network" if is_network(effects.best.params) else "model"


def _change(contrast: Contrast) -> str:
    return f"{contrast.setting} = {_value(contrast.value)}"


def _value(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _for_programs(effects: Effects) -> Table:
    objective, rows = effects.metrics[0], []
    for place, effect in enumerate(effects.on(objective)):
        contrast, change = effect.contrast, effect.change.difference
        cells = [contrast.setting, _value(contrast.value), change.mean, change.low, change.high]
        rows.append(
            dict(zip(_COLUMNS, cells, strict=True))
            | {"metric": objective, "clear": effect.is_clear, "base_value": _value(contrast.base_value)}
            | {metric: effects.on(metric)[place].change.difference for metric in ("uacc", "usen")}
            | {"seeds": effect.seeds, "config_id": contrast.changed.id, "base_id": contrast.base.id}
        )
    return Table("Effects of the settings", _caption(effects), rows)


def _ablation(effects: Effects) -> Table:
    rows = []
    for place, contrast in enumerate(effects.contrasts):
        row: dict[str, Any] = {"change": " ".join(_label(effects, contrast))}
        for metric in effects.metrics:
            change, title = effects.on(metric)[place].change, METRICS[metric].title
            row |= {title: _precise(metric, change.first)} if metric == effects.metrics[0] else {}
            row[f"change: {title}"] = _precise(metric, change.difference)
        rows.append(row)
    return Table("One setting at a time", _caption(effects), rows)


def _precise(metric: str, figure: float | Estimate) -> Any:
    """Brier scores differ by so little that they need a fourth decimal."""
    if metric != "brier":
        return shown(metric, figure)
    return replace(figure, mean=Small(figure.mean)) if isinstance(figure, Estimate) else Small(figure)


def _label(effects: Effects, contrast: Contrast) -> tuple[str, str]:
    """Return the change, with the size of any ensemble that it brings, and then what it was made from."""
    base, changed = contrast.base.params, contrast.changed.params
    size = f" of {changed['members']}" if "members" in changed and "members" not in base else ""
    method = "" if contrast.base is effects.best else f", in {base['method']}"
    return _change(contrast) + size, f"(from {_value(contrast.base_value)}{method})"


def _caption(effects: Effects) -> str:
    found, results = effects.on(effects.metrics[0]), effects.results
    seeds = sorted({each.seeds for each in found})
    over = counted(seeds[0], "paired seed") if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]} paired seeds"
    return (
        f"Validation figures with one setting changed, less those of the best {_kind(effects)}, "
        f"{results.name(effects.best)}, over {over}. A setting that it lacks is changed in the best that has it. Each "
        "has its own best rule. Having been picked flatters the best, and the 95% intervals allow for that."
    )


@chart
def _chart(effects: Effects, metric: str) -> Figure:
    """Each metric has a chart of its own, which is narrow enough for a phone."""
    found, title, sign = effects.on(metric), METRICS[metric].title, METRICS[metric].sign
    names = ["\n".join(wrapped(part, 30) for part in _label(effects, each)) for each in effects.contrasts]
    line = 0.05 + 0.13 * (1 + max(name.count("\n") for name in names))
    figure = Figure(figsize=(4.6, 1.2 + line * len(names)), layout="constrained")
    figure.suptitle(f"One setting at a time: {title}", weight="bold", size=10)
    axes = figure.add_subplot(xlabel=f"change in {title} ({'more' if sign > 0 else 'less'} is better)")
    for place, effect in enumerate(found):
        change = effect.change.difference
        style = _MARKS["unclear" if not effect.is_clear else "better" if sign * change.mean > 0 else "worse"]
        axes.hlines(place, change.low, change.high, color=style["color"])
        axes.plot(change.mean, place, "o", **style)
        if place and effect.contrast.setting != found[place - 1].contrast.setting:
            axes.axhline(place - 0.5, color="#e8e8e8", linewidth=0.8)
    axes.axvline(0, color=GREY, linestyle=":")
    axes.locator_params("x", nbins=3)
    axes.set_yticks(range(len(names)), names, size=8)
    axes.set_ylim(len(names) - 0.5, -0.5)
    for label, style in _MARKS.items():
        axes.plot([], [], "o", label=label, **style)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


@chart
def _empty_chart() -> Figure:
    figure = Figure(figsize=(4.6, 1.2))
    figure.suptitle("Which settings matter", weight="bold", size=10)
    figure.text(0.5, 0.4, wrapped(NONE_VARIED, 60), ha="center", va="center")
    return figure

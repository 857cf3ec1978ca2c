"""The effects of a sweep's settings, as tables and charts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from sweeps.report.drawing import BLUE, GREY, ORANGE, chart, wrapped
from sweeps.report.effect_texts import NONE_VARIED, change_text, effects_of, kind_of_best, value_text
from sweeps.report.formats import Small, Table, shown
from sweeps.selection.choice import Choice
from sweeps.selection.contrasts import Contrast
from sweeps.selection.effects import Effects
from uqtrain.errors import counted
from uqtrain.metrics import METRICS
from uqtrain.metrics.statistics import Estimate

_MARKS: dict[str, dict[str, Any]] = {
    "better": {"color": BLUE},
    "worse": {"color": ORANGE},
    "unclear": {"color": GREY, "markerfacecolor": "white"},
}
_COLUMNS = ["setting", "value", "difference", "low", "high"]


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
        f"Each change to the best {kind_of_best(effects)}, on validation rows, with its 95% interval. "
        "A hollow dot could be chance, among so many changes."
    )
    return {name: (partial(_chart, effects, metric), caption) for name, metric in metrics.items()}


def _for_programs(effects: Effects) -> Table:
    objective, rows = effects.metrics[0], []
    for place, effect in enumerate(effects.on(objective)):
        contrast, change = effect.contrast, effect.change.difference
        cells = [contrast.setting, value_text(contrast.value), change.mean, change.low, change.high]
        rows.append(
            dict(zip(_COLUMNS, cells, strict=True))
            | {"metric": objective, "clear": effect.is_clear, "base_value": value_text(contrast.base_value)}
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
    return change_text(contrast) + size, f"(from {value_text(contrast.base_value)}{method})"


def _caption(effects: Effects) -> str:
    found, results = effects.on(effects.metrics[0]), effects.results
    seeds = sorted({each.seeds for each in found})
    over = counted(seeds[0], "paired seed") if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]} paired seeds"
    return (
        f"Validation figures with one setting changed, less those of the best {kind_of_best(effects)}, "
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

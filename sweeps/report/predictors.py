"""A table's columns: who the patients are, how much the model leans on each column, and a logistic model's terms."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sweeps.evaluation.columns import table_layout
from sweeps.report.drawing import BLUE, GREY, chart, wrapped
from sweeps.report.formats import Small, Table
from sweeps.selection.choice import Choice
from sweeps.store.predictors import Predictors
from sweeps.store.state import SweepState
from uqtrain.data.layout import Layout
from uqtrain.errors import counted

_FEW_PATIENTS = 5  # Without cases, nothing is told of fewer.
_MAX_LEVELS = 4  # A column with so few numbers holds codes, which are counted.
_MAX_OUTCOMES, _MAX_CATEGORIES, _MAX_DRAWN = 6, 12, 10
_FEW = "few"
_BRIER, _AUROC = "rise in Brier", "fall in AUROC"


def predictor_tables(choice: Choice, *, cases: bool) -> dict[str, Table]:
    """Return them by the names of their files. There are none unless the data is a table."""
    sweep = choice.results
    if (layout := table_layout(sweep)) is None:
        return {}
    features, fewest = sweep.folder.read_features(sweep.manifest)[0], 1 if cases else _FEW_PATIENTS
    made = {"patients": patients(sweep, layout, features, fewest)}
    if stored := sweep.folder.read_predictors():
        made["permutation_importance"] = _importances(choice, stored, layout)
        made["coefficients"] = _coefficients(sweep, stored, layout, features, fewest)
    return {name: table for name, table in made.items() if table.rows}


def predictor_charts(choice: Choice) -> dict[str, tuple[Callable[[], Figure], str]]:
    """Return what draws each chart, with its caption, by the name of its file."""
    stored, layout = choice.results.folder.read_predictors(), table_layout(choice.results)
    if not (stored and stored.importances and layout):
        return {}
    table = _importances(choice, stored, layout)
    return {"permutation_importance": (partial(_importance_chart, table), table.caption)}


def patients(sweep: SweepState, layout: Layout, features: np.ndarray, fewest: int) -> Table:
    """Return a paper's first table. No cell, and no category's name, rests on fewer than `fewest` patients."""
    labels, groups = sweep.labels, sweep.groups
    has_outcome = labels.T == 1 if labels.ndim > 1 else labels == np.arange(len(sweep.classes))[:, None]
    outcomes = {"all rows": np.ones(len(labels), bool)}
    commonest = np.sort(np.argsort(-has_outcome.sum(1), kind="stable")[:_MAX_OUTCOMES])
    for name, own in ((sweep.classes[label], has_outcome[label]) for label in commonest):
        outcomes[f"{name} (class)" if name in {"all rows", "characteristic"} else name] = own

    def row(name: str, among: np.ndarray, text: Callable[[np.ndarray, np.ndarray], str]) -> dict[str, str]:
        cells = {"characteristic": name}
        for outcome, own in outcomes.items():
            is_hidden = fewest > 1 and (0 < _count(groups, own & among) < fewest or _count(groups, own) < fewest)
            cells[outcome] = _FEW if is_hidden else text(own & among, own)
        return cells

    everyone = outcomes["all rows"]
    rows = [{"characteristic": "rows"} | {outcome: f"{own.sum():,}" for outcome, own in outcomes.items()}]
    if _count(groups, everyone) < len(groups):
        rows.append(row("patients", everyone, lambda own, _: f"{_count(groups, own):,}"))
    for column, is_missing in enumerate(layout.missing(features).T):
        name, values = layout.phrase(column), features[:, layout.starts[column]]
        if layout.is_number[column] and len(np.unique(values[~is_missing])) > _MAX_LEVELS:
            rows.append(row(f"{name}, mean (SD)", ~is_missing, partial(_mean_and_deviation, values)))
        else:
            levels = _levels(layout, column, features, groups, fewest)
            rows += [row(f"{name}: {level}", among, _share) for level, among in levels]
        if is_missing.any():
            rows.append(row(f"{name}: missing", is_missing, _share))
    caption = "By outcome" if len(commonest) == len(sweep.classes) else f"By the {len(commonest)} commonest outcomes"
    caption += ". Counts are of rows, with their share."
    if any(_FEW in cells.values() for cells in rows):
        caption += f" “{_FEW}” stands for a figure of fewer than {fewest} patients."
    return Table("The patients", caption, rows)


def _count(groups: np.ndarray, among: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(groups[among])))


def _share(own: np.ndarray, whole: np.ndarray) -> str:
    return f"{own.sum():,} ({own.sum() / max(1, whole.sum()):.1%})"


def _mean_and_deviation(values: np.ndarray, own: np.ndarray, _: np.ndarray) -> str:
    if not len(known := values[own].astype(float)):
        return "n/a"
    return f"{_digits(known.mean())} ({_digits(known.std(ddof=1)) if len(known) > 1 else 'n/a'})"


def _digits(value: float) -> str:
    """
    >>> _digits(54.438), _digits(0.0012345), _digits(24681.3)
    ('54.4', '0.00123', '24,681')
    """
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:#.3g}"


def _levels(
    layout: Layout, column: int, features: np.ndarray, groups: np.ndarray, fewest: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the column's common values with their rows, and then all others together."""
    if layout.is_number[column]:
        values = features[:, layout.starts[column]]
        levels = {np.format_float_positional(v, trim="-"): values == v for v in np.unique(values[~np.isnan(values)])}
    else:
        levels = {layout.categories[each]: features[:, each] == 1 for each in np.flatnonzero(layout.owners == column)}
    commonest = sorted(levels, key=lambda level: -levels[level].sum())[:_MAX_CATEGORIES]
    shown = [level for level in levels if level in commonest and _count(groups, levels[level]) >= fewest]
    yield from ((level, levels[level]) for level in shown)
    # A category may be too rare to have a feature of its own.
    is_told = np.any([np.isnan(features[:, layout.starts[column]]), *(levels[level] for level in shown)], 0)
    if not is_told.all():
        yield "all others", ~is_told


def _importances(choice: Choice, stored: Predictors, layout: Layout) -> Table:
    rows: list[dict[str, Any]] = []
    for name, change in stored.importances.items():
        brier, auroc = change["brier"], change["auroc"]
        rows.append(
            {
                "predictor": layout.phrase(layout.names.index(name)),
                _BRIER: replace(brier, mean=Small(brier.mean)),
                _AUROC: replace(auroc, mean=Small(-auroc.mean), low=-auroc.high, high=-auroc.low),
            }
        )
    caption = (
        f"How much worse the model gets when one column is shuffled among {counted(stored.rows, 'validation row')}, "
        "with 95% intervals. It shows what the model leans on, and not what causes the outcome. Columns that can "
        "stand in for each other may all seem unimportant."
    )
    if stored.config_id != choice.leader.config.id:
        name = choice.results.name(choice.results.find(stored.config_id))
        caption += f" The model is not this page's, but {name}, which led when the sweep was last run."
    return Table("Which predictors it leans on", caption, sorted(rows, key=lambda row: -row[_BRIER].mean))


def _coefficients(sweep: SweepState, stored: Predictors, layout: Layout, features: np.ndarray, fewest: int) -> Table:
    """A category is set against its column's commonest, and a class against the negative or the commonest class."""
    by_class, reference, against = np.array(stored.coefficients), None, ""
    if sweep.labels.ndim == 1 and sweep.manifest.task.separately.heads == 1:
        reference = 1 - sweep.manifest.positive if len(by_class) == 2 else int(np.bincount(sweep.labels).argmax())
        by_class, against = by_class - by_class[reference], f" against {sweep.classes[reference]}"
    counts, rows = np.nansum(features, 0), []
    for label, outcome in enumerate(sweep.classes):
        if label == reference:
            continue
        weights, intercept, terms = by_class[label, :-1], by_class[label, -1], {}
        for column, start in enumerate(layout.starts):
            name, own = layout.phrase(column), np.flatnonzero(layout.owners == column)
            if layout.is_number[column]:
                terms[name] = weights[start], weights[start] * np.nanstd(features[:, start], dtype=float)
                continue
            usual = own[counts[own].argmax()]
            intercept += weights[usual]
            for each in own[own != usual]:
                if _count(sweep.groups, features[:, each] == 1) >= fewest:
                    term = f"{name}: {layout.categories[each]}, against {layout.categories[usual]}"
                    terms[term] = weights[each] - weights[usual], np.nan
        for term, (weight, for_a_deviation) in (terms | {"(intercept)": (intercept, np.nan)}).items():
            with np.errstate(over="ignore"):  # A unit may be far more than the column ever varies.
                ratios = np.exp([np.nan if term == "(intercept)" else weight, for_a_deviation]).tolist()
            cells = {"outcome": outcome, "term": term, "coefficient": Small(weight)}
            rows.append(cells | {"odds ratio": ratios[0], "odds ratio for 1 SD": ratios[1]})
    caption = (
        f"Log odds of the outcome{against}, for one unit of a number, as the mean of {counted(stored.seeds, 'model')}. "
        "A missing value counts as its column's mean. The ridge penalty shrinks them towards 0, so they serve to "
        "predict, and have no intervals."
    )
    return Table("A logistic model's coefficients", caption, rows)


@chart
def _importance_chart(table: Table) -> Figure:
    rows = table.rows[:_MAX_DRAWN]
    found, names = [row[_BRIER] for row in rows], [wrapped(row["predictor"].replace("_", " "), 30) for row in rows]
    line = 0.08 + 0.13 * (1 + max(name.count("\n") for name in names))
    figure = Figure(figsize=(4.6, 1 + line * len(rows)), layout="constrained")
    figure.suptitle(table.title, weight="bold", size=10)
    axes = figure.add_subplot(xlabel=f"{_BRIER} when shuffled, validation")
    axes.hlines(range(len(rows)), [each.low for each in found], [each.high for each in found], color=BLUE)
    axes.plot([each.mean for each in found], range(len(rows)), "o", color=BLUE)
    axes.axvline(0, color=GREY, linestyle=":")
    axes.set_yticks(range(len(rows)), names, size=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.locator_params("x", nbins=4)
    return figure

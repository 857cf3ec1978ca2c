"""Tables by class, by a column of the user's, and by row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sweeps.evaluation.results import ALL, Setup, SplitName
from sweeps.report.formats import Amount, Table
from uqtrain.data.spelling import find_column
from uqtrain.errors import InputError
from uqtrain.metrics import METRICS, Counts
from uqtrain.metrics.statistics import defined_mean
from uqtrain.rules import FindingRules

__all__ = ["breakdown", "confidently_wrong", "mean_on_test", "per_class", "percentage_uncertainty"]

ORDINARY = ("accuracy", "auroc", "f1", "precision", "sensitivity", "specificity", "brier", "ece")
UNCERTAINTY = ("uacc", "uauroc", "uf1", "upre", "usen", "uspe", "tc", "tu", "fc", "fu")
_COUNTERPARTS = {"accuracy": "uacc", "auroc": "uauroc", "precision": "upre", "sensitivity": "usen"}
_MOST_WRONG_ROWS = 16


def per_class(setups: Sequence[Setup], metrics: Sequence[str], title: str) -> Table:
    rows = [
        {"configuration": setup.evaluation.name, "class": view}
        | {METRICS[name].title: mean_on_test(setup, name, view) for name in metrics}
        for setup in setups
        for view in setup.evaluation.views
        if view != ALL
    ]
    return Table(title, "Each class against the rest, by its own score and binary entropy. Test means.", rows)


def percentage_uncertainty(setups: Sequence[Setup]) -> Table:
    """Whata et al.'s measure, which needs an ordinary network among the `setups` to compare with."""
    plain = [s for s in setups if s.config.params["method"] == "plain" and s.config.params.get("beta") == 0]

    def gap(setup: Setup, view: str, ordinary: str, uncertain: str) -> float:
        return Amount(100 * abs(mean_on_test(plain[0], ordinary, view) - mean_on_test(setup, uncertain, view)))

    rows = [
        {"configuration": setup.evaluation.name, "class": view}
        | {METRICS[uncertain].title: gap(setup, view, o, uncertain) for o, uncertain in _COUNTERPARTS.items()}
        for setup in setups
        for view in setup.evaluation.views
        if plain and setup is not plain[0] and view != ALL
    ]
    caption = (
        "The distance, in points, of each U-figure from the plain network's accuracy, AUROC, precision and "
        "sensitivity, as Whata et al. tabulate it. The two sides measure different things."
    )
    return Table("Percentage uncertainty", caption, rows)


def breakdown(setup: Setup, column: str | None, split: SplitName = "test") -> Table:
    """By true class, within each value of the source's `column` if one is given."""
    sweep, cases = setup.evaluation.sweep, _cases(setup, split)
    cases["class"] = cases["class"].astype(str)
    parts, keys = [cases], ["class"]
    if column is not None:
        columns = sweep.folder.read_rows()[1]
        if columns.columns.empty:
            raise InputError("This sweep's data has no column of text or of few values to break results down by.")
        column = find_column(columns, column, key="Only columns of text or of few values can break results down")
        cases["value"] = columns[column].to_numpy()[cases["row"]]
        parts, keys = [cases.assign(**{"class": "(all)"}), cases], ["value", "class"]

    def figures(key: tuple[Any, ...], group: pd.DataFrame) -> dict[str, Any]:
        wrong, flagged = group["wrong"], group["uncertain"]
        return {
            **({} if column is None else {column: key[0]}),
            "true class": key[-1],
            "rows in a seed": Amount(len(group) / setup.evaluation.seeds),
            "Accuracy": 1 - float(wrong.mean()),
            "UAcc": float((wrong == flagged).mean()),
            "USen": float(flagged[wrong].mean()),
            "Coverage": 1 - float(flagged.mean()),
            "missed with confidence": Amount((wrong & ~flagged).sum() / setup.evaluation.seeds),
            "as a share": float((wrong & ~flagged).mean()),
        }

    rows = [figures(key, group) for key, group in pd.concat(parts, ignore_index=True).groupby(keys)]
    caption = f"The {split} rows of all seeds, pooled. A case is missed with confidence if wrong and not flagged."
    return Table(f"By {column or 'true class'}", caption, rows)


def confidently_wrong(setup: Setup) -> Table:
    sweep = setup.evaluation.sweep
    cases = pd.concat([_cases(setup, "validation"), _cases(setup, "test")], ignore_index=True)
    keys = ["row", "class"]
    seen, missed = cases.groupby(keys).size(), cases[cases["wrong"] & ~cases["uncertain"]].groupby(keys)
    counts = pd.DataFrame({"missed": missed.size(), "seen": seen}).dropna()
    worst = counts.assign(share=counts["missed"] / (counts["seen"] + 2)).nlargest(_MOST_WRONG_ROWS, "share")
    ids = sweep.folder.read_rows()[0]
    rows = [
        {
            "id": str(ids[row]),
            "true class": truth,
            "taken for": missed.get_group((row, truth))["predicted"].mode()[0],
            "seeds wrong and certain": int(times),
            "of seeds held out": int(held_out),
        }
        for (row, truth), times, held_out in zip(worst.index, worst["missed"], worst["seen"], strict=True)
    ]
    caption = "Validation and test rows. Check their labels first. A table's rows are numbered from 0."
    return Table("Most often wrong with confidence", caption, rows)


def _cases(setup: Setup, split: SplitName) -> pd.DataFrame:
    """A row for each prediction of each seed. With several findings, for each one that is known."""
    evaluation, frames = setup.evaluation, []
    classes, rule = evaluation.sweep.classes, setup.rule
    rules = rule.rules if isinstance(rule, FindingRules) else [rule]
    for position, (part, own_rule) in enumerate(zip(evaluation.predictions(split).parts, rules, strict=True)):
        names = np.array([f"no {classes[position]}", classes[position]] if evaluation.has_findings else classes)
        arrays = {"row": evaluation.rows(split), "wrong": part.wrong, "uncertain": part.flagged_by(own_rule)}
        frame = pd.DataFrame({name: array[part.weights > 0] for name, array in arrays.items()})
        for column, labels in {"class": part.labels, "predicted": part.predicted}.items():
            frame[column] = pd.Categorical.from_codes(labels[part.weights > 0], pd.Index(names))
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def mean_on_test(setup: Setup, metric: str, view: str) -> float:
    mean = float(defined_mean(setup.values(metric, "test", view)))
    return Amount(mean) if metric in Counts._fields else float(mean)

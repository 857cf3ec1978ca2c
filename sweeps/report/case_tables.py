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
    plain = [s for s in setups if s.config.params["method"] == "plain" and not s.config.params["beta"]]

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
    cases["class"] = np.array(sweep.classes)[sweep.labels[cases["row"]]]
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
    seen, missed = cases["row"].value_counts(), cases[cases["wrong"] & ~cases["uncertain"]].groupby("row")
    counts = pd.DataFrame({"missed": missed.size(), "seen": seen}).dropna()
    worst = counts.assign(share=counts["missed"] / (counts["seen"] + 2)).nlargest(_MOST_WRONG_ROWS, "share")
    ids = sweep.folder.read_rows()[0]
    rows = [
        {
            "id": str(ids[row]),
            "true class": sweep.classes[sweep.labels[row]],
            "taken for": sweep.classes[missed.get_group(row)["predicted"].mode()[0]],
            "seeds wrong and certain": int(worst["missed"][row]),
            "of seeds held out": int(worst["seen"][row]),
        }
        for row in worst.index
    ]
    caption = "Validation and test rows. Check their labels first. A table's rows are numbered from 0."
    return Table("Most often wrong with confidence", caption, rows)


def _cases(setup: Setup, split: SplitName) -> pd.DataFrame:
    """A row for each prediction of each seed."""
    predictions = setup.evaluation.predictions(split)
    arrays = {
        "row": setup.evaluation.rows(split),
        "predicted": predictions.predicted,
        "wrong": predictions.wrong,
        "uncertain": setup.rule(predictions.outputs).uncertain,
    }
    return pd.DataFrame({name: array[predictions.weights > 0] for name, array in arrays.items()})


def mean_on_test(setup: Setup, metric: str, view: str) -> float:
    mean = float(defined_mean(setup.values(metric, "test", view)))
    return Amount(mean) if metric in Counts._fields else float(mean)

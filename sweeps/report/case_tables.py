"""Tables by class, by a column of the user's, and by row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sweeps.evaluation.columns import Columns
from sweeps.evaluation.results import ALL, Setup, SplitName
from sweeps.report.formats import Amount, Table
from sweeps.report.vocabulary import unit_of, vocabulary_of
from sweeps.store.state import SweepState
from uqtrain.metrics import METRICS, Counts
from uqtrain.metrics.predictions import ratio
from uqtrain.metrics.statistics import defined_mean

ORDINARY = ("accuracy", "auroc", "f1", "precision", "sensitivity", "specificity", "brier", "ece")
UNCERTAINTY = ("uacc", "uauroc", "uf1", "upre", "usen", "uspe", "tc", "tu", "fc", "fu")
_COUNTERPARTS = {"accuracy": "uacc", "auroc": "uauroc", "precision": "upre", "sensitivity": "usen"}
_MAX_MISTAKES = 10


def per_class(setups: Sequence[Setup], metrics: Sequence[str], title: str) -> Table:
    rows = [
        {"configuration": setup.evaluation.name, "class": view}
        | {METRICS[name].title: mean_on_test(setup, name, view) for name in metrics}
        for setup in setups
        for view in setup.evaluation.views
        if view != ALL
    ]
    return Table(title, vocabulary_of(setups[0].evaluation.sweep).per_class_caption, rows)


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


def breakdown(setup: Setup, column: str | None, split: SplitName = "test", *, binned: bool = False) -> Table:
    """By true class, within each value of the source's `column` if one is given, or within its `binned` values."""
    sweep, cases = setup.evaluation.sweep, _cases(setup, split)
    cases["class"] = cases["class"].astype(str)
    parts, keys, repeats = [cases], ["class"], len(setup.evaluation.rows(split))
    unit = unit_of(sweep, split)
    if column is not None:
        columns = Columns(sweep)
        column = columns.find(column)
        cases["value"] = (columns.groups if binned else columns.values)(column)[cases["row"].to_numpy()]
        parts, keys = [cases.assign(**{"class": "(all)"}), cases], ["value", "class"]

    def figures(key: tuple[Any, ...], group: pd.DataFrame) -> dict[str, Any]:
        wrong, flagged, times = (group[name].to_numpy() for name in ("wrong", "uncertain", "times"))
        size, missed = times.sum(), times[wrong & ~flagged].sum()
        return {
            **({} if column is None else {column: key[0]}),
            "true class": key[-1],
            f"rows in a {unit}": Amount(size / repeats),
            "Accuracy": 1 - float(times[wrong].sum() / size),
            "UAcc": float(times[wrong == flagged].sum() / size),
            "USen": float(ratio(times[wrong & flagged].sum(), times[wrong].sum())),
            "Coverage": 1 - float(times[flagged].sum() / size),
            "missed with confidence": Amount(missed / repeats),
            "as a share": float(missed / size),
        }

    rows = [figures(key, group) for key, group in pd.concat(parts, ignore_index=True).groupby(keys, observed=True)]
    caption = f"The {split} figures, pooled. A case is missed with confidence if it is wrong and not flagged."
    return Table(f"By {column or 'true class'}", caption, rows)


def common_mistakes(setup: Setup) -> Table:
    """For more classes than a matrix shows at a glance."""
    cases, seeds = _cases(setup, "test"), len(setup.evaluation.rows("test"))
    unit = unit_of(setup.evaluation.sweep)
    sizes = cases.groupby("class", observed=True)["times"].sum()
    mistakes = cases.assign(missed=cases["times"] * ~cases["uncertain"])[cases["wrong"]]
    summed = mistakes.groupby(["class", "predicted"], observed=True)[["times", "missed"]].sum()
    rows = [
        {"true class": truth, "taken for": taken, f"rows in a {unit}": Amount(wrong / seeds)}
        | {"share of the true class": wrong / sizes[truth], "missed with confidence": Amount(missed / seeds)}
        for (truth, taken), wrong, missed in summed.nlargest(_MAX_MISTAKES, "times").itertuples()
    ]
    return Table("The commonest mistakes", f"Test figures of all {unit}s, pooled.", rows)


def confidently_wrong(setup: Setup) -> Table:
    """Every case that some seed missed. One that was held out only once or twice does not come first."""
    sweep = setup.evaluation.sweep
    splits: list[SplitName] = ["validation"] if sweep.manifest.design.tests_out_of_fold else ["validation", "test"]
    cases = pd.concat([_cases(setup, split) for split in splits], ignore_index=True)
    keys, missed = ["row", "class"], cases[cases["wrong"] & ~cases["uncertain"]]
    answers = missed.groupby([*keys, "predicted"], observed=True)["times"].sum()
    commonest = answers.sort_values(ascending=False, kind="stable").reset_index()
    found = commonest.drop_duplicates(keys).set_index(keys)[["predicted"]].sort_index()
    for name, among in {"missed": missed, "seen": cases}.items():
        found = found.join(among.groupby(keys, observed=True)["times"].sum().rename(name))
    of_its_answer = missed.groupby([*keys, "predicted"], observed=True)["probability"].sum() / answers
    found = found.join(of_its_answer.rename("probability"), on=[*keys, "predicted"])
    # A rare finding's false alarms would bury the times that it is overlooked.
    is_false_alarm = ~found.index.get_level_values("class").isin(sweep.classes)
    order = np.lexsort([-found["missed"] / (found["seen"] + 2), is_false_alarm])
    ids = sweep.folder.read_rows()[0]
    rows = [
        {"id": str(ids[row]), "true class": truth, "taken for": taken}
        | {"seeds wrong and certain": int(times), "of seeds held out": int(held_out), "probability": float(probability)}
        for (row, truth), taken, times, held_out, probability in found.iloc[order].itertuples()
    ]
    whose = f"“{sweep.manifest.positive_name}”" if sweep.manifest.positive_name else "the class it was taken for"
    caption = (
        "Held-out rows that were wrong and not referred. Check their labels first. The probability is that of "
        f"{'the finding' if sweep.manifest.task.is_multilabel else whose}, as a mean over those mistakes."
    )
    if is_false_alarm.any():
        caption += " Overlooked findings come before false alarms."
    if are_numbered(sweep):
        caption += " Rows are numbered from 0."
    return Table("Most often wrong with confidence", caption, rows)


def are_numbered(sweep: SweepState) -> bool:
    """Whether its ids only count the rows, and so name no patient."""
    if sweep.spec.data.table and sweep.spec.data.id is None:
        return True
    ids = sweep.folder.read_rows()[0].tolist()
    return ids == [str(row) for row in range(len(ids))]


def _cases(setup: Setup, split: SplitName) -> pd.DataFrame:
    """Each answer that seeds gave to a row, and how many `times`. Of several findings, to each one that is known.

    Its `probability` is summed over those times. It is the risk, or of more than two classes that of the answer.
    """
    evaluation, rule = setup.evaluation, setup.rule
    rules = rule.rules
    frames = [pd.DataFrame()] * len(rules)
    for seeds, batch in setup.predictions(split).batches():
        for position, (part, own_rule) in enumerate(zip(batch.parts, rules, strict=True)):
            arrays = {"row": evaluation.rows(split)[seeds], "class": part.labels, "predicted": part.predicted}
            arrays |= {"wrong": part.wrong, "uncertain": part.flagged_by(own_rule)}
            new = pd.DataFrame({name: array[part.weights > 0] for name, array in arrays.items()}).assign(times=1)
            meant = np.full_like(part.predicted, part.positive) if part.n_classes == 2 else part.predicted
            new["probability"] = np.take_along_axis(part.probabilities, meant[..., None], -1)[part.weights > 0, 0]
            frames[position] = pd.concat([frames[position], new]).groupby([*arrays], as_index=False).sum()
    for position, frame in enumerate(frames):
        names = pd.Index(evaluation.sweep.manifest.task.answers(evaluation.sweep.classes, position))
        for column in ("class", "predicted"):
            frame[column] = pd.Categorical.from_codes(frame[column].to_numpy(), names)
    return pd.concat(frames, ignore_index=True)


def mean_on_test(setup: Setup, metric: str, view: str) -> float:
    mean = float(defined_mean(setup.values(metric, "test", view)))
    return Amount(mean) if metric in Counts._fields else float(mean)

"""The top of the page: the choice's test figures in words that need no glossary."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from sweeps.report.formats import complement
from uqtrain.metrics.statistics import Estimate

__all__ = ["Tile", "in_plain_words", "tiles"]


class Tile(NamedTuple):
    title: str
    value: str
    interval: str
    meaning: str


def in_plain_words(verdict: dict[str, Any]) -> str:
    test = {name: 1000 * verdict["test"][name]["mean"] for name in ("coverage", "missed", "accuracy")}
    cases = "decisions (one for each finding of a case)" if "findings" in verdict else "cases"
    return (
        f"Of 1,000 {cases} like the test rows, it refers {1000 - test['coverage']:.0f} to a person and answers the "
        f"rest. Of its own answers, {test['missed']:.1f} are wrong. "
        f"If it referred none, {1000 - test['accuracy']:.1f} would be wrong."
    )


def tiles(verdict: dict[str, Any]) -> list[Tile]:
    test, positive = {name: Estimate(**each) for name, each in verdict["test"].items()}, verdict["positive"]
    percent, cases = "{:.1%}".format, "decisions" if "findings" in verdict else "cases"
    shown = [
        _tile("Missed per 1,000", test["missed"], lambda share: f"{1000 * share:.1f}", "wrong and not referred"),
        _tile("Referred", complement(test["coverage"]), percent, f"of {cases} go to a person"),
        _tile("USen", test["usen"], percent, "of errors are caught by referral"),
    ]
    if "findings" in verdict:
        shown.append(_tile("AUROC", test["auroc"], "{:.3f}".format, "mean of the findings; 0.5 is chance"))
        present, absent = "of findings present are found", "of findings absent are ruled out"
    else:
        shown.append(_tile("Accuracy", test["accuracy"], percent, "of all cases, before referral"))
        present, absent = f"of “{positive}” cases are found", "of the others are ruled out"
    if "findings" in verdict or positive is not None:
        shown.append(_tile("Sensitivity", test["sensitivity"], percent, present))
        shown.append(_tile("Specificity", test["specificity"], percent, absent))
    else:
        shown.append(_tile("Balanced accuracy", test["balanced_accuracy"], percent, "with every class weighing alike"))
        shown.append(_tile("UAcc", test["uacc"], percent, "are right and kept, or wrong and referred"))
    return shown


def _tile(title: str, figure: Estimate, text: Callable[[float], str], meaning: str) -> Tile:
    if math.isnan(figure.mean):
        return Tile(title, "n/a", "", meaning)
    interval = "" if math.isnan(figure.low) else f"{text(figure.low)} to {text(figure.high)}"
    return Tile(title, text(figure.mean), interval, meaning)

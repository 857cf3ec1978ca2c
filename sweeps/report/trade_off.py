"""The trade-off between cases referred and errors missed: its figures, and the commands that save a choice."""

from typing import Any, NamedTuple

import numpy as np

from sweeps.definition.requirement import Requirement
from sweeps.report.formats import Table, Whole, cell_text, exact_text, per_thousand
from sweeps.report.rule_texts import referred_text
from sweeps.report.wording import metric_word
from sweeps.selection.candidates import Candidate
from sweeps.selection.choice import Choice
from sweeps.selection.commands import Command
from sweeps.selection.trade_off import Step, cases_referred, trade_off
from uqtrain.errors import a_few
from uqtrain.metrics import METRICS
from uqtrain.metrics.predictions import ratio
from uqtrain.metrics.statistics import defined_mean
from uqtrain.uncertainty.rules import Rule

# Commands are run in the sweep's folder. A path would lead from a copy of the report back to the original.
HERE = "."

Figures = dict[str, float]

_CELLS = ("tc", "fu", "tu", "fc")
_CLEARLY_FEWER = 0.85
_ROUND_SHARES = {
    "budgets": (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7),
    "catches": (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99),
}
_TITLES = {
    "budgets": "If you can refer only so many",
    "catches": "If you must catch so many errors",
    "rule_out": "With another aim for the rule-out",
    "rule_in": "With another aim for the rule-in",
}
_HEADINGS = {"budgets": "refer at most", "catches": "catch at least", "rule_out": "aim", "rule_in": "aim"}


class Point(NamedTuple):
    """A step of one slider, with its winner's validation figures."""

    kind: str
    step: Step
    figures: Figures


class Sliders:
    """Every position of the page's sliders, and the tables that stand in for them.

    Attributes:
        own: The validation figures of the page's own choice.
        points: Each slider's positions, by what it varies.
    """

    def __init__(self, choice: Choice) -> None:
        self._choice, self._chosen = choice, choice.winner
        steps = [(kind, step) for kind, own in trade_off(choice.results, choice).items() for step in own]
        self.own, *figures = self._figures([self._chosen, *(step.winner for _, step in steps)])
        self.points: dict[str, list[Point]] = {}
        for (kind, step), own in zip(steps, figures, strict=True):
            self.points.setdefault(kind, []).append(Point(kind, step, own))

    @property
    def rule_title(self) -> str:
        return "threshold" if self._choice.results.manifest.positive_name is None else "risks referred"

    @property
    def titles(self) -> dict[str, str]:
        """The titles of the few figures that a position leads with, by their keys."""
        first, unit = {"referred": "Referred per 1,000"}, "per 1,000"
        if self._chosen.findings:
            noun = self._choice.results.manifest.encoder.noun.capitalize()
            first, unit = {"cases_referred": f"{noun}s to read per 1,000"}, "per 1,000 decisions"
        if not self._rates:
            return first | {"fc": f"Missed {unit}", "usen_pooled": "USen, pooled"}
        errors = {name: f"{METRICS[name].title} {unit}" for name in ("overlooked", "false_alarms")}
        return first | errors | {name: METRICS[name].title for name in self._rates}

    @property
    def axes(self) -> tuple[str, str]:
        """The keys of what the curve sets against each other, along the first slider."""
        errors = {"budgets": "fc", "rule_out": "overlooked", "rule_in": "false_alarms"}
        return next(iter(self.titles)), errors[next(iter(self.points))]

    def for_the_script(self) -> dict[str, Any]:
        """Return the page's own choice, and each slider's positions. The script only puts their texts in place."""
        chosen: dict[str, Any] = {"aim": "The choice on this page", "command": None, "set_aside": []}
        return {
            "chosen": self._shown(self._chosen, self.own) | chosen,
            "sliders": {kind: list(map(self._position, points)) for kind, points in self.points.items()},
        }

    def table(self) -> Table:
        """Return every position, for the files."""

        def row(point: Point) -> dict[str, Any]:
            winner, figures = point.step.winner, dict(point.figures)
            first = {name: figures.pop(name) for name in ("referred", "usen", "usen_pooled", *_CELLS)}
            return (
                {"aim": _aim_in_files(point), "id": winner.config.id, "configuration": winner.evaluation.name}
                | {"score": winner.rule.score.name, "cut": winner.score_and_cut()["cut"]}
                | {"threshold": exact_text(winner.threshold), "meets the rules": winner.shortfall == 0}
                | first
                | {"command": _command(point.step)}
                | figures
                | (winner.rule.cut.limits if winner.rule.cut else {})
            )

        caption = "Every position of the sliders, on validation rows. Run a command in the sweep's folder."
        return Table("The trade-off", caption, [row(point) for points in self.points.values() for point in points])

    def short_tables(self) -> list[tuple[Table, dict[str, Any]]]:
        """Return a table of each slider's round positions, with one of them as an example for its command."""

        def row(point: Point) -> dict[str, Any]:
            shown = self._position(point)
            short = f" (falls short of {shown['unmet']})" if shown["unmet"] else ""
            return (
                {_HEADINGS[point.kind]: _share_text(point), "model": shown["texts"]["model"] + short}
                | ({} if self._chosen.findings else {self.rule_title: shown["texts"]["threshold"]})
                | {title: _in_its_unit(key, point.figures[key]) for key, title in self.titles.items()}
            )

        found = []
        for kind, points in self.points.items():
            listed = [each for each in points if kind not in _ROUND_SHARES or each.step.share in _ROUND_SHARES[kind]]
            table = Table(_TITLES[kind], "Validation figures.", list(map(row, listed)))
            found.append((table, self._position(listed[len(listed) // 2])))
        return found

    def better_budget(self) -> str | None:
        """Return why the choice lies above the curve, if it does: its objective was not the errors missed."""
        referred, met = (
            self.axes[0],
            [each for each in self.points.get("budgets", ()) if not each.step.winner.shortfall],
        )
        cheaper = [each for each in met if each.figures[referred] <= self.own[referred]]
        if not cheaper or (missed := cheaper[-1].figures["fc"]) >= _CLEARLY_FEWER * self.own["fc"]:
            return None
        return (
            f"This page's choice was not made to miss the fewest errors. A budget of {_share_text(cheaper[-1])} "
            f"refers no more, and misses {1000 * missed:.1f} per 1,000 against its {1000 * self.own['fc']:.1f}."
        )

    @property
    def _rates(self) -> list[str]:
        """The metrics that the limits of a triage aim at."""
        return [Requirement.of_aim(aim).metric for aim in self._choice.criteria.aims]

    def _figures(self, winners: list[Candidate]) -> list[Figures]:
        of_limits = ["overlooked", "false_alarms", *self._rates] if self._rates else []
        found = [_of_counts(each) | {m: float(defined_mean(each.values(m))) for m in of_limits} for each in winners]
        if not self._chosen.findings:
            return found
        return [own | {"cases_referred": share} for own, share in zip(found, cases_referred(winners), strict=True)]

    def _position(self, point: Point) -> dict[str, Any]:
        shown, step = self._shown(point.step.winner, point.figures), point.step
        shown["positions"][point.kind] = [each.step.share for each in self.points[point.kind]].index(step.share)
        own = {"aim": _aim(point), "share": step.share, "command": _command(step)}
        return shown | own | {"set_aside": list(step.criteria.set_aside)}

    def _shown(self, winner: Candidate, figures: Figures) -> dict[str, Any]:
        """`texts` go into the page's elements of those names."""
        texts = {key: cell_text(_in_its_unit(key, figure)) for key, figure in figures.items()}
        rules = zip(winner.evaluation.sweep.classes, winner.rule.rules, strict=True) if winner.findings else []
        return {
            "texts": {"model": winner.evaluation.name, "threshold": _rule_text(winner)} | texts,
            "x": 1000 * figures[self.axes[0]],
            "y": 1000 * figures[self.axes[1]],
            "unmet": a_few(winner.broken),
            "findings": [[name, referred_text(rule)] for name, rule in rules],
            "positions": {kind: self._position_that_holds(kind, figures) for kind in self.points},
        }

    def _position_that_holds(self, kind: str, figures: Figures) -> int:
        """Return where a slider rests while it is not moved: at the choice's aim, or the tightest that is met."""
        shares = [point.step.share for point in self.points[kind]]
        if kind == "budgets":
            return min(int(np.searchsorted(shares, figures["referred"])), len(shares) - 1)
        if kind == "catches":
            return max(0, int(np.searchsorted(shares, figures["usen_pooled"], "right")) - 1)
        return shares.index(self._choice.criteria.aims[list(self.points).index(kind)].bound)


def _of_counts(winner: Candidate) -> Figures:
    """Return means over seeds, as `best` gives them, and USen from the counts of all seeds too."""
    counts = winner.counts
    shares = {cell: float(defined_mean(ratio(getattr(counts, cell), np.sum(counts, 0)))) for cell in _CELLS}
    usen = METRICS["usen"].of_counts
    assert usen is not None
    rates = {"usen": float(defined_mean(usen(counts))), "usen_pooled": float(usen(counts.pooled()))}
    return {"referred": shares["tu"] + shares["fu"]} | rates | shares


def _in_its_unit(key: str, figure: float) -> float:
    if key in {"referred", "cases_referred"}:
        return per_thousand(figure, Whole)
    return per_thousand(figure) if key in {*_CELLS, "overlooked", "false_alarms"} else figure


def _rule_text(winner: Candidate) -> str:
    if not isinstance(rule := winner.rule, Rule):
        return "each finding's own"
    if winner.evaluation.sweep.manifest.positive_name is not None:
        return referred_text(rule)
    return f"{exact_text(rule.threshold)}, on {rule.score.title}"


def _share_text(point: Point) -> str:
    return f"{1000 * point.step.share:.0f} of 1,000" if point.kind == "budgets" else f"{point.step.share:g}"


def _aim(point: Point) -> str:
    step, whose = point.step, " for each finding" if point.step.winner.findings else ""
    if point.kind == "budgets":
        return f"Refer at most {_share_text(point)} cases{whose}"
    if point.kind == "catches":
        return f"Catch at least {step.share:g} of the errors{whose}"
    aim = next(each for each in step.criteria.aims if each.rules_out == (point.kind == "rule_out"))
    rate = metric_word(Requirement.of_aim(aim).metric)
    return f"Rule {'out' if aim.rules_out else 'in'} with {rate} of at least {aim.bound:g}{whose}"


def _aim_in_files(point: Point) -> str:
    share = f"{point.step.share:.0%}"
    aims = {"budgets": f"Refer at most {share}", "catches": f"Catch at least {share} of errors"}
    return aims.get(point.kind) or _aim(point)


def _command(step: Step) -> str:
    """It starts with --reset and names every rule, so that it does the same whatever has been saved since."""
    return Command("best", f"--reset {step.criteria.changes.as_options()} --save").on(HERE)

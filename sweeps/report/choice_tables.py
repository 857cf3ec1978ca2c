"""Tables of the choice: who won, by how much, and with what figures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sweeps.definition.requirement import Requirement
from sweeps.evaluation.estimates import differences, estimates
from sweeps.evaluation.results import SplitName
from sweeps.report.formats import Table, Whole, exact_text, per_thousand, shown
from sweeps.report.rule_texts import referred_text
from sweeps.report.vocabulary import unit_of, vocabulary_of
from sweeps.report.wording import triage_rates
from sweeps.selection.candidates import Candidate
from sweeps.selection.choice import Choice
from sweeps.selection.verdict import Verdict
from uqtrain.errors import a_few
from uqtrain.metrics import METRICS
from uqtrain.metrics.definitions import CALIBRATION
from uqtrain.metrics.statistics import Estimate, defined_mean, holm
from uqtrain.uncertainty.rules import FindingRules, Rule

HEADLINE = (
    "accuracy",
    "uacc",
    "usen",
    "uspe",
    "upre",
    "coverage",
    "missed",
    "uauroc",
    "sensitivity",
    "specificity",
    "ece",
)
_MAX_RUNNERS_UP = 10
_IMPROVEMENT, _RISKS = "P(improvement)", "risks referred"


def leaderboard(verdict: Verdict) -> Table:
    choice = verdict.choice

    def note(rank: int, candidate: Candidate) -> str:
        if rank > len(choice.ranking):
            return {"raced_out": "stopped", "retired": "retired"}.get(
                verdict.sweep.state(candidate.config), "unfinished"
            )
        if candidate.shortfall:
            return f"falls short of {a_few([rule.partition(' within ')[0] for rule in candidate.broken], 2)}"
        return "winner" if rank == 1 else "tied" if candidate in choice.tied else ""

    rows = [
        {"rank": rank, **_entry(verdict, each), "seeds": each.evaluation.seeds, "note": note(rank, each)} | _risks(each)
        for rank, each in enumerate(choice.ranking + choice.behind, 1)
    ]
    caption = "Validation means, each configuration under its own best rule."
    if choice.behind:
        caption += " Only those with all seeds can win."
    return Table("Leaderboard", caption, rows)


def side_by_side(verdict: Verdict) -> Table:
    """Return the test means of a fixed comparison. A search has no rows here."""
    rows = [
        _entry(verdict, each, "test") | _risks(each)
        for each in verdict.choice.ranking
        if verdict.sweep.manifest.fixed_comparison
    ]
    return Table("On test rows", "Means. The report has their intervals.", rows)


def front(verdict: Verdict) -> Table:
    caption = f"No other choice is as good on all of {', '.join(verdict.criteria.objectives)}. Validation means."
    return Table("Pareto front", caption, [_entry(verdict, each) | _risks(each) for each in verdict.choice.front])


def in_risks(table: Table) -> Table:
    """Return it with the risks that each row refers, if it has them, in place of the threshold, score and cut."""
    if not {_RISKS, "threshold"} <= set(table.columns):
        return table
    order = [_RISKS if name == "threshold" else name for name in table.columns if name not in {"score", "cut", _RISKS}]
    return replace(table, rows=[{name: row[name] for name in order} for row in table.rows])


def figures(verdict: Verdict, metrics: Sequence[str] = tuple(METRICS)) -> Table:
    units = f"{unit_of(verdict.sweep)}s"
    rows = [
        {"metric": METRICS[name].title, "validation": shown(name, verdict.validation[name])}
        | {"test": shown(name, test := verdict.test[name]), "test SD": test.std, units: test.seeds}
        for name in metrics
    ]
    return Table("The choice's figures", f"Means over the {units} that define them, with 95% intervals.", rows)


def headline(verdict: Verdict) -> list[str]:
    """Return the metrics that are always shown, after those that the choice was made by."""
    if verdict.criteria.aims:
        judging = [*triage_rates(verdict), "overlooked", "false_alarms", "auroc", "calibration_slope"]
        return list(dict.fromkeys([*verdict.criteria.objectives, "coverage", *judging, "accuracy", "uacc", "usen"]))
    kept = ["kept_sensitivity", "npv"] if verdict.winner.rule.cut else []
    kept += ["overlooked", "false_alarms"] if verdict.sweep.manifest.task.n_outcomes == 2 else []
    areas = ["auroc", "auprc"] if vocabulary_of(verdict.sweep).overall == "auroc" else ["auroc"]
    return list(dict.fromkeys([*verdict.criteria.objectives, *HEADLINE, *kept, *areas]))


def baselines(verdict: Verdict, *, with_intervals: bool = False) -> Table:
    objective, overall = verdict.criteria.objectives[0], vocabulary_of(verdict.sweep).overall
    others = ["usen", "missed", *(["coverage", "augrc"] * with_intervals)]
    if verdict.criteria.aims:
        overall, others = "auroc", [Requirement.of_aim(aim).metric for aim in verdict.criteria.aims]
    metrics = list(dict.fromkeys([objective, overall, *others]))
    lead = "first" if verdict.choice.is_named else "winner"

    def row(name: str, test: dict[str, Estimate], difference: dict[str, Estimate]) -> dict[str, Any]:
        means = {METRICS[m].title: shown(m, test[m].mean) if m in test else None for m in metrics}
        leads = dict.fromkeys([objective, overall] if with_intervals else [objective])
        return {"model": name, **means} | {
            f"{lead} minus it: {METRICS[m].title}": shown(m, difference[m]) if m in difference else None for m in leads
        }

    # Corrected figures are of whatever wins without each fold, so a baseline that wins has other figures by itself.
    is_corrected = verdict.sweep.manifest.design.tests_out_of_fold
    own = next((each for each in verdict.baselines if each.is_winner and not is_corrected), None)
    first = "this model" if verdict.choice.is_named else "the winner"
    rows = [row(f"{own.name}, {first}" if own else first, verdict.test, {})]
    rows += [row(each.name, each.test, each.difference) for each in verdict.baselines if each is not own]
    if not verdict.criteria.aims:  # One answer for all reaches no aim.
        rows.append(row(f"always {verdict.majority.name}", verdict.majority.test, verdict.majority.difference))
    caption = "Test means, and paired differences with 95% intervals."
    if is_corrected and not verdict.choice.is_named:
        caption += " The first row is of whichever model wins without the patients that it is judged on."
    return Table("Beside the baselines", caption, rows)


def baselines_in_short(verdict: Verdict) -> Table:
    """Return the few figures that the verdict weighs, and how each baseline stands to the model."""
    metrics = list(dict.fromkeys(["auroc", *verdict.weighed[:-1], "coverage", "missed"]))
    outcomes = {"better": "worse", "worse": "better", "mixed": "better in part", "undecided": "no clear difference"}

    def row(name: str, test: dict[str, Estimate], outcome: str) -> dict[str, Any]:
        means = {METRICS[m].title: shown(m, test[m].mean) if m in test else None for m in metrics}
        return {"model": name, "beside this model": outcome, **means}

    rows = [row(each.name, each.test, outcomes[own.outcome]) for each, own in verdict.standings]
    if not verdict.criteria.aims:
        rows.append(row(f"always {verdict.majority.name}", verdict.majority.test, ""))
    return Table("Beside the baselines", "Test means.", [row("this model", verdict.test, ""), *rows] if rows else [])


def finding_outcomes(verdict: Verdict) -> Table:
    """Return what becomes of 1,000 cases for each of several findings."""
    rows = []
    for view, (name, own) in zip(verdict.winner.evaluation.class_views, verdict.findings.items(), strict=False):
        predictions = verdict.winner.predictions("test", view)
        ill = float(defined_mean(predictions.mean(predictions.labels == predictions.positive)))
        rows.append(
            {"finding": name, "Ill per 1,000": per_thousand(ill, Whole)}
            | {"Referred per 1,000": per_thousand(1 - own.test["coverage"].mean, Whole)}
            | {f"{METRICS[m].title} per 1,000": per_thousand(own.test[m].mean) for m in ("overlooked", "false_alarms")}
            | {"AUROC": own.test["auroc"]}
        )
    return Table("Each finding", "Test means. Overlooked cases and false alarms are those that are not referred.", rows)


def findings(verdict: Verdict, *, with_intervals: bool = False) -> Table:
    intervals = ("auroc", "sensitivity", "specificity") if with_intervals else ("auroc",)
    if not isinstance(rule := verdict.winner.rule, FindingRules) or verdict.criteria.aims:
        return Table("By finding", "", [])
    rows = [
        {"finding": name, "cut": exact_text(own.cut), "threshold": exact_text(own.threshold)}
        | {
            METRICS[m].title: shown(m, own.test[m] if m in intervals else own.test[m].mean)
            for m in ("auroc", "sensitivity", "specificity", "auprc", "usen", "coverage", "missed")
        }
        | {_RISKS: referred_text(own_rule)}
        for (name, own), own_rule in zip(verdict.findings.items(), rule.rules, strict=True)
    ]
    return Table("By finding", "Test means, with 95% intervals.", rows)


def triage(verdict: Verdict, *, with_intervals: bool = False) -> Table:
    """Return a row for the positive class, or for each finding, if the rule is a triage."""
    rule, rows = verdict.winner.rule, []
    tested = {name: own.test for name, own in verdict.findings.items()} or {
        str(verdict.sweep.manifest.positive_name): verdict.test
    }
    zones = list(verdict.zones.values())[-len(tested) :]
    for (name, test), own_rule, own in zip(tested.items(), rule.rules, zones, strict=False):
        figures = dict(zip(("Ruled out", "Referred", "Ruled in"), own, strict=True))
        figures |= {METRICS[m].title: test[m] for m in (*triage_rates(verdict), "auroc")}
        means = {title: each if with_intervals else each.mean for title, each in figures.items()}
        rows.append({"risk of": name, _RISKS: referred_text(own_rule)} | means)
    return Table("Triage", "Test means. A lower risk is ruled out, and a higher one ruled in.", rows)


def sites(verdict: Verdict, *, with_intervals: bool = False) -> Table:
    """Without `with_intervals` only the first figure has one, and calibration is cut down to O/E, to fit a terminal."""
    leading = list(triage_rates(verdict)) or [vocabulary_of(verdict.sweep).overall]
    means = ["coverage"] if verdict.criteria.aims else ["usen", "coverage", "missed"]
    of_risk = CALIBRATION if with_intervals else ["observed_expected"]
    metrics = dict.fromkeys(
        [*leading, "auroc", *means, *(of_risk if verdict.sweep.manifest.task.n_outcomes == 2 else ())]
    )
    in_full = metrics.keys() - means if with_intervals else leading[:1]
    rows = [
        {"site": site.name, "rows": site.rows}
        | {METRICS[m].title: shown(m, site.metrics[m] if m in in_full else site.metrics[m].mean) for m in metrics}
        for site in verdict.sites
    ]
    return Table("By site", "Each was held out from training and from the choice. With 95% intervals.", rows)


def prediction_sets(verdict: Verdict) -> Table:
    rows = [
        {"calibrated": "by class" if each["by_class"] else "overall", "aim": f"{each['target']:g}"}
        | {"holds the truth": each["coverage"]["mean"], "SD": each["coverage"]["std"]}
        | {"worst class": min(own["mean"] for own in each["class_coverage"].values())}
        | {"size": each["size"]["mean"], "one class": each["single"]["mean"], "empty": each["empty"]["mean"]}
        for each in verdict.sets
    ]
    caption = "Test means, each patient weighing the same. A set should hold the true class as often as its aim."
    return Table("Prediction sets", caption, rows)


def methods_on_test(choice: Choice) -> Table:
    """For a fixed comparison, where every row's test figures are wanted."""
    metrics = list(dict.fromkeys(["accuracy", "uacc", "usen", "uauroc", "ece", choice.criteria.objectives[0]]))
    rows = [
        {"configuration": setup.evaluation.name, "threshold": exact_text(setup.threshold)}
        | {METRICS[name].title: value for name, value in estimates(setup, "test", metrics=metrics).items()}
        for setup in choice.in_order_of_proposal
    ]
    covered = choice.winner.evaluation.sweep.manifest.design.interval_method("test")
    caption = f"The 95% intervals cover {covered}. Flagging nothing gives UAcc = accuracy."
    return Table("All methods on test rows", caption, rows)


def runners_up(choice: Choice) -> Table:
    metric, others = choice.criteria.objectives[0], choice.ranking[1:]
    first = choice.ranking[0] if choice.is_named else choice.winner
    found = [differences(first, other, "validation", [metric])[metric] for other in others]
    adjusted = holm(np.array([difference.p_value for difference in found]))
    rows = [
        {"against": other.evaluation.name, "difference": difference.difference}
        | {"p (Holm)": float(p_value), _IMPROVEMENT: difference.probability_of_improvement}
        for other, difference, p_value in zip(others[:_MAX_RUNNERS_UP], found, adjusted, strict=False)
    ]
    sweep = choice.winner.evaluation.sweep
    covered, unit = sweep.manifest.design.interval_method("validation"), unit_of(sweep, "validation")
    caption = (
        f"The first minus each other in validation {METRICS[metric].title}, over paired {unit}s. The intervals "
        f"cover {covered}. Having been picked as the best flatters the first."
    )
    return Table("The first against the runners-up", caption, rows)


def comparison(compared: dict[str, Any], split: str) -> Table:
    """One split of what `StoredSweep.compare` returns."""
    rows = [
        {"metric": METRICS[name].title, "A": found["first"], "B": found["second"]}
        | {"A minus B": Estimate(**found["difference"]), "p (Holm)": found["p_holm"]}
        | {_IMPROVEMENT: found["probability_of_improvement"]}
        for name, found in compared[split].items()
    ]
    return Table(split.capitalize(), f"The 95% intervals cover {compared['intervals'][split]}.", rows)


def _risks(candidate: Candidate) -> dict[str, str]:
    rule, is_binary = candidate.rule, candidate.evaluation.sweep.manifest.positive_name is not None
    return {_RISKS: referred_text(rule)} if is_binary and isinstance(rule, Rule) else {}


def _entry(verdict: Verdict, candidate: Candidate, split: SplitName = "validation") -> dict[str, Any]:
    rule = candidate.rule
    return {
        "id": candidate.config.id,
        "configuration": candidate.evaluation.name,
        "threshold": exact_text(candidate.threshold),
        **{METRICS[name].title: shown(name, value) for name, value in verdict.means(candidate, split).items()},
        **({"score": rule.score.name} if verdict.criteria.scores != ("entropy",) else {}),
        **({"cut": exact_text(rule.cut.probability)} if rule.cut else {}),
    }

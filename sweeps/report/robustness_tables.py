"""Tables of what `validate` and `stress` found."""

from statistics import fmean

from sweeps.report.choice_tables import HEADLINE
from sweeps.report.formats import Table, shown
from sweeps.report.risks import risk_cells
from sweeps.selection.checks import Check, Record
from uqtrain.errors import a_few, counted
from uqtrain.metrics import METRICS
from uqtrain.metrics.definitions import CALIBRATION
from uqtrain.uncertainty.scores import SCORES

_SHARES = {
    "unfamiliar": "Unfamiliar",
    "referred": "Referred, with the guard",
    "missed_with_guard": "Missed, with the guard",
}
_OF_EACH_SITE = ("auroc", "accuracy", "sensitivity", "specificity", "missed")
_OF_A_SHIFT = {
    "referred": "referred_without_guard",
    "missed": "missed_without_guard",
    "referred with guard": "referred",
    "missed with guard": "missed",
}
_MAX_COLUMNS = 8
_SLIGHT_INTERCEPT = 0.2  # It moves no risk by more than five points.


def subject(record: Record) -> str:
    """What was checked. A record of format 2 does not have its rule in words."""
    score = SCORES[record["score"]].title if record["score"] in SCORES else record["score"]
    is_by_finding = isinstance(record["threshold"], dict)
    threshold = "each finding's threshold" if is_by_finding else f"threshold {record['threshold']}"
    rule = record.get("rule", f"at {threshold} on {score.removesuffix(' (normalised)')}")
    return f"{record['configuration']}, {rule}, with {models_of(record)}"


def models_of(record: Record) -> str:
    return "the final model" if record.get("final") else counted(record["seeds"], "seed")


def outside_tables(record: Record) -> list[Table]:
    """The choice's figures, and the baselines'."""
    name, metrics = record["name"], record["metrics"]
    of_zones = ("npv", "precision") if "triage" in record else ()
    titles = {metric: METRICS[metric].title for metric in (*HEADLINE, *of_zones, "auroc")} | _SHARES
    risks = record.get("risks", [])  # An earlier release's record has none.
    if len(risks) == 1 or (risks and record["findings"]):
        titles |= {metric: METRICS[metric].title for metric in ("overlooked", "false_alarms", *CALIBRATION)}
    inside = "the sweep's test figures" if record.get("final") else "the sweep's test rows"
    rows = [
        {"metric": title, "outside": shown(metric, metrics[metric])}
        | {inside: shown(metric, record["internal"][metric]) if metric in record["internal"] else None}
        for metric, title in titles.items()
        if metric in metrics
    ]
    size = counted(record["rows"], "row") + (
        f" of {record['patients']:,} patients" if record["patients"] < record["rows"] else ""
    )
    tables = [Table(f"Outside data: {name}", f"{size}. Means with 95% intervals, of {subject(record)}.", rows)]

    def row(model: str, own: Record, lead: Record) -> Record:
        means = {titles[m]: shown(m, own[m]["mean"]) for m in ("accuracy", "usen", "coverage", "missed") if m in own}
        leads = {
            f"winner minus it: {titles[m]}": shown(m, lead[m]) if lead else None
            for m in ("accuracy", "missed")
            if m in own
        }
        return {"model": model, **means, **leads}

    if record.get("findings"):
        shown_metrics = [m for m in ("auroc", "sensitivity", "specificity", "usen", "coverage") if m in metrics]
        by_finding = [
            {"finding": f} | {titles[m]: shown(m, own[m]) for m in shown_metrics}
            for f, own in record["findings"].items()
        ]
        tables.append(Table(f"Each finding on {name}", "Means with 95% intervals.", by_finding))
    if record["baselines"]:
        rivals = [row(each["method"], each["metrics"], each["difference"]) for each in record["baselines"]]
        caption = "Means, and paired differences with 95% intervals."
        tables.append(Table(f"The baselines on {name}", caption, [row("the winner", metrics, {}), *rivals]))
    if len(risks) > 1:
        tables.append(_risks_table(name, risks))
    return tables


def outside_summary(checks: list[Check]) -> Table:
    """Return a row for each site that has labels."""
    rows = [
        {"site": check.name, "rows": check.record["rows"]}
        | {METRICS[name].title: shown(name, check.record["metrics"][name]) for name in _OF_EACH_SITE}
        for check in checks
        if check.record["labelled"]
    ]
    return Table("Outside sites", "The model's own figures, without the guard's referrals, with 95% intervals.", rows)


def _risks_table(name: str, risks: list[Record]) -> Table:
    rows = [
        {"risk of": each["name"], "in the sweep": each["prevalence"]["internal"]["mean"]}
        | {"outside": each["prevalence"]["outside"]["mean"], "mean risk": each["prevalence"]["mean_risk"]}
        | risk_cells(each["metrics"])
        for each in risks
    ]
    return Table(f"The risks on {name}", "How common each is, and how true its risks are, with 95% intervals.", rows)


def _prevalence_remarks(risks: list[Record]) -> list[str]:
    def shares(each: Record) -> str:
        outside, internal = (each["prevalence"][where]["mean"] for where in ("outside", "internal"))
        return f"{outside:.1%} of these cases are “{each['name']}”, against {internal:.1%} in the sweep's data"

    if changed := [shares(each) for each in risks if each["prevalence"]["differs"]]:
        return [f"The prevalence has changed: {'; '.join(changed)}."]
    if len(risks) == 1:
        return [f"No change in prevalence is shown: {shares(risks[0])}."]
    return ["No change in prevalence is shown."] if risks else []


def _calibration_remarks(risks: list[Record]) -> list[str]:
    """Return a sentence for the risks that are clearly too low on average, and one for those that are too high."""
    found: dict[str, list[Record]] = {}
    for each in risks:
        intercept = each["metrics"]["calibration_intercept"]
        if (intercept["low"] > 0 or intercept["high"] < 0) and abs(intercept["mean"]) > _SLIGHT_INTERCEPT:
            found.setdefault("low" if intercept["mean"] > 0 else "high", []).append(each)
    if len(risks) > 1:
        names = {way: a_few([each["name"] for each in own], _MAX_COLUMNS) for way, own in found.items()}
        return [f"The risks are too {way} here for {listed}." for way, listed in names.items()]
    return [
        f"The risks are too {way} here: their mean is {own['prevalence']['mean_risk']:.1%}, where "
        f"{own['prevalence']['outside']['mean']:.1%} have the outcome."
        for way, (own,) in found.items()
    ]


def outside_remarks(record: Record) -> list[str]:
    columns = [f"Column {each['column']}: {each['phrase']}." for each in record["batch"]["columns"]]
    more = [f"And {counted(len(columns) - _MAX_COLUMNS, 'more column')}."] if len(columns) > _MAX_COLUMNS else []
    unguarded = [] if record["guard"] else ["This sweep has no guard, so no row is unfamiliar."]
    warnings = record.get("warnings", [])  # An earlier release's record has none.
    risks = record.get("risks", [])
    warnings = [*warnings, *_prevalence_remarks(risks), *_calibration_remarks(risks)]
    return [*warnings, record["batch"]["summary"], *columns[:_MAX_COLUMNS], *more, *record["notes"], *unguarded]


def stress_tables(record: Record) -> list[Table]:
    """The choice's figures, and those of the runners-up."""

    def row(shift: Record) -> Record:
        return {"corruption": shift["name"], "level": shift["level"], "accuracy": shift["accuracy"]} | {
            column: shift[key] for column, key in _OF_A_SHIFT.items()
        }

    caption = f"Of the held-out rows, for {subject(record)}. A row is missed if it is wrong and not referred."
    others = [
        {"configuration": each["configuration"]} | row(shift)
        for each in record["runners_up"]
        for shift in each["shifts"]
    ]
    tables = [Table("Stress test", caption, [row(shift) for shift in record["shifts"]])]
    caption = "Each under its own rule."
    return tables + ([Table("Stress test of the runners-up", caption, others)] if others else [])


def stress_summary(record: Record) -> Table:
    def mean(model: Record, key: str) -> float:
        return fmean(shift[key] for shift in model["shifts"][1:])

    rows = [
        {"configuration": each["configuration"], "accuracy": mean(each, "accuracy")}
        | {column: mean(each, key) for column, key in _OF_A_SHIFT.items()}
        for each in [record, *record["runners_up"]]
    ]
    return Table("Over all corruptions", "The model, and then the runners-up.", rows)


def stress_sentence(check: Check) -> str:
    """Return the damage that lets most errors through, with the guard at work."""
    clean, *damaged = check.record["shifts"]
    worst = max(damaged, key=lambda shift: shift["missed"])
    return (
        f"Of the kinds of damage that were tried{'' if check.is_current else ' under an earlier rule'}, the worst was "
        f"{worst['name']} ({worst['level']}). With the guard, it left {1000 * worst['missed']:.1f} missed and "
        f"{1000 * worst['referred']:.0f} referred per 1,000, against {1000 * clean['missed']:.1f} and "
        f"{1000 * clean['referred']:.0f} for the same rows undamaged."
    )

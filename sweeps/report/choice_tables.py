"""Tables of the choice: who won, by how much, and with what figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sweeps.evaluation.estimates import differences, estimates, interval_method
from sweeps.report.formats import Table, exact_text, shown
from sweeps.selection.choice import Choice
from uqtrain.errors import a_few
from uqtrain.metrics import METRICS
from uqtrain.metrics.statistics import Estimate, holm

__all__ = [
    "HEADLINE",
    "baselines",
    "comparison",
    "figures",
    "findings",
    "front",
    "headline",
    "leaderboard",
    "methods_on_test",
    "prediction_sets",
    "runners_up",
    "side_by_side",
]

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
_MOST_RUNNERS_UP = 10
_IMPROVEMENT = "P(improvement)"


def leaderboard(verdict: dict[str, Any]) -> Table:
    tied = {row["config_id"] for row in verdict["tied"]}

    def note(rank: int, row: dict[str, Any]) -> str:
        if rank > len(verdict["leaderboard"]):
            return {"raced_out": "stopped", "retired": "retired"}.get(row["state"], "unfinished")
        if not row["meets_requirements"]:
            return f"falls short of {a_few([rule.partition(' within ')[0] for rule in row['unmet']], 2)}"
        return "winner" if rank == 1 else "tied" if row["config_id"] in tied else ""

    rows = [
        {"rank": rank, **_entry(verdict, row), "seeds": row["seeds"], "note": note(rank, row)}
        for rank, row in enumerate(verdict["leaderboard"] + verdict["behind"], 1)
    ]
    caption = "Validation means, each configuration at its own best threshold."
    if verdict["behind"]:
        caption += " Only those with all seeds can win."
    return Table("Leaderboard", caption, rows)


def side_by_side(verdict: dict[str, Any]) -> Table:
    """The test means of a fixed comparison. A search has no rows here."""
    rows = [_entry(verdict, row, "test") for row in verdict["leaderboard"] if "test" in row]
    return Table("On test rows", "Means. The report has their intervals.", rows)


def front(verdict: dict[str, Any]) -> Table:
    caption = f"No other choice is as good on all of {', '.join(verdict['objectives'])}. Validation means."
    return Table("Pareto front", caption, [_entry(verdict, row) for row in verdict["pareto_front"]])


def figures(verdict: dict[str, Any], metrics: Sequence[str] = tuple(METRICS)) -> Table:
    rows = [
        {"metric": METRICS[name].title}
        | {split: shown(name, verdict[split][name]) for split in ("validation", "test")}
        | {"test SD": verdict["test"][name]["std"], "seeds": verdict["test"][name]["seeds"]}
        for name in metrics
    ]
    return Table("The choice's figures", "Means over the seeds that define them, with 95% intervals.", rows)


def headline(verdict: dict[str, Any]) -> list[str]:
    """The metrics that are always shown, after those that the choice was made by."""
    kept = ["auroc", "auprc"] if "findings" in verdict else ["kept_sensitivity", "npv"] if verdict["cut"] else []
    return list(dict.fromkeys([*verdict["objectives"], *HEADLINE, *kept]))


def baselines(verdict: dict[str, Any], *, with_intervals: bool = False) -> Table:
    objective, majority = verdict["objectives"][0], verdict["majority"]
    overall = "auroc" if "findings" in verdict else "accuracy"
    metrics = list(dict.fromkeys([objective, overall, "usen", "missed", *(["coverage", "augrc"] * with_intervals)]))

    def row(name: str, test: dict[str, Any], difference: dict[str, Any]) -> dict[str, Any]:
        means = {METRICS[m].title: shown(m, test[m]["mean"]) if m in test else None for m in metrics}
        leads = dict.fromkeys([objective, overall] if with_intervals else [objective])
        return {"model": name, **means} | {
            f"winner minus it: {METRICS[m].title}": shown(m, difference[m]) if m in difference else None for m in leads
        }

    own = next((each["method"] for each in verdict["baselines"] if each["is_winner"]), None)
    rows = [row(f"{own}, the winner" if own else "the winner", verdict["test"], {})]
    rows += [
        row(each["method"], each["test"], each["difference"]) for each in verdict["baselines"] if not each["is_winner"]
    ]
    rows.append(row(f"always {majority['class']}", majority["test"], majority["difference"]))
    return Table("Beside the baselines", "Test means, and paired differences with 95% intervals.", rows)


def findings(verdict: dict[str, Any], *, with_intervals: bool = False) -> Table:
    def row(name: str, own: dict[str, Any]) -> dict[str, Any]:
        test = own["test"]
        rates = {
            m: test[m] if with_intervals or m == "auroc" else test[m]["mean"]
            for m in ("auroc", "sensitivity", "specificity")
        }
        rates |= {m: test[m]["mean"] for m in ("auprc", "usen", "coverage", "missed")}
        rule = {"finding": name, "cut": exact_text(own["cut"]), "threshold": exact_text(own["threshold"])}
        return rule | {METRICS[m].title: shown(m, figure) for m, figure in rates.items()}

    rows = [row(name, own) for name, own in verdict.get("findings", {}).items()]
    return Table("By finding", "Test means, with 95% intervals. A finding is predicted above its cut.", rows)


def prediction_sets(verdict: dict[str, Any]) -> Table:
    rows = [
        {"calibrated": "by class" if each["by_class"] else "overall", "aim": f"{each['target']:g}"}
        | {"holds the truth": each["coverage"]["mean"], "SD": each["coverage"]["std"]}
        | {"worst class": min(own["mean"] for own in each["class_coverage"].values())}
        | {"size": each["size"]["mean"], "one class": each["single"]["mean"], "empty": each["empty"]["mean"]}
        for each in verdict["sets"]
    ]
    caption = "Test rows, each patient weighing the same. A set should hold the true class as often as its aim."
    return Table("Prediction sets", caption, rows)


def methods_on_test(choice: Choice) -> Table:
    """For a fixed comparison, where every row's test figures are wanted."""
    metrics = list(dict.fromkeys(["accuracy", "uacc", "usen", "uauroc", "ece", choice.criteria.objectives[0]]))
    rows = [
        {"configuration": setup.evaluation.name, "threshold": exact_text(setup.threshold)}
        | {METRICS[name].title: value for name, value in estimates(setup, "test", metrics=metrics).items()}
        for setup in choice.in_order_of_proposal
    ]
    covered = interval_method(choice.winner.evaluation.sweep.manifest, "test")
    caption = f"The 95% intervals cover {covered}. Flagging nothing gives UAcc = accuracy."
    return Table("All methods on test rows", caption, rows)


def runners_up(choice: Choice) -> Table:
    metric, others = choice.criteria.objectives[0], choice.ranking[1:]
    found = [differences(choice.winner, other, "validation", [metric])[metric] for other in others]
    adjusted = holm(np.array([difference.p_value for difference in found]))
    rows = [
        {"against": other.evaluation.name, "difference": difference.difference}
        | {"p (Holm)": float(p_value), _IMPROVEMENT: difference.probability_of_improvement}
        for other, difference, p_value in zip(others[:_MOST_RUNNERS_UP], found, adjusted, strict=False)
    ]
    covered = interval_method(choice.winner.evaluation.sweep.manifest, "validation")
    caption = (
        f"The first minus each other in validation {METRICS[metric].title}, over paired seeds. The intervals "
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


def _entry(verdict: dict[str, Any], row: dict[str, Any], split: str = "validation") -> dict[str, Any]:
    return {
        "id": row["config_id"],
        "configuration": row["name"],
        "threshold": exact_text(row["threshold"]),
        **{METRICS[name].title: shown(name, value) for name, value in row[split].items()},
        **({"score": row["score"]} if verdict["rules"]["scores"] != ["entropy"] else {}),
        **({"cut": exact_text(row["cut"])} if row["cut"] else {}),
    }

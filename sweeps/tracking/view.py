"""How a sweep's runs are ranked and shown. MLflow's own view shows no metric, and puts the newest run first."""

import json
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sweeps.selection.choice import Choice
from sweeps.selection.criteria import Criteria
from sweeps.store.records import Configuration, Manifest
from sweeps.store.state import SweepState
from uqtrain.errors import a_few

if TYPE_CHECKING:
    from mlflow import MlflowClient

VIEW_TAG = "mlflow.sharedViewState.uqsweep"


def main_metrics(criteria: Criteria) -> list[str]:
    """Those that the choice rests on, and those that are always shown."""
    ruled = [rule.metric for name, rule in criteria.rules.items() if name != criteria.budget]
    return list(dict.fromkeys([*criteria.objectives, *ruled, "accuracy", "uacc", "usen", "coverage", "missed"]))


def headline_metrics(criteria: Criteria) -> list[str]:
    """Return those by which a model is judged at another site."""
    return list(dict.fromkeys([*main_metrics(criteria), "auroc", "sensitivity", "specificity"]))


def save_view(
    client: "MlflowClient", experiment: str, manifest: Manifest, criteria: Criteria, varied: list[str]
) -> None:
    """As the UI's Views menu would."""
    stored, state = client.get_experiment(experiment), _state(manifest, criteria, varied)
    saved = {"name": "Winner first", "createdAt": stored.creation_time, "state": json.dumps(state)}
    view = json.dumps(saved | state)  # An MLflow without that menu reads the state from the top level.
    if stored.tags.get(VIEW_TAG) != view:
        client.set_experiment_tag(experiment, VIEW_TAG, view)


def _state(manifest: Manifest, criteria: Criteria, varied: list[str]) -> dict[str, Any]:
    rule = ["threshold", "cut"] if criteria.operating_point else ["threshold"]
    if criteria.aims:
        rule = ["refers_from_risk", "refers_to_risk"]
    if manifest.task.labels_a_row > 1:  # Each finding has its own.
        rule = []
    objective, *metrics = [*(f"val.{name}" for name in main_metrics(criteria)), *rule, "seeds"]
    widths = {"attributes.`Run Name`": 260, "metrics.`rank`": 85, "tags.`winner`": 75, "tags.`eligible`": 150}
    widths |= {f"metrics.`{key}`": 115 for key in (objective, "val.usen")}  # UAcc is never shown alone.
    widths |= {f"params.`{name}`": max(110, 40 + 7 * len(name)) for name in varied}
    widths |= {f"metrics.`{key}`": 115 for key in metrics} | {"attributes.`Models`": 200}
    return {
        "orderByKey": "metrics.`rank`",
        "orderByAsc": True,
        "selectedColumns": list(widths)[1:],
        "columnOrder": list(widths),
        "columnWidths": widths,
    }


@dataclass(frozen=True)
class Eligibility:
    """`rank` is as on the leaderboard, and None without figures. `eligible` is `yes`, or `no: ` and the reason."""

    rank: int | None
    eligible: str

    @property
    def order(self) -> float:
        return self.rank or math.inf


def eligibilities(sweep: SweepState, choice: Choice | None) -> dict[str, Eligibility]:
    """By configuration id."""
    found = {config.id: Eligibility(None, f"no: {_progress(sweep, config)}") for config in sweep.configurations}
    if choice:
        for rank, candidate in enumerate(choice.ranking, 1):
            eligible = f"no: misses {a_few(list(candidate.broken), 3)}" if candidate.shortfall else "yes"
            found[candidate.config.id] = Eligibility(rank, eligible)
        for rank, candidate in enumerate(choice.behind, len(choice.ranking) + 1):
            found[candidate.config.id] = Eligibility(rank, found[candidate.config.id].eligible)
    return found


def _progress(sweep: SweepState, config: Configuration) -> str:
    if config.failed:
        return str(config.stopped)
    what = {"raced_out": "raced out", "retired": "left the space"}.get(sweep.state(config), "unfinished")
    return f"{what} at {sweep.seeds(config)} of {sweep.spec.seeds} seeds"

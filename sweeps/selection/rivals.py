"""The winner beside the baselines and the majority class, on test rows."""

from dataclasses import asdict
from typing import Any

from sweeps.evaluation.estimates import against_majority, differences, estimates
from sweeps.selection.candidates import Candidate
from sweeps.selection.choice import Choice

__all__ = ["COMPARED", "compared"]

COMPARED = ("accuracy", "uacc", "usen", "coverage", "missed", "augrc", "auroc")
_OF_ONE_ANSWER = ("accuracy", "balanced_accuracy", "uacc", "missed", "auroc")


def compared(winner: Candidate, choice: Choice) -> dict[str, Any]:
    """A verdict's `baselines` and `majority`."""
    return {"baselines": _beside_baselines(winner, choice), "majority": _beside_majority(winner)}


def _beside_baselines(winner: Candidate, choice: Choice) -> list[dict[str, Any]]:
    """Each `difference` is the winner's figure less the baseline's, over paired seeds."""
    metrics = list(dict.fromkeys([*choice.criteria.objectives, *COMPARED]))
    return [
        {
            "method": baseline.config.params["method"],
            "test": {name: asdict(each) for name, each in estimates(baseline, "test", metrics=metrics).items()},
            "difference": {
                name: asdict(each.difference) for name, each in differences(winner, baseline, "test", metrics).items()
            },
            "config_id": baseline.config.id,
            "is_winner": baseline.config is winner.config,
        }
        for baseline in choice.baselines
    ]


def _beside_majority(winner: Candidate) -> dict[str, Any]:
    majority = against_majority(winner, "test", _OF_ONE_ANSWER)
    return {
        "class": majority.name,
        "test": {name: asdict(each) for name, each in majority.figures.items()},
        "difference": {name: asdict(each.difference) for name, each in majority.differences.items()},
    }

"""A model beside the baselines and the majority class, on test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from scipy.special import ndtri

from sweeps.definition.requirement import Requirement
from sweeps.evaluation.estimates import against_majority, differences, estimates
from sweeps.selection.candidates import Candidate
from sweeps.selection.choice import Choice
from uqtrain.metrics import METRICS
from uqtrain.metrics.statistics import Estimate

_OF_ANY_MODEL = ("accuracy", "uacc", "usen", "coverage", "missed", "augrc", "auroc")
_OF_ONE_ANSWER = ("accuracy", "balanced_accuracy", "uacc", "missed", "auroc")


@dataclass(frozen=True)
class Comparison:
    """Another model's `test` figures, and the chosen model's less those, over paired seeds.

    Attributes:
        name: A baseline's method, or the class that is always named.
    """

    name: str
    test: dict[str, Estimate]
    difference: dict[str, Estimate]
    config_id: str = ""
    is_winner: bool = False

    def figures(self) -> dict[str, Any]:
        return {"test": as_json(self.test), "difference": as_json(self.difference)}


class Standing(NamedTuple):
    """The metrics in which a model is clearly better than another, and those in which it is clearly worse."""

    better: list[str]
    worse: list[str]

    @property
    def outcome(self) -> Literal["better", "worse", "mixed", "undecided"]:
        if self.better:
            return "mixed" if self.worse else "better"
        return "worse" if self.worse else "undecided"


def standing(leads: Mapping[str, Estimate], metrics: Sequence[str]) -> Standing:
    """Weigh a model's paired leads. Each interval is widened, after Bonferroni, since any one of them can decide."""
    metrics = list(dict.fromkeys(metrics))
    widening = ndtri(0.025 / len(metrics)) / ndtri(0.025)

    def side(name: str, widening: float) -> int:
        lead = leads[name]
        low, high = (lead.mean + widening * (end - lead.mean) for end in (lead.low, lead.high))
        return METRICS[name].sign * (1 if low > 0 else -1 if high < 0 else 0)

    sides = {name: side(name, widening) for name in metrics}
    decided = {name: each for name, each in sides.items() if each}
    # Any model misses fewer errors if it refers more cases, so that alone shows nothing.
    if decided.keys() == {"missed"} and side("coverage", 1) == -sides["missed"]:
        sides["coverage"] = -sides["missed"]
    return Standing([name for name in sides if sides[name] > 0], [name for name in sides if sides[name] < 0])


def as_json(figures: dict[str, Estimate]) -> dict[str, Any]:
    return {name: asdict(each) for name, each in figures.items()}


def compared_metrics(choice: Choice) -> list[str]:
    aimed = [Requirement.of_aim(aim).metric for aim in choice.criteria.aims]
    return list(dict.fromkeys([*choice.criteria.objectives, *_OF_ANY_MODEL, *aimed]))


def beside_baselines(winner: Candidate, baselines: list[Candidate], choice: Choice) -> list[Comparison]:
    metrics = compared_metrics(choice)
    return [
        Comparison(
            baseline.config.params["method"],
            estimates(baseline, "test", metrics=metrics),
            {name: each.difference for name, each in differences(winner, baseline, "test", metrics).items()},
            baseline.config.id,
            baseline.config is winner.config,
        )
        for baseline in baselines
    ]


def beside_majority(winner: Candidate) -> Comparison:
    name, figures, leads = against_majority(winner, "test", _OF_ONE_ANSWER)
    return Comparison(name, figures, {metric: each.difference for metric, each in leads.items()})

"""Whether a model held on another site's data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from sweeps.definition.requirement import Requirement
from sweeps.selection.baselines import Standing, standing
from sweeps.selection.checks import Check, Record
from uqtrain.metrics.statistics import Estimate, is_clearly_above

Outcome = Literal["failed", "inconclusive", "held", "unlabelled"]

MATERIAL_FALL = 0.05  # In accuracy, AUROC or a predictive value.
_PREDICTIVE = {"sensitivity": "npv", "specificity": "precision"}
_MATERIAL_RISE = 1.5  # As a factor on the errors that are missed.
_MIN_RISE = 0.01
_GREATEST_FALL_THAT_HOLDS = 0.15  # A site must be large enough to rule out more than this.


@dataclass(frozen=True)
class Transfer:
    """One site's check, beside the sweep's own test figures.

    Attributes:
        aims: The rates that the rule's limits were set to reach.
    """

    check: Check
    aims: Sequence[Requirement] = ()

    @cached_property
    def outside(self) -> dict[str, Estimate]:
        return _estimates(self.check.record["metrics"])

    @cached_property
    def internal(self) -> dict[str, Estimate]:
        return _estimates(self.check.record["internal"])

    @property
    def overall(self) -> str:
        """The metric that judges it before referral. A cut gives up accuracy on purpose."""
        record = self.check.record
        has_cut = record["cut"] is not None or isinstance(record["threshold"], dict)
        return "auroc" if has_cut else "accuracy"

    @property
    def majority(self) -> Record | None:
        """The site's commonest `class` and its `share`, if the record tells them."""
        return self.check.stored.get("majority")

    @cached_property
    def faults(self) -> list[str]:
        """The metrics that are clearly and materially worse there, or that clearly miss an aim."""
        if not self.check.record["labelled"]:
            return []
        outside, internal = self.outside, self.internal
        # A limit may keep its sensitivity where more are ill, and still clear many of them.
        of_limits = [_PREDICTIVE[aim.metric] for aim in self.aims if aim.metric in _PREDICTIVE and self._is_triage]
        found = [
            name
            for name in dict.fromkeys([self.overall, "auroc", *(name for name in of_limits if name in internal)])
            if is_clearly_above(internal[name], outside[name]) and self._fall(name) > MATERIAL_FALL
        ]
        if self.overall == "accuracy" and self.majority and outside["accuracy"].high < self.majority["share"]:
            found.append("accuracy")
        if outside["auroc"].high < 0.5:
            found.append("auroc")
        if self._misses_more and is_clearly_above(outside["missed"], internal["missed"]):
            found.append("missed")
        found += [aim.metric for aim in self.aims if self.check.is_current and outside[aim.metric].high < aim.bound]
        return list(dict.fromkeys(found))

    @property
    def outcome(self) -> Outcome:
        if not self.check.record["labelled"]:
            return "unlabelled"
        if self.faults:
            return "failed"
        is_precise = self.internal[self.overall].mean - self.outside[self.overall].low <= _GREATEST_FALL_THAT_HOLDS
        is_as_good = self._fall(self.overall) <= MATERIAL_FALL and not self._misses_more
        return "held" if is_precise and is_as_good else "inconclusive"

    @property
    def lost_to(self) -> list[Record]:
        """The other models that did clearly better there."""
        rivals = [each for each in self.check.record["baselines"] if each["difference"]]
        return [each for each in rivals if self.standing(each).outcome == "worse"]

    def standing(self, rival: Record) -> Standing:
        return standing(_estimates(rival["difference"]), [self.overall, "missed"])

    @property
    def _is_triage(self) -> bool:
        return self.check.is_current and "triage" in self.check.record

    def _fall(self, metric: str) -> float:
        return self.internal[metric].mean - self.outside[metric].mean

    @property
    def _misses_more(self) -> bool:
        usual = self.internal["missed"].mean
        return self.outside["missed"].mean > max(_MATERIAL_RISE * usual, usual + _MIN_RISE)


def _estimates(figures: Record) -> dict[str, Estimate]:
    return {name: Estimate(**each) for name, each in figures.items()}

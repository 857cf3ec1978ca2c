"""A model's risks, limits, prediction sets and guard, fitted again on a site's own cases. No weight is trained."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from uqtrain.data import UNKNOWN
from uqtrain.learner import Representation
from uqtrain.model import Model
from uqtrain.outputs import Outputs
from uqtrain.outside import OutsideData
from uqtrain.tasks import Task, get_task
from uqtrain.uncertainty.calibration import Recalibration
from uqtrain.uncertainty.conformal import PredictionSets
from uqtrain.uncertainty.guard import Guard
from uqtrain.uncertainty.rules import Cut, Rule, Triage, short_between, uncertainty
from uqtrain.uncertainty.triage import Aim, Risks, estimated_limit, triage_of

# A limit that only just reaches its aim on a few cases falls short on new ones. With this it reaches it on average.
CONFIDENCE = 0.6

Limits = dict[Aim, float | None]


@dataclass(frozen=True)
class LocalCases:
    """A site's labelled cases, with what a model's weights say of them.

    Attributes:
        outputs: They are not recalibrated.
        labels: `[rows, labels of a row]`: one column of classes, or one for each finding.
        groups: `[rows]`, a number for each patient.
    """

    features: np.ndarray
    outputs: Outputs
    labels: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, model: Model, data: OutsideData, **extracting: Any) -> Self:
        assert data.labels is not None
        known, rows = {Representation(model.encoder.backbone): data.features}, len(data.ids)
        with TemporaryDirectory() as cache:
            outputs = model.predictor.predict(data.cases, known, cache=Path(cache), **extracting)
        groups = np.arange(rows) if data.groups is None else data.groups
        return cls(data.features, outputs, data.labels.reshape(rows, -1), groups)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.features[rows], self.outputs[rows], self.labels[rows], self.groups[rows])

    @property
    def patients(self) -> int:
        return len(np.unique(self.groups))


class Refitted(NamedTuple):
    """The new model, and for each label of a row the limit of each aim, or None where the cases give none."""

    model: Model
    limits: list[Limits]


def refit(model: Model, cases: LocalCases, refer: float | None = None, whole: Refitted | None = None) -> Refitted:
    """Return the model as these cases set it.

    Args:
        refer: The share of cases that is to be uncertain. By default the threshold stays, and so does its meaning.
        whole: The fit to all the cases, if these are a fold's. The fold then sets the limits that it set.
    """
    exported, rules, all_limits = _as_exported(model), [], []
    recalibrations = tuple(
        _recalibration(cases, outputs, position, Recalibration(earlier["slope"], tuple(earlier["intercepts"])))
        for position, (outputs, earlier) in enumerate(
            zip(by_label(model, cases.outputs), exported["recalibrations"], strict=True)
        )
    )
    moved = by_label(model, task_of(model).recalibrated(cases.outputs, recalibrations))
    for position, (rule, outputs) in enumerate(zip(model.rule.rules, moved, strict=True)):
        cut, limits = rule.cut, {}
        if cut:
            labels = cases.labels[:, position]
            columns = outputs.probabilities[:, cut.positive], labels == cut.positive, labels != UNKNOWN, cases.groups
            risks = Risks(*(column[None] for column in columns))
            limits = {aim: _limit(risks, aim, whole and whole.limits[position]) for aim in _aims(model, position)}
            cut = _new_cut(cut, limits, recalibrations_of(model)[position], recalibrations[position])
        threshold = rule.threshold if refer is None else _referring(uncertainty(outputs, rule.score, cut), refer)
        rules.append(replace(rule, cut=cut, threshold=threshold))
        all_limits.append(limits)

    changes = _stored_rules(model, rules)
    if sets := model.sets:
        changes["sets"] = PredictionSets.calibrate(
            moved[0].probabilities, cases.labels[:, 0], cases.groups, sets.coverage, by_class=sets.by_class
        )
    if model.guard:
        rows, rate = np.arange(len(cases.groups)), exported["false_alarms"]
        changes["guard"] = Guard.fit(
            cases.features, model.encoder, rows, rows[:0], groups=cases.groups, false_alarms=rate
        )
    origin = model.origin | {"exported": exported}
    return Refitted(replace(model, recalibrations=recalibrations, origin=origin, **changes), all_limits)


def task_of(model: Model) -> Task:
    return get_task(model.task)(len(model.classes))


def recalibrations_of(model: Model) -> Sequence[Recalibration]:
    """Return a recalibration for each label of a row."""
    return model.recalibrations or [Recalibration()] * task_of(model).labels_a_row


def by_label(model: Model, outputs: Outputs) -> list[Outputs]:
    """Return the outputs that each rule of the model sees."""
    return [outputs.against_rest(finding) for finding in range(len(model.classes))] if model.findings else [outputs]


def _as_exported(model: Model) -> dict[str, Any]:
    """Return what every adaptation starts from, so that cases which are given again do not count twice."""
    return model.origin.get("exported") or {
        "recalibrations": [asdict(each) for each in recalibrations_of(model)],
        "false_alarms": model.guard and model.guard.false_alarms,
    }


def _aims(model: Model, position: int) -> list[Aim]:
    return [Aim(*each) for each in model.origin["aims"][position]] if model.origin.get("aims") else []


def _recalibration(cases: LocalCases, outputs: Outputs, position: int, earlier: Recalibration) -> Recalibration:
    if not (is_known := cases.labels[:, position] != UNKNOWN).any():
        return earlier
    weights = np.full(is_known.sum(), cases[is_known].patients / is_known.sum())
    return Recalibration.fit(outputs.probabilities[is_known], cases.labels[is_known, position], weights, earlier)


def _limit(risks: Risks, aim: Aim, of_whole: Limits | None) -> float | None:
    if of_whole and of_whole[aim] is None:
        return None
    if aim.bound >= 1:  # No number of cases shows that, so it is met on these, as it was on the sweep's.
        return estimated_limit(risks, aim)
    limit = estimated_limit(risks, aim, CONFIDENCE)
    return estimated_limit(risks, aim) if of_whole and limit is None else limit


def _new_cut(cut: Cut, limits: Limits, old: Recalibration, new: Recalibration) -> Cut:
    """Return the cut at these limits. A triage does without one that is missing, but a plain cut must lie somewhere."""
    if isinstance(cut, Triage):
        return triage_of(limits, cut.positive)
    probability = next((limit for limit in limits.values() if limit is not None), None)
    if probability is None:  # It moves with the risks, so that each case keeps its class.
        raw = (logit(cut.probability) - old.shift(cut.positive)) / old.slope
        probability = float(f"{expit(new.slope * raw + new.shift(cut.positive)):.6g}")
    return Cut.inside(probability, cut.positive)


def _referring(scores: np.ndarray, share: float) -> float:
    """Return a short threshold that refers at most this share of the scores."""
    kept = np.quantile(scores, 1 - share, method="inverted_cdf")
    higher = scores[scores > kept]
    return short_between(kept, higher.min() if len(higher) else kept + 1e-6)


def _stored_rules(model: Model, rules: Sequence[Rule]) -> dict[str, Any]:
    """Return the model's fields that hold these rules."""
    if not model.findings:
        return {"threshold": rules[0].threshold, "cut": rules[0].cut}
    stored = [{"threshold": r.threshold, "cut": r.cut.probability, **r.cut.limits} for r in rules if r.cut]
    return {"findings": dict(zip(model.findings, stored, strict=True))}

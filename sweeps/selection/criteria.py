"""The rules by which a choice is made: the sweep file's, those that were saved, and those of one question."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from sweeps.definition.requirement import Requirement, require_two_outcomes
from sweeps.definition.spec import DEFAULT_THRESHOLDS, RuleChanges
from sweeps.store.state import SweepState
from uqtrain import plugins
from uqtrain.errors import InputError, option
from uqtrain.metrics import METRICS
from uqtrain.uncertainty.rules import Triage
from uqtrain.uncertainty.scores import SCORES
from uqtrain.uncertainty.triage import Aim

_RANK_TWO_CLASSES_ALIKE = ("entropy", "max_probability", "margin")
_USUAL_CONFIDENCE = 0.95


@dataclass(frozen=True, kw_only=True)
class Criteria:
    """All that decides among candidates.

    Attributes:
        thresholds: None if each candidate gets fine ones of its own.
        refer: The greatest share of rows that may be flagged.
        aims: What the limits of a triage must reach. With any, the limits decide who is referred.
        guarantee: Whether they must reach that with `confidence`, which is also that of a bound on the risk.
        has_cut: Whether decisions turn at a cut, and not at the most probable class.
        changes: How these differ from the sweep file's rules, of which the requirements in `set_aside` do not apply.
        source: Where they are from, as a phrase.
    """

    objectives: tuple[str, ...]
    requirements: tuple[Requirement, ...]
    accuracy_margin: float
    tie_margin: float
    scores: tuple[str, ...]
    thresholds: tuple[float, ...] | None
    operating_point: Requirement | None
    refer: float | None
    aims: tuple[Aim, ...]
    guarantee: bool
    confidence: float
    recalibrates: bool
    has_cut: bool = field(compare=False)
    changes: RuleChanges = field(compare=False)
    set_aside: tuple[str, ...] = field(compare=False)
    source: str = field(compare=False)

    @classmethod
    def of_file(cls, sweep: SweepState) -> Self:
        """The search follows these, whatever was saved."""
        return cls._with(sweep, RuleChanges(), "the sweep file's rules")

    @classmethod
    def current(cls, sweep: SweepState, asked: RuleChanges | None = None, *, reset: bool = False) -> Self:
        """What is `asked` now, over what was saved (unless `reset`), over the sweep file's."""
        saved, asked = None if reset else sweep.saved_rules(), asked or RuleChanges()
        if asked.aims and asked.on_thresholds:
            raise InputError(
                f"The limits of {option('rule_out')} and {option('rule_in')} decide who is referred, so they cannot "
                f"go with {option(asked.on_thresholds[0])}."
            )
        own = "the import's rules" if sweep.manifest.imported else "the sweep file's rules"
        source = "the saved rules" if saved else own
        source += "" if asked == RuleChanges() else " and the options given"
        criteria = cls._with(sweep, asked.over(saved) if saved else asked, source)
        if asked.guarantee and not criteria.aims:
            raise InputError(f"{option('guarantee')} is for the limits of {option('rule_out')} or {option('rule_in')}.")
        return criteria

    @property
    def rules(self) -> dict[str, Requirement]:
        """All that the winner must reach, by the names that messages give them."""
        rules = {str(each): each for each in [*self.requirements, self.operating_point] if each}
        rules |= {str(aim): Requirement.of_aim(aim) for aim in self.aims}
        return rules | ({self.budget: Requirement("coverage", ">=", 1 - self.refer)} if self.refer else {})

    @property
    def aimed_rates(self) -> list[Requirement]:
        """What the limits or the cut are set to reach, for the positive class."""
        point = [self.operating_point] if self.operating_point and self.operating_point.class_name is None else []
        return [*map(Requirement.of_aim, self.aims), *point]

    @property
    def budget(self) -> str:
        """The name of the rule on the share referred, if there is one."""
        return f"referred<={self.refer:g}" if self.refer else ""

    @property
    def confidence_of_each(self) -> float:
        """That which each limit needs, for all of them to hold together."""
        return 1 - (1 - self.confidence) / len(self.aims)

    def for_finding(self, findings: Sequence[str], finding: int) -> Self:
        """The rules that name this finding or none, as for a sweep of two classes."""

        def own(rules: Iterable[Requirement | None]) -> list[Requirement]:
            return [
                replace(each, class_name=None) for each in rules if each and each.label(findings) in {None, finding}
            ]

        point = next(iter(own([self.operating_point])), None)
        return replace(self, requirements=tuple(own(self.requirements)), operating_point=point)

    def __str__(self) -> str:
        rules = [str(requirement) for requirement in self.requirements]
        rules += [f"at most {self.refer * 100:g}% referred"] if self.refer else []
        rules += [f"a cut for {self.operating_point}"] if self.operating_point else []
        rules += [f"a rule-{'out' if aim.rules_out else 'in'} for {aim}" for aim in self.aims]
        last = f"accuracy within {self.accuracy_margin:g} of the best"
        if self.aims:
            last = f"{self.confidence * 100:g}% confidence" if self.guarantee else rules.pop()
        listed = " and ".join(filter(None, [", ".join(rules), last]))
        text = f"Chosen on validation by {' then '.join(self.objectives)}, with {listed}: {self.source}."
        return text + (f" The sweep file's {' and '.join(self.set_aside)} is set aside." if self.set_aside else "")

    def as_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "scores": list(self.scores),
            "thresholds": "auto" if self.thresholds is None else list(self.thresholds),
            "refer": self.refer,
            "operating_point": self.operating_point and str(self.operating_point),
            "set_aside": list(self.set_aside),
            "aims": [str(aim) for aim in self.aims],
        }

    @classmethod
    def _with(cls, sweep: SweepState, changes: RuleChanges, source: str) -> Self:
        rules, search, task = changes.over(sweep.spec.rules), sweep.spec.search, sweep.manifest.task
        requirements = [Requirement.parse(text) for text in rules.require or ()]
        if (changes.refer or rules.aims) and changes.require is None:  # Those decide who is referred in their place.
            requirements = [each for each in requirements if not METRICS[each.metric].needs_threshold]
        for requirement in requirements:
            requirement.label(sweep.classes)
        point = None if rules.operating_point in {None, "none"} else Requirement.parse(str(rules.operating_point))
        if point:
            point.check_as_operating_point(sweep.classes, task.n_outcomes)
        if rules.sets:
            task.require_one_rule("A prediction set")
        if rules.sets and not sweep.spec.split.calibration:
            cure = "Run it under another name with split.calibration, such as 0.15."
            raise InputError(
                "Prediction sets need rows that neither trained nor chose anything, and this sweep has none. "
                + ("Import rows whose split is calibration, under another name." if sweep.manifest.imported else cure)
            )
        has_cut = task.is_multilabel or point is not None or bool(rules.aims)
        thresholds = _thresholds(rules, is_asked=changes.thresholds is not None, has_cut=has_cut)
        objectives, scores = changes.by or (["missed"] if changes.refer else rules.by), rules.score or []
        if rules.aims:
            require_two_outcomes(sweep.classes, task.n_outcomes)
            objectives, scores, thresholds = changes.by or ["coverage"], [Triage.score.name], (Triage.threshold,)
        return cls(
            objectives=tuple(objectives or ()),
            requirements=tuple(requirements),
            accuracy_margin=1.0 if rules.aims else search.accuracy_margin,
            tie_margin=search.tie_margin,
            scores=_scores(sweep, scores, are_thresholds_fine=thresholds is None, has_cut=has_cut),
            thresholds=thresholds,
            operating_point=point,
            refer=rules.refer,
            aims=rules.aims,
            guarantee=bool(rules.aims and rules.guarantee),
            confidence=rules.confidence or _USUAL_CONFIDENCE,
            recalibrates=search.recalibrate,
            has_cut=has_cut,
            changes=changes,
            set_aside=tuple(text for text in search.require if text not in map(str, requirements)),
            source=source,
        )


def _thresholds(rules: RuleChanges, *, is_asked: bool, has_cut: bool) -> tuple[float, ...] | None:
    """The default grid suits only entropy about one half, and is too coarse to spend a budget."""
    suits_the_default = rules.score == ["entropy"] and not rules.refer and not has_cut
    if rules.thresholds == "auto" or (
        rules.thresholds == DEFAULT_THRESHOLDS and not is_asked and not suits_the_default
    ):
        return None
    return tuple(rules.thresholds or ())


def _scores(sweep: SweepState, names: list[str], *, are_thresholds_fine: bool, has_cut: bool) -> tuple[str, ...]:
    if any(map(plugins.is_import_path, names)):
        plugins.look_in(sweep.manifest.modules_folder)
    if has_cut:  # How far members disagree cannot be measured from a cut, so it serves only if nothing else is listed.
        names = [name for name in names if not (name in SCORES and SCORES[name].needs_members)] or names
    is_binary = sweep.manifest.task.n_outcomes == 2
    repeats = [name for name in names if name in _RANK_TWO_CLASSES_ALIKE][1:]
    return tuple(name for name in names if not (name in repeats and are_thresholds_fine and is_binary))

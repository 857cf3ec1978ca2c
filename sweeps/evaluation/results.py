"""The metrics of stored predictions, computed when they are first asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, Self

import numpy as np
from cachetools import LRUCache, cached

from sweeps.definition.spec import DEFAULT_THRESHOLDS
from sweeps.evaluation.cross_fitting import cross_fitted
from sweeps.store.blocks import StoredBlock
from sweeps.store.folder import SweepFolder
from sweeps.store.records import Configuration
from sweeps.store.state import SweepState
from uqtrain.data.splits import Role
from uqtrain.errors import InputError
from uqtrain.fitting import Outcome, final_outcome
from uqtrain.metrics import METRICS, Counts, Predictions
from uqtrain.metrics.predictions import FindingPredictions
from uqtrain.outputs import Outputs
from uqtrain.tasks import Task
from uqtrain.uncertainty.calibration import Recalibration
from uqtrain.uncertainty.rules import Cut, FindingRules, Rule
from uqtrain.uncertainty.scores import ENTROPIES, Score

SplitName = Literal["validation", "test", "calibration"]

ALL = "all"  # The view in which all classes are told apart, as against one class's view of the rest.
_MAX_PARTS = 10
_CACHED_BYTES = 128 << 20
_MANY_ROWS = 1_000_000  # Of a split, over all seeds. Above it, one split's predictions are kept and not two.


class Results(SweepState):
    """A sweep's state, with an `Evaluation` of each configuration."""

    def __init__(self, folder: SweepFolder) -> None:
        super().__init__(folder)
        self._evaluations: dict[str, Evaluation] = {}

    def catch_up(self) -> None:
        super().catch_up()
        current = {config.id: config for config in [*self.configurations, *self.variants]}
        self._evaluations = {key: each for key, each in self._evaluations.items() if each.config is current.get(key)}

    def of(self, config: Configuration) -> "Evaluation":
        """On the seeds that it has now, by entropy. Selection judges it in other ways too."""
        known, seeds = self._evaluations.get(config.id), self.seeds(config)
        if known is None or known.seeds != seeds:
            listed = DEFAULT_THRESHOLDS if self.spec.thresholds == "auto" else self.spec.thresholds
            entropy = ENTROPIES[self.spec.entropy]
            known = self._evaluations[config.id] = Evaluation(self, config, seeds, np.array(listed), entropy)
        return known

    def evaluations(self) -> list["Evaluation"]:
        """Of the configurations that have figures. It is an error if there are none."""
        if not (trained := self.trained()):
            causes = [config.cause for config in self.configurations if config.cause]
            reason = f"The first failure: {causes[0]}" if causes else "Run the sweep, or wait for it."
            raise InputError(f"{self.folder.path} has no results yet. {reason}")
        return [self.of(config) for config in trained]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One configuration's predictions over its first `seeds` seeds, judged by a score at each of the thresholds.

    Attributes:
        tabulated: The few thresholds that tables show, if `thresholds` are too many for that.
        finding: Of several findings, the one that this is about, as if it were a sweep of two classes.
        cuts: Of several findings together, each one's cut. `own_thresholds` then take the place of `thresholds`.
        by_fold: Whether each fold has figures of its own. Otherwise the folds of a repeat are pooled, and the first
            axis of the validation arrays is of repeats.
        without: The part of the patients whose rows do not count, so that a choice can be judged on them.
        parts: Each row's part, where those are not the folds or the sites.
        recalibrations: For each label of a row. They correct the stored probabilities before anything is judged.
    """

    sweep: SweepState
    config: Configuration
    seeds: int
    thresholds: np.ndarray
    score: Score
    cut: Cut | None = None
    tabulated: np.ndarray | None = None
    finding: int | None = None
    cuts: tuple[Cut, ...] = ()
    own_thresholds: tuple[float, ...] = ()
    by_fold: bool = False
    without: int | None = None
    recalibrations: tuple[Recalibration, ...] = ()
    parts: np.ndarray | None = None

    @cached_property
    def findings(self) -> dict[str, "Evaluation"]:
        """Each finding's own by its name, if this is about several together."""
        if not self.sweep.manifest.task.is_multilabel or self.finding is not None:
            return {}
        return {
            name: replace(
                self,
                finding=finding,
                cut=self.cuts[finding] if self.cuts else None,
                thresholds=np.array([self.own_thresholds[finding]]) if self.own_thresholds else self.thresholds,
                cuts=(),
                own_thresholds=(),
            )
            for finding, name in enumerate(self.sweep.classes)
        }

    @property
    def name(self) -> str:
        return self.sweep.name(self.config)

    @property
    def views(self) -> dict[str, int | None]:
        """`ALL`, and each class against the rest by the class's name. Tables call this column `task`."""
        classes = self.sweep.classes if self.sweep.manifest.task.has_class_views else []
        return {ALL: None} | {name if name != ALL else "all (class)": label for label, name in enumerate(classes)}

    @property
    def class_views(self) -> list[str]:
        """The names of the views of a single class or finding."""
        return list(self.views)[1:]

    def at(self, threshold: float) -> "Setup":
        """The threshold need not be one of the sweep's."""
        self.score.check_threshold(threshold, self.sweep.manifest.task.n_outcomes)
        return Setup(replace(self, thresholds=np.array([threshold]), tabulated=None, own_thresholds=()), 0)

    def for_tables(self) -> "Evaluation":
        if self.tabulated is None:
            return self
        return replace(self, thresholds=self.tabulated, tabulated=None, own_thresholds=())

    def first(self, seeds: int) -> "Evaluation":
        return self if seeds == self.seeds else replace(self, seeds=seeds)

    def unpooled(self) -> "Evaluation":
        """Return it with a value for each seed."""
        return self if self.sweep.manifest.design.folds == 1 else replace(self, by_fold=True)

    @cached_property
    def part_of_row(self) -> np.ndarray:
        """Each row's site, or its fold in the first repeat. Many folds are joined into ten parts."""
        design, parts = self.sweep.manifest.design, np.full(len(self.sweep.labels), -1)
        for seed, outcome in _outcomes(self.sweep, self.config.id, range(min(design.folds, self.seeds))):
            parts[outcome.rows[outcome.roles == Role.VALIDATION]] = seed if design.sites else seed % _MAX_PARTS
        return parts

    @cached_property
    def without_each_part(self) -> list["Evaluation"]:
        """With a single part, there is nothing to leave it out of."""
        parts = int(self.part_of_row.max()) + 1
        found = [replace(self, without=part) for part in range(parts)] if parts > 1 else [self]
        for each in found:
            vars(each)["part_of_row"] = self.part_of_row
        return found

    @cached_property
    def jackknife_parts(self) -> np.ndarray:
        """Each row's part. In a single repeat these are the folds, as nothing else shows the luck of their models."""
        folds, groups = self.sweep.manifest.design.folds, self.sweep.groups
        if folds > 1 and self.seeds < 2 * folds:
            return self.part_of_row
        return (np.random.default_rng(0).permutation(groups.max() + 1) % _MAX_PARTS)[groups]

    def jackknifed(self) -> list["Evaluation"]:
        """Return it without each of the `jackknife_parts` in turn, or nothing if there is only one."""
        parts = self.jackknife_parts
        return [replace(self, parts=parts, without=part) for part in range(parts.max() + 1) if parts.max()]

    def outcomes(self) -> list[Outcome]:
        """By seed."""
        by_seed = dict(_outcomes(self.sweep, self.config.id, range(self.seeds)))
        return [by_seed[seed] for seed in range(self.seeds)]

    def outcome(self, seed: int | None) -> Outcome:
        """Return one seed's, or for None the final model's."""
        if seed is None:
            return final_outcome([self.outcome(each) for each in range(self.sweep.final_seeds(self.config))])
        if not 0 <= seed < self.seeds:
            raise InputError(f"{self.config.id} has seeds 0 to {self.seeds - 1}, not {seed}.")
        return dict(_outcomes(self.sweep, self.config.id, range(seed, seed + 1)))[seed]

    def recalibrated(self, outputs: Outputs) -> Outputs:
        """Return its models' outputs as its rules take them. `outcome` and `outcomes` are from before that."""
        return self.sweep.manifest.task.recalibrated(outputs, self.recalibrations)

    def rows(self, split: SplitName) -> np.ndarray:
        """`[seeds, rows]`: the data set's row behind each of `predictions`, or 0 where that is padding."""
        return self._stacked(self.sweep.manifest.design.rows_behind(split))[1]

    def _stacked(self, split: SplitName) -> tuple[Outputs, np.ndarray, np.ndarray]:
        return _stacked(self.sweep, self.config.id, self.seeds, split, self._pooled_folds(split))

    def _pooled_folds(self, split: SplitName) -> int:
        return 1 if self.by_fold or split != "validation" else self.sweep.manifest.design.folds

    def judge(self, outputs: Outputs, labels: np.ndarray, weights: np.ndarray, view: str = ALL) -> Predictions:
        """Any outputs `[seeds, rows, ...]` of its models, under its score, cuts and thresholds."""
        manifest, label = self.sweep.manifest, self.views[view]
        task, recalibrations, finding = manifest.task, self.recalibrations, self.finding
        if finding is not None:  # The other findings' probabilities are not worth recalibrating.
            aleatoric = None if outputs.aleatoric is None else outputs.aleatoric[..., [0, 1 + finding]]
            outputs, labels = Outputs(outputs.raw_probabilities[..., [finding]], aleatoric), labels[..., [finding]]
            recalibrations = recalibrations[finding : finding + 1]
        outputs = task.recalibrated(outputs, recalibrations)
        shared: dict[str, Any] = {"weights": weights, "thresholds": self.thresholds}
        shared |= {"unit": manifest.spec.entropy, "score": self.score}
        if manifest.task.is_multilabel:
            findings = FindingPredictions(
                probabilities=outputs.raw_probabilities,
                aleatoric=outputs.aleatoric,
                labels=labels,
                cuts=self.cuts,
                own_thresholds=self.own_thresholds,
                **shared,
            )
            if self.finding is not None:
                return replace(findings.of_finding(0), cut=self.cut)
            return findings if label is None else findings.of_finding(label)
        if label is not None:
            outputs, labels = manifest.task.against_rest(outputs, label), (labels == label).astype(np.int64)
        return Predictions(
            probabilities=outputs.probabilities,
            aleatoric=None if outputs.aleatoric is None else outputs.aleatoric[..., 0],
            labels=labels,
            positive=manifest.positive if label is None else 1,
            cut=self.cut if label is None else None,
            task=manifest.task if label is None else Task(2),
            **shared,
        )

    def predictions(self, split: SplitName, view: str = ALL) -> Predictions:
        return _predictions(self, split, view)

    def values(
        self, metric: str, split: SplitName = "validation", view: str = ALL, *, label: int | None = None
    ) -> np.ndarray:
        """`[seeds, thresholds]`, of one class if its `label` is given."""
        return _values(self, metric, split, view, label)

    def counts(self, split: SplitName = "validation", view: str = ALL, *, label: int | None = None) -> Counts:
        return Counts(*_counts(self, split, view, label))

    def loss_curves(self) -> dict[str, np.ndarray]:
        """Cross-entropy `[seeds, epochs]` for `training` and `validation`, if the learner has epochs."""
        own = {seed: each.loss_curves for seed, each in _outcomes(self.sweep, self.config.id, range(self.seeds))}
        curves = {name: np.stack([own[seed][name] for seed in range(self.seeds)]) for name in own[0]}
        if curves and self.config.params.get("patience"):  # They end where the last network stopped.
            epochs = np.flatnonzero(np.diff(curves["training"], prepend=np.nan).any(0))[-1] + 1
            curves = {name: by_seed[:, :epochs] for name, by_seed in curves.items()}
        return curves


@dataclass(frozen=True)
class Setup:
    """A configuration with a rule: its evaluation, and the position of one threshold.

    Attributes:
        chosen_without: For each part of the patients, what is chosen in its place without them. Where there is no
            test set, the test figures are those of these choices. It is None if nothing was chosen.
    """

    evaluation: Evaluation
    position: int
    chosen_without: Callable[[], Sequence["Setup"]] | None = field(default=None, kw_only=True, compare=False)

    @property
    def config(self) -> Configuration:
        return self.evaluation.config

    @property
    def threshold(self) -> float:
        return float(self.evaluation.thresholds[self.position])

    @property
    def rule(self) -> Rule | FindingRules:
        evaluation, cuts = self.evaluation, self.evaluation.cuts or [self.evaluation.cut]
        task = evaluation.sweep.manifest.task if evaluation.finding is None else Task(2)
        return task.rule(evaluation.score, evaluation.own_thresholds or [self.threshold] * len(cuts), cuts)

    def values(
        self, metric: str, split: SplitName = "validation", view: str = ALL, *, label: int | None = None
    ) -> np.ndarray:
        """Return a value for each seed, or for each repeat of folds."""
        if self._is_stored(split):
            return self.evaluation.values(metric, split, view, label=label)[:, self.position]
        predictions = self.predictions(split, view)
        return (METRICS[metric](predictions) if label is None else METRICS[metric].of_one_class(predictions, label))[
            :, 0
        ]

    def with_threshold(self, threshold: float) -> Self:
        """Return it at a threshold that was given, and not chosen. That also holds for choices of the same score."""
        evaluation, chosen_without = self.evaluation.at(threshold).evaluation, self.chosen_without

        def at_threshold() -> list[Setup]:
            choices = chosen_without() if chosen_without else []
            return [own.evaluation.at(threshold) if own.rule.score == self.rule.score else own for own in choices]

        return replace(self, evaluation=evaluation, position=0, chosen_without=chosen_without and at_threshold)

    def judge(self, outputs: Outputs, labels: np.ndarray, view: str = ALL) -> Predictions:
        """Other outputs `[seeds, rows, ...]` of its models, with this as the only threshold."""
        predictions = self.evaluation.judge(outputs, labels, np.ones(labels.shape[:2]), view)
        return replace(predictions, thresholds=predictions.thresholds[[self.position]])

    def as_json(self) -> dict[str, Any]:
        named = {"config_id": self.config.id, "configuration": self.evaluation.name}
        threshold = self.rules_by_finding() or self.threshold
        return named | {"threshold": threshold} | self.score_and_cut()

    def rules_by_finding(self) -> dict[str, dict[str, Any]] | None:
        if not isinstance(rule := self.rule, FindingRules):
            return None
        named = zip(self.evaluation.sweep.classes, rule.rules, self.evaluation.cuts, strict=True)
        return {name: {"threshold": own.threshold, "cut": cut.probability} | cut.limits for name, own, cut in named}

    def score_and_cut(self) -> dict[str, Any]:
        """Return them as JSON, with the limits if it is a triage."""
        cut = self.rule.cut
        limits = {"triage": cut.limits} if cut and cut.limits else {}
        return {"score": self.rule.score.name, "cut": cut and cut.probability} | limits

    def predictions(self, split: SplitName, view: str = ALL) -> Predictions:
        """Return them with this as the only threshold."""
        if not self._is_stored(split):
            return self.corrected(view)
        predictions = self.evaluation.predictions(split, view)
        return replace(predictions, thresholds=predictions.thresholds[[self.position]])

    def corrected(self, view: str = ALL) -> Predictions:
        """Return the out-of-fold predictions, with each patient judged by what was chosen without them."""
        if view not in self._corrected:
            own, choices = self.predictions("validation", view), self.chosen_without() if self.chosen_without else []
            chosen = (each.predictions("validation", view) for each in choices)
            self._corrected[view] = cross_fitted(own, chosen, self.evaluation.part_of_row) if choices else own
        return self._corrected[view]

    def _is_stored(self, split: SplitName) -> bool:
        return self.evaluation.sweep.manifest.design.rows_behind(split) == split

    @cached_property
    def _corrected(self) -> dict[str, Predictions]:
        return {}


def _bytes(array: np.ndarray) -> int:
    return 1000 + (array.nbytes if array.strides[-1] else 8 * len(array))  # It may repeat one column.


# Predictions are large and metrics small, so few of the one and many of the other are kept.
@cached(LRUCache(_CACHED_BYTES, _bytes))
def _values(evaluation: Evaluation, name: str, split: SplitName, view: str, label: int | None) -> np.ndarray:
    if (metric := METRICS[name]).of_counts is not None:
        return metric.of_counts(evaluation.counts(split, view, label=label))
    predictions = evaluation.predictions(split, view)
    return metric(predictions) if label is None else metric.of_one_class(predictions, label)


@cached(LRUCache(_CACHED_BYTES, _bytes))
def _counts(evaluation: Evaluation, split: SplitName, view: str, label: int | None) -> np.ndarray:
    predictions = evaluation.predictions(split, view)
    return np.array((predictions if label is None else predictions.of_rows_of(label)).counts)


@cached(LRUCache(_CACHED_BYTES // 4, lambda read: read[0]), key=lambda sweep, block: (sweep, block.path))
def _read(sweep: SweepState, block: StoredBlock) -> tuple[int, dict[int, Outcome]]:
    """About how many bytes its outcomes take, and those."""
    return block.path.stat().st_size + 2000 * len(block.seeds), block.read()


def _outcomes(sweep: SweepState, config_id: str, seeds: range) -> Iterator[tuple[int, Outcome]]:
    """A block at a time, in no order."""
    config = next(config for config in [*sweep.configurations, *sweep.variants] if config.id == config_id)
    for block in sweep.blocks(config):
        if any(seed in seeds for seed in block.seeds):
            yield from ((seed, outcome) for seed, outcome in _read(sweep, block)[1].items() if seed in seeds)


@lru_cache(2)
def _predictions(evaluation: Evaluation, split: SplitName, view: str) -> Predictions:
    if _has_many_rows(evaluation.sweep, evaluation.seeds, split):
        _predictions.cache_clear()
    outputs, rows, weights = evaluation._stacked(split)
    if evaluation.without is not None:
        parts = evaluation.part_of_row if evaluation.parts is None else evaluation.parts
        weights = weights * (parts[rows] != evaluation.without)
    if evaluation.recalibrations and evaluation.finding is None:
        stack = evaluation.config.id, evaluation.seeds, split, evaluation._pooled_folds(split)
        outputs = _recalibrated(evaluation.sweep, stack, evaluation.recalibrations)
        evaluation = replace(evaluation, recalibrations=())
    return evaluation.judge(outputs, evaluation.sweep.labels[rows], weights, view)


@lru_cache(1)  # Each score and each set of thresholds asks for the same.
def _recalibrated(
    sweep: SweepState, stack: tuple[str, int, SplitName, int], recalibrations: tuple[Recalibration, ...]
) -> Outputs:
    return sweep.manifest.task.recalibrated(_stacked(sweep, *stack)[0], recalibrations)


@lru_cache(2)
def _stacked(
    sweep: SweepState, config_id: str, seeds: int, split: SplitName, folds: int
) -> tuple[Outputs, np.ndarray, np.ndarray]:
    """A split's outputs, rows and weights, with a first axis of seeds, or of repeats of so many `folds`."""
    if _has_many_rows(sweep, seeds, split):
        _predictions.cache_clear()
        _recalibrated.cache_clear()
        _stacked.cache_clear()
    found = {}
    for seed, outcome in _outcomes(sweep, config_id, range(seeds)):
        own = outcome.roles == Role[split.upper()]
        found[seed] = outcome.outputs[own], outcome.rows[own]
    by_seed, rows = [found[seed][0] for seed in range(seeds)], [found[seed][1] for seed in range(seeds)]
    if folds > 1:
        return _pooled(by_seed, rows, folds, len(sweep.labels))
    aleatoric = [each.aleatoric for each in by_seed if each.aleatoric is not None]
    raw = _padded([each.raw_probabilities for each in by_seed], 1)
    outputs = Outputs(raw, _padded(aleatoric, 0) if len(aleatoric) == seeds else None)
    if len(set(map(len, rows))) == 1:
        return outputs, np.array(rows), np.broadcast_to(np.ones(len(rows[0])), raw.shape[:2])
    return outputs, _padded(rows, 0), _padded([np.ones(len(own)) for own in rows], 0)


def _pooled(
    by_seed: list[Outputs], rows: list[np.ndarray], folds: int, size: int
) -> tuple[Outputs, np.ndarray, np.ndarray]:
    """Each row of the data has its own place. An unfinished repeat counts only if it is the first."""
    repeats, classes = max(1, len(by_seed) // folds), by_seed[0].raw_probabilities.shape[1]
    raw, weights = np.full((repeats, size, classes), 0.5, np.float32), np.zeros((repeats, size))
    has_members = all(each.aleatoric is not None for each in by_seed)
    aleatoric = np.zeros((repeats, size, 1 + classes), np.float32) if has_members else None
    for seed, (outputs, own) in enumerate(zip(by_seed[: repeats * folds], rows, strict=False)):
        raw[seed // folds, own], weights[seed // folds, own] = outputs.raw_probabilities, 1
        if aleatoric is not None:
            aleatoric[seed // folds, own] = outputs.aleatoric
    return Outputs(raw, aleatoric), np.broadcast_to(np.arange(size), weights.shape), weights


def _has_many_rows(sweep: SweepState, seeds: int, split: SplitName) -> bool:
    return seeds * sweep.manifest.role_sizes.get(split, 0) > _MANY_ROWS


def _padded(arrays: list[np.ndarray], filler: float) -> np.ndarray:
    first = arrays[0]
    stacked = np.full((len(arrays), max(map(len, arrays)), *first.shape[1:]), filler, dtype=first.dtype)
    for target, array in zip(stacked, arrays, strict=True):
        target[: len(array)] = array
    return stacked

"""What the learners that are no networks share: heads, class weights, tuning by patient, and a temperature."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from uqtrain.data import UNKNOWN
from uqtrain.learner import Fitted, Hardware, Learner, LearnerSettings, setting, with_prefix, within
from uqtrain.outputs import Outputs, of_members
from uqtrain.problem import FIRST_WITH_QUICK_TUNING, Problem
from uqtrain.tasks import ClassWeight
from uqtrain.uncertainty.calibration import fit_temperature

_ROWS_AT_ONCE = 1024  # A forest gives probabilities for each of its trees.
_TINY = 1e-30


@dataclass(frozen=True, kw_only=True)
class RivalSettings(LearnerSettings):
    calibration: Literal["none", "temperature"] = setting("none", "Rescaling of logits after training.")
    class_weight: ClassWeight = setting("none", "With 'balanced', each class weighs the same in the loss.")


class Weighted(NamedTuple):
    """Preprocessed rows with one head's labels. A row's views and copies share its group."""

    inputs: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True)
class HeadRows:
    """Some of a seed's training rows, as one head learns them. All tuning divides these, and sees no others."""

    problem: Problem
    seed: int
    head: int
    rows: np.ndarray
    class_weights: np.ndarray
    impute: bool

    @property
    def outputs(self) -> int:
        return self.problem.task.outputs

    @property
    def tunes_quickly(self) -> bool:
        """It is false in a sweep that began with longer searches, whose further seeds must have those too."""
        return self.problem.engine_version >= FIRST_WITH_QUICK_TUNING

    def to_train_on(self) -> Weighted:
        inputs, labels, sources = self.problem.to_train_on(self.seed, self.rows, impute=self.impute)
        groups = np.where(sources < 0, -1 - np.arange(len(sources)), self.problem.groups[sources])
        labels = self.problem.task.head_labels(labels, self.head)
        return Weighted(inputs, labels, self.class_weights[labels], groups)

    def folds(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Weighted, Weighted]]:
        """Rows to train on and rows to judge by, `count` times. They are stratified, and keep groups whole."""
        _, first_rows, group_of_row = np.unique(self.problem.groups[self.rows], return_index=True, return_inverse=True)
        strata = self._strata(self.rows[first_rows])
        fold_of_group = np.lexsort([rng.random(len(strata)), strata]).argsort() % count
        for fold in range(min(count, len(strata))):
            is_held = fold_of_group[group_of_row] == fold
            training = replace(self, rows=self.rows[~is_held]).to_train_on()
            if len(np.unique(training.labels)) > 1:
                yield training, replace(self, rows=self.rows[is_held]).to_train_on()

    def resampled(self, rng: np.random.Generator) -> Self:
        """A bootstrap sample of the groups, within each stratum so that no class goes missing."""
        _, first_rows, group_of_row = np.unique(self.problem.groups[self.rows], return_index=True, return_inverse=True)
        strata = self._strata(self.rows[first_rows])
        drawn = [rng.choice(np.flatnonzero(strata == each), (strata == each).sum()) for each in np.unique(strata)]
        times = np.bincount(np.concatenate(drawn), minlength=len(strata))
        return replace(self, rows=self.rows.repeat(times[group_of_row]))

    def bags(self, members: int, rng: np.random.Generator) -> list[Self]:
        """A single member gets all the rows."""
        return [self] if members == 1 else [self.resampled(rng) for _ in range(members)]

    def _strata(self, rows: np.ndarray) -> np.ndarray:
        labels = self.problem.labels[rows]
        return labels if labels.ndim == 1 else labels[:, self.head]


class Members(ABC):
    """The fitted members of one head."""

    @abstractmethod
    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        """`[members, rows, outputs]`."""

    @abstractmethod
    def arrays(self) -> dict[str, np.ndarray]: ...


@dataclass(frozen=True)
class FittedRival(Fitted):
    """Several heads are binary, for a class or a finding each. A temperature scales the mean of a head's members."""

    heads: Sequence[Members]
    temperatures: np.ndarray
    takes_missing: bool = False

    def predict(self, inputs: np.ndarray) -> Outputs:
        chunks = np.split(inputs, range(_ROWS_AT_ONCE, len(inputs), _ROWS_AT_ONCE))
        by_chunk = ([head.probabilities(chunk) for head in self.heads] for chunk in chunks)
        return Outputs.joined([of_members(by_head, self.temperatures) for by_head in by_chunk])

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {"temperatures": self.temperatures}
        for position, head in enumerate(self.heads):
            arrays |= with_prefix(head.arrays(), position)
        return arrays


class Rival(Learner):
    """A learner that fits one seed and one head at a time, on the CPU."""

    takes_missing: ClassVar[bool] = False
    uses_device = False

    @abstractmethod
    def fit_head(self, rows: HeadRows, settings: Any, rng: np.random.Generator, threads: int) -> Members: ...

    @abstractmethod
    def load_head(self, arrays: dict[str, np.ndarray], settings: Any, outputs: int) -> Members: ...

    def fit(self, problem: Problem, settings: Any, seeds: Sequence[int], hardware: Hardware) -> Iterator[FittedRival]:
        from sklearn import config_context
        from threadpoolctl import ThreadpoolController

        self.import_libraries()  # The controller finds only those that are loaded.
        problem = replace(problem, task=problem.task.separately)
        pools, threads = ThreadpoolController(), hardware.threads or 1
        for seed in seeds:
            with pools.limit(limits=threads), config_context(skip_parameter_validation=True):
                fitted = self._fit_seed(problem, settings, seed, threads)
            yield fitted

    def load(self, arrays: dict[str, np.ndarray], settings: Any, *, inputs: int, n_classes: int, seed: int) -> Fitted:
        temperatures = arrays["temperatures"]
        outputs = n_classes if len(temperatures) == 1 else 2
        heads = [self.load_head(within(arrays, head), settings, outputs) for head in range(len(temperatures))]
        return FittedRival(heads, temperatures, self.takes_missing)

    def memory(self, problem: Problem, settings: Any) -> float:
        return 24 * problem.epoch_size(without_temperature_rows=False) * problem.inputs

    def models_per_seed(self, problem: Problem, settings: Any) -> int:
        return problem.task.separately.heads * getattr(settings, "members", 1)

    def _fit_seed(self, problem: Problem, settings: RivalSettings, seed: int, threads: int) -> FittedRival:
        task, impute, is_tempered = problem.task, not self.takes_missing, settings.calibration == "temperature"
        rows = problem.splits[seed].training_rows(without_temperature_rows=is_tempered)
        labels = problem.to_train_on(seed, rows).labels if problem.oversampling != "none" else problem.labels[rows]
        heads, temperatures = [], np.ones(task.heads)
        for head in range(task.heads):
            weights = task.class_weights(labels, head, settings.class_weight)
            known = rows[task.head_labels(problem.labels[rows], head) != UNKNOWN]
            own = HeadRows(problem, seed, head, known, weights, impute)
            heads.append(self.fit_head(own, settings, np.random.default_rng([seed, head]), threads))
            if is_tempered:
                held_back = problem.held_back(seed, impute=impute)
                mean = np.maximum(heads[-1].probabilities(held_back.inputs).mean(0), _TINY)
                truth = task.head_labels(problem.labels[held_back.ids], head)
                temperatures[head] = fit_temperature(np.log(mean).T[None], truth)
        return FittedRival(heads, temperatures, self.takes_missing)

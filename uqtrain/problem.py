"""A data set with its splits and preprocessing: all that training needs besides the settings."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np

from uqtrain.data.dataset import Dataset
from uqtrain.data.preprocessing import Oversampling, Preprocessor, oversample
from uqtrain.data.splits import Role, Splitter
from uqtrain.tasks import Task

if TYPE_CHECKING:
    from uqtrain.images.pixels import Pixels

# Raise it when a seed's results change. A sweep keeps the version that began it, so that old and new never mix.
ENGINE_VERSION = 4
FIRST_WITH_KERNEL, FIRST_WITH_QUICK_TUNING = 3, 4
HELD_OUT = (Role.VALIDATION, Role.TEST, Role.CALIBRATION)

Engine = Literal["auto", "torch"]


class TrainingSet(NamedTuple):
    """Preprocessed inputs `[rows, inputs]`, their labels, and the data set's row behind each, or -1 if made up."""

    inputs: np.ndarray
    labels: np.ndarray
    sources: np.ndarray


@dataclass(frozen=True)
class EvaluationSet:
    """Named rows to predict, with or without labels. Nothing is trained on them.

    Attributes:
        ids: For a data set's rows, their positions in it.
        inputs: Preprocessed, `[rows, inputs]`.
    """

    name: str
    ids: np.ndarray
    inputs: np.ndarray
    labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def thinned(self, most: int) -> "EvaluationSet":
        """At most so many of its rows, evenly spread."""
        step = math.ceil(len(self) / most)
        labels = None if self.labels is None else self.labels[::step]
        return EvaluationSet(self.name, self.ids[::step], self.inputs[::step], labels)


@dataclass(frozen=True)
class SeedSplit:
    """One seed's split, and the preprocessing fitted on its training rows."""

    roles: np.ndarray
    preprocessor: Preprocessor

    @classmethod
    def fit(cls, features: np.ndarray, roles: np.ndarray, pca: int | None = None, columns: int = 0) -> Self:
        return cls(roles, Preprocessor.fit(features[np.isin(roles, [Role.TRAIN, Role.TEMPERATURE])], pca, columns))

    def rows(self, *roles: Role) -> np.ndarray:
        return np.flatnonzero(np.isin(self.roles, roles))

    def training_rows(self, *, without_temperature_rows: bool) -> np.ndarray:
        return self.rows(Role.TRAIN) if without_temperature_rows else self.rows(Role.TRAIN, Role.TEMPERATURE)

    @property
    def predicted_rows(self) -> np.ndarray:
        return self.rows(*HELD_OUT)


class FineTuning(NamedTuple):
    """The rows' pixels, and the blueprint and pretrained tensors of the backbone that is to learn from them."""

    pixels: "Pixels"
    blueprint: str
    state: dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The rows, what is to be learnt from them, and each seed's split.

    Attributes:
        folds: By seed.
        epoch_rows: Rows in an epoch, with rows held back for a `temperature` and with `none`. They follow from
            the data set and not from any seed's draw, so that seeds with unequal training sets can share a stack.
        engine: With `auto`, the fused kernel trains the networks that it can, and torch the rest.
    """

    features: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    views: np.ndarray | None
    task: Task
    splits: dict[int, SeedSplit]
    epoch_rows: dict[str, int]
    oversampling: Oversampling = "none"
    engine_version: int = ENGINE_VERSION
    engine: Engine = "auto"
    fine_tuning: FineTuning | None = None

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        splitter: Splitter,
        splits: dict[int, SeedSplit],
        *,
        task: Task | None = None,
        oversampling: Oversampling = "none",
    ) -> Self:
        copies = 1 if dataset.views is None else 1 + dataset.views.shape[1]
        epoch_rows = {}
        for held_back in ("none", "temperature"):
            sizes = splitter.expected_training_sizes(without_temperature_rows=held_back != "none")
            epoch_rows[held_back] = copies * int(sizes.sum() if oversampling == "none" else sizes.max() * len(sizes))
        return cls(
            features=dataset.features,
            labels=dataset.labels,
            groups=dataset.groups,
            views=dataset.views,
            task=task or Task(len(dataset.classes)),
            splits=splits,
            epoch_rows=epoch_rows,
            oversampling=oversampling,
        )

    @classmethod
    def of_all_rows(cls, dataset: Dataset, seed: int) -> Self:
        """Return one in which every row trains. A copy of the first stands in for the loss curve's validation rows."""
        splitter = Splitter(dataset, validation=0, test=0)
        rows, roles = np.append(np.arange(len(dataset)), 0), np.append(splitter.roles(seed), Role.VALIDATION)
        features, labels, groups = dataset.features[rows], dataset.labels[rows], dataset.groups[rows]
        problem = cls.of(dataset, splitter, {seed: SeedSplit.fit(features, roles)})
        return replace(problem, features=features, labels=labels, groups=groups)

    @property
    def raw_inputs(self) -> "np.ndarray | Pixels":
        return self.features if self.fine_tuning is None else self.fine_tuning.pixels

    @property
    def inputs(self) -> int:
        projection = next(iter(self.splits.values())).preprocessor.projection
        return (self.features if projection is None else projection).shape[1]

    def epoch_size(self, *, without_temperature_rows: bool) -> int:
        return self.epoch_rows["temperature" if without_temperature_rows else "none"]

    def evidence_size(self, *, without_temperature_rows: bool) -> int:
        """The rows that are weighed against a prior. An image's augmented views are no further evidence.

        Version 1 of the engine counted them, and goes on doing so in the sweeps that it began.
        """
        copies = 1 if self.views is None or self.engine_version == 1 else 1 + self.views.shape[1]
        return self.epoch_size(without_temperature_rows=without_temperature_rows) // copies

    def evaluation_set(self, seed: int, *roles: Role, impute: bool = True) -> EvaluationSet:
        split, name = self.splits[seed], " and ".join(role.name.lower() for role in roles)
        rows = split.rows(*roles)
        inputs = split.preprocessor.transform(self.features[rows], impute=impute)
        return EvaluationSet(name, rows, inputs, self.labels[rows])

    def held_back(self, seed: int, *, impute: bool = True) -> EvaluationSet:
        """The training rows that fit a temperature and stop training early, where there is either."""
        if not len(rows := self.evaluation_set(seed, Role.TEMPERATURE, impute=impute)):
            raise ValueError(
                "There are too few training rows or groups to hold any back for a temperature or patience."
            )
        return rows

    def training_set(self, seed: int, *, without_temperature_rows: bool) -> TrainingSet:
        return self.to_train_on(
            seed, self.splits[seed].training_rows(without_temperature_rows=without_temperature_rows)
        )

    def to_train_on(self, seed: int, rows: np.ndarray, *, impute: bool = True) -> TrainingSet:
        """Some of the seed's training rows with their augmented views, then oversampled."""
        preprocessor = self.splits[seed].preprocessor
        inputs = preprocessor.transform(self.features[rows], impute=impute)
        if self.views is not None:
            views = preprocessor.transform(self.views[rows].reshape(-1, self.views.shape[2]))
            inputs, rows = np.concatenate([inputs, views]), np.concatenate([rows, rows.repeat(self.views.shape[1])])
        inputs, labels, copied = oversample(inputs, self.labels[rows], self.oversampling, seed)
        return TrainingSet(inputs, labels, np.where(copied < 0, -1, rows[copied]))

"""A data set with its task and its splitter, checked against the sweep's keys."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sweeps.definition.pretraining import leak_warnings, listed_paths, public_sets, saw_public_films
from sweeps.definition.reading import positive_class, positive_notes, same_text
from sweeps.definition.space import Space
from sweeps.definition.spec import SweepSpec
from sweeps.definition.split_design import SplitDesign, sites_of
from uqtrain import plugins
from uqtrain.data.dataset import Dataset
from uqtrain.data.findings import without_rare_findings
from uqtrain.data.preprocessing import Preprocessor
from uqtrain.data.spelling import find_column, match_name
from uqtrain.data.splits import Role, Splitter
from uqtrain.encoders import load_encoder
from uqtrain.errors import InputError, suggest
from uqtrain.outputs import Outputs
from uqtrain.problem import Problem, SeedSplit
from uqtrain.tasks import Task, get_task
from uqtrain.uncertainty.scores import get_score

_TAKEN_COLUMNS = {"id", "split", "uncertain", "unfamiliar", "refer", "cause", "decision"}
_PATIENTS_A_COMPONENT = 5  # With fewer, docs/unfamiliar.md finds a training row with an AUROC above 0.8.


@dataclass(frozen=True)
class Inputs:
    """A data set that has been checked against the sweep's keys."""

    spec: SweepSpec
    dataset: Dataset

    def __post_init__(self) -> None:
        if self.task.is_multilabel:
            self._check_findings()
            object.__setattr__(self, "dataset", without_rare_findings(self.dataset))
        training_rows = int(self.splitter.expected_training_sizes(without_temperature_rows=False).sum())
        width = self.dataset.features.shape[1] - self.column_features
        most = min(width, training_rows)
        if (self.spec.data.pca or 0) > most:
            raise InputError(
                f"data.pca: {self.spec.data.pca} components cannot be had from {width} "
                f"features and {training_rows} training rows. Set it to {most} or fewer, or to null."
            )
        self._check_columns()
        classes, search = self.dataset.classes, self.spec.search
        positive_class(classes, self.spec.data.positive, "data.positive")
        search.check_for(classes, self.task.n_outcomes)
        for name in filter(plugins.is_import_path, self.spec.scores):  # So that a fault shows before any training.
            get_score(name)(Outputs(np.ones((len(classes) + 1, len(classes)))))

    @property
    def positive(self) -> int:
        if self.task.is_multilabel:
            return 1  # Of a finding's absence and presence.
        return positive_class(self.dataset.classes, self.spec.data.positive, "data.positive")

    @property
    def column_features(self) -> int:
        return load_encoder(self.dataset.encoding).column_features

    @property
    def task(self) -> Task:
        return get_task(self.spec.task)(len(self.dataset.classes))

    @cached_property
    def sites(self) -> list[str]:
        return sites_of(self.dataset, self.spec.split.by)[0]

    @property
    def design(self) -> SplitDesign:
        return SplitDesign.of(self.spec.split, self.role_sizes, self.sites)

    @cached_property
    def splitter(self) -> Splitter:
        return SplitDesign.of(self.spec.split, sites=self.sites).splitter(self.dataset, self.task, self._test_rows())

    @cached_property
    def role_sizes(self) -> dict[str, float]:
        """Rows of each role, as a mean over a few seeds, since groups make them vary."""
        seeds = range(len(self.sites) or 10)
        sizes = np.mean([np.bincount(self.splitter.roles(seed), minlength=len(Role)) for seed in seeds], 0)
        return {role.name.lower(): float(sizes[role]) for role in Role}

    @property
    def notes(self) -> list[str]:
        unused = int((self.splitter.held_out == Role.UNUSED).sum())
        note = f"{unused} rows are left out because they share a group, or are identical, with a test row."
        return [
            *self.dataset.notes,
            *([note] if unused else []),
            *positive_notes(self.spec, self.dataset),
            *self._notes_on_nats(),
            *self._notes_on_pretraining(),
            *self._notes_on_components(),
        ]

    def _notes_on_components(self) -> list[str]:
        """A model cannot do without its components, and many of them nearly span the rows that gave them."""
        if not (components := self.spec.data.pca):
            return []
        is_training = np.isin(self.splitter.roles(0), [Role.TRAIN, Role.TEMPERATURE])
        patients = len(np.unique(self.dataset.groups[is_training]))
        note = (
            f"With {components} principal components from {patients:,} training patients, someone who has the exported "
            "model and a case can often tell whether it was trained on. To share the model, lower or remove data.pca."
        )
        return [note] if components * _PATIENTS_A_COMPONENT > patients else []

    def _notes_on_pretraining(self) -> list[str]:
        backbones = [self.dataset.encoding.get("backbone", "")]  # An .npz that `features` wrote names its own.
        if self.spec.data.images is not None:
            space = Space.of(self.spec)
            uses_own = self.spec.baselines or not space.names_backbones
            backbones = [*space.backbones, *([space.own_backbone] if uses_own else [])]
        if not any(map(saw_public_films, backbones)):
            return []
        sets = public_sets(listed_paths(self.spec.data, self.dataset.ids), self.dataset.columns)
        return list(leak_warnings(backbones, sets).values())

    def _notes_on_nats(self) -> list[str]:
        if self.spec.thresholds == "auto":
            return []
        greatest, highest = math.log(self.task.n_outcomes), self.spec.thresholds[-1]
        stops_short = len(self.spec.thresholds) > 1 and highest < 0.9 * greatest
        note = f"In nats, entropy runs from 0 to {greatest:.2f} here, but the thresholds end at {highest:g}."
        return [note] if self.spec.entropy == "nats" and (stops_short or highest > greatest) else []

    def problem(self, splits: dict[int, SeedSplit]) -> Problem:
        problem = Problem.of(
            self.dataset, self.splitter, splits, task=self.task, oversampling=self.spec.data.oversample
        )
        return replace(problem, engine=self.spec.resources.engine)

    def outline(self) -> Problem:
        """Seed 0's problem with blank preprocessing, which is enough to price it."""
        blank = np.zeros((self.dataset.features.shape[1], self.column_features + (self.spec.data.pca or 1)))
        preprocessor = Preprocessor(blank[:, 0], blank[:, 0], blank if self.spec.data.pca else None)
        return self.problem({0: SeedSplit(self.splitter.roles(0), preprocessor)})

    def _check_columns(self) -> None:
        """A table's columns that decide the split are set aside unasked. Here the user has named them."""
        names = [column["name"] for column in self.dataset.encoding["columns"]] if self.column_features else []
        for name in self.spec.split.columns:
            if match_name(names, name):
                raise InputError(
                    f"data.columns names {name!r}, which decides the split, so the held-out rows have values that "
                    "no training row has. Take it out."
                )

    def _check_findings(self) -> None:
        if self.spec.data.oversample != "none":
            raise InputError("data.oversample cannot balance several findings at once. Use class_weight: balanced.")
        if self.spec.data.positive is not None:
            raise InputError(
                "data.positive is for two classes. With several findings, each one's presence is positive."
            )
        for name in set(self.dataset.classes) & _TAKEN_COLUMNS:
            raise InputError(
                f"A finding cannot be called {name!r}, which names a column of the predictions. Rename it."
            )

    def _test_rows(self) -> np.ndarray | None:
        if not self.spec.split.test_where:
            return None
        if self.dataset.columns.empty:
            raise InputError("split.test_where: this data has no columns to choose the test rows by.")
        rows = np.ones(len(self.dataset), dtype=bool)
        for name, wanted in self.spec.split.test_where.items():
            column = self.dataset.columns[find_column(self.dataset.columns, name, key="split.test_where")]
            present = column.unique().tolist()
            for value in wanted:
                if not any(same_text(value, text) for text in present):
                    raise InputError(f"split.test_where: no row has {name} {value!r}. {suggest(value, present)}")
            rows &= column.isin([t for t in present if any(same_text(t, v) for v in wanted)]).to_numpy()
        if rows.all() or not rows.any():
            raise InputError(f"split.test_where matches {'every' if rows.all() else 'no'} row.")
        return rows

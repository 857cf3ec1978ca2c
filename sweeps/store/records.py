"""The JSON records of a sweep folder. docs/format.md describes them."""

import platform
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from sweeps.definition.spec import RuleChanges, SweepSpec
from sweeps.definition.split_design import SplitDesign
from uqtrain import plugins
from uqtrain.encoders import Encoder, load_encoder
from uqtrain.errors import InputError, a_few
from uqtrain.tasks import Task, get_task

FORMAT_VERSION = 3


def _with_first_reading(name: str, record: Any) -> Any:
    if name == "sweep.json":
        record["spec"]["data"]["reading"] = 1
    return record


# For each earlier format, what turns a record of it into one of the next: `(file name, JSON) -> JSON`.
# Records are migrated as they are read, so a folder that is only read is never changed.
MIGRATIONS: dict[int, Callable[[str, Any], Any]] = {
    1: lambda name, record: record,  # Format 2 only adds keys, whose defaults mean what format 1 did.
    2: _with_first_reading,  # So does format 3, but for `data.reading`.
}

NO_WAVE = -1  # The `wave` of a baseline or a blend, which the sampler did not propose.

_PACKAGES = ("uqsweep", "torch", "numpy", "scikit-learn", "imbalanced-learn", "ray", "optuna", "mlflow", "lightgbm")


class Imported(BaseModel):
    """What is known of predictions that were made elsewhere.

    Attributes:
        seeds: The number by which the user knows each seed. The folder counts them from 0.
        validation_per_seed: Whether the validation rows differ by seed, as they always do in a trained sweep.
        distinct_rows: How many rows are for `validation`, and for `test`, in any seed.
        reuses_test_rows: Whether a patient of one seed's test rows is among another's validation rows.
        made_folds: Whether the predictions came without fold numbers, so that random parts stand in for the folds.
    """

    seeds: list[int]
    validation_per_seed: bool
    distinct_rows: dict[str, int]
    lists_training_rows: bool
    reuses_test_rows: bool
    made_folds: bool = False


class Manifest(BaseModel):
    """What a sweep is, as `sweep.json` holds it.

    Attributes:
        id: Tells this sweep from any other of its name, wherever the folder is copied.
        identity: All that a stored prediction depends on, besides its configuration and seed.
        code: A digest of each module of the user's that has trained something here.
        modules_folder: Where those modules were looked for.
        role_sizes: Rows of each role in a typical seed.
        trials: The configurations to train, with the baselines.
        sites: The values of `split.by`, in the order in which seeds hold them out.
        imported: None unless `import` made the folder, which then has no features and cannot train.
    """

    format: int = Field(default_factory=lambda: FORMAT_VERSION)
    id: str
    spec: SweepSpec
    identity: dict[str, Any]
    code: dict[str, str]
    modules_folder: Path
    classes: list[str]
    positive: int
    encoding: dict[str, Any]
    notes: list[str]
    role_sizes: dict[str, float]
    epoch_rows: dict[str, int]
    trials: int
    fixed_comparison: bool
    versions: dict[str, str]
    positive_guessed: bool = False
    imported: Imported | None = None
    text_labels: bool = False
    sites: list[str] = []

    def seed_number(self, position: int) -> int:
        """What the user calls a seed."""
        return self.imported.seeds[position] if self.imported else position

    def seed_position(self, number: int | None) -> int | None:
        """Undoes `seed_number`. Unless a seed has the number 0, that stands for the first.

        None stands for the model that is meant by default, and stays None if that is the final model.
        """
        if number is None:
            return self.design.default_seed
        if self.imported is None or (number == 0 and 0 not in self.imported.seeds):
            return number
        if number not in self.imported.seeds:
            raise InputError(f"There is no seed {number}. There are {a_few(list(map(str, self.imported.seeds)), 12)}.")
        return self.imported.seeds.index(number)

    @property
    def design(self) -> SplitDesign:
        design, sizes = SplitDesign.of(self.spec.split, self.role_sizes, self.sites), self.role_sizes
        if (imported := self.imported) is None:
            return design
        redrawn = design.redrawn if imported.validation_per_seed else design.redrawn - {"validation"}
        # Splits that hardly differ are worth no more than all their rows together.
        least = {name: sizes[name] / imported.distinct_rows[name] - 1 / self.spec.seeds for name in redrawn}
        return replace(design, redrawn=redrawn, reuses_test_rows=imported.reuses_test_rows, least_overlaps=least)

    @property
    def more_calibration(self) -> str:
        """How to get more calibration rows, as the start of a sentence."""
        return "Import more calibration rows" if self.imported else "Raise split.calibration"

    @property
    def task(self) -> Task:
        return get_task(self._with_own_code(self.spec.task))(len(self.classes))

    @property
    def encoder(self) -> Encoder:
        self._with_own_code(self.encoding["kind"])
        return load_encoder(self.encoding)

    @property
    def positive_name(self) -> str | None:
        return self.classes[self.positive] if len(self.classes) == 2 and self.task.labels_a_row == 1 else None

    @property
    def engine_version(self) -> int:
        return self.identity["engine version"]

    @property
    def fingerprint(self) -> str:
        return "-".join(self.identity[f"data {part}"] for part in ("features", "labels", "groups"))

    def _with_own_code(self, name: str) -> str:
        if plugins.is_import_path(name):
            plugins.look_in(self.modules_folder)
        return name


class Blend(BaseModel):
    """The ids of the configurations that are averaged, and their `weights` as `[seeds, parts]`."""

    parts: list[str]
    weights: list[list[float]]


class Configuration(BaseModel):
    """One point of the space, and what has become of it.

    Attributes:
        wave: Configurations of one wave were proposed together and race each other.
        cost: Estimated CPU seconds for one seed.
        stopped: Why it gets no more seeds. One that `crashed` is tried again by the next run.
        retired: It has left the space. It keeps its results, but gets no more seeds and is not counted.
        baseline: It gets all seeds, and the winner is set beside it.
        variant_seeds: Above 0, it is a variant, which gets so many seeds to show a setting's effect and cannot win.
    """

    id: str
    label: str
    params: dict[str, Any]
    wave: int
    cost: float
    stopped: Literal["raced_out", "diverged", "crashed"] | None = None
    cause: str | None = None
    retired: bool = False
    baseline: bool = False
    blend: Blend | None = None
    variant_seeds: int = 0

    @property
    def is_variant(self) -> bool:
        return self.variant_seeds > 0

    @property
    def failed(self) -> bool:
        return self.stopped in {"diverged", "crashed"}


class SavedRules(BaseModel):
    """What `best --save` was given. It holds while the sweep file's own rules are those that it was saved `over`."""

    changes: RuleChanges
    over: RuleChanges


class Provenance(BaseModel):
    """Where and how a block was trained. `gpus` is its share of one, and `finished` is Unix time."""

    device: str
    gpus: float
    node: str
    process: int
    finished: float
    seconds: float
    versions: dict[str, str]


class Progress(BaseModel):
    """How far a run has come. It is for display, and nothing is derived from it."""

    fraction: float
    seconds_left: float | None
    settled: int
    trials: int
    best: str | None
    races: bool = False  # If so, `seconds_left` is for the case that racing stops nothing more.


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    return versions

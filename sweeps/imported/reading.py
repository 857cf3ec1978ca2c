"""The one reader of predictions: many models' as a sweep would have stored them, or one model's to evaluate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import ValidationError

from sweeps.definition.messages import explain
from sweeps.definition.spec import Search, SweepSpec
from sweeps.imported.cases import read_cases, read_classes, read_patients
from sweeps.imported.columns import COST, Layout, categories, read_layout, require_filled
from sweeps.imported.entries import read_entries, roles_by_seed, seed_numbers
from sweeps.imported.folds import Folds, checked_folds, notes_on_splits, with_folds_as_seeds
from sweeps.imported.probabilities import is_coarse, mean_of_members, read_outputs
from uqtrain.data.cells import HeaderError, naming, read_typed_cells
from uqtrain.data.dataset import Dataset
from uqtrain.data.duplicates import connect
from uqtrain.data.numerals import parse_numbers
from uqtrain.data.spelling import composed
from uqtrain.data.splits import Role
from uqtrain.errors import InputError, a_few, option, suggest
from uqtrain.fitting import Outcome
from uqtrain.tasks import TASKS

# The keys of a sweep file that are not about training.
_KEYS = (
    *("scores", "thresholds", "entropy", "tracking.uri", "split.folds", "split.by"),
    *(f"search.{key}" for key in Search.RULES),
    *(f"data.{key}" for key in ("sep", "encoding", "sheet")),
)


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """What a table of predictions cannot say of itself. `sweeps.import_predictions` describes each."""

    name: str
    positive: str | None = None
    group: str | None = None
    baselines: Sequence[str] = ()
    training_rows: int | None = None
    one_vs_all: bool = False
    comparison: bool = False
    uneven_seeds: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    keys: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "baselines", [composed(str(name)) for name in self.baselines])
        if isinstance(self.positive, str):
            object.__setattr__(self, "positive", composed(self.positive))

    def spec(self) -> SweepSpec:
        """With the name and the `keys` checked, before the table is read."""
        for section, value in self.keys.items():
            is_section = isinstance(value, Mapping) and section != "thresholds"
            for key in [f"{section}.{inner}" for inner in value] if is_section else [section]:
                if key not in _KEYS:
                    raise InputError(f"{key} cannot be set for imported predictions. {suggest(key, _KEYS)}")
        if self.training_rows is not None and self.training_rows < 1:
            raise InputError(f"{option('training_rows')} must be 1 or more, not {self.training_rows}.")
        try:
            return SweepSpec.model_validate({"name": self.name, "data": {}, "space": {}, "guard": False, **self.keys})
        except ValidationError as error:
            raise explain(error, SweepSpec) from None


@dataclass(frozen=True)
class Predicted:
    """Checked predictions, in an order that does not depend on the table's.

    Attributes:
        roles: `[seeds, cases]`.
        seeds: The number by which the table knows each.
        outcomes: By model and by the seed's position.
        lone_class: Of two classes, the one whose probability was given alone.
        folds: None unless the seeds are the folds of a cross-validation.
    """

    dataset: Dataset
    task: str
    roles: np.ndarray
    seeds: list[int]
    outcomes: dict[str, dict[int, Outcome]]
    costs: dict[str, float]
    lone_class: str | None
    folds: Folds | None
    notes: list[str]


def read_predicted(cells: pd.DataFrame, options: ImportOptions) -> Predicted:
    notes: list[str] = []
    cells, layout = read_layout(cells, options.columns, options.group, of_sweep=True)
    if layout.findings and options.one_vs_all:
        raise InputError(
            f"{option('one_vs_all=True')} is for one class a row, and these are several findings. Leave it out."
        )
    task: str = "multilabel" if layout.findings else "one_vs_all" if options.one_vs_all else "multiclass"

    asked = options.spec().split
    if asked.by and asked.by == options.columns.get("fold"):
        asked = asked.model_copy(update={"by": "fold"})
    cells, folds = with_folds_as_seeds(cells, layout.group, asked, notes)
    entries = read_entries(cells, notes, uneven_seeds=options.uneven_seeds)
    cells = cells.loc[entries.index]
    dataset = read_cases(cells, entries, layout, notes)
    seeds = seed_numbers(entries["seed"].cat.categories.tolist(), notes)
    roles = roles_by_seed(entries, dataset.groups, notes)
    folds = folds and checked_folds(folds, asked, entries, dataset, roles)
    notes += notes_on_splits(folds, cells, entries["seed"].cat.categories.tolist(), dataset.groups, roles)
    _require_every_class(dataset, task, roles)

    is_used = roles[entries["seed"].cat.codes, entries["id"].cat.codes] != Role.UNUSED
    outcomes, costs = {}, {}
    for model, own in entries[is_used].groupby("model"):
        own = own.sort_values(["seed", "id", "member"])
        lines, name = cells.loc[own.index], str(model)
        outcomes[name] = _outcomes(own, lines, layout, dataset.classes, task, name)
        cost = parse_numbers(lines[COST]).mean() if COST in lines else 1.0
        costs[name] = float(cost) if 0 < cost < np.inf else 1.0
    if coarse := [model for model, by_seed in outcomes.items() if is_coarse(by_seed[0].outputs)]:
        notes.append(
            f"The probabilities of {a_few(coarse)} have three decimals or fewer. Rows that they make equal are "
            "flagged together or not at all."
        )
    lone_class = dataset.classes[1] if len(layout.probabilities) < len(dataset.classes) else None
    return Predicted(dataset, task, roles, seeds, outcomes, costs, lone_class, folds, notes)


class OneModel(NamedTuple):
    """One model's checked predictions.

    Attributes:
        probabilities: float64 `[rows, classes]` or `[members, rows, classes]`, with the classes in column order.
        lone_class: As in `Predicted`.
    """

    probabilities: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]
    groups: np.ndarray | None
    lone_class: str | None


def read_one_model(path: Path, columns: Mapping[str, str] | None = None, group: str | None = None) -> OneModel:
    """Read a file as `read_predicted` does, but as one model's predictions, which need no splits and no ids."""
    with naming(path):
        try:
            cells, layout = read_layout(read_typed_cells(path), columns or {}, group, of_sweep=False)
        except HeaderError as error:
            raise InputError("A predictions file needs a header with 'label' and 'p_<class>'.") from error
        if layout.findings:
            raise InputError("These are several findings, which `import` reads. Evaluate one at a time.")
        classes, labels = read_classes(categories(cells["label"]), layout)
        probabilities = read_outputs(cells, layout, classes, "multiclass", "The model").probabilities
        rows, groups = _member_rows(cells, labels), None
        if layout.group is not None:
            written = categories(cells[layout.group])
            # A column that was only found by its name may have gaps, each of which is a patient of its own.
            patients = read_patients(require_filled(written) if group or layout.group == "group" else written)
            groups = connect(np.arange(rows.shape[1]), patients.to_numpy(str)[rows[0]])
    lone_class = classes[1] if len(layout.probabilities) == 1 else None
    return OneModel(probabilities[rows if len(rows) > 1 else rows[0]], labels[rows[0]], classes, groups, lone_class)


def _outcomes(
    entries: pd.DataFrame, lines: pd.DataFrame, layout: Layout, classes: tuple[str, ...], task: str, model: str
) -> dict[int, Outcome]:
    """The entries are sorted by seed, id and member."""
    outputs, outcomes = read_outputs(lines, layout, classes, task, f"The model {model!r}"), {}
    ids, roles = entries["id"].cat.codes.to_numpy(np.int32), entries["role"].to_numpy()
    for seed, own in enumerate(sorted(entries.groupby("seed").indices.values(), key=min)):
        rows = np.reshape(own, (len(np.unique(ids[own])), -1)).T
        outcomes[seed] = Outcome(ids[rows[0]], roles[rows[0]], mean_of_members(outputs, rows))
    return outcomes


def _member_rows(cells: pd.DataFrame, labels: np.ndarray) -> np.ndarray:
    """`[members, cases]`. With the columns `id` and `member`, each case has a row for each member of an ensemble."""
    if not {"id", "member"} <= set(cells.columns) or categories(cells["id"]).is_unique:
        return np.arange(len(cells))[None]
    (cases, ids), (members, names) = (pd.factorize(categories(cells[name])) for name in ("id", "member"))
    rows = np.full((len(names), len(ids)), -1)
    rows[members, cases] = np.arange(len(cells))
    if rows.size != len(cells) or (rows < 0).any() or (labels[rows] != labels[rows[0]]).any():
        raise InputError("With a column 'member', each id needs one row for every member, all with the same label.")
    return rows


def _require_every_class(dataset: Dataset, task: str, roles: np.ndarray) -> None:
    """One seed may lack a rare class, but not all of them."""
    kinds = TASKS[task](len(dataset.classes)).indicators(dataset.labels)
    names = [f"of the class {name!r}" for name in dataset.classes]
    if dataset.is_multilabel:
        names = [f"{word} the finding {name!r}" for word in ("with", "without") for name in dataset.classes]
    for role in (Role.VALIDATION, Role.TEST):
        if role in roles and not (is_there := kinds[(roles == role).any(0)].any(0)).all():
            raise InputError(
                f"No {role.name.lower()} row is one {names[is_there.argmin()]}, so nothing tells how the models do on "
                "it. Hold out some, or leave its columns and rows out."
            )

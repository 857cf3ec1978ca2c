"""Whose prediction each line of the table is: its model, seed, split and case."""

import re

import numpy as np
import pandas as pd

from sweeps.definition.spec import MAX_CONFIGURATIONS, MAX_SEEDS
from sweeps.imported.columns import DATA_ROW, categories, require_filled
from uqtrain.data.numerals import parse_numbers
from uqtrain.data.spelling import name_key, place
from uqtrain.data.splits import Role
from uqtrain.errors import InputError, a_few

__all__ = ["read_entries", "seed_numbers"]

_ROLES = {
    **dict.fromkeys(["train", "training", "trn"], Role.TRAIN),
    **dict.fromkeys(
        ["validation", "validate", "valid", "val", "dev", "development", "tune", "tuning"], Role.VALIDATION
    ),
    **dict.fromkeys(["test", "testing", "tst"], Role.TEST),
    **dict.fromkeys(["calibration", "calib", "cal"], Role.CALIBRATION),
}
_LONGEST_NAME = 200


def read_entries(cells: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """`role`, and as categories `model`, `seed`, `id` and `member`. A training row has no model."""
    entries = pd.DataFrame({"role": _roles(cells["split"]), "id": _ids(cells)})
    is_held_out = entries["role"] != Role.TRAIN
    if "model" in cells:
        models = require_filled(categories(cells["model"][is_held_out]))
    else:
        models = categories(pd.Series("model", cells.index[is_held_out]))
        notes.append("There is no column 'model', so all rows are taken to be of one.")
    entries["model"] = models
    seed = "seed" if "seed" in cells or "fold" not in cells else "fold"
    if seed not in cells:
        notes.append("There is no column 'seed', so each model is taken to have been trained once.")
    entries["seed"] = require_filled(categories(cells.get(seed, pd.Series("0", cells.index))))

    def has_repeats() -> bool:
        return bool(entries[is_held_out].duplicated(["model", "seed", "id"]).any())

    # Either name may as well be that of something about a case, which is then in one line alone.
    if seed == "seed" and "fold" in cells and has_repeats():
        entries["seed"] = categories(entries["seed"].astype(str) + " fold " + categories(cells["fold"]).astype(str))
        notes.append("Each pair of a seed and a fold counts as a seed.")
    has_members = "member" in cells and has_repeats()
    entries["member"] = categories(cells["member"] if has_members else pd.Series("", cells.index))

    for column, most in {"model": MAX_CONFIGURATIONS, "seed": MAX_SEEDS}.items():
        if (count := len(entries[column].cat.categories)) > most:
            raise InputError(f"The column {column!r} has {count:,} different values, and the limit is {most:,}.")
    if long := [name for name in models.cat.categories if len(name) > _LONGEST_NAME]:
        raise InputError(f"The name of the model {long[0][:40]!r}... is longer than {_LONGEST_NAME} characters.")
    return entries


def seed_numbers(names: list[str], notes: list[str]) -> list[int]:
    """What `--seed` and the results call them: their own numbers, if they are numbers."""
    numbers = [int(name.removesuffix(".0")) for name in names if re.fullmatch(r"[0-9]{1,18}(\.0)?", name)]
    if len(set(numbers)) == len(names):
        return numbers
    notes.append(f"The seeds are numbered from 0, in this order: {a_few(names, 12)}.")
    return list(range(len(names)))


def _roles(column: pd.Series) -> pd.Series:
    splits = categories(column)
    roles = np.array([_ROLES.get(name_key(name).removesuffix(" set"), -1) for name in splits.cat.categories], np.int8)
    found = pd.Series(roles[splits.cat.codes], column.index)
    if (unknown := found < 0).any():
        raise InputError(
            f"{place(splits, unknown)}, where train, validation (or val, valid, dev), test or calibration is needed."
        )
    for role, use in {Role.VALIDATION: "the choice is made on them", Role.TEST: "they judge the choice"}.items():
        if role not in roles:
            raise InputError(
                f"There are no {role.name.lower()} rows, only {' and '.join(splits.cat.categories)}. They are needed, "
                f"since {use}, and figures on the rows that chose would flatter. Hold out both kinds."
            )
    return found


def _ids(cells: pd.DataFrame) -> pd.Series:
    ids = require_filled(categories(cells["id"]))
    if DATA_ROW not in cells:
        return ids
    order = parse_numbers(cells[DATA_ROW]).groupby(ids).min().sort_values(kind="stable").index
    return ids.cat.reorder_categories(order.tolist())

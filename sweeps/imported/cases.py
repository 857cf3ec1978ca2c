"""What the table says of each case, whichever model predicts it: its label, its patient and its other columns."""

import numpy as np
import pandas as pd

from sweeps.imported.columns import MEMBER_ENTROPY, OWN_NAMES, Layout, categories, require_filled
from sweeps.imported.entries import RESTARTED_IDS, differing_pair, require_patients_apart
from uqtrain.data.dataset import UNKNOWN, Dataset
from uqtrain.data.numerals import blank_missing, is_number
from uqtrain.data.spelling import composed, match_name, place, unify_spellings, value_key
from uqtrain.errors import InputError, a_few, option

_MAX_NUMBERS = 100  # A column with more is a measurement, and breaks nothing down.
_PRESENCE = {"1": 1, "true": 1, "0": 0, "false": 0, "-1": UNKNOWN, "": UNKNOWN}


def read_cases(cells: pd.DataFrame, entries: pd.DataFrame, layout: Layout, notes: list[str]) -> Dataset:
    """A data set without features, with a row for each id."""
    ids = entries["id"].cat.categories
    if layout.findings:
        classes = tuple(layout.findings)
        labels = np.column_stack([_presence(cells[column], entries) for column in layout.findings.values()])
    else:
        written = categories(cells["label"])
        classes, positions = read_classes(written, layout)
        if len(set(positions)) < 2:
            raise InputError(f"Every row has the class {written.iloc[0]!r}. Judging a classifier takes two or more.")
        labels = _by_case(positions, written, entries)
    return Dataset(
        features=np.zeros((len(ids), 0), np.float32),
        labels=labels.astype(np.int64),
        classes=classes,
        ids=ids.to_numpy(),
        groups=_groups(cells, entries, layout.group, notes),
        columns=_other_columns(cells, entries, layout, notes),
    )


def read_classes(labels: pd.Series, layout: Layout) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the classes, and the position among them of each of these `categories`.

    Of two classes, one's probability is enough. The other then comes first.
    """
    classes = tuple(layout.probabilities)
    # An apostrophe is how a CSV keeps a spreadsheet from taking a text for a formula.
    named = {
        label: match_name(classes, label) or match_name(classes, label.removeprefix("'"))
        for label in require_filled(labels).cat.categories
    }
    others = [label for label, name in named.items() if name is None]
    if len(classes) == 1 and len(others) == 1 and len(named) > 1:
        classes, named[others[0]] = (others[0], *classes), others[0]
    elif others:
        cure = " Write labels as those names, and not as their positions." if others[0].isdigit() else ""
        if any("|" in label for label in others):
            cure = " For several findings a row, replace it with a column label_<finding> for each."
        raise InputError(
            f"{place(labels, labels.isin(others))}, but the p_<class> columns give the classes "
            f"{a_few(classes, 12)}.{cure}"
        )
    if len(classes) < 2:
        raise InputError(f"Every row has the class {classes[0]!r}, and no other class has a p_<class> column.")
    positions = np.array([classes.index(str(name)) for name in named.values()])
    return classes, positions[labels.cat.codes]


def read_patients(column: pd.Series) -> pd.Series:
    """Return a column of `categories` with one spelling for each patient."""
    codes, names = pd.factorize(unify_spellings(pd.Series(column.cat.categories)))
    return pd.Series(pd.Categorical.from_codes(codes[column.cat.codes], names), column.index)


def _presence(column: pd.Series, entries: pd.DataFrame) -> np.ndarray:
    labels = categories(column)
    keys = blank_missing(pd.Series(labels.cat.categories), numbers=True).map(value_key)
    values = keys.map(_PRESENCE).to_numpy(float)[labels.cat.codes]
    if (odd := pd.Series(np.isnan(values), labels.index)).any():
        raise InputError(f"{place(labels, odd)}, where 1, 0, or nothing for unknown is needed.")
    return _by_case(values, labels, entries)


def _groups(cells: pd.DataFrame, entries: pd.DataFrame, column: str | None, notes: list[str]) -> np.ndarray:
    if column is None:
        notes.append(
            f"Each id counts as a patient of its own. If patients have several, name their column "
            f"with {option('group')}."
        )
        return np.arange(len(entries["id"].cat.categories))
    if column != "group":
        notes.append(f"The column {column!r} names the patients.")
    groups = require_filled(categories(cells[column]))
    patients = read_patients(groups)
    by_case = _by_case(patients.cat.codes.to_numpy(), groups, entries)
    require_patients_apart(entries, patients, column)
    return pd.factorize(by_case)[0]


def _by_case(values: np.ndarray, shown: pd.Series, entries: pd.DataFrame) -> np.ndarray:
    """The one value that all lines of each id have."""
    codes = entries["id"].cat.codes
    by_case = np.zeros(len(entries["id"].cat.categories), values.dtype)
    by_case[codes] = values
    if (by_case[codes] == values).all():
        return by_case
    pair = differing_pair(entries.assign(value=values), ["id"], "value")
    assert pair is not None
    one, other = (
        f"{shown[line]!r} in {pair.index.name} {line} ({'training' if pd.isna(model) else model}, seed {seed})"
        for line, model, seed in zip(pair.index, pair["model"], pair["seed"], strict=True)
    )
    raise InputError(f"The {shown.name} of id {pair['id'].iloc[0]!r} is {one} and {other}. {RESTARTED_IDS}")


def _other_columns(cells: pd.DataFrame, entries: pd.DataFrame, layout: Layout, notes: list[str]) -> pd.DataFrame:
    """Those that can break results down. A case's value need not be repeated in all of its lines."""
    taken = {*OWN_NAMES, *layout.probabilities.values(), *layout.findings.values()} - {"group", "member"}
    taken |= {"member"} if len(entries["member"].cat.categories) > 1 else set()
    ids, kept, varying = entries["id"].cat.codes.to_numpy(), {}, []
    for name in cells.columns:
        if name in taken or name.startswith((MEMBER_ENTROPY, "Unnamed: ")):
            continue
        column = cells[name]
        is_filled = (column.notna() & (column != "")).to_numpy()
        codes, written = pd.factorize(column[is_filled])
        joined, values = pd.factorize(written.map(lambda value: composed(value) if isinstance(value, str) else value))
        codes = joined[codes]
        by_case = np.full(len(entries["id"].cat.categories), -1)
        by_case[ids[is_filled]] = codes
        if (by_case[ids[is_filled]] != codes).any():
            varying.append(name)
        elif len(values) and (len(values) <= _MAX_NUMBERS or not is_number(pd.Series(values)).all()):
            texts = categories(pd.Series(values, name=name)).astype(str)
            kept[name] = unify_spellings(texts.reindex(by_case, fill_value="")).to_numpy()
    if varying:
        notes.append(f"These columns differ between the rows of one id, and are not used: {a_few(varying, 8)}.")
    return pd.DataFrame(kept)

"""The columns of a table of predictions, and which of them is which."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from uqtrain.data.dataset import ordered_classes
from uqtrain.data.numerals import is_gap
from uqtrain.data.spelling import as_text, composed, find_column, match_name, place
from uqtrain.errors import InputError, a_few, option

# What a sweep's own predictions add, so that they come back the same.
COST, DATA_ROW, MEMBER_ENTROPY = "model_cost", "data_row", "member_entropy"
OWN_NAMES = ("model", "seed", "split", "id", "label", "group", "fold", "member", COST, DATA_ROW)

_PATIENTS = ("group", "patient", "patient_id", "patientid", "subject", "subject_id")
_NEEDED = {
    "id": "which case a row is about, the same for every model and seed",
    "label": "a row's true class",
}
_ESCAPED_FORMULA = r"^'(\s*[-+=@])"  # How a CSV keeps a spreadsheet from running a text.


@dataclass(frozen=True)
class Layout:
    """The columns whose names vary.

    Attributes:
        probabilities: The column of each class or finding.
        findings: The column of each finding's labels. Empty if a row has one class, in `label`.
    """

    probabilities: dict[str, str]
    findings: dict[str, str]
    group: str | None


def read_layout(
    cells: pd.DataFrame, columns: Mapping[str, str], group: str | None, *, of_sweep: bool
) -> tuple[pd.DataFrame, Layout]:
    """Return the table's rows under our names for its columns, and its layout.

    Args:
        columns: The table's name for each of our columns that it names otherwise.
        group: The column of patients, or `none`. By default it is one with a usual name.
        of_sweep: Whether the table is to become a sweep, and so needs ids.
    """
    if of_sweep and ".row" in cells and not _prefixed(cells, "p_") and not any(c.startswith("p_") for c in columns):
        cells = _from_tidymodels(cells[cells[".row"] != ".row"], columns)
    cells = _with_composed_names(cells)
    named = _with_own_names(cells, columns)
    layout = _find_layout(named, group, of_sweep)
    headers = dict(zip(named.columns, cells.columns, strict=True))
    keys = (
        [name for name in ("split", "id", "label") if name in named][:2]
        if of_sweep
        else list(layout.probabilities.values())
    )
    named = named[(named[keys] != [headers[key] for key in keys]).any(axis=1)]  # Joined files repeat their header.
    if named.empty:
        raise InputError("The file has column names but no rows of data.")
    return named, layout


def member_entropy_columns(classes: Iterable[str]) -> list[str]:
    """In the order of `Outputs.aleatoric`."""
    return [MEMBER_ENTROPY, *(f"{MEMBER_ENTROPY}_{name}" for name in classes)]


def categories(column: pd.Series) -> pd.Series:
    """A column as text, with "" for a gap. Its categories are in an order that the rows' order does not change."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    texts = as_text(pd.Series(values)).str.replace(_ESCAPED_FORMULA, r"\1", regex=True).map(composed)
    names = pd.Index(naturally_sorted(texts.unique().tolist()))
    return pd.Series(pd.Categorical.from_codes(names.get_indexer(texts)[codes], names), column.index, name=column.name)


def naturally_sorted(names: Iterable[str]) -> list[str]:
    """
    >>> naturally_sorted(["fold10", "fold2", "123", "42"])
    ['42', '123', 'fold2', 'fold10']
    """
    digits = re.compile("[0-9]+")
    return sorted(names, key=lambda name: (digits.sub(lambda found: found[0].zfill(20), name), name))


def require_filled(column: pd.Series) -> pd.Series:
    if np.any(gaps := column == ""):
        raise InputError(f"{place(column, gaps)}, and every row needs one.")
    return column


def _with_composed_names(cells: pd.DataFrame) -> pd.DataFrame:
    """Joining tables from several systems can give one name two columns, each filled in its own rows."""
    for name in [name for name in cells.columns if composed(name) != name]:
        if (usual := composed(name)) not in cells:
            cells = cells.rename(columns={name: usual})
        elif (is_gap(cells[name]) | is_gap(cells[usual])).all():
            cells = cells.assign(**{usual: cells[usual].mask(is_gap(cells[usual]), cells[name])}).drop(columns=name)
    return cells


def _prefixed(cells: pd.DataFrame, *prefixes: str) -> dict[str, str]:
    """The columns whose names begin so, by the rest of their names."""
    found: dict[str, str] = {}
    for column in cells.columns:
        if column.lower().startswith(prefixes) and (name := composed(column[len(prefixes[0]) :].strip())):
            if name in found:
                raise InputError(f"The columns {found[name]!r} and {column!r} are both about {name!r}. Remove one.")
            found[name] = column
    return found


def _from_tidymodels(cells: pd.DataFrame, given: Mapping[str, str]) -> pd.DataFrame:
    """Return what `collect_predictions()` gives under our names. Columns that the user has named are left alone."""
    probabilities = {name: column for name, column in _prefixed(cells, ".pred_").items() if name != "class"}
    if not probabilities:
        raise InputError(
            "There is no column .pred_<class>. Let tidymodels save probabilities, by a metric such as roc_auc."
        )
    own = [name for name in ("id", "id2", ".row", ".config", "wflow_id") if name in cells]
    text = pd.DataFrame({name: categories(cells[name]).astype(str) for name in own})
    resample, workflow, config = (text.get(name, pd.Series("", cells.index)) for name in ("id", "wflow_id", ".config"))
    is_tested = resample == "train/test split"
    # last_fit() counts `.row` in the whole data, and the folds count it in the training set.
    ours = {"id": text[".row"].mask(is_tested, "test " + text[".row"])}
    if "id" in text:
        ours["fold"] = text.get("id2", resample).mask(is_tested, "")
        ours["split"] = is_tested.map({True: "test", False: "validation"})
    if "id2" in text:
        ours["repeat"] = resample.mask(is_tested, "")
    # It also names its one configuration anew, so that name counts only where a workflow has several.
    is_tuned = config.mask(is_tested).groupby(workflow).transform("nunique") > 1
    ours["model"] = (workflow + " " + config.where(is_tuned, "")).str.strip().replace("", "model")
    if "label" not in given and "label" not in cells:
        others = [name for name in cells.columns if name not in own and not name.startswith(".")]
        outcomes = [name for name in others if _holds_classes(cells[name], probabilities)]
        if len(outcomes) == 1:  # Otherwise the user is asked for it.
            cells = cells.rename(columns={outcomes[0]: "label"})
    used = [name for name in (*own, ".pred_class", "preproc") if name in cells and name not in given.values()]
    cells = cells.drop(columns=used).rename(columns={column: f"p_{name}" for name, column in probabilities.items()})
    return cells.assign(**{name: column for name, column in ours.items() if name not in given})


def _holds_classes(column: pd.Series, classes: Iterable[str]) -> bool:
    """A few other values are allowed here, so that they are later named as faults of the label."""
    shares = as_text(column).value_counts(normalize=True).head(1000)
    return sum(share for value, share in shares.items() if match_name(classes, value)) > 0.95


def _group_column(cells: pd.DataFrame, group: str | None) -> str | None:
    if group is None:
        return next(filter(None, (match_name(cells.columns, name) for name in _PATIENTS)), None)
    return None if group == "none" else find_column(cells, group, key=option("group"))


def _with_own_names(cells: pd.DataFrame, given: Mapping[str, str]) -> pd.DataFrame:
    """`given` maps our name of a column to the table's. Letter case needs no such entry."""
    names: dict[str, str] = {}
    key = option("columns", "--column")
    for ours, theirs in given.items():
        if ours not in {*OWN_NAMES, "repeat"} and not ours.startswith(("p_", "label_")):
            raise InputError(
                f"{key} {ours}: it must be p_<class>, label_<finding> or one of {', '.join(OWN_NAMES[:8])}, repeat."
            )
        if (found := find_column(cells, theirs, key=f"{key} {ours}")) in names:
            raise InputError(f"{key} names {found!r} twice, as {names[found]} and as {ours}.")
        names[found] = ours
    for ours in OWN_NAMES:
        if ours not in given and (spelt := match_name(cells.columns, ours)):
            names.setdefault(spelt, ours)
    displaced = {ours: f"input_{ours}" for ours in given if ours not in names}
    return cells.rename(columns=displaced | names)


def naming_column(ours: str) -> str:
    return option(f"columns={{{ours!r}: COLUMN}}", f"--column {ours}=COLUMN")


def _find_layout(cells: pd.DataFrame, group: str | None, of_sweep: bool) -> Layout:
    listed = f"The columns are: {a_few(list(cells.columns), 14)}."
    # A sweep keeps other columns to break its results down by, and one of them may be a "p value".
    probabilities = _prefixed(cells, "p_") if of_sweep else _prefixed(cells, "p_", "p ")
    labels = {} if "label" in cells else _prefixed(cells, "label_")
    findings = {name: labels[name] for name in probabilities if name in labels}
    for name in _NEEDED if of_sweep else ["label"]:
        if name not in cells and not (name == "label" and findings):
            raise InputError(
                f"There is no column {name!r}, which says {_NEEDED[name]}. {listed} "
                f"If it is among them, name it with {naming_column(name)}."
            )
    if not probabilities:
        raise InputError(
            f"There is no column p_<class>, with a class's probability. {listed} "
            f"If they are among them, name each with {naming_column('p_<class>')}."
        )
    if findings:
        if unlabelled := [name for name in probabilities if name not in findings]:
            raise InputError(f"Each finding needs its labels, and there is no column label_{unlabelled[0]}.")
        if len(findings) == 1:
            raise InputError("A single finding is a matter of two classes. Name its columns label and p_1.")
    elif of_sweep:
        probabilities = {name: probabilities[name] for name in ordered_classes(list(probabilities))}
    return Layout(probabilities, findings, _group_column(cells, group))

"""What each column of a table holds: numbers or categories, which become features, or a case's id or label."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from uqtrain.data.numerals import as_measurements, is_gap, is_number
from uqtrain.data.spelling import as_text, match_name, name_key, place
from uqtrain.errors import InputError

PLAIN_TARGETS = ("label", "target", "class")
CUSTOMARY_TARGETS = (
    *PLAIN_TARGETS,
    *("labels", "y", "outcome", "diagnosis", "response", "result", "species"),
    *("default", "churn", "fraud", "survived", "disease"),
)
_MAX_UNASKED_CATEGORIES = 200
_ID_WORDS = {"id", "uid", "uuid", "mrn", "identifier"}
_GROUP_NAMES = {"patient", "subject", "participant", "person", "pid", "mrn"}
_NUMBERING_WORDS = {"id", "no", "nr", "nbr", "number", "code"}
_PATIENT_IDS = {"usubjid", "subjid", "patid", "ptid", "patno", "patnum"}  # CDISC's, and others of trials.
_RECORD_ID = "recordid"  # REDCap's name for a participant, which repeats for each event.
_CASE_WORDS = {"case", "accession", "record", "encounter", "sample", "study", "visit"}
_PERSONAL = re.compile(
    r"(patient|pt|subject|participant)?((sur|fore|first|last|middle|given|family|maiden|full)?name|initials"
    r"|(home|street)?address|street|e?mail(address)?|(tele)?phone(no|number)?|ssn|nhs(no|number))"
)
_DAY, _MONTH, _YEAR = "(?:0?[1-9]|[12][0-9]|3[01])", "(?:0?[1-9]|1[0-2])", "(?:1[89]|2[0-2])[0-9]{2}"
_MONTH_NAME = r"(?:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_TIME = r"[0-2]?[0-9]:[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)? ?(?:[ap]m|z|utc|[-+][0-9:]{2,5})?"
_DATES = (
    f"{_YEAR}[-/.年] ?{_MONTH}(?:[-/.月] ?{_DAY}[日.]?|月)?",
    f"{_DAY}[-/.] ?{_DAY}[-/.] ?(?:{_YEAR}|[0-9]{{2}})",
    f"{_MONTH}/{_YEAR}",
    rf"(?:{_DAY}(?:st|nd|rd|th|\.)?[-/ ]?)?{_MONTH_NAME}[-/ ,]*(?:{_YEAR}|[0-9]{{2}})",
    f"{_DAY}[- ]{_MONTH_NAME}",
    f"{_MONTH_NAME} {_DAY}(?:st|nd|rd|th)?,? {_YEAR}",
)
# A time alone needs its seconds or two digits for the hour, since 1:40 may be a titre.
_TIME_ALONE = "[0-2]?[0-9]:[0-5][0-9]:[0-5][0-9]|[0-2][0-9]:[0-5][0-9]"
_DATE = re.compile(f"(?i)(?:[a-z]+day,? )?(?:{'|'.join(_DATES)})(?:[ t:,]+{_TIME})?|{_TIME_ALONE}")
_WITH_UNIT = r"[-+(]?[$€£¥]? ?[-+]?[0-9][0-9., ]*[^0-9]*"


def name_words(name: str) -> list[str]:
    """The words of a column's name.

    >>> name_words("PatientID"), name_words("scan_no")
    (['patient', 'id'], ['scan', 'no'])
    """
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_named_like_id(name: str) -> bool:
    return bool(_ID_WORDS.intersection(name_words(name)[-1:]))


def is_named_like_patient(name: str) -> bool:
    stem = "".join(word for word in name_words(name) if word not in _NUMBERING_WORDS)
    is_usual = "".join(name_words(name)) in {*_PATIENT_IDS, _RECORD_ID}
    return is_usual or stem in _GROUP_NAMES or stem.removesuffix("id") in _GROUP_NAMES


def is_named_like_case(name: str) -> bool:
    return bool(_CASE_WORDS.intersection(name_words(name)))


def likeliest_patients(names: Iterable[str]) -> list[str]:
    """The names that may be a patient's, with those last that may be of less: a record, or a number within a study."""
    return sorted(
        filter(is_named_like_patient, names), key=lambda name: "".join(name_words(name)) in {_RECORD_ID, "subjid"}
    )


def is_empty(column: pd.Series) -> bool:
    """Whether every cell is missing."""
    return bool(is_gap(column).all())


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column holds numbers rather than words. One that mixes them is refused.

    Among numbers, a limit such as <5 and a value with a label are numbers too.
    """
    if column.dtype.kind in "iuf":
        return True
    numeric = is_number(column)
    stray = ~numeric & (column != "")
    if not stray.any():
        return True
    words = as_text(column[stray].drop_duplicates())
    if numeric.sum() >= stray.sum() or column[numeric].nunique() > len(words):
        if not (stray := stray_words(column)).any():
            return True
        raise InputError(
            f"{place(column, stray)}, which otherwise holds numbers. Correct it, or list the value in "
            "data.missing if it means a missing number, or the column in data.categorical or data.drop."
        )
    if len(words) > min(10, len(column) / 2) and words.str.fullmatch(_WITH_UNIT).mean() > 0.9:
        raise InputError(
            f"{place(column, stray)}, which looks like numbers with units or signs. Leave only the "
            "numbers, or list the column in data.categorical or data.drop."
        )
    return False


def stray_words(column: pd.Series) -> pd.Series:
    """Which cells cannot be read as a measurement."""
    return ~is_number(as_measurements(column)) & ~is_gap(column)


def is_free_text(column: pd.Series) -> bool:
    """Whether a text column has too many values to be categories, as names and remarks do."""
    distinct = column[column != ""].nunique()
    return distinct == len(column) > 3 or distinct > min(max(20, len(column) / 2), _MAX_UNASKED_CATEGORIES)


def too_many_texts(column: pd.Series) -> str | None:
    """Say so if a column is free text."""
    return f"has {column.nunique():,} different texts, like an id" if is_free_text(column) else None


def why_no_categories(column: pd.Series) -> str | None:
    """Say why a text column makes no features, if it would not hold for later cases or would name patients."""
    name, texts = str(column.name), as_text(column[column != ""])
    sample = Counter(texts.iloc[:1000].tolist())
    if sum(count for text, count in sample.items() if _DATE.fullmatch(text)) >= 0.8 * sample.total() > 0:
        return "holds dates or times, which later cases will not share"
    if (many := too_many_texts(column)) or texts.nunique() <= 3:
        return many
    if _PERSONAL.fullmatch("".join(name_words(name))):
        return "is named like a detail that identifies a person"
    if is_named_like_patient(name) or (is_named_like_id(name) and texts.nunique() > max(20, len(column) / 20)):
        return "is named like an id"
    return None


def why_an_id(name: str, values: np.ndarray) -> str | None:
    """Say why a column of numbers looks like an id, if it does."""
    if is_named_like_id(name):
        distinct = len(np.unique(values[~np.isnan(values)]))
        return "is named like an id" if distinct > min(20, len(values) / 4) else None
    with np.errstate(invalid="ignore"):
        steps = np.diff(values[:1000])
    return "counts the rows" if len(steps) >= 9 and (steps > 0).all() and np.median(steps) == 1 else None


def case_ids(cells: pd.DataFrame, encoding: dict[str, Any]) -> tuple[np.ndarray, list[str]]:
    """The values in the sweep's `data.id` column, or else the rows' numbers from 0, and notes."""
    if "id" not in encoding:
        return np.arange(len(cells)), []
    if (column := match_name(cells.columns, encoding["id"])) is None:
        return np.arange(len(cells)), [f"There is no column {encoding['id']!r}, so the ids are row numbers from 0."]
    return as_text(cells[column]).to_numpy(str), []


def identifying_columns(cells: pd.DataFrame, encoding: dict[str, Any]) -> pd.DataFrame:
    """As text, those that the encoding records under `target` and `id_columns`, and others that are named so."""
    features = {name_key(entry["name"]) for entry in encoding.get("columns", ())}
    target = encoding.get("target", CUSTOMARY_TARGETS)
    targets = [target] if isinstance(target, str) else target
    recorded = set(map(name_key, [*targets, *encoding.get("id_columns", ())]))

    def identifies(name: str) -> bool:
        if is_named_like_id(name):  # Even one that was left among the features.
            return True
        return name_key(name) not in features and (name_key(name) in recorded or is_named_like_patient(name))

    kept = {name: as_text(cells[name]).array for name in cells.columns if identifies(str(name))}
    return pd.DataFrame(kept, index=range(len(cells)))

"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5, 1 234,5 and the ways to say "missing".

A column is stored as numbers, or is text, or has some cells of each kind. Only text has a notation: a number that was
stored as one is taken as it is.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from types import UnionType

import pandas as pd
from pandas.api.types import infer_dtype

from uqtrain.data.spelling import as_text, value_key

OTHER_MARK = {".": ",", ",": "."}
_MISSING = (
    *("?", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "null", "\\n"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
_MISSING_NUMBER = ("-", "--", "\u2013", "\u2014", ".")  # Among words, - may be the opposite of +.
_REPEATED_DIGITS = [sign * float(digit * length) for sign in (1, -1) for digit in "789" for length in range(2, 7)]
MISSING_CODES = {*_REPEATED_DIGITS, -1, -7, -8, -9, -999.9, -99.9, 99.9, 999.9}
_SPACERS = " '\u2019\u00a0\u2009\u202f"
_SIGN = "[-+\u2212]?"
_NUMBER = {
    mark: f"{_SIGN}(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}{_SPACERS}][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
    f"|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    for mark, other in OTHER_MARK.items()
}
_INFINITY = f"{_SIGN}(?i:inf|infinity)"
_FULL_WIDTH = {ord(plain) + 0xFEE0: plain for plain in "0123456789+-.,"}  # As East Asian keyboards type them.
_SAMPLE_ROWS = 1000
_BEFORE_A_LIMIT = (
    "(?i)^(?:[<>\uff1c\uff1e]=?|=[<>]|[\u2264\u2265\u2266\u2267]|(?:less|fewer|more|greater|older|younger) than"
    "|under|over|below|above|at least|at most|up to) *"
)
_AFTER_A_LIMIT = (
    r"(?i) *(?:\+|(?:or|and) (?:more|older|over|above|higher|greater|less|fewer|younger|under|below|lower))$"
)
_NO_VALUE = re.compile(
    r"missing\b.*|unknown|unk|unsure|n[./]?k|pending|refus(ed|al)|declined|unavailable|error|invalid|x+|[*?_-]+"
    r"|no (data|answer|response|result|sample)|do(n'?t| not) know|ha?emoly[sz]ed|qns"
    r"|not (done|known|measured|tested|recorded|reported|available|applicable|asked|answered|assessed|collected)"
)


@dataclass(frozen=True)
class Labelled:
    """A number that carries a label, as in SPSS and Stata. It is read as the label, unless it is a measurement."""

    number: float
    label: str

    def __str__(self) -> str:
        return self.label


def is_gap(column: pd.Series) -> pd.Series:
    """Which cells are empty."""
    return column.isna() if column.dtype.kind in "iuf" else column == ""


def is_stored_number(column: pd.Series) -> pd.Series:
    """Which cells are numbers by their type, and not by their text."""
    if column.dtype.kind in "iuf":
        return column.notna()
    return _holds(column, Real | Decimal) & ~_holds(column, bool)


def typed_cells(column: pd.Series) -> pd.Series:
    """Return a column of any dtype as stripped text, with "" for a gap, except for the numbers that it stores."""
    if column.dtype.kind in "iuf":
        return column
    is_typed = is_stored_number(column) | _holds(column, Labelled)
    return as_text(column).astype(object).mask(is_typed, column.astype(object)) if is_typed.any() else as_text(column)


def says_missing(word: str) -> bool:
    """Whether a word among numbers says that there is no value, where another may stand for one.

    >>> says_missing("Not done"), says_missing("No pain")
    (True, False)
    """
    return bool(_NO_VALUE.fullmatch(value_key(word))) or word.lower() in (*_MISSING, *_MISSING_NUMBER)


def as_measurements(column: pd.Series) -> pd.Series:
    """Return a column with the number alone in place of a limit or a labelled value.

    >>> as_measurements(pd.Series(["<0,5", "90 or older", Labelled(0.0, "No pain"), "7"])).tolist()
    ['0,5', '90', 0.0, '7']
    """
    if column.dtype.kind in "iuf":
        return column
    text = _text(column)
    bare = text.str.replace(_BEFORE_A_LIMIT, "", regex=True).str.replace(_AFTER_A_LIMIT, "", regex=True)
    return _unlabelled(column.mask((bare != text) & (bare != "") & ~_holds(column, Labelled), bare))


def blank_missing(column: pd.Series, markers: Sequence[str] = (), *, numbers: bool) -> pd.Series:
    """`column` with "" (or NaN, if stored as numbers) for the usual markers of a missing value and these."""
    extra = [marker.strip().lower() for marker in markers]
    if extra and (codes := parse_numbers(pd.Series(extra)).dropna()).size:
        is_code = parse_numbers(_unlabelled(column) if numbers else column).isin(codes)
        column = column.mask(is_code, None if column.dtype.kind in "iuf" else "")
    if column.dtype.kind in "iuf":
        return column
    missing = _text(column).str.lower().isin([*_MISSING, *extra, *(_MISSING_NUMBER if numbers else ())])
    return column.mask(missing, "") if missing.any() else column


def is_number(text: pd.Series) -> pd.Series:
    """Which cells are numbers, with either decimal mark."""
    return parse_numbers(text).notna()


def parse_numbers(column: pd.Series, decimal: str = ".") -> pd.Series:
    """float64 values, NaN where a cell is no number. `decimal` only decides cells such as 1,234."""
    if column.dtype.kind in "iuf":
        return column.astype("float64")
    if not _is_text(column):
        stored = column.where(is_stored_number(column)).astype("float64")
        return stored.fillna(parse_numbers(_text(column), decimal))
    if len(column) > _SAMPLE_ROWS and column.iloc[:_SAMPLE_ROWS].nunique() < _SAMPLE_ROWS / 4:
        positions, distinct = column.factorize(use_na_sentinel=False)  # Each of few values is parsed once.
        return parse_numbers(pd.Series(distinct), decimal).take(positions).set_axis(column.index).rename(column.name)
    if decimal == ".":
        with suppress(ValueError):  # The usual column needs no patterns, and large tables are all such.
            return _cast(column.mask(column == ""))
    if not column.str.contains("[0-9\uff10-\uff19]|(?i:inf)").any():  # Nor does a column of words.
        return pd.Series(float("nan"), column.index, name=column.name)
    values = _parse(column, decimal)
    if (left := values.isna() & (column != "")).any():
        values[left] = _parse(column[left], OTHER_MARK[decimal])
    return values


def could_be_thousands(column: pd.Series, mark: str) -> pd.Series:
    """Which cells, like 1,234, have one `mark` that may as well separate thousands as decimals."""
    if column.dtype.kind in "iuf" or not (text := _text(column)).str.contains(mark, regex=False).any():
        return pd.Series(False, column.index)
    return text.str.fullmatch(f"{_SIGN}[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}")


def is_small_whole_number(column: pd.Series) -> pd.Series:
    """Which cells are written as a whole number below 1,000."""
    return _text(column).str.fullmatch(f"{_SIGN}[1-9][0-9]{{0,2}}")


def shown_decimals(column: pd.Series) -> list[str]:
    """The decimal marks that a column of numbers shows in cells, such as 1,5, that have one reading."""
    if column.dtype.kind in "iuf":
        return []
    fits = {mark: _text(column).str.fullmatch(pattern) for mark, pattern in _NUMBER.items()}
    return [mark for mark, other in OTHER_MARK.items() if (fits[mark] & ~fits[other]).any()]


def _is_text(column: pd.Series) -> bool:
    return infer_dtype(column) in {"string", "empty"}


def _holds(column: pd.Series, kind: type | UnionType) -> pd.Series:
    if column.dtype.kind != "O" or _is_text(column):
        return pd.Series(False, column.index)
    return pd.Series([isinstance(cell, kind) for cell in column.tolist()], column.index, bool) & column.notna()


def _text(column: pd.Series) -> pd.Series:
    """The cells that have a notation, with "" for the others."""
    return column if _is_text(column) else as_text(column).mask(is_stored_number(column), "")


def _unlabelled(column: pd.Series) -> pd.Series:
    if not _holds(column, Labelled).any():
        return column
    numbers = [cell.number if isinstance(cell, Labelled) else cell for cell in column.tolist()]
    return pd.Series(numbers, column.index, object, column.name)


def _parse(text: pd.Series, decimal: str) -> pd.Series:
    if text.str.contains("[\uff10-\uff19]").any():
        text = text.str.translate(_FULL_WIDTH)
    numbers = text.where(text.str.fullmatch(f"(?:{_NUMBER[decimal]}|{_INFINITY})"))
    bare = numbers.str.replace(f"[{OTHER_MARK[decimal]}{_SPACERS}]", "", regex=True)
    return _cast(bare.str.replace(decimal, ".").str.replace("\u2212", "-"))


def _cast(text: pd.Series) -> pd.Series:
    # Arrow rounds correctly, so that text and stored numbers agree, and is many times faster than NumPy.
    return text.astype("float64[pyarrow]").astype("float64")

"""When two texts in a table mean the same name or value."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from uqtrain.errors import InputError, a_few, suggest

_TYPOGRAPHY = str.maketrans("\u2010\u2013\u2014\u2212\u2018\u2019\u201c\u201d", "----''\"\"")


def as_text(column: pd.Series) -> pd.Series:
    """A column of any dtype as stripped text, with "" for a missing value and 1 for the number 1.0."""
    text = column.astype(str).where(column.notna(), "")
    return text.str.removesuffix(".0") if column.dtype.kind == "f" else text.str.strip()


def value_key(text: str) -> str:
    """What is left of a value without its letter case, spacing, typography and final period.

    >>> value_key(" Radio  TV.") == value_key("radio tv")
    True
    """
    plain = _tidy(unicodedata.normalize("NFKC", text)).translate(_TYPOGRAPHY).casefold()
    return plain.removesuffix(".") or plain


def composed(text: str) -> str:
    """The text with each accent joined to its letter. A Mac's file names, for one, store the two apart."""
    return unicodedata.normalize("NFC", text)


def name_key(name: object) -> str:
    """Like `value_key`, for a column's name, in which an underscore is as good as a space."""
    return value_key(str(name).replace("_", " "))


def unify_spellings(series: pd.Series) -> pd.Series:
    """Give values that differ only in case, spaces or typography their most frequent spelling."""
    positions, written = series.factorize(use_na_sentinel=False)
    tidy = [_tidy(text) for text in written.tolist()]
    counts: Counter[str] = Counter()
    for text, count in zip(tidy, np.bincount(positions), strict=True):
        counts[text] += count
    usual: dict[str, str] = {}
    spellings = {text: usual.setdefault(value_key(text), text) for text, _ in counts.most_common()}
    unified = pd.Series([spellings[text] for text in tidy], dtype=str, name=series.name)
    return unified.take(positions).set_axis(series.index)


def match_name(names: Iterable[str], name: object) -> str | None:
    """`name` if it is among `names`, or else the only one that is another spelling of it."""
    names, text = list(names), str(name).strip()
    if text in names:
        return text
    wanted = name_key(text)
    alike = [candidate for candidate in names if name_key(candidate) == wanted]
    return alike[0] if len(alike) == 1 else None


def find_column(frame: pd.DataFrame, name: str | int, *, key: str) -> str:
    """The column that the sweep file's `key` means by `name`, whatever its letter case and spaces."""
    if (found := match_name(frame.columns, name)) is None:
        raise InputError(f"{key}: there is no column {str(name)!r}. {suggest(name, frame.columns)}")
    return found


def place(column: pd.Series, flagged: pd.Series) -> str:
    """The start of a message about the first flagged cell, such as `Line 7 has 'tall' in column 'age'`."""
    line = flagged.idxmax()
    value = str(column.loc[line])
    shown = repr(value if len(value) <= 60 else f"{value[:57]}...") if value else "nothing"
    return f"{str(column.index.name).capitalize()} {line} has {shown} in column {column.name!r}"


def respellings(written: pd.Series, unified: pd.Series) -> list[str]:
    """A note if letter case was overruled, since in rare columns (AA, Aa, aa) it has meaning."""
    changed = (written != unified) & (written.str.lower() == unified.str.lower())
    if not changed.any():
        return []
    return [f"{place(written, changed)}, read as {unified[changed].iloc[0]!r}: letter case is ignored."]


def quoted(values: Iterable[str], most: int = 8) -> str:
    """The first few values, each in quotes, for a message."""
    return a_few([repr(value) for value in values], most)


def _tidy(text: str) -> str:
    spaced = " ".join(composed(text).split())
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", spaced)  # With three zeros it may be a thousand.

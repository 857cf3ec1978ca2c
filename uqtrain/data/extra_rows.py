"""Rows of a table that are no cases: units under the header, and totals at the end."""

from collections.abc import Collection, Mapping

import pandas as pd

from uqtrain.data.numerals import as_measurements, blank_missing, is_gap, is_number, says_missing, typed_cells
from uqtrain.data.spelling import as_text, place, quoted, value_key
from uqtrain.errors import InputError

_TOTALS = {"total", "totals", "grand total", "sum"}
_NO_UNIT = {"-", "\u2013", "\u2014"}
_SAMPLE_ROWS = 200


def refuse_totals(cells: pd.DataFrame, categories: Mapping[str, Collection[str]] | None = None) -> None:
    """Refuse a last row that calls itself a total, unless that is among a column's known `categories`."""
    for name, value in cells.iloc[-1].items() if len(cells) > 1 else ():
        if str(value).lower().rstrip(":") in _TOTALS and (flagged := cells[name] == value).sum() == 1:
            known = map(value_key, (categories or {}).get(name, ()))
            if value_key(str(value)) not in known:
                raise InputError(f"{place(cells[name], flagged)}, so it looks like a row of totals. Remove it.")


def without_units(cells: pd.DataFrame, markers: Collection[str] = ()) -> tuple[pd.DataFrame, list[str]]:
    """Leave out a first row that has no number, and words only above numbers or in brackets. Return notes too.

    Args:
        markers: Words that mean "missing", and so are no units.
    """
    first = typed_cells(cells.iloc[0])
    written = as_text(first[~is_gap(first)])
    if len(cells) < 2 or written.empty or is_number(as_measurements(first)).any():
        return cells, []
    words = written[blank_missing(written, list(markers), numbers=True) != ""]
    below = cells.iloc[1:_SAMPLE_ROWS]
    units = written.tolist() if written.isin(_NO_UNIT).all() else []
    for name, word in words.items():
        column = blank_missing(below[name], numbers=True)
        if is_number(column).sum() > (~is_gap(column)).sum() / 2 and not says_missing(word):
            units.append(word)
        elif word[0] + word[-1] not in {"()", "[]"}:
            return cells, []
    if not units:
        return cells, []
    where = f"{str(cells.index.name).capitalize()} {cells.index[0]}"
    return cells.iloc[1:], [f"{where} looks like a row of units ({quoted(units, 3)}), so it is left out."]

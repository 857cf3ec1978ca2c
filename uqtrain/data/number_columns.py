"""A table's columns of numbers, read many at a time.

A call to pandas costs as much as reading a thousand cells. So short columns are laid end to end, and a table of genes
takes no longer than a tall one with as many cells.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from uqtrain.data.numerals import (
    OTHER_MARK,
    as_measurements,
    blank_missing,
    could_be_thousands,
    is_gap,
    is_number,
    is_small_whole_number,
    parse_numbers,
    shown_decimals,
)
from uqtrain.data.spelling import place, quoted
from uqtrain.errors import InputError

_CELLS_AT_ONCE, _SAMPLE_ROWS = 200_000, 1000

Markers = Mapping[str, Sequence[str]]  # The columns to read, each with the further values that mean "missing" in it.


@dataclass(frozen=True)
class _Run:
    """Columns of one dtype, end to end, with their missing values blank."""

    names: list[str]
    lines: pd.Index
    cells: pd.Series

    def by_column(self, values: pd.Series) -> np.ndarray:
        """Return a value for each cell as `[columns, rows]`."""
        return values.to_numpy().reshape(len(self.names), -1)

    def place(self, flagged: pd.Series) -> str:
        """Return the start of a message about the first flagged cell."""
        cell = int(flagged.argmax())
        column, row = divmod(cell, len(self.lines))
        one = self.cells.iloc[[cell]].set_axis(self.lines[[row]]).rename(self.names[column])
        return place(one, pd.Series(True, one.index))


def plain_numbers(cells: pd.DataFrame, markers: Markers) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the columns that hold nothing but numbers and gaps, with their values if the decimal mark is a point."""
    for run in _runs(cells, markers):
        values = parse_numbers(run.cells)
        is_plain = dict(_named(run, values.notna() | is_gap(run.cells)))
        yield from ((name, own) for name, own in _named(run, values) if is_plain[name].all())


def decimal_marks(cells: pd.DataFrame, markers: Markers) -> list[str]:
    """Return the decimal marks that the first rows show in cells, such as 1,5, that have one reading."""
    return sorted({mark for run in _measured(cells.iloc[:_SAMPLE_ROWS], markers) for mark in shown_decimals(run.cells)})


def infer_notation(cells: pd.DataFrame, markers: Markers, decimal: str | None = None) -> dict[str, str]:
    """Return an encoding's `decimal` and any `thousands`, or refuse a mark that matters and is not shown."""
    shown = [decimal] if decimal else decimal_marks(cells, markers)
    notation = {"decimal": shown[0] if len(shown) == 1 else "."}
    for run in _measured(cells, markers):
        unclear = could_be_thousands(run.cells, OTHER_MARK[notation["decimal"]])
        # Alone, 1.234 is a fraction. Among whole numbers, with no plain fraction in sight, it may not be.
        if not shown and (pointed := could_be_thousands(run.cells, ".")).any():
            has_whole_numbers = run.by_column(is_small_whole_number(run.cells)).any(axis=1)
            unclear |= pointed & has_whole_numbers.repeat(len(cells))
        if unclear.any():
            if len(shown) != 1:
                raise InputError(
                    f"{run.place(unclear)}, where the mark may separate thousands or decimals. "
                    "Set data.decimal to '.' or ',', whichever is this file's decimal mark."
                )
            notation["thousands"] = OTHER_MARK[shown[0]]
    return notation


def read_numbers(
    cells: pd.DataFrame, markers: Markers, notation: Mapping[str, Any]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return each column's float64 values, with NaN for a missing one, and notes. Each cell is read alone."""
    decimal = notation.get("decimal", ".")
    numbers: dict[str, np.ndarray] = {}
    worded: list[str] = []
    example = ""
    for written in _runs(cells, markers):
        run, values = written, parse_numbers(written.cells, decimal)
        if (is_word := values.isna() & ~is_gap(run.cells)).any():
            run = replace(run, cells=as_measurements(run.cells))
            values = parse_numbers(run.cells, decimal)
            if (stray := values.isna() & is_word).any():
                raise InputError(f"{written.place(stray)}, where a number is needed. Correct it or leave it empty.")
            worded += [name for name, words in _named(run, is_word) if words.any()]
            example = example or f"{written.place(is_word)}, which is read as {values[is_word].iloc[0]:g}"
        if "thousands" not in notation and (odd := could_be_thousands(run.cells, OTHER_MARK[decimal])).any():
            raise InputError(
                f"{written.place(odd)}, where the mark may separate thousands or decimals. Write numbers "
                f"as the training table did: with {decimal!r} for decimals and nothing between thousands."
            )
        if (huge := values.abs() > float(np.finfo(np.float32).max)).any():
            raise InputError(
                f"{written.place(huge)}, which is infinite or too large. Correct it, or list it in data.missing."
            )
        numbers.update(_named(run, values))
    note = (
        f"{example}. In {quoted(worded)}, a limit such as <5 counts as that number, and a value with a label as the "
        "number that is stored. If one means missing, list it in data.missing."
    )
    return {name: numbers[name] for name in markers}, [note] if worded else []


def _named(run: _Run, values: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    return zip(run.names, run.by_column(values), strict=True)


def _measured(cells: pd.DataFrame, markers: Markers) -> Iterator[_Run]:
    for run in _runs(cells, markers):
        is_plain = (is_number(run.cells) | is_gap(run.cells)).all()
        yield run if is_plain else replace(run, cells=as_measurements(run.cells))


def _runs(cells: pd.DataFrame, markers: Markers) -> Iterator[_Run]:
    dtypes, alike = cells.dtypes.to_dict(), defaultdict(list)
    for name, missing in markers.items():
        alike[dtypes[name], tuple(missing)].append(name)
    step = max(1, _CELLS_AT_ONCE // max(1, len(cells)))
    for (_, missing), names in alike.items():
        for start in range(0, len(names), step):
            part = names[start : start + step]
            joined = pd.concat([cells[name] for name in part], ignore_index=True)
            yield _Run(part, cells.index, blank_missing(joined, missing, numbers=True))

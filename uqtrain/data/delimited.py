"""Delimited text as a grid of cells, whatever its separator."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import IO, Self, TextIO

import numpy as np
import pandas as pd

from uqtrain.data.limits import require_size, survey
from uqtrain.errors import InputError

_SEPARATORS = "\t;|,"  # The comma loses a tie, since it may be a decimal comma.
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " ", r"\s+": " "}
_SAMPLE_LINES, _FEWEST_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 10, 1 << 20
_SPARE_FIELDS = 200


class EncodingError(InputError):
    """A file's text is not in the encoding that it was read with."""

    @classmethod
    def of(cls, encoding: str | None) -> Self:
        return cls(
            f"The file is not {encoding or 'UTF-8'} text. Save it as CSV UTF-8, or name its encoding (such as cp1252 "
            "or utf-16) with data.encoding in the sweep file, which `init --encoding` writes."
        )


def read_delimited(stream: IO[bytes], *, sep: str | None, encoding: str | None) -> tuple[pd.DataFrame, pd.Series]:
    """Every record as stripped text, and its number of fields, both indexed by its line in the file."""
    survey(stream, is_text=True)
    stream.seek(0)
    try:
        with decoded(stream, encoding) as text:
            return _read(text, sep)
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"The file cannot be split into cells; is a quote left open? {error}") from error


@contextmanager
def decoded(stream: IO[bytes], encoding: str | None) -> Iterator[TextIO]:
    try:
        text = TextIOWrapper(stream, encoding or "utf-8")
    except LookupError as error:
        raise InputError(f"data.encoding: {encoding!r} is not the name of a text encoding.") from error
    try:
        with text:
            yield text
    except UnicodeError as error:
        raise EncodingError.of(encoding) from error
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from error


def _read(stream: TextIO, sep: str | None) -> tuple[pd.DataFrame, pd.Series]:
    start = stream.tell() if stream.read(1) == "\ufeff" else 0
    stream.seek(start)
    sample = _first_lines(stream)
    if not any(map(str.strip, sample)):
        raise InputError("The file is empty.")
    if "\0" in "".join(sample):
        raise EncodingError(
            "The file holds NUL bytes, so it is not plain text. If it is UTF-16, say so with data.encoding in the "
            "sweep file, which `init --encoding` writes."
        )
    declared = re.fullmatch(r'"?sep=(.)"?\W*', sample[0], re.IGNORECASE)
    sep = _SEPARATOR_NAMES.get(sep, sep) if sep else declared[1] if declared else _infer_separator(sample)
    if len(sep) != 1 or not sep.isascii() or sep in '"\r\n':
        raise InputError(f"data.sep must be one ASCII character, 'tab' or 'space', not {sep!r}.")

    # pandas tells neither the line of a record nor its length, so `csv` surveys them first.
    stream.seek(start)
    records = csv.reader(stream, delimiter=sep, skipinitialspace=True)
    lines, lengths, line, width = array("q"), array("q"), 1, 1
    for record in records:
        lines.append(line)
        lengths.append(len(record))
        if any(record[width:]):
            width = max(position for position, cell in enumerate(record, 1) if cell)
            require_size(columns=width)
        line = records.line_num + 1
    fields = pd.Series(np.asarray(lengths), pd.Index(np.asarray(lines), name="line"))
    # Each column costs time and memory in every row. A spreadsheet may write thousands of empty ones.
    if width > _SPARE_FIELDS + 2 * (second := fields.nlargest(2).iloc[-1]):
        raise InputError(
            f"Line {fields.idxmax()} has {fields.max()} fields, and no other has over {second}. Correct or remove it."
        )
    is_padded = fields.max() > width + _SPARE_FIELDS
    require_size(len(fields), width)

    stream.seek(start)
    grid = pd.read_csv(
        stream,
        sep=sep,
        names=range(width if is_padded else fields.max()),
        usecols=range(width) if is_padded else None,
        low_memory=not is_padded,  # With `usecols`, pandas refuses a chunk of short lines.
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    if len(grid) != len(fields):
        raise csv.Error("Its records cannot be told apart.")
    grid = pd.DataFrame({position: column.str.strip() for position, column in grid.items()}, copy=False)
    skipped = 1 if declared else 0
    return grid.set_axis(fields.index).iloc[skipped:], fields.iloc[skipped:]


def _first_lines(stream: TextIO) -> list[str]:
    lines, size = [], 0
    for line in stream:
        lines.append(line)
        size += len(line)
        if len(lines) >= (_SAMPLE_LINES if size < _SAMPLE_CHARACTERS else _FEWEST_SAMPLE_LINES):
            break
    return lines


def _infer_separator(lines: list[str]) -> str:
    """The separator that cuts the most lines into the same number of fields."""
    lines = [line for line in lines if line.strip()]

    def agreement(sep: str) -> int:
        try:
            lengths = Counter(map(len, csv.reader(lines, delimiter=sep, skipinitialspace=True)))
        except csv.Error:  # By the wrong separator, a wide table's line is one field, and longer than `csv` allows.
            return 0
        return max((count for length, count in lengths.items() if length > 1), default=0)

    best = max(_SEPARATORS, key=agreement)
    # So many commas are not decimal marks, so the other mark stands inside a cell of each line.
    if agreement(",") == agreement(best) and lines[-1].count(",") > 3 * (lines[-1].count(best) + 1):
        best = ","
    return " " if agreement(" ") > 2 * agreement(best) else best

"""CSV files in which users' text stays text when a spreadsheet opens them."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pandas as pd

from uqtrain.files import replacing

_FORMULA = re.compile(r"(?![-+]?[\d.]*$)\s*[-+=@]|[\t\r]")  # But not a signed number or a lone sign.
_STANDARD = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


def write_csv(parts: Iterable[pd.DataFrame], path: Path) -> int:
    """Write frames of the same columns one after another, whole or not at all. Returns the rows."""
    rows = 0
    with _writing(path) as file:
        for position, part in enumerate(parts):
            texts = part.select_dtypes(exclude=["number", "bool"])
            inert = {name: part[name].map({v: _inert(v) for v in part[name].unique()}) for name in texts}
            part.assign(**inert).rename(columns=_inert).to_csv(file, header=position == 0, index=False)
            rows += len(part)
    return rows


@contextmanager
def _writing(path: Path) -> Iterator[TextIO]:
    """A name such as /dev/stdout means a stream that is open, perhaps at the end of a file that must be kept."""
    if stream := re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]+)", _STANDARD.get(str(path), str(path))):
        sys.stdout.flush()
        with os.fdopen(int(stream[1]), "w", encoding="utf-8", newline="", closefd=False) as file:
            yield file
    else:
        with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            yield file


def _inert(cell: object) -> object:
    """
    >>> [_inert(cell) for cell in ["=1+1", "-1", "+", "a=b"]]
    ["'=1+1", '-1', '+', 'a=b']
    """
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

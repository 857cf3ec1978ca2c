"""The Parquet file of a sweep's ids and columns, which carries a checksum of its own bytes."""

import io
import zlib
from pathlib import Path

import pandas as pd

from uqtrain.files import write_atomically

_MARK, _BLANK = b"uqsweep-crc32:", b"00000000"


def write_parquet(path: Path, table: pd.DataFrame) -> None:
    """The checksum lies in the file's metadata, and is of the file as it would be with zeros in that place."""
    marked = table.copy(deep=False)
    marked.attrs = {"checksum": (_MARK + _BLANK).decode()}
    content = marked.to_parquet()
    before, _, after = content.rpartition(_MARK + _BLANK)
    write_atomically(path, before + _MARK + _checksum(content) + after)


def read_parquet(path: Path) -> pd.DataFrame:
    """Raise `ValueError` if the file has a checksum, and that is wrong. Formats 1 and 2 have none."""
    content = path.read_bytes()
    before, mark, rest = content.rpartition(_MARK)
    if mark and rest[: len(_BLANK)] != _checksum(before + mark + _BLANK + rest[len(_BLANK) :]):
        raise ValueError("it has changed since it was written")
    table = pd.read_parquet(io.BytesIO(content))
    table.attrs = {}
    return table


def _checksum(content: bytes) -> bytes:
    return f"{zlib.crc32(content):08x}".encode()

"""How large a table may be. The limits lie above what a sweep is for, and keep a faulty file from filling memory."""

from typing import IO

from uqtrain.errors import InputError

MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 20_000_000, 200_000, 200_000_000
MAX_FEATURE_VALUES = 300_000_000  # Rows times features, at four bytes each.
MAX_LINE_BYTES = 32 << 20
MAX_UNPACKED_BYTES = 4 << 30
_MAX_PACKING_RATIO, _ALWAYS_UNPACKED_BYTES = 1000, 64 << 20  # Real tables shrink by a factor of 3 to 50.
_CHUNK_BYTES = 1 << 20


def require_size(rows: int = 0, columns: int = 0, cells: int = 0) -> None:
    """Refuse a table that has at least so many of each."""
    sizes = {
        "rows": (rows, MAX_ROWS),
        "columns": (columns, MAX_COLUMNS),
        "cells": (max(cells, rows * columns), MAX_CELLS),
    }
    for what, (count, limit) in sizes.items():
        if count > limit:
            raise InputError(f"The table has more than {limit:,} {what}, which is the limit. Save a part of it.")


def require_unpacked_size(unpacked: int, packed: int) -> None:
    """Refuse a file of `packed` bytes that holds at least `unpacked`."""
    limit = min(MAX_UNPACKED_BYTES, max(_ALWAYS_UNPACKED_BYTES, _MAX_PACKING_RATIO * packed))
    if unpacked > limit:
        raise InputError(
            f"The file unpacks to over {limit >> 20:,} MiB, which is the limit for one of {packed:,} bytes. "
            "If that is right, unpack it, or save the table as CSV."
        )


def survey(stream: IO[bytes], *, is_text: bool, packed: int | None = None) -> None:
    """Read a stream without keeping it, and stop as soon as it is past a limit.

    Args:
        is_text: Whether its lines and separators count as rows and cells.
        packed: The size of the compressed file that it comes from, if any.
    """
    size = line = 0
    counts = dict.fromkeys(b"\n\r,;\t|", 0)
    while chunk := stream.read(_CHUNK_BYTES):
        size += len(chunk)
        if packed is not None:
            require_unpacked_size(size, packed)
        if is_text:
            counts = {mark: count + (chunk.count(mark) if mark in chunk else 0) for mark, count in counts.items()}
            rows = max(counts[mark] for mark in b"\n\r")
            require_size(rows, cells=rows + max(counts[mark] for mark in b",;\t|"))
            line = 0 if b"\n" in chunk or b"\r" in chunk else line + len(chunk)
            if line >= MAX_LINE_BYTES:
                raise InputError(f"The file has a line of over {MAX_LINE_BYTES >> 20} MiB, which is the limit.")

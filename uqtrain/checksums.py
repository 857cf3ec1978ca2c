"""JSON records that carry their own checksum, so that no kill can part a record from it."""

import hashlib
import json
from typing import Any

CHECKSUM = "checksum"


def checksum_of(value: Any) -> str:
    """Return a digest of what JSON holds, which no change of spaces or line ends affects."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def with_checksum(record: Any, indent: int) -> bytes:
    """Return a record as JSON, with a checksum as its last key. A list has it in its last entry.

    >>> without_checksum(with_checksum([{"id": 1}, {"id": 2}], indent=1), is_required=True)
    [{'id': 1}, {'id': 2}]
    """
    record = json.loads(json.dumps(record))  # As it will be read, and a copy.
    if (holder := _holder(record)) is not None:
        holder[CHECKSUM] = checksum_of(record)
    return json.dumps(record, indent=indent).encode()


def without_checksum(content: bytes, *, is_required: bool) -> Any:
    """Return the record. Raise `ValueError` if its checksum is wrong, or is required and missing."""
    record = json.loads(content)
    if (holder := _holder(record)) is None:
        return record
    if CHECKSUM in holder:
        if holder.pop(CHECKSUM) != checksum_of(record):
            raise ValueError("it has changed since it was written")
    elif is_required:
        raise ValueError("its checksum is missing")
    return record


def _holder(record: Any) -> dict[str, Any] | None:
    if record == []:
        return None
    holder = record[-1] if isinstance(record, list) else record
    if not isinstance(holder, dict):
        raise ValueError("it holds no record")
    return holder

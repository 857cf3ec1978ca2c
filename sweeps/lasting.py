"""Importing large libraries in a process of our own, where a third of the time would go to collecting garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["lasting_objects"]


@contextmanager
def lasting_objects() -> Iterator[None]:
    """The collector passes over all that exists by the end of this block, during it and for good."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

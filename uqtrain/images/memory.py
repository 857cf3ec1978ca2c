"""Keeping the memory that a network frees for its next tensor."""

import ctypes
import platform
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# The parameters of mallopt(3).
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -2, -3, -4
# A thread's memory comes in heaps of 64 MiB, and an empty one is kept only if the pad is as large.
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1, _TOP_PAD: 64 << 20}
# glibc stops adapting its two thresholds once anything is set, so they are left where large tensors would take them.
_USUAL = {_MMAP_MAX: 65536, _TRIM_THRESHOLD: 64 << 20, _TOP_PAD: 128 << 10, _MMAP_THRESHOLD: 32 << 20}

_open_blocks: list[None] = []


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Give no freed memory back to the system until the last such block has ended. No result changes.

    glibc returns each large tensor at once, and the next one is then faulted in page by page. That can be a fifth of
    a convolutional network's time on a CPU.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    _open_blocks.append(None)
    for parameter, value in _KEEPING.items():
        libc.mallopt(parameter, value)
    try:
        yield
    finally:
        _open_blocks.pop()
        if not _open_blocks:
            for parameter, value in _USUAL.items():
                libc.mallopt(parameter, value)
            libc.malloc_trim(0)


def reuse_memory_for(owner: object) -> None:
    """Keep a block of `reusing_memory` open for as long as `owner` lives."""
    block = ExitStack()
    block.enter_context(reusing_memory())
    weakref.finalize(owner, block.close)

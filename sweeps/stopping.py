"""Ending a run at once, wherever it is.

A `KeyboardInterrupt` is no way to do that: raised inside Ray's or torch's compiled code, it is swallowed or aborts
the process. Every stored file is written whole or not at all, so a run needs no orderly stop. It is enough to end
the processes that it started and remove their scratch files.
"""

import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

import psutil

__all__ = ["ending_on_signals", "scratch_folder", "undoing"]

_SECONDS_TO_DIE = 2
_undo: list[Callable[[], object]] = []


@contextmanager
def undoing(undo: Callable[[], object]) -> Iterator[None]:
    """Call `undo` when the block ends, even if a signal ends the process first."""
    _undo.append(undo)
    try:
        yield
    finally:
        undo()
        _undo.remove(undo)


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="uq", dir=parent))
    with undoing(partial(shutil.rmtree, folder, ignore_errors=True)):
        yield folder


@contextmanager
def ending_on_signals(message: str) -> Iterator[None]:
    """Ctrl-C or SIGTERM ends this process, and all that it started, with the message and status 1."""
    # A shell has its background commands ignore Ctrl-C, which is then not meant for them.
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]

    def end(*_: object) -> NoReturn:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        _end(message)

    before = {number: signal.signal(number, end) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _end(message: str) -> NoReturn:
    for undo in [_kill_descendants, *reversed(_undo), partial(os.write, 2, f"{message}\n".encode()), sys.stdout.flush]:
        with suppress(Exception):  # The signal may have cut into the very thing that is undone.
            undo()
    os._exit(1)


def _kill_descendants() -> None:
    children = psutil.Process().children()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(children, _SECONDS_TO_DIE)

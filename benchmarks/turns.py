"""Timing contenders that take turns. Each has its own process, so that none inherits how another left the heap."""

import multiprocessing
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

_contender: list[Callable[..., Any]] = []


class Turn(NamedTuple):
    """The seconds are CPU time, with the system's."""

    seconds: float
    result: Any


def in_turns(contenders: Mapping[str, Callable[..., Any]], rounds: Iterable[tuple[Any, ...]]) -> dict[str, list[Turn]]:
    """Call every contender with each round's arguments."""
    turns: dict[str, list[Turn]] = {name: [] for name in contenders}
    with ExitStack() as stack:
        fork = multiprocessing.get_context("fork")
        processes = {
            name: stack.enter_context(ProcessPoolExecutor(1, fork, _contender.append, (contender,)))
            for name, contender in contenders.items()
        }
        for arguments in rounds:
            for name, process in processes.items():
                turns[name].append(process.submit(_take_turn, *arguments).result())
    return turns


def _take_turn(*arguments: Any) -> Turn:
    started = time.process_time()
    result = _contender[0](*arguments)
    return Turn(time.process_time() - started, result)

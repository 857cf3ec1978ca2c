"""Waiting for plain Ray tasks, with an eye on the cluster and the clock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sweeps.errors import UnfinishedError
from sweeps.scheduling.session import Session
from uqtrain.errors import InputError

__all__ = ["running_tasks", "take_result"]

_SECONDS_BETWEEN_LOOKS = 0.2


@contextmanager
def running_tasks() -> Iterator[list[Any]]:
    """A list for running tasks. Any that are left in it are ended, so that they hold no node."""
    import ray

    from sweeps.scheduling.ray_internals import dead_local_process

    running: list[Any] = []
    try:
        yield running
    finally:
        if ray.is_initialized() and not dead_local_process():
            for task in running:
                ray.cancel(task, force=True)


def take_result(session: Session, running: list[Any]) -> Any:
    """That of the first task to finish, which is taken off the list."""
    import ray

    done: list[Any] = []
    while not done:
        session.capacity.watch()
        if time.monotonic() > session.deadline:
            raise UnfinishedError("The time budget ran out while the data was prepared. The same command goes on.")
        done, _ = ray.wait(running, timeout=_SECONDS_BETWEEN_LOOKS)
    running.remove(done[0])
    try:
        return ray.get(done[0])
    except InputError as error:
        raise getattr(error, "cause", error) from None  # Without Ray's traceback in its message.
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError, ray.exceptions.NodeDiedError) as error:
        raise UnfinishedError(
            "Workers died again and again, perhaps for lack of memory. "
            "Set resources.memory to run fewer at once. The same command goes on."
        ) from error

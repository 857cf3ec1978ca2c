"""Functions that are run over Ray outside of training, on CPUs and on cards."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import ray

from sweeps.errors import UnfinishedError
from sweeps.scheduling.capacity import Capacity, Pool
from sweeps.scheduling.crew import Crew, Worker
from sweeps.scheduling.health import is_device_fault
from sweeps.scheduling.ray_internals import dead_local_process
from sweeps.scheduling.worker import CardHolder, run_on_cpu, share_problem, share_rows
from sweeps.search.planner import MAX_ATTEMPTS
from uqtrain.errors import InputError

_SECONDS_BETWEEN_LOOKS = 0.2
_DEATHS = (
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.RayActorError,
)


@dataclass(eq=False)
class _Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    gains_by_gpu: bool
    attempts: int = 0


class Tasks(ExitStack):
    """Calls that are begun as workers become free. Whatever is left when the block ends is ended, and holds no node.

    CUDA binds a process to its first card, and Ray would give a task's process another. So a card's calls go to
    an actor, which ends with the block and so frees the card's memory for training.
    """

    def __init__(self, capacity: Capacity, deadline: float) -> None:
        super().__init__()
        self._capacity, self._deadline = capacity, deadline
        self._crew, request = Crew(capacity), capacity.main.request
        self._task: Any = ray.remote(num_cpus=request.cpus, memory=request.memory)(run_on_cpu)
        self._actors: dict[Worker, Any] = {}
        self._waiting: deque[_Call] = deque()
        self._running: dict[ray.ObjectRef, tuple[_Call | None, Worker | None]] = {}
        self._is_without_cards = False
        self.callback(self._end)

    def __len__(self) -> int:
        return len(self._waiting) + sum(call is not None for call, _ in self._running.values())

    @staticmethod
    def share(value: Any) -> ray.ObjectRef:
        """Return a reference to pass in place of a large argument, which then reaches each node once."""
        return ray.put(value)

    share_problem, share_rows = staticmethod(share_problem), staticmethod(share_rows)

    def submit(self, function: Callable[..., Any], *arguments: Any, gains_by_gpu: bool = False) -> None:
        """Have `function(hardware, *arguments)` called. References among the arguments are fetched first."""
        self._waiting.append(_Call(function, arguments, gains_by_gpu))

    @property
    def has_enough(self) -> bool:
        """Whether so many calls are submitted that no worker will have to wait for its next."""
        return len(self) > 2 * max(1, len(self._actors) or self._capacity.slots())

    def take(self, *, useful_workers: int | None = None, useful_cards: int | None = None) -> Any:
        """Return the result of the first call to finish. By default, each call that is left is worth a worker."""
        while True:
            self._capacity.watch()
            if time.monotonic() > self._deadline:
                raise UnfinishedError("The time budget ran out while the data was prepared. The same command goes on.")
            self._begin_calls(useful_workers, useful_cards)
            for done in ray.wait(list(self._running), timeout=_SECONDS_BETWEEN_LOOKS)[0]:
                call, worker = self._running.pop(done)
                try:
                    result = ray.get(done)
                except (ray.exceptions.RayTaskError, *_DEATHS) as error:
                    self._handle(error, call, worker)
                    continue
                if call is None:
                    assert worker is not None
                    self._crew.welcome(worker, result)
                    continue
                if worker and worker.place:
                    worker.idle_since = time.monotonic()
                    self._capacity.health.record_success(worker.place, call.function.__name__)
                return result

    def _begin_calls(self, useful_workers: int | None, useful_cards: int | None) -> None:
        capacity, calls = self._capacity, [*self._waiting, *(call for call, _ in self._running.values() if call)]
        for_cards = sum(call.gains_by_gpu for call in calls)
        uses_cards = bool(for_cards) and self._find_cards(useful_cards or for_cards)
        if uses_cards:
            self._begin_on_cards()
        elif self._is_without_cards or self._waiting:  # They hold cores that the other calls may need.
            self._end_idle_actors()
        if not capacity.main.request.gpus:
            capacity.main.wanted = len(calls) - for_cards if uses_cards else useful_workers or len(calls)
        # A task that waits in Ray is demand too, which an autoscaler might meet with a GPU node.
        room = max(1, capacity.slots()) * (1 if capacity.can_grow else 2)
        room -= sum(worker is None for _, worker in self._running.values())
        for call in [call for call in self._waiting if not (uses_cards and call.gains_by_gpu)][: max(0, room)]:
            self._waiting.remove(call)
            self._running[self._task.remote(capacity.main.request, call.function, *call.arguments)] = call, None

    def _find_cards(self, useful: int) -> bool:
        """Start the actors that are of use, and return whether calls should wait for them."""
        capacity = self._capacity
        if capacity.main.request.gpus:
            self._start_actors(capacity.main, useful)
            return True
        if self._is_without_cards or capacity.gpu is None or not capacity.offers_gpus():
            return False
        bad_cards = sum(place.node in capacity.nodes for place in capacity.health.bad_cards())
        if not 0 < capacity.gpu.slots <= bad_cards:
            self._start_actors(capacity.gpu, useful)
        if not self._crew.cards():
            self._is_without_cards, capacity.gpu.wanted = True, 0
        return not self._is_without_cards

    def _start_actors(self, pool: Pool, useful: int) -> None:
        pool.wanted, request = useful, pool.request
        while worker := self._crew.hire(pool, useful):
            holder: Any = ray.remote(num_cpus=request.cpus, num_gpus=request.gpus, memory=request.memory)(CardHolder)
            self._actors[worker] = holder.remote(request)
            self._running[self._actors[worker].greet.remote()] = None, worker

    def _begin_on_cards(self) -> None:
        for worker in self._crew.available():
            can_work = worker.pool is self._capacity.main or self._crew.has_sound_card(worker)
            if can_work and (call := next((call for call in self._waiting if call.gains_by_gpu), None)):
                self._waiting.remove(call)
                worker.idle_since = None
                self._running[self._actors[worker].run.remote(call.function, *call.arguments)] = call, worker

    def _handle(self, error: Exception, call: _Call | None, worker: Worker | None) -> None:
        """A call whose actor died or whose device failed waits again. Ray itself has retried a task that died."""
        if isinstance(error, InputError):
            raise getattr(error, "cause", error) from None  # Without Ray's traceback in its message.
        has_died = isinstance(error, _DEATHS)
        if not has_died and not (worker and is_device_fault(str(error))):
            raise error
        cause, is_suspect = str(getattr(error, "cause", error)), True
        if worker:
            ray.kill(self._actors.pop(worker))
            if call and not has_died:
                is_suspect = not self._crew.record_fault(worker, call.function.__name__, cause)
            else:
                self._crew.remove(worker)
        if call is None:
            return
        call.attempts += is_suspect
        if worker and call.attempts < MAX_ATTEMPTS:
            self._waiting.appendleft(call)
        elif has_died:
            raise UnfinishedError(
                "Workers died again and again, perhaps for lack of memory. "
                "Set resources.memory to run fewer at once. The same command goes on."
            ) from error
        else:
            raise UnfinishedError(
                f"The GPU failed again and again: {cause}\nWith resources.gpus: 0, the same command goes on without it."
            ) from error

    def _end_idle_actors(self) -> None:
        for worker in [worker for worker in self._actors if worker.idle_since is not None]:
            ray.kill(self._actors.pop(worker))
            self._crew.remove(worker)

    def _end(self) -> None:
        if not ray.is_initialized() or dead_local_process():
            return
        for reference, (_, worker) in self._running.items():
            if worker is None:
                ray.cancel(reference, force=True)
        for actor in self._actors.values():
            ray.kill(actor)
        self._capacity.withdraw()

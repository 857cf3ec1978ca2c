"""Which worker gets which of the planner's blocks, and what follows from its answer."""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from sweeps.scheduling.capacity import Capacity, Pool
from sweeps.scheduling.crew import Crew, Worker
from sweeps.scheduling.health import Greeting, is_device_fault
from sweeps.search.blocks import Block, Failure, Trained
from sweeps.search.placement import Workers
from sweeps.search.planner import Planner
from uqtrain.errors import a_few
from uqtrain.learner import CORES_IN_A_GPU

_log = logging.getLogger(__name__)


class Assignment(NamedTuple):
    """A block for a worker. Without one, the worker is to start and send its greeting."""

    worker: Worker
    block: Block | None = None


class Dispatcher:
    """A worker with a card prefers blocks that gain by it, and otherwise works on its CPU like any other.

    Args:
        dismiss: Ends a worker that is idle, or has just answered.
    """

    def __init__(self, capacity: Capacity, planner: Planner, dismiss: Callable[[Worker], None]) -> None:
        self._capacity, self._planner, self._dismiss = capacity, planner, dismiss
        self._crew = Crew(capacity)
        # Each finished block corrects these.
        self._speed, self._card_speed = CORES_IN_A_GPU if capacity.main.request.gpus else 1.0, 1.0
        self._useful: dict[Pool, int] = {}

    def next(self) -> Assignment | None:
        """Return None if nothing more can be begun now."""
        capacity, crew = self._capacity, self._crew
        if capacity.gpu:
            self._useful[capacity.gpu] = self._useful_cards()
            if hired := crew.hire(capacity.gpu, self._useful[capacity.gpu]):
                return Assignment(hired)
        cores, cards = Workers(max(1, capacity.slots()), self._speed), self._cards()
        self._useful[capacity.main] = self._planner.useful_workers(self._speed, beside_cards=cards is not None)
        self._show_demand(cards)
        if spare := crew.to_dismiss(self._useful):
            self._dismiss(spare)
            crew.remove(spare)
        for worker in crew.available():
            if block := self._block_for(worker, cores, cards):
                worker.idle_since = None
                return Assignment(worker, block)
            if not worker.has_card:
                break  # The rest are alike.
        useful, own = self._useful[capacity.main], crew.of(capacity.main)
        if cards and all(worker.place for worker in own) and self._planner.has_block(cores, cards):
            useful = max(useful, len(own) + 1)  # The cards are behind, so one more core may help them.
        return Assignment(hired) if (hired := crew.hire(capacity.main, useful)) else None

    def answered(self, assignment: Assignment, answer: Greeting | Trained | Failure) -> None:
        worker, block = assignment
        if isinstance(answer, Greeting):
            self._crew.welcome(worker, answer)
            return
        assert block is not None
        if isinstance(answer, Failure) and is_device_fault(answer.traceback):
            _log.warning("%s failed with seeds %s of %s:\n%s", worker.place, block.seeds, block.config_id, answer.cause)
            self._dismiss(worker)
            is_places_fault = self._crew.record_fault(worker, block.config_id, answer.cause)
            self._planner.lose(block, answer, is_suspect=not is_places_fault)
            return
        if isinstance(answer, Trained):
            self._learn_from(worker, block, answer)
        worker.idle_since = time.monotonic()
        self._planner.finish(block, answer)

    def lost(self, assignment: Assignment, *, had_begun: bool) -> None:
        """The worker has died."""
        worker, block = assignment
        if block:
            _log.warning("A worker was lost with seeds %s of %s.", block.seeds, block.config_id)
            self._planner.lose(block, is_suspect=had_begun)
        self._crew.remove(worker)

    def _block_for(self, worker: Worker, cores: Workers, cards: Workers | None) -> Block | None:
        if worker.pool is self._capacity.gpu and worker.place:
            # While no card is of use, one that torch does not accept does the GPUs' work on its core.
            stands_in = cards is None and worker.place in self._capacity.health.unusable
            if (stands_in or self._crew.has_sound_card(worker)) and (
                block := self._planner.next_gpu_block(cores, cards)
            ):
                return block
        return self._planner.next_block(cores.number, cores.speed, cards)

    def _cards(self) -> Workers | None:
        number = self._crew.cards() if self._capacity.gpu else 0
        return Workers(number, self._card_speed) if number else None

    def _useful_cards(self) -> int:
        """It also tells the user what `gpus: auto` has decided, whenever that changes."""
        capacity, planner = self._capacity, self._planner
        if not planner.gpu_costs:
            capacity.display.note_once("Device: CPU (nothing so far is large enough to gain by a GPU).")
            return 0
        if not (useful := planner.useful_cards(self._card_speed)):
            return 0
        if not capacity.offers_gpus():
            capacity.display.note_once("Device: CPU (no GPU is on offer).")
            return 0
        in_play = [*planner.results.wanted(), *planner.results.variants]
        methods = {each.params["method"] for each in in_play if each.id in planner.gpu_costs}
        capacity.display.note_once(
            f"Device: GPU for what gains by one ({a_few(sorted(methods), 8)}), and CPU for the rest."
        )
        return useful

    def _show_demand(self, cards: Workers | None) -> None:
        for pool, useful in self._useful.items():
            # If no card so far has been of use, further machines of that kind would be no better.
            pool.wanted = useful if cards or pool is self._capacity.main else 0

    def _learn_from(self, worker: Worker, block: Block, trained: Trained) -> None:
        assert worker.place is not None
        self._capacity.display.note_once(trained.note)
        if block.on_gpu or not worker.has_card:  # Work on its CPU says nothing of a worker's card.
            self._capacity.health.record_success(worker.place, block.config_id)
        seconds, cost = trained.provenance.seconds, self._planner.gpu_costs.get(block.config_id)
        if cost and trained.provenance.device != "cpu":
            self._card_speed = (self._card_speed * cost.seconds(len(block.seeds)) / seconds) ** 0.5
        else:
            self._speed = (self._speed * self._planner.cost_of(block) / seconds) ** 0.5

"""Cutting each round into blocks of seeds for the workers, and storing what they send back."""

import logging
import math
from collections import Counter

from sweeps.definition.space import Space
from sweeps.evaluation.results import Results
from sweeps.search.blocks import Block, Failure, Trained
from sweeps.search.placement import Workers, cost_where_it_gains, seeds_for_a_card, seeds_for_a_core
from sweeps.search.racing import rungs
from sweeps.search.rounds import Round, rounds
from sweeps.store.records import Configuration
from sweeps.store.state import MAX_FINAL_FOLDS
from sweeps.store.weights import KeptWeights
from uqtrain.learner import GpuCost, Representation
from uqtrain.learners import get_learner, settings_of
from uqtrain.problem import Problem

_log = logging.getLogger(__name__)

# A shorter block is mostly scheduling; a longer one is much to lose, and keeps others waiting at the end.
SHORTEST_BLOCK, LONGEST_BLOCK = 2.0, 12.0
DRIVER_SECONDS = 0.03  # For each block; see docs/performance.md.
_WORTH_SHARING = 0.1  # Seconds. Less work is not cut up for idle workers, which may have to start first.
_MAX_PROBABILITIES = 4_000_000  # In a block, which is sent, stored and read whole: about 50 MB.
MAX_ATTEMPTS = 4
_WORKERS_DIED = f"Its worker died {MAX_ATTEMPTS} times, perhaps out of memory. See run.log."


class Planner:
    """Seeds wait in this order: the baselines', the round's, and those that a GPU may begin ahead of their round.

    Attributes:
        running: The blocks that are handed out, each with the share of it that is known to be done.
        gpu_costs: By id, of the configurations so far that gain by a GPU.
    """

    def __init__(self, results: Results, space: Space, problem: Problem) -> None:
        self.results = results
        self.running: dict[Block, float] = {}
        self.gpu_costs: dict[str, GpuCost] = {}
        self._problem, self._weights = problem, KeptWeights(results)
        self._rounds = rounds(
            results, space, lambda params: get_learner(params["method"]).seconds(problem, settings_of(params))
        )
        held_out = sum(results.manifest.role_sizes.get(split, 0) for split in ("validation", "test", "calibration"))
        self._most_seeds = max(1, int(_MAX_PROBABILITIES / held_out / len(results.classes)))
        self._round = Round([], 0)
        self._configs: dict[str, Configuration] = {}
        self._waiting: dict[str, list[int]] = {}
        self._round_cost = 0.0
        self._deaths: Counter[tuple[str, int]] = Counter()
        self._device_faults: Counter[tuple[str, int]] = Counter()
        self._advance()
        self._weights.trim()

    @property
    def finished(self) -> bool:
        return not self._waiting and not self.running

    @property
    def representations(self) -> set[Representation]:
        """In which the seeds that wait need the data."""
        return {self.results.representation(self._configs[config_id]) for config_id in self._waiting}

    def next_block(self, workers: int, speed: float = 1.0, cards: Workers | None = None) -> Block | None:
        """Return a block for one of so many CPU workers, or None if there is nothing for it now.

        What gains by a GPU is left to the `cards`, if there are any, but for seeds that they would keep waiting.
        """
        found = self._for_a_core(Workers(workers, speed), cards)
        names_gpus = self.results.spec.resources.gpus not in {"auto", 0}
        return self._take(*found, on_gpu=names_gpus) if found else None

    def has_block(self, cores: Workers, cards: Workers | None) -> bool:
        """Return whether `next_block` would give one."""
        return self._for_a_core(cores, cards) is not None

    def next_gpu_block(self, cores: Workers, cards: Workers | None) -> Block | None:
        """Return a block that gains by a GPU. Without `cards`, it is cut for a worker whose card is of no use."""
        for config_id in filter(self.gpu_costs.__contains__, self._waiting):
            if size := self._size_on_a_card(config_id, cores, cards) if cards else self._size(config_id, cores):
                return self._take(config_id, size, on_gpu=True)
        return None

    def useful_workers(self, speed: float = 1.0, *, beside_cards: bool = False) -> int:
        """Return how many CPU workers the rest of this wave could give a block each, if none of it were raced out."""
        left = self._left()
        if beside_cards:
            left = {config_id: seeds for config_id, seeds in left.items() if config_id not in self.gpu_costs}
        costly = sum(left.pop(config_id) for config_id in list(left) if self._is_costly(config_id))
        cost = sum(seeds * self._configs[config_id].cost for config_id, seeds in left.items())
        return costly + min(sum(left.values()), math.ceil(cost / speed / SHORTEST_BLOCK))

    def useful_cards(self, speed: float = 1.0) -> int:
        """Return the same for GPU workers, which are too dear to start for less than the longest block."""
        useful = 0.0
        for config_id, seeds in self._left().items():
            if cost := self.gpu_costs.get(config_id):
                blocks = cost.seconds(seeds) / speed / max(LONGEST_BLOCK, cost.block)
                useful += seeds if self._is_costly(config_id) else min(seeds, blocks)
        return math.ceil(useful)

    def cost_of(self, block: Block) -> float:
        return len(block.seeds) * self._configs[block.config_id].cost

    def finish(self, block: Block, report: Trained | Failure) -> None:
        config = self._configs[block.config_id]
        if isinstance(report, Trained):
            self._weights.offer(config.id, report.weights)  # First, since a stored seed is never trained again.
            self.results.add_block(config, report.outcomes, report.provenance)
        elif not config.failed:
            _log.error("%s failed: %s\n%s", config.id, report.cause, report.traceback)
            config.stopped, config.cause = report.kind, report.cause
            self._waiting.pop(config.id, None)
            self.results.save_configurations()
        del self.running[block]
        self._advance()
        if self.finished:
            self._weights.trim()

    def lose(self, block: Block, fault: Failure | None = None, *, is_suspect: bool = True) -> None:
        """The block's worker died, or its device had a `fault`, so its seeds wait again. A suspect has few tries."""
        key = block.config_id, block.seeds[0]
        (self._device_faults if fault else self._deaths)[key] += is_suspect
        if self._deaths[key] + self._device_faults[key] >= MAX_ATTEMPTS or self._configs[block.config_id].failed:
            self.finish(block, fault or Failure("crashed", _WORKERS_DIED))
        else:
            self._waiting[block.config_id] = sorted([*block.seeds, *self._waiting.get(block.config_id, [])])
            del self.running[block]

    def _for_a_core(self, cores: Workers, cards: Workers | None) -> tuple[str, int] | None:
        due = self._due()
        for config_id in due:
            if not (cards and self._size_on_a_card(config_id, cores, cards)):
                return config_id, self._size(config_id, cores)
        if cards and due:
            config_id, left_to_cards = due[-1], self._waiting_gpu_cost()
            if size := seeds_for_a_core(self._configs[config_id].cost, left_to_cards, cores, cards):
                return config_id, min(size, self._size(config_id, cores))
        return None

    def _size(self, config_id: str, cores: Workers) -> int:
        (workers, speed), seeds = cores, len(self._waiting[config_id])
        # Blocks shrink as the round drains, so that workers finish it together.
        share = max(SHORTEST_BLOCK * speed, self._cost_of_seeds(self._due()) / (workers + 1))
        target = min(share, LONGEST_BLOCK * speed, max(self._round_cost / workers, _WORTH_SHARING))
        if workers * DRIVER_SECONDS > 1:  # The driver could not keep up with so many short blocks.
            balanced = math.sqrt(self._round_cost / speed * DRIVER_SECONDS)  # As long as handing all of them out.
            target = max(target, speed * min(2 * workers * DRIVER_SECONDS, balanced))
        return math.ceil(seeds / math.ceil(seeds * self._configs[config_id].cost / target - 1e-9))

    def _size_on_a_card(self, config_id: str, cores: Workers, cards: Workers) -> int:
        """It is 0 if the cores would be done sooner."""
        if (cost := self.gpu_costs.get(config_id)) is None:
            return 0
        # A block's fixed cost is paid again for each piece, so pieces are never much shorter than that.
        target = max(min(LONGEST_BLOCK * cards.speed, self._waiting_gpu_cost() / cards.number), 2 * cost.block)
        all_waiting = self._cost_of_seeds(list(self._waiting))
        in_time = seeds_for_a_card(cost, self._configs[config_id].cost, all_waiting, cores, cards)
        return min(math.ceil(target / cost.seed), in_time)

    def _take(self, config_id: str, size: int, *, on_gpu: bool) -> Block:
        config, seeds = self._configs[config_id], self._waiting[config_id]
        size = 1 if self._is_costly(config_id) else min(size, self._most_seeds)
        # One death may be a node's. A second is more likely for lack of memory.
        halvings = max(0, self._deaths[config_id, seeds[0]] - 1)
        exported = 0 if config.is_variant else min(self.results.manifest.design.folds, MAX_FINAL_FOLDS)
        representation = self.results.representation(config)
        block = Block(config_id, config.params, tuple(seeds[:size]), representation, halvings, on_gpu, exported)
        del seeds[:size]
        if not seeds:
            del self._waiting[config_id]
        self.running[block] = 0.0
        return block

    def _due(self) -> list[str]:
        ahead = {config.id for config, _ in self._round.ahead}
        return [config_id for config_id in self._waiting if config_id not in ahead]

    def _left(self) -> dict[str, int]:
        """The seeds that each configuration in play still lacks."""
        left = Counter({config_id: len(seeds) for config_id, seeds in self._waiting.items()})
        for block in self.running:
            left[block.config_id] += len(block.seeds)
        if left:
            later = self.results.spec.seeds - self._round.seeds
            left.update(
                {config.id: later for config in self._round.configs if not (config.failed or config.is_variant)}
            )
        return +left

    def _is_costly(self, config_id: str) -> bool:
        return get_learner(self._configs[config_id].params["method"]).is_costly

    def _cost_of_seeds(self, config_ids: list[str]) -> float:
        return sum(len(self._waiting[config_id]) * self._configs[config_id].cost for config_id in config_ids)

    def _waiting_gpu_cost(self) -> float:
        costs = self.gpu_costs
        return sum(costs[key].seconds(len(seeds)) for key, seeds in self._waiting.items() if key in costs)

    def _advance(self) -> None:
        while self._round_is_over() and (next_round := next(self._rounds, None)):
            self._round, self._waiting = next_round, {}
            baselines = [config for config in self.results.configurations if config.baseline]
            for configs, seeds in (baselines, self.results.spec.seeds), (next_round.configs, next_round.seeds):
                for config in sorted(configs, key=lambda config: -config.cost):
                    self._enqueue(config, seeds)
            self._round_cost = self._cost_of_seeds(list(self._waiting))
            for config, seeds in next_round.ahead:
                self._enqueue(config, seeds)

    def _round_is_over(self) -> bool:
        in_play = {*self._waiting, *(block.config_id for block in self.running)}
        return in_play.isdisjoint(config.id for config in self._round.configs)

    def _enqueue(self, config: Configuration, seeds: int) -> None:
        running = {seed for block in self.running if block.config_id == config.id for seed in block.seeds}
        missing = sorted(set(range(seeds)) - self.results.stored_seeds(config) - running)
        if not missing or config.failed or config.id in self._waiting:
            return
        spec = self.results.spec
        if config.id not in self._configs and spec.resources.gpus == "auto":
            first_seeds, all_seeds = (
                rungs(spec.seeds, race=spec.search.races)[0],
                seeds if config.is_variant else spec.seeds,
            )
            if cost := cost_where_it_gains(self._problem, config.params, first_seeds, all_seeds):
                self.gpu_costs[config.id] = cost
        self._configs[config.id], self._waiting[config.id] = config, missing

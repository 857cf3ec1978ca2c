"""Cutting each round into blocks of seeds for the workers, and storing what they send back."""

import logging
import math
from collections import Counter

from sweeps.definition.space import Space
from sweeps.evaluation.results import Results
from sweeps.search.blocks import Block, Failure, Trained
from sweeps.search.rounds import rounds
from sweeps.store.records import Configuration
from sweeps.store.weights import KeptWeights
from uqtrain.learner import Form
from uqtrain.learners import get_learner, settings_of
from uqtrain.problem import Problem

__all__ = ["Planner"]

_log = logging.getLogger(__name__)

# A shorter block is mostly scheduling; a longer one is much to lose, and keeps others waiting at the end.
SHORTEST_BLOCK, LONGEST_BLOCK = 2.0, 12.0
DRIVER_SECONDS = 0.03  # For each block; see docs/performance.md.
_WORTH_SHARING = 0.1  # Seconds. Less work is not cut up for idle workers, which may have to start first.
_MOST_PROBABILITIES = 4_000_000  # In a block, which is sent, stored and read whole: about 50 MB.
MOST_ATTEMPTS = 4
_WORKERS_DIED = f"Its worker died {MOST_ATTEMPTS} times, perhaps out of memory. See run.log."


class Planner:
    """`running` holds the blocks that are handed out, each with the share of it that is known to be done."""

    def __init__(self, results: Results, space: Space, problem: Problem) -> None:
        self.results = results
        self.running: dict[Block, float] = {}
        self._weights = KeptWeights(results)
        self._rounds = rounds(
            results, space, lambda params: get_learner(params["method"]).seconds(problem, settings_of(params))
        )
        held_out = sum(results.manifest.role_sizes.get(split, 0) for split in ("validation", "test", "calibration"))
        self._most_seeds = max(1, int(_MOST_PROBABILITIES / held_out / len(results.classes)))
        self._configs: dict[str, Configuration] = {}
        self._waiting: dict[str, list[int]] = {}
        self._round_cost = 0.0
        self._later_seeds = 0  # Those that each configuration of the round lacks after it.
        self._attempts: Counter[tuple[str, int]] = Counter()
        self._advance()
        self._weights.trim()

    @property
    def finished(self) -> bool:
        return not self._waiting and not self.running

    @property
    def forms(self) -> set[Form]:
        """In which the seeds that wait need the data."""
        return {self.results.form(self._configs[config_id]) for config_id in self._waiting}

    def next_block(self, workers: int, speed: float = 1.0) -> Block | None:
        """None if all that can be known to be needed is running. `speed` is a worker's, in CPU cores."""
        if not self._waiting:
            return None
        config_id, seeds = next(iter(self._waiting.items()))
        config = self._configs[config_id]
        # Blocks shrink as the round drains, so that workers finish it together.
        share = max(SHORTEST_BLOCK * speed, self._waiting_cost() / (workers + 1))
        target = min(share, LONGEST_BLOCK * speed, max(self._round_cost / workers, _WORTH_SHARING))
        if workers * DRIVER_SECONDS > 1:  # The driver could not keep up with so many short blocks.
            balanced = math.sqrt(self._round_cost / speed * DRIVER_SECONDS)  # As long as handing all of them out.
            target = max(target, speed * min(2 * workers * DRIVER_SECONDS, balanced))
        size = math.ceil(len(seeds) / math.ceil(len(seeds) * config.cost / target - 1e-9))
        size = 1 if get_learner(config.params["method"]).is_costly else min(size, self._most_seeds)
        # One death may be a node's. A second is more likely for lack of memory.
        halvings = max(0, self._attempts[config_id, seeds[0]] - 1)
        block = Block(config_id, config.params, tuple(seeds[:size]), self.results.form(config), halvings)
        del seeds[:size]
        if not seeds:
            del self._waiting[config_id]
        self.running[block] = 0.0
        return block

    def useful_workers(self, speed: float = 1.0) -> int:
        """How many workers the rest of this wave could give a block each, if none of it were raced out."""
        left = Counter({config_id: len(seeds) for config_id, seeds in self._waiting.items()})
        for block in self.running:
            left[block.config_id] += len(block.seeds)
        if left:
            left.update({config.id: self._later_seeds for config in self._configs.values() if not config.failed})
        cost = sum(seeds * self._configs[config_id].cost for config_id, seeds in left.items())
        return min(left.total(), math.ceil(cost / speed / SHORTEST_BLOCK))

    def cost_of(self, block: Block) -> float:
        return len(block.seeds) * self._configs[block.config_id].cost

    def finish(self, block: Block, report: Trained | Failure) -> None:
        config = self._configs[block.config_id]
        if isinstance(report, Trained):
            for seed, arrays in report.weights.items():  # First, since a stored seed is never trained again.
                self._weights.offer(config.id, seed, arrays)
            self.results.add_block(config, report.outcomes, report.provenance)
        elif not config.failed:
            _log.error("%s failed: %s\n%s", config.id, report.cause, report.traceback)
            config.stopped, config.cause = report.kind, report.cause
            self._waiting.pop(config.id, None)
            self.results.save_configurations()
        del self.running[block]
        self._advance()

    def lose(self, block: Block, *, begun: bool = True) -> None:
        """The block's worker died, so its seeds wait again. Only if it had `begun` may it be the cause."""
        self._attempts[block.config_id, block.seeds[0]] += begun
        if self._attempts[block.config_id, block.seeds[0]] >= MOST_ATTEMPTS or self._configs[block.config_id].failed:
            self.finish(block, Failure("crashed", _WORKERS_DIED))
        else:
            self._waiting[block.config_id] = sorted([*block.seeds, *self._waiting.get(block.config_id, [])])
            del self.running[block]

    def _waiting_cost(self) -> float:
        return sum(len(seeds) * self._configs[config_id].cost for config_id, seeds in self._waiting.items())

    def _advance(self) -> None:
        while self.finished and (next_round := next(self._rounds, None)):
            configs, seeds = next_round
            self._configs = {config.id: config for config in configs}
            self._later_seeds = self.results.spec.seeds - seeds
            for config in sorted(configs, key=lambda config: -config.cost):
                missing = sorted(set(range(seeds)) - self.results.stored_seeds(config))
                if missing and not config.failed:
                    self._waiting[config.id] = missing
            self._round_cost = self._waiting_cost()

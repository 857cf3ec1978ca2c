"""How far a run has come, how long it has left, and the best so far."""

import time
from collections.abc import Mapping

from sweeps.display import duration
from sweeps.evaluation.results import Results
from sweeps.search.blocks import Block
from sweeps.search.variants import variant_seeds
from sweeps.selection.candidates import Candidate, assess
from sweeps.selection.choice import ranked
from sweeps.selection.criteria import Criteria
from sweeps.store.records import Progress
from uqtrain.metrics.statistics import defined_mean


def describe_progress(progress: Progress) -> str:
    hedge = "up to" if progress.races else "about"
    left = "" if progress.seconds_left is None else f", {hedge} {duration(progress.seconds_left)} left"
    return f"{progress.fraction:.0%} done, {progress.settled} of {progress.trials} configurations{left}"


class ProgressMeter:
    def __init__(self, results: Results, running: Mapping[Block, float] | None = None) -> None:
        """`running` is the planner's, and is read anew each time."""
        self._running = {} if running is None else running
        self._results, self._criteria = results, Criteria.of_file(results)
        self._finished: dict[str, Candidate] = {}
        self._started, self._first_fraction = time.monotonic(), self._fraction()

    def read(self) -> Progress:
        results, fraction = self._results, self._fraction()
        gained = fraction - self._first_fraction
        settled = sum(results.state(config) != "waiting" for config in results.wanted())
        variants = self._variant_shares()
        return Progress(
            fraction=fraction,
            seconds_left=(time.monotonic() - self._started) * (1 - fraction) / gained if gained > 0.02 else None,
            settled=settled + variants.count(1),
            trials=max(results.manifest.trials, len(results.wanted())) + len(variants),
            best=self._best(),
            races=results.spec.search.races,
        )

    def _fraction(self) -> float:
        """Any variants are taken to be as many as the configurations, since they are planned only at the end."""
        results, searched, variants = self._results, self._searched_fraction(), self._variant_shares()
        if not results.spec.search.effects or (searched == 1 and not variants):
            return searched
        weight = variant_seeds(results) / results.spec.seeds
        varied = sum(variants) / len(variants) if searched == 1 else 0
        return (searched + weight * varied) / (1 + weight)

    def _variant_shares(self) -> list[float]:
        """How much of each is done. One that crashed is tried again."""
        results = self._results
        return [
            1 if variant.stopped == "diverged" else min(1, results.seeds(variant) / variant.variant_seeds)
            for variant in results.variants
            if results.spec.search.effects and not variant.retired
        ]

    def _searched_fraction(self) -> float:
        """Of the estimated cost, taking configurations not yet proposed to be like those that are."""
        results = self._results
        done = total = 0.0
        for config in results.wanted():
            begun = sum(
                part * len(block.seeds) for block, part in self._running.items() if block.config_id == config.id
            )
            share = (len(results.stored_seeds(config)) + begun) / results.spec.seeds
            done += config.cost * (min(share, 1) if results.state(config) == "waiting" else 1)
            total += config.cost
        return done / total * min(1, len(results.wanted()) / results.manifest.trials) if total else 0.0

    def _best(self) -> str | None:
        results = self._results
        for config in results.configurations:
            if config.id not in self._finished and results.state(config) == "finished":
                self._finished[config.id] = assess(results.of(config), self._criteria)
        if not self._finished:
            return None
        best = ranked(list(self._finished.values()), self._criteria)[0]
        figures = (
            f"{metric} {defined_mean(best.values(metric)):.3f}"
            for metric in dict.fromkeys([*self._criteria.objectives, "accuracy", "usen"])
        )
        return f"{results.name(best.config)} (validation {', '.join(figures)})"

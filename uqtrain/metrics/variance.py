"""How far a mean over seeds may be from its true value, from each group's influence on each seed's metric."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
from scipy.special import ndtr

from uqtrain.metrics.definitions import METRICS, Metric
from uqtrain.metrics.influence import Linear, linear_average, map_rows
from uqtrain.metrics.predictions import Predictions, ratio

_BATCH_ROWS = 100_000  # Over all the seeds that are linearised at once. It bounds the memory.
_SURVEYED_SEEDS = 5  # Redrawn splits are alike, so a few show how one split's rows vary.
_JACKKNIFE_BLOCKS = 30
_MAX_LEVERAGE = 0.75  # A metric that rests wholly on one group is undefined without it.


@dataclass(frozen=True)
class Design:
    """How the held-out rows were drawn.

    Attributes:
        groups: Each row's group: `[rows]` of a fixed set, or `[seeds, rows]` of redrawn splits.
        overlap: For redrawn splits, the held-out rows for each training row. None for a fixed set.
        inflation: A factor on the rows' variance in a fixed set, if their errors are not independent.
    """

    groups: np.ndarray
    overlap: float | None = None
    inflation: float = 1


@dataclass(frozen=True)
class Variance:
    """Of a metric's mean over seeds, or of the mean of its paired differences.

    Attributes:
        rows: The part that comes of which groups were drawn, with `row_freedom` degrees of freedom.
        seeds: The part that seeds add to that, with `seed_freedom` degrees of freedom.
        leverage: The share of the metric's span that rests on a typical group: 1 / n for a mean of n equal ones.
        span: The least and the most that a group is taken to score.
        biases: For each configuration, the most by which noise is taken to inflate its metric.
        discordant: The groups that count towards the metric and in which two configurations ever decide differently.
        is_of_repeats: Whether its seeds are repeats of a cross-validation, of which there may be only two.
    """

    rows: float
    row_freedom: float
    seeds: float
    seed_freedom: float
    leverage: float
    span: tuple[float, float]
    biases: tuple[float, ...]
    discordant: int
    is_of_repeats: bool = False

    @property
    def freedom(self) -> float:
        """Satterthwaite's degrees of freedom of both parts together."""
        doubt = self.rows**2 / self.row_freedom + self.seeds**2 / self.seed_freedom
        return (self.rows + self.seeds) ** 2 / doubt if doubt else np.inf


def variances(sides: Sequence[Predictions], design: Design, values: Mapping[str, np.ndarray]) -> dict[str, Variance]:
    """For each metric that is defined in some seed.

    Args:
        sides: One configuration, or two with the same seeds and rows, at a single threshold each.
        values: By metric, `[seeds]`: its value, or the first configuration's less the second's.
    """
    defined = {name: ~np.isnan(by_seed) for name, by_seed in values.items() if not np.isnan(by_seed).all()}
    surveyed = _surveyed_seeds(defined, len(sides[0].weights), design)
    groups = design.groups if design.overlap is None else design.groups[surveyed]
    ids, positions = np.unique(groups, return_inverse=True)  # NumPy 1 flattens them.
    groups = np.broadcast_to(positions.reshape(groups.shape), (len(surveyed), groups.shape[-1]))
    sums = {name: _Sums(METRICS[name], len(ids), len(sides)) for name in defined}
    for batch in _batches(len(surveyed), max(groups.shape[1], len(ids))):
        seeds = surveyed[batch]
        parts = [map_rows(side, itemgetter(seeds)) for side in sides]
        for name in defined:
            sums[name].add(parts, groups[batch], defined[name][seeds])
    if design.overlap is None:
        return {name: sums[name].on_fixed_rows(values[name][defined[name]], design.inflation) for name in defined}
    return {name: sums[name].on_redrawn_rows(values[name][defined[name]], design.overlap) for name in defined}


def group_influence(metric: str, p: Predictions, groups: np.ndarray) -> np.ndarray:
    """Return how a metric's mean over seeds moves with each group's weight. `groups` are as in `Design`."""
    by_seed = np.broadcast_to(groups, p.weights.shape)
    influence = np.nan_to_num(_linearised(METRICS[metric], p, by_seed).influence) * (p.weights > 0)
    return np.bincount(by_seed.ravel(), influence.ravel()) / len(influence)


def _surveyed_seeds(defined: Mapping[str, np.ndarray], seeds: int, design: Design) -> np.ndarray:
    """All seeds of a fixed set. Of redrawn splits, the first few in which each metric is defined."""
    if design.overlap is None:
        return np.arange(seeds)
    firsts = [np.flatnonzero(by_seed)[:_SURVEYED_SEEDS] for by_seed in defined.values()]
    return np.unique(np.concatenate([[0], *firsts]))


def _batches(seeds: int, rows: int) -> Iterator[slice]:
    size = max(1, _BATCH_ROWS // rows)
    return (slice(start, start + size) for start in range(0, seeds, size))


class _Sums:
    """One metric's sufficient statistics, summed over the seeds in which it is defined.

    `influence` and `leverage` are by group, for rows that all seeds share. `own_leverage` and `own_groups` are of
    each seed's rows alone, for redrawn splits.
    """

    def __init__(self, metric: Metric, groups: int, sides: int) -> None:
        self.metric, self.groups = metric, groups
        self.influence, self.leverage = np.zeros(groups), np.zeros(groups)
        self.discordant = np.zeros(groups, bool)
        self.biases = np.zeros(sides)
        self.seeds = 0
        self.squares = self.own_leverage = self.own_groups = self.ceiling = 0.0

    def add(self, sides: Sequence[Predictions], groups: np.ndarray, defined: np.ndarray) -> None:
        def by_group(values: np.ndarray) -> np.ndarray:
            return sides[0].tally(groups, self.groups, np.where(sides[0].weights > 0, values, 0))[defined]

        linears = [_linearised(self.metric, side, groups) for side in sides]
        influences = np.array([by_group(linear.influence) for linear in linears])
        leverages = np.array([by_group(linear.leverage) for linear in linears])
        influence, leverage = influences[0], leverages.mean(0)
        if paired := len(sides) == 2:
            # A heavy group pulls the metric towards itself and so hides its influence. This undoes that, as leaving
            # it out would. A single configuration's interval allows for it with an unseen group instead.
            left_out = influences / (1 - np.minimum(leverages, _MAX_LEVERAGE))
            influence = left_out[0] - left_out[1]
        self.seeds += int(defined.sum())
        self.influence += influence.sum(0)
        self.squares += float((influence**2).sum())
        self.leverage += leverage.sum(0)
        self.own_leverage += float(_typical(leverage).sum())
        self.own_groups += float((leverage > 0).sum())
        if paired and self.metric.discrete:
            counted = linears[0].leverage + linears[1].leverage > 0
            self.discordant |= by_group(counted & _decide_differently(self.metric, *sides)).any(0)
        if self.metric.ceiling is not None:
            judged = sides if self.metric.of_counts else [part for side in sides for part in side.parts]
            self.ceiling += float(np.max([self.metric.ceiling(p) for p in judged], 0)[defined].sum())
        if self.metric.residuals is not None:
            self.biases += [
                np.nanmean([_folding_bias(self.metric, part, groups) for part in side.parts], 0)[defined].sum()
                for side in sides
            ]

    def on_fixed_rows(self, values: np.ndarray, inflation: float) -> Variance:
        """Clustered two ways, by group and by seed, after Cameron, Gelbach and Miller."""
        influence, seeds = self.influence / self.seeds, self.seeds
        rows, between_seeds = float((influence**2).sum()), 0.0
        if seeds > 1:
            # A seed's luck on single rows shows in both parts, and must count once.
            luck = (self.squares / seeds - rows) / (seeds - 1)
            between_seeds = max(0, float(values.var(ddof=1)) / seeds - luck)
        freedom = _freedom(influence, int((self.leverage > 0).sum()))
        found = self._variance(values, rows * inflation, freedom, between_seeds, float(_typical(self.leverage / seeds)))
        return replace(found, is_of_repeats=inflation > 1)

    def on_redrawn_rows(self, values: np.ndarray, overlap: float) -> Variance:
        """Nadeau and Bengio's, but the variance between splits is at least what one split's rows imply."""
        seeds = len(values)
        correction = 1 / seeds + overlap if seeds > 1 else 1
        rows = self.squares / self.seeds
        between_seeds = max(0, float(values.var(ddof=1)) - rows) if seeds > 1 else 0
        worth = min(1, correction)  # All the splits together are worth 1 / this many separate ones.
        freedom = _freedom(self.influence, self.own_groups / self.seeds / worth)
        leverage = self.own_leverage / self.seeds * worth
        return self._variance(values, rows * correction, freedom, between_seeds * correction, leverage)

    def _variance(self, values: np.ndarray, rows: float, freedom: float, seeds: float, leverage: float) -> Variance:
        floor, ceiling = self.metric.bounds
        highest = float(np.abs(values).max())
        if self.metric.ceiling is not None:
            ceiling = max(self.ceiling / self.seeds, highest)
        # A beta distribution needs two ends, even for a metric that names none.
        floor, ceiling = (end if np.isfinite(end) else np.sign(end) * 10 * highest for end in (floor, ceiling))
        return Variance(
            rows=rows,
            row_freedom=freedom,
            seeds=seeds,
            seed_freedom=max(1, len(values) - 1),
            leverage=leverage,
            span=(floor, ceiling),
            biases=tuple((self.biases / self.seeds).tolist()),
            discordant=int(self.discordant.sum()),
        )


def _typical(leverage: np.ndarray) -> np.ndarray:
    """Over the last axis. For a share, its inverse is Kish's effective number of groups."""
    return (leverage**2).sum(-1) / leverage.sum(-1)


def _freedom(influence: np.ndarray, groups: float) -> float:
    """Satterthwaite's degrees of freedom of the sum of squares, which are few if a few groups dominate it."""
    squares = influence**2
    unevenness = float(squares.var()) * len(squares)
    matched = 2 * float(squares.sum()) ** 2 / unevenness if unevenness else np.inf
    return max(1, min(groups - 1, matched))


def _linearised(metric: Metric, p: Predictions, groups: np.ndarray) -> Linear:
    if len(p.parts) > 1 and metric.of_counts is None and not metric.pools_findings:
        each = [(_linearised(metric, part, groups), part.weights > 0) for part in p.parts]
        return linear_average(Linear(own.influence * known, own.leverage * known) for own, known in each)
    if metric.linearised is not None:
        return metric.linearised(p)
    # A delete-a-block jackknife. A block's influence is all laid on its first row, so on one group.
    blocks, whole, influence = groups % _JACKKNIFE_BLOCKS, metric(p)[:, 0], np.zeros(groups.shape)
    for block in np.unique(blocks):
        inside = (blocks == block) & (p.weights > 0)
        without = metric(replace(p, weights=p.weights * ~inside))[:, 0]
        influence[np.arange(len(whole)), inside.argmax(1)] += np.nan_to_num(whole - without)
    return Linear(influence, np.ones(groups.shape) / p.size[:, None])


def _decide_differently(metric: Metric, first: Predictions, second: Predictions) -> np.ndarray:
    def decisions(p: Predictions) -> np.ndarray:
        return np.array([np.argmax(part.cells, 0) if metric.needs_threshold else part.predicted for part in p.parts])

    return (decisions(first) != decisions(second)).any(0)


def _folding_bias(metric: Metric, p: Predictions, groups: np.ndarray) -> np.ndarray:
    """`[seeds]`: what taking the absolute value of each bin's noisy total adds to their sum, on average."""
    assert metric.residuals is not None
    bins, residuals, null_variance = metric.residuals(p)
    seeds, size, count = len(bins), int(bins.max()) + 1, int(groups.max()) + 1
    by_group = p.tally(bins * count + groups, size * count, residuals).reshape(seeds, size, count)
    noise = np.sqrt(np.maximum((by_group**2).sum(2), p.tally(bins, size, null_variance)))
    # The bias is greatest where the true total is zero, so each is taken a standard error nearer to that.
    distance = np.maximum(0, np.abs(by_group.sum(2)) / np.where(noise > 0, noise, 1) - 1)
    folded = np.sqrt(2 / np.pi) * np.exp(-(distance**2) / 2) - 2 * distance * ndtr(-distance)
    return ratio((noise * folded).sum(1), p.size)

"""What changing one setting does, on validation rows, with intervals that allow for the best having been picked."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
from pydantic import TypeAdapter

from sweeps.evaluation.estimates import Allowance, Difference, design_of, paired_differences
from sweeps.evaluation.results import Results, Setup
from sweeps.selection.candidates import Candidate, assess
from sweeps.selection.contrasts import Contrast, contrasts, standing
from sweeps.selection.criteria import Criteria
from sweeps.selection.memo import Memo
from sweeps.store.records import Configuration
from uqtrain.metrics import METRICS
from uqtrain.metrics.statistics import SamplingDistribution, defined_mean, holm
from uqtrain.metrics.variance import group_influence
from uqtrain.uncertainty.scores import get_score

_CHANGES = TypeAdapter(dict[str, list[Difference]])
_LEVEL = 0.05
_MAX_RIVALS = 50
_DOUBT = 2.5  # A rival may truly be so many standard errors nearer to the best than it seems.
_RESAMPLES, _FEWEST_WINS = 10_000, 200


@dataclass(frozen=True)
class Effect:
    """A metric with the changed setting less that without, on the seeds that both have and each by its own best rule.

    Attributes:
        is_clear: Whether it differs from 0 even after Holm's correction for all the changes that were tried.
    """

    contrast: Contrast
    seeds: int
    change: Difference
    is_clear: bool


class Effects:
    """The effects of a sweep's settings. Each metric's are computed when they are first asked for.

    The networks that are varied are the best by the sweep file's rules, whichever `criteria` judge the changes.
    """

    def __init__(self, results: Results, criteria: Criteria) -> None:
        self.results, self.criteria = results, criteria
        self._standing = standing(results)
        found = contrasts(results, [candidate.config for candidate in self._standing])
        self.contrasts = [each for each in found if not each.changed.failed]
        self.failed = [each for each in found if each.changed.failed]
        self._judged: dict[tuple[str, int], _Judged] = {}
        self._luck: dict[str, np.ndarray] = {}
        self._by_metric: dict[str, list[Effect]] = {}

    @property
    def best(self) -> Configuration:
        return self._standing[0].config

    @property
    def metrics(self) -> list[str]:
        """The objective, and then UAcc and USen."""
        return list(dict.fromkeys([self.criteria.objectives[0], "uacc", "usen"]))

    def on(self, metric: str) -> list[Effect]:
        """Return one for each of `contrasts`."""
        if metric not in self._by_metric:
            changes = self._kept.get(metric) or [self._change(each, metric) for each in self.contrasts]
            adjusted = holm(np.array([change.p_value for change in changes], float))
            self._by_metric[metric] = [
                Effect(contrast, self._shared_seeds(contrast), change, bool(p_value < _LEVEL))
                for contrast, change, p_value in zip(self.contrasts, changes, adjusted, strict=True)
            ]
        return self._by_metric[metric]

    def keep(self) -> None:
        """Write them to the folder, since choosing every rule again takes seconds that `best` should not."""
        if self.contrasts and not self._kept:
            self._memo.write({metric: [asdict(each.change) for each in self.on(metric)] for metric in self.metrics})

    @cached_property
    def _kept(self) -> dict[str, list[Difference]]:
        return _CHANGES.validate_python(self._memo.read() or {})

    @property
    def _memo(self) -> Memo:
        pairs = [(each.base.id, each.changed.id) for each in self.contrasts]
        return Memo("effects", self.results, self.criteria, pairs)

    def _shared_seeds(self, contrast: Contrast) -> int:
        return min(self.results.seeds(contrast.base), self.results.seeds(contrast.changed))

    def _change(self, contrast: Contrast, metric: str) -> Difference:
        changed, base = (self._judge(each, self._shared_seeds(contrast)) for each in (contrast.changed, contrast.base))
        influence = changed.influence(metric) - base.influence(metric)
        spread = float(np.linalg.norm(influence))
        allowance = Allowance(
            error=_jackknife(changed.without_each_part(metric) - base.without_each_part(metric)),
            tilt=float(influence @ self._luck_of(contrast.base)) / spread if spread else 0,
        )
        sides = changed.setup.predictions("validation"), base.setup.predictions("validation")
        return paired_differences(*sides, design_of(base.setup, "validation"), [metric], allowance)[metric]

    def _judge(self, config: Configuration, seeds: int) -> "_Judged":
        if (config.id, seeds) not in self._judged:
            self._judged[config.id, seeds] = _Judged(self.results, config, seeds, self.criteria)
        return self._judged[config.id, seeds]

    def _luck_of(self, base: Configuration) -> np.ndarray:
        """A variant was not picked for its figures, so it has none of its own."""
        if base.id not in self._luck:
            ids = [candidate.config.id for candidate in self._standing]
            field = self._standing[ids.index(base.id) :][: 1 + _MAX_RIVALS] if base.id in ids else []
            objective = Criteria.of_file(self.results).objectives[0]
            self._luck[base.id] = winners_luck(field, objective, int(self.results.groups.max()) + 1)
        return self._luck[base.id]


def winners_luck(best_first: Sequence[Candidate], objective: str, patients: int) -> np.ndarray:
    """Return how much more each patient weighs, on average, in those resamples of the patients that the first wins.

    Each rival is taken to be as good as its figures allow, up to a tie. That is when winning takes the most luck.
    """
    field = [each for each in best_first if math.isfinite(each.objective_values[0])]
    if len(field) < 2:
        return np.zeros(patients)
    influence = np.array([METRICS[objective].sign * _influence(each, objective) for each in field])
    leads, gaps = (
        influence[0] - influence[1:],
        np.array([field[0].objective_values[0] - c.objective_values[0] for c in field[1:]]),
    )
    errors = np.linalg.norm(leads, axis=1)
    if not (differs := errors > 0).any():
        return np.zeros(patients)
    head_starts = np.maximum(0, gaps[differs] / errors[differs] - _DOUBT)
    # A bootstrap's weights are as good as normal, and only these few directions among them move a lead.
    mixes, sizes, directions = np.linalg.svd(leads[differs] / errors[differs, None], full_matrices=False)
    draws = np.random.default_rng(0).normal(size=(_RESAMPLES, len(sizes)))
    margins = (head_starts + (draws * sizes) @ mixes.T).min(1)
    wins = margins >= min(0, np.sort(margins)[-_FEWEST_WINS])
    return draws[wins].mean(0) @ directions


class _Judged:
    """A configuration on its first seeds, by its own best rule, and how its figures depend on the patients."""

    def __init__(self, results: Results, config: Configuration, seeds: int, criteria: Criteria) -> None:
        self._evaluation, self._criteria = results.of(config).first(seeds), criteria
        self.setup = assess(self._evaluation, criteria)
        self._influences: dict[str, np.ndarray] = {}

    def influence(self, metric: str) -> np.ndarray:
        if metric not in self._influences:
            self._influences[metric] = _influence(self.setup, metric)
        return self._influences[metric]

    def without_each_part(self, metric: str) -> np.ndarray:
        """Return the metric without each part of the patients, up to a constant."""
        if METRICS[metric].needs_threshold or (METRICS[metric].discrete and self._criteria.has_cut):
            return np.array([defined_mean(each.values(metric)) for each in self._chosen_again])
        parts, influence = self._evaluation.jackknife_parts, self.influence(metric)
        part_of_group = np.zeros(len(influence), int)
        part_of_group[self._evaluation.sweep.groups[parts >= 0]] = parts[parts >= 0]
        count = parts.max() + 1
        return -np.bincount(part_of_group, influence, count) * count / max(1, count - 1)

    @cached_property
    def _chosen_again(self) -> list[Candidate]:
        """Only the threshold, the cut and the limits, which vary the most and cost the least."""
        own = self.setup.evaluation
        scores = tuple(name for name in self._criteria.scores if get_score(name, own.sweep.spec.entropy) == own.score)
        criteria = replace(self._criteria, recalibrates=False, scores=scores)
        recalibrated = replace(self._evaluation, recalibrations=own.recalibrations)
        return [assess(each, criteria) for each in recalibrated.jackknifed()]


def _influence(setup: Setup, metric: str) -> np.ndarray:
    groups = setup.evaluation.sweep.groups
    found = group_influence(metric, setup.predictions("validation"), groups[setup.evaluation.rows("validation")])
    return np.pad(found, (0, groups.max() + 1 - len(found)))


def _jackknife(without_each_part: np.ndarray) -> SamplingDistribution:
    defined = without_each_part[~np.isnan(without_each_part)]
    if len(defined) < 2:
        return SamplingDistribution(0, math.inf)
    return SamplingDistribution(math.sqrt((len(defined) - 1) * defined.var()), len(defined) - 1)

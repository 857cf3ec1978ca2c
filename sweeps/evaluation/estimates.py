"""A configuration's figures with intervals, and its paired differences from another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sweeps.evaluation.comparisons import Difference, paired_differences
from sweeps.evaluation.intervals import interval_estimates
from sweeps.evaluation.results import ALL, Results, SplitName
from sweeps.evaluation.statistics import Estimate, SamplingDistribution, corrected_resampled_t, defined_mean
from sweeps.evaluation.variance import Design
from sweeps.store.records import Configuration
from uqtrain.data.splits import Role
from uqtrain.metrics import METRICS, Predictions

__all__ = ["Difference", "Setup", "differences", "estimates", "interval_method", "paired_error"]


@dataclass(frozen=True)
class Setup:
    """A configuration at one of the sweep's thresholds, by its position among them."""

    config: Configuration
    position: int


def interval_method(results: Results, split: SplitName) -> str:
    """What an interval on this split covers, as a phrase."""
    if _is_redrawn(results, split):
        return "seeds and rows (Nadeau-Bengio corrected variance over redrawn splits)"
    return "seeds and rows (variance clustered by seed and by the fixed test set's groups)"


def estimates(
    results: Results, setup: Setup, split: SplitName, task: str = ALL, metrics: Sequence[str] = tuple(METRICS)
) -> dict[str, Estimate]:
    values = {name: results.values(setup.config, name, split, task)[:, setup.position] for name in metrics}
    return interval_estimates(_predictions(results, setup, split, task), _design(results, setup, split), values)


def differences(
    results: Results, first: Setup, second: Setup, split: SplitName, metrics: Sequence[str]
) -> dict[str, Difference]:
    one, other = (_predictions(results, setup, split, ALL) for setup in (first, second))
    return paired_differences(one, other, _design(results, first, split), metrics)


def paired_error(results: Results, first: Setup, second: Setup, metric: str) -> tuple[float, SamplingDistribution]:
    """The mean of the first minus the second on validation, and the distribution of its error."""
    one, other = (results.values(setup.config, metric)[:, setup.position] for setup in (first, second))
    leads = one[: len(other)] - other[: len(one)]
    return float(defined_mean(leads)), corrected_resampled_t(leads, _overlap(results, "validation"))


def _is_redrawn(results: Results, split: SplitName) -> bool:
    return split == "validation" or results.spec.split.test_per_seed


def _overlap(results: Results, split: SplitName) -> float:
    """Held-out rows for each training row."""
    held_out, training = results.role_sizes[Role[split.upper()]], results.role_sizes[: Role.VALIDATION].sum()
    return float(held_out / training)


def _predictions(results: Results, setup: Setup, split: SplitName, task: str) -> Predictions:
    return replace(results.predictions(setup.config, split, task), thresholds=results.thresholds[[setup.position]])


def _design(results: Results, setup: Setup, split: SplitName) -> Design:
    rows = results.rows(setup.config, split)
    if _is_redrawn(results, split):
        return Design(results.groups[rows], _overlap(results, split))
    return Design(results.groups[rows[0]])

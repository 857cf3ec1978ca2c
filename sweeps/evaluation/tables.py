"""Results as DataFrames."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sweeps.definition.dimensions import SETTINGS
from sweeps.evaluation.results import Results, SplitName
from sweeps.evaluation.statistics import defined_mean, defined_std
from sweeps.store.records import Configuration
from uqtrain.data.splits import Role
from uqtrain.errors import InputError
from uqtrain.metrics import METRICS, Counts, predictive_entropy

__all__ = ["predictions_table", "results_tables", "summary_table"]

_SPLITS: tuple[SplitName, ...] = ("validation", "test")


def results_tables(results: Results) -> Iterator[pd.DataFrame]:
    """For each configuration in turn, a row for each seed, split, task and threshold."""
    trained = [config for config in results.configurations if not config.failed and results.seeds(config)]
    if not trained:
        raise InputError(f"{results.folder.path} has no results yet.")
    return (_results_table(results, config) for config in trained)


def _results_table(results: Results, config: Configuration) -> pd.DataFrame:
    seeds, thresholds = np.meshgrid(np.arange(results.seeds(config)), results.thresholds, indexing="ij")
    settings = {name: config.params.get(name) for name in SETTINGS}
    settings["hidden"] = settings["hidden"] and str(settings["hidden"])
    parts = [
        pd.DataFrame(
            {"config_id": config.id, "seed": seeds.ravel(), "split": split, "task": task}
            | {"threshold": thresholds.ravel(), "label": config.label, "state": results.state(config)}
            | settings
            | {metric: results.values(config, metric, split, task).ravel() for metric in METRICS}
        )
        for split in _SPLITS
        for task in results.tasks
    ]
    return pd.concat(parts, ignore_index=True).astype(dict.fromkeys(Counts._fields, int))


def summary_table(results: Results, config: Configuration) -> pd.DataFrame:
    """A row for each split, task and threshold, with each metric's mean and `.std` over seeds."""
    parts = []
    for split in _SPLITS:
        for task in results.tasks:
            columns: dict[str, object] = {"split": split, "task": task, "threshold": results.thresholds}
            for metric in METRICS:
                values = results.values(config, metric, split, task)
                columns |= {metric: defined_mean(values), f"{metric}.std": defined_std(values)}
            parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def predictions_table(results: Results, config: Configuration, seed: int) -> pd.DataFrame:
    """One seed's validation and test rows."""
    results.require_seed(config, seed)
    outcome = results.outcomes(config)[seed]
    shown = np.concatenate([np.flatnonzero(outcome.roles == Role[split.upper()]) for split in _SPLITS])
    rows, scores = outcome.rows[shown], outcome.scores[shown].astype(np.float64)
    probabilities = scores / scores.sum(1, keepdims=True)
    return pd.DataFrame(
        {
            "id": results.folder.read_rows()[0][rows],
            "split": [Role(role).name.lower() for role in outcome.roles[shown]],
            "label": np.array(results.classes)[results.labels[rows]],
            **{f"p_{name}": column for name, column in zip(results.classes, probabilities.T, strict=True)},
            "entropy": predictive_entropy(probabilities, results.spec.entropy),
        }
    )

"""Training one seed again, since a sweep keeps predictions and not weights."""

import warnings
from contextlib import closing
from typing import NamedTuple

import numpy as np

from sweeps.evaluation.results import Evaluation
from sweeps.store.opening import code_digests
from sweeps.store.state import SweepState
from uqtrain import plugins
from uqtrain.devices import best_device
from uqtrain.errors import InputError
from uqtrain.fitting import Outcome, fit_seeds
from uqtrain.learner import Fitted, Hardware
from uqtrain.learners import settings_of
from uqtrain.problem import Fold, Problem

__all__ = ["SAME_WITHIN", "Retrained", "retrain"]

SAME_WITHIN = 1e-3


class Retrained(NamedTuple):
    """One seed's model. `difference` is the greatest of a probability from the one that the sweep stored."""

    fold: Fold
    outcome: Outcome
    fitted: Fitted
    difference: float


def retrain(evaluation: Evaluation, seed: int) -> Retrained:
    """The seed is trained in the very stack that first trained it.

    A stack of another size may round differently, and training can magnify that into another model.
    """
    sweep, stored = evaluation.sweep, evaluation.outcome(seed)
    block = next(block for block in sweep.blocks(evaluation.config) if seed in block.seeds)
    _warn_of_changed_code(evaluation)
    seeds = stored.stack or block.seeds  # A block that records no stacks is cut into them as it was before.
    # A GPU draws other random numbers, so the seed is retrained on the kind of device that first trained it.
    device = "cpu" if block.provenance.device == "cpu" else best_device()
    if device == "cpu" and block.provenance.device != "cpu":
        seeds = [seed]  # It cannot be repeated here, and a GPU's stack may not fit.
    problem, stack_size = _problem(sweep, list(seeds)), len(seeds) if stored.stack else None
    hardware = Hardware(device, threads=max(1, int(sweep.spec.resources.cpus)), stack_size=stack_size)
    with closing(fit_seeds(problem, settings_of(evaluation.config.params), seeds, hardware)) as fits:
        outcome, fitted = next((outcome, fitted) for each, outcome, fitted in fits if each == seed)
    difference = float(np.abs(outcome.outputs.raw_probabilities - stored.outputs.raw_probabilities).max())
    if difference > SAME_WITHIN:
        warnings.warn(
            f"Retrained on {device}, seed {seed} differs from the sweep's (trained on {block.provenance.device}) by "
            f"up to {difference:.3f} in probability. Its model card gives its own figures.",
            stacklevel=2,
        )
    return Retrained(problem.folds[seed], outcome, fitted, difference)


def _problem(sweep: SweepState, seeds: list[int]) -> Problem:
    folds = {}
    for seed in seeds:
        if (fold := sweep.folder.read_fold(seed)) is None:
            raise InputError(f"The split of seed {seed} is missing or damaged. Run the sweep again to restore it.")
        folds[seed] = fold
    features, views = sweep.folder.read_features(sweep.manifest)
    return Problem(
        features=features,
        labels=sweep.labels,
        views=views,
        target=sweep.manifest.target,
        folds=folds,
        epoch_rows=sweep.manifest.epoch_rows,
        oversampling=sweep.spec.data.oversample,
        engine_version=sweep.manifest.engine_version,
    )


def _warn_of_changed_code(evaluation: Evaluation) -> None:
    paths = [value for value in evaluation.config.params.values() if plugins.is_import_path(value)]
    for path in paths:
        plugins.resolve(path)
    for module, digest in code_digests(paths).items():
        if evaluation.sweep.manifest.code.get(module, digest) != digest:
            warnings.warn(f"The module {module} has changed since the sweep ran.", stacklevel=3)

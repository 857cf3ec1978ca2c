"""Training one seed again, since a sweep keeps predictions and not weights."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from sweeps.evaluation.results import Evaluation
from sweeps.store.blocks import StoredBlock
from sweeps.store.opening import code_digests
from sweeps.store.records import Configuration
from sweeps.store.state import SweepState
from uqtrain import plugins
from uqtrain.blends import BLEND, FittedBlend, blended
from uqtrain.devices import best_device
from uqtrain.errors import InputError
from uqtrain.fitting import Outcome, fit_seeds
from uqtrain.learner import Fitted, Hardware, Params
from uqtrain.learners import settings_of
from uqtrain.problem import Fold, Problem

__all__ = ["SAME_WITHIN", "Retrained", "retrain"]

SAME_WITHIN = 1e-3


class Retrained(NamedTuple):
    """One seed's model. `difference` is the greatest of a probability from the one that the sweep stored."""

    fold: Fold
    outcome: Outcome
    fitted: Fitted
    params: Params
    difference: float


def retrain(evaluation: Evaluation, seed: int) -> Retrained:
    sweep, stored = evaluation.sweep, evaluation.outcome(seed)
    parts, weights = zip(*sweep.parts(evaluation.config, seed), strict=True)
    fold = stored_problem(sweep, [seed]).folds[seed]
    outcomes, models = zip(*(_retrain_part(sweep, part, seed) for part in parts), strict=True)
    outcome, fitted, params = outcomes[0], models[0], parts[0].params
    if evaluation.config.blend:
        outcome = Outcome(outcome.rows, outcome.roles, blended([each.outputs for each in outcomes], weights))
        fitted = FittedBlend(models, weights)
        params = {"method": BLEND, "parts": [part.params for part in parts], "weights": list(weights)}
    difference = float(np.abs(outcome.outputs.raw_probabilities - stored.outputs.raw_probabilities).max())
    if difference > SAME_WITHIN:
        devices = " and ".join(sorted({_block(sweep, part, seed).provenance.device for part in parts}))
        warnings.warn(
            f"Retrained here, seed {seed} differs from the sweep's (trained on {devices}) by up to "
            f"{difference:.3f} in probability. Its model card gives its own figures.",
            stacklevel=2,
        )
    return Retrained(fold, outcome, fitted, params, difference)


def _retrain_part(sweep: SweepState, config: Configuration, seed: int) -> tuple[Outcome, Fitted]:
    """The seed is trained in the very stack that first trained it.

    A stack of another size may round differently, and training can magnify that into another model.
    """
    block = _block(sweep, config, seed)
    _warn_of_changed_code(sweep, config)
    stack = block.read()[seed].stack
    seeds = stack or block.seeds  # A block that records no stacks is cut into them as it was before.
    # A GPU draws other random numbers, so the seed is retrained on the kind of device that first trained it.
    device = "cpu" if block.provenance.device == "cpu" else best_device()
    if device == "cpu" and block.provenance.device != "cpu":
        seeds = [seed]  # It cannot be repeated here, and a GPU's stack may not fit.
    hardware = Hardware(
        device, threads=max(1, int(sweep.spec.resources.cpus)), stack_size=len(seeds) if stack else None
    )
    with closing(fit_seeds(stored_problem(sweep, seeds), settings_of(config.params), seeds, hardware)) as fits:
        return next((outcome, fitted) for each, outcome, fitted in fits if each == seed)


def _block(sweep: SweepState, config: Configuration, seed: int) -> StoredBlock:
    if (block := next((block for block in sweep.blocks(config) if seed in block.seeds), None)) is None:
        raise InputError(f"Seed {seed} of {config.id} is missing or damaged. Run the sweep again to restore it.")
    return block


def stored_problem(sweep: SweepState, seeds: Sequence[int]) -> Problem:
    folds = {}
    for seed in seeds:
        if (fold := sweep.folder.read_fold(seed)) is None:
            raise InputError(f"The split of seed {seed} is missing or damaged. Run the sweep again to restore it.")
        folds[seed] = fold
    features, views = sweep.folder.read_features(sweep.manifest)
    return Problem(
        features=features,
        labels=sweep.labels,
        groups=sweep.groups,
        views=views,
        target=sweep.manifest.target,
        folds=folds,
        epoch_rows=sweep.manifest.epoch_rows,
        oversampling=sweep.spec.data.oversample,
        engine_version=sweep.manifest.engine_version,
    )


def _warn_of_changed_code(sweep: SweepState, config: Configuration) -> None:
    paths = [value for value in config.params.values() if plugins.is_import_path(value)]
    for path in paths:
        plugins.resolve(path)
    for module, digest in code_digests(paths).items():
        if sweep.manifest.code.get(module, digest) != digest:
            warnings.warn(f"The module {module} has changed since the sweep ran.", stacklevel=3)

"""Training one seed again, since a sweep keeps predictions and not weights."""

import warnings

import numpy as np
import torch

from sweeps.evaluation.results import Results
from sweeps.store.opening import code_digests
from sweeps.store.records import Configuration
from uqtrain import plugins
from uqtrain.data.problem import Fold, Problem
from uqtrain.devices import best_device
from uqtrain.engine.block import train_stack
from uqtrain.engine.predictor import Predictor
from uqtrain.errors import InputError
from uqtrain.outcome import Outcome
from uqtrain.settings import Settings

__all__ = ["SAME_WITHIN", "retrain"]

SAME_WITHIN = 1e-3


def retrain(results: Results, config: Configuration, seed: int) -> tuple[Fold, Outcome, Predictor, float]:
    """The last value is the greatest difference of a score from the one that the sweep stored."""
    results.require_seed(config, seed)
    if (fold := results.folder.read_fold(seed)) is None:
        raise InputError(f"The split of seed {seed} is missing or damaged. Run the sweep again to restore it.")
    _require_same_code(results, config)
    problem = Problem(
        features=np.asarray(results.folder.read_array("features")),
        labels=results.labels,
        views=results.folder.read_array("views"),
        classes=len(results.classes),
        folds={seed: fold},
        epoch_rows=results.manifest.epoch_rows,
        task=results.spec.task,
        oversampling=results.spec.data.oversample,
    )
    # A GPU draws other random numbers, so the seed is retrained on the kind of device that first trained it.
    first_device = next(block for block in results.blocks(config) if seed in block.seeds).provenance.device
    device = "cpu" if first_device == "cpu" else best_device()
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, int(results.spec.resources.cpus)))
    try:
        ((_, outcome, predictor),) = train_stack(problem, Settings(**config.params), [seed], device)
    finally:
        torch.set_num_threads(threads)
    difference = float(np.abs(outcome.scores - results.outcomes(config)[seed].scores).max())
    if difference > SAME_WITHIN:
        warnings.warn(
            f"Retrained on {device}, seed {seed} differs from the sweep's (trained on {first_device}) by up to "
            f"{difference:.3f} in probability. Its model card gives its own figures.",
            stacklevel=2,
        )
    return fold, outcome, predictor, difference


def _require_same_code(results: Results, config: Configuration) -> None:
    paths = [value for value in config.params.values() if plugins.is_import_path(value)]
    for path in paths:
        plugins.resolve(path)
    for module, digest in code_digests(paths).items():
        if results.manifest.code.get(module, digest) != digest:
            warnings.warn(f"The module {module} has changed since the sweep ran.", stacklevel=3)

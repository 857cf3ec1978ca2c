"""The engine's entry: train a block of seeds of one configuration, and predict their held-out rows."""

import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from uqtrain.data.problem import Problem
from uqtrain.data.splits import Role
from uqtrain.engine.network import StackedNetwork
from uqtrain.engine.predictor import Predictor
from uqtrain.engine.sizing import seeds_per_stack
from uqtrain.engine.streams import Streams
from uqtrain.engine.training import train
from uqtrain.engine.unstacked import UnstackedNetworks, global_seed
from uqtrain.methods import get_method
from uqtrain.outcome import DivergedError, Outcome
from uqtrain.settings import Settings

__all__ = ["train_block", "train_stack"]

_log = logging.getLogger(__name__)

RUNAWAY_LOSS = 100  # Times the cross-entropy of guessing. Adam's steps are bounded, so it may stay finite.


def train_block(
    problem: Problem,
    settings: Settings,
    seeds: Sequence[int],
    device: torch.device | str = "cpu",
    *,
    device_share: float = 1.0,
    host_memory: int | None = None,
) -> dict[int, Outcome]:
    """Train the seeds in stacks that fit the device, halving a stack that runs out of memory."""
    most = seeds_per_stack(problem, settings, torch.device(device), device_share=device_share, host_memory=host_memory)
    outcomes: dict[int, Outcome] = {}
    while left := seeds[len(outcomes) :]:
        stack = left[: math.ceil(len(left) / math.ceil(len(left) / most))]
        try:
            outcomes |= {seed: outcome for seed, outcome, _ in train_stack(problem, settings, stack, device)}
        except (RuntimeError, MemoryError) as error:
            if len(stack) == 1 or not _is_out_of_memory(error):
                raise
            most = len(stack) // 2
            _log.warning("Out of memory with %d seeds in a stack; going on with %d.", len(stack), most)
    return outcomes


def train_stack(
    problem: Problem, settings: Settings, seeds: Sequence[int], device: torch.device | str = "cpu"
) -> Iterator[tuple[int, Outcome, Predictor]]:
    """Train the seeds as one stack, then yield each one's predictions and the model that made them."""
    if settings.alpha == settings.beta == 0:
        raise DivergedError("With alpha and beta both 0 there is no loss to train on.")
    _keep_freed_memory()
    streams = Streams(seeds, problem.tasks * settings.heeded("members"), device)
    kind = StackedNetwork if get_method(settings.method).module is None else UnstackedNetworks
    with global_seed(seeds[0], streams.device):
        network = kind(problem.inputs, problem.outputs, settings, streams)
        training_losses, validation_losses = train(network, problem, settings)

    for position, seed in enumerate(seeds):
        _check_loss(training_losses[position], problem, seed)
        with torch.no_grad():
            predictor = Predictor(network.sample(position), torch.ones(problem.tasks, device=device))
        if settings.calibration == "temperature":
            held_back = problem.rows(seed, Role.TEMPERATURE)
            if not len(held_back.labels):
                raise ValueError("There are too few training rows or groups to hold any back for a temperature.")
            predictor = predictor.calibrated(held_back)
        fold = problem.folds[seed]
        rows = fold.predicted_rows
        scores, aleatoric = predictor.predict(fold.preprocessor.transform(problem.features[rows]))
        if not np.isfinite(scores).all():
            raise DivergedError(f"Training diverged: seed {seed} predicts NaN. Lower learning_rate.")
        curves = training_losses[position], validation_losses[position]
        yield seed, Outcome(rows.astype(np.int32), fold.roles[rows], scores, aleatoric, *curves), predictor


def _keep_freed_memory() -> None:
    """glibc returns a step's tensors to the system and faults them in again at the next, unless it has
    seen a larger block freed (up to 32 MiB; see M_MMAP_THRESHOLD in mallopt(3))."""
    torch.empty(31 << 20, dtype=torch.uint8)


def _check_loss(curve: np.ndarray, problem: Problem, seed: int) -> None:
    if not curve[-1] < RUNAWAY_LOSS * math.log(problem.outputs):
        raise DivergedError(
            f"Training diverged: the loss of seed {seed} ended at {curve[-1]:.3g}. Lower learning_rate."
        )


def _is_out_of_memory(error: Exception) -> bool:
    # The CPU allocator raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)

"""One seed's model, trained again here and checked against what the sweep stored."""

import warnings
from typing import NamedTuple

import numpy as np

from sweeps.evaluation.results import Evaluation
from sweeps.replay import SAME_WITHIN, own_code, replays, stored_problem
from uqtrain.blends import BLEND, FittedBlend, blended
from uqtrain.fitting import Outcome
from uqtrain.learner import Fitted, Params
from uqtrain.problem import Problem

__all__ = ["Retrained", "retrain"]


class Retrained(NamedTuple):
    """`difference` is the greatest of a probability from the one that the sweep stored."""

    problem: Problem
    outcome: Outcome
    fitted: Fitted
    params: Params
    difference: float


def retrain(evaluation: Evaluation, seed: int) -> Retrained:
    sweep, stored = evaluation.sweep, evaluation.outcome(seed)
    parts, weights = zip(*sweep.parts(evaluation.config, seed), strict=True)
    own_code(sweep, parts)
    needed = [replays(sweep, part, [seed])[0] for part in parts]
    problem = stored_problem(sweep, sorted({each for replay in needed for each in replay.together}))
    devices, threads = sorted({replay.device for replay in needed}), max(1, int(sweep.spec.resources.cpus))
    device = "cpu" if devices == ["cpu"] else _best_device()
    _, outcomes, models = zip(*(fit for replay in needed for fit in replay.run(problem, device, threads)), strict=True)
    outcome, fitted, params = outcomes[0], models[0], parts[0].params
    if evaluation.config.blend:
        outcome = Outcome(outcome.rows, outcome.roles, blended([each.outputs for each in outcomes], weights))
        fitted = FittedBlend(models, weights)
        params = {"method": BLEND, "parts": [part.params for part in parts], "weights": list(weights)}
    difference = float(np.abs(outcome.outputs.raw_probabilities - stored.outputs.raw_probabilities).max())
    if difference > SAME_WITHIN:
        cause = next((f" {obstacle}" for replay in needed if (obstacle := replay.obstacle())), "")
        warnings.warn(
            f"Retrained on {device}, seed {seed} differs from the sweep's (trained on {' and '.join(devices)}) by "
            f"up to {difference:.3f} in probability.{cause} Its model card gives its own figures.",
            stacklevel=2,
        )
    return Retrained(problem, outcome, fitted, params, difference)


def _best_device() -> str:
    from uqtrain.devices import best_device  # It imports torch, which a forest can do without.

    return best_device()

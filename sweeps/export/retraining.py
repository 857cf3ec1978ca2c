"""One seed's model: from kept weights, or trained again here and checked against what the sweep stored."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sweeps.environment import feature_cache
from sweeps.evaluation.results import Evaluation
from sweeps.forms import encoding_of, guard_backbone, with_pixels
from sweeps.replay import SAME_WITHIN, Replay, load_kept, own_code, replays, stored_problem
from sweeps.store.records import Configuration
from sweeps.store.weights import KeptWeights
from uqtrain.blends import BLEND, FittedBlend, blended
from uqtrain.fitting import Outcome
from uqtrain.learner import Fitted, Params
from uqtrain.model import OtherBackbone
from uqtrain.outputs import Outputs
from uqtrain.problem import Problem

__all__ = ["Retrained", "retrain"]


class Retrained(NamedTuple):
    """One seed's model.

    Attributes:
        problem, encoding: Those of the backbone that guards it.
        difference: The greatest of a probability from the one that the sweep stored. None if nothing was trained again.
    """

    problem: Problem
    outcome: Outcome
    fitted: Fitted
    params: Params
    difference: float | None
    encoding: dict[str, Any]
    other_backbones: list[OtherBackbone]


def retrain(evaluation: Evaluation, seed: int) -> Retrained:
    """A part whose weights were kept is loaded."""
    sweep, config, stored = evaluation.sweep, evaluation.config, evaluation.outcome(seed)
    parts, weights = zip(*sweep.parts(config, seed), strict=True)
    own_code(sweep, parts)
    needed, kept, own = (
        [replays(sweep, part, [seed])[0] for part in parts],
        KeptWeights(sweep),
        guard_backbone(sweep, config),
    )
    seeds = sorted({each for replay in needed for each in replay.together})
    backbones = dict.fromkeys([own, *(sweep.form(part).backbone for part in parts)])
    problems = {backbone: stored_problem(sweep, seeds, backbone) for backbone in backbones}
    devices = sorted({replay.device for replay in needed if not kept.has(replay.config_id, seed)})
    device, threads = "cpu" if set(devices) <= {"cpu"} else _best_device(), max(1, int(sweep.spec.resources.cpus))

    def fit(part: Configuration, replay: Replay) -> tuple[Outputs, Fitted]:
        problem = problems[(form := sweep.form(part)).backbone]
        if kept.has(part.id, seed):
            outcome = next(block for block in sweep.blocks(part) if seed in block.seeds).read()[seed]
            return outcome.outputs, load_kept(part.params, kept.read(part.id, seed), problem, seed)
        if form.image_size:
            warnings.warn(f"The weights of seed {seed} were not kept, so it is fine-tuned again.", stacklevel=3)
        [(_, outcome, fitted)] = replay.run(with_pixels(problem, sweep, form, cache=feature_cache()), device, threads)
        return outcome.outputs, fitted

    each_outputs, models = zip(*map(fit, parts, needed), strict=True)
    outputs, fitted, params = each_outputs[0], models[0], parts[0].params
    if config.blend:
        outputs, fitted = blended(each_outputs, weights), FittedBlend(models, weights)
        params = {"method": BLEND, "parts": [part.params for part in parts], "weights": list(weights)}
    difference = float(np.abs(outputs.raw_probabilities - stored.outputs.raw_probabilities).max())
    if difference > SAME_WITHIN:
        cause = next((f" {obstacle}" for replay in needed if (obstacle := replay.obstacle())), "")
        warnings.warn(
            f"Retrained on {device}, seed {seed} differs from the sweep's (trained on {' and '.join(devices)}) by "
            f"up to {difference:.3f} in probability.{cause} Its model card gives its own figures.",
            stacklevel=2,
        )
    others = [
        OtherBackbone(encoding_of(sweep, backbone), problem.folds[seed].preprocessor)
        for backbone, problem in problems.items()
        if backbone != own
    ]
    outcome = replace(stored, outputs=outputs)
    return Retrained(
        problems[own], outcome, fitted, params, difference if devices else None, encoding_of(sweep, own), others
    )


def _best_device() -> str:
    from uqtrain.devices import best_device  # It imports torch, which a forest can do without.

    return best_device()

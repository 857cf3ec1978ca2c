"""The model to export: from kept weights, or trained again here and checked against what the sweep stored."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from sweeps.environment import feature_cache
from sweeps.evaluation.results import Evaluation
from sweeps.replay import Replay, own_code, replays, stored_problem, warn_of_difference
from sweeps.representations import encoder_of, with_pixels
from sweeps.store.records import Configuration
from sweeps.store.state import SweepState
from uqtrain.fitting import Outcome, final_outcome
from uqtrain.learner import Params
from uqtrain.outputs import Outputs
from uqtrain.predictor import BLEND, Ensemble, Predictor


class Retrained(NamedTuple):
    """A model, with its own outcome on the rows that it held out.

    Attributes:
        difference: The greatest of a probability from the one that the sweep stored. None if nothing was trained again.
    """

    ensemble: Ensemble
    outcome: Outcome
    params: Params
    difference: float | None


def retrain(evaluation: Evaluation, seed: int | None) -> Retrained:
    """Return the seed's model, or for None the final one. A part whose weights were kept is loaded."""
    sweep, config, stored = evaluation.sweep, evaluation.config, evaluation.outcome(seed)
    seeds = range(sweep.final_seeds(config)) if seed is None else [seed]
    weights = {(each, part.id): weight for each in seeds for part, weight in sweep.parts(config, each)}
    parts = [part for part in sweep.configurations if any((each, part.id) in weights for each in seeds)]
    own_code(sweep, parts)
    needed = [
        (part, replay)
        for part in parts
        for replay in replays(sweep, part, [s for s in seeds if (s, part.id) in weights])
    ]
    device = "cpu" if all(replay.device == "cpu" for _, replay in needed) else _best_device()
    found = {}
    for part, replay in needed:
        for predictor, again in _replayed(sweep, part, replay, device):
            own = again or replace(evaluation, config=part).outcome(predictor.seed).outputs
            found[predictor.seed, part.id] = predictor, own

    def outcome_of(each: int) -> Outcome:
        mean = Outputs.mean(*zip(*((found[key][1], weights[key]) for key in weights if key[0] == each), strict=True))
        return replace(evaluation.outcome(each), outputs=mean)

    outcome, difference = final_outcome([*map(outcome_of, seeds)]) if seed is None else outcome_of(seed), None
    if not all(replay.is_kept for _, replay in needed):
        obstacle = next(filter(None, (replay.obstacle(device) for _, replay in needed)), None)
        name = "the final model" if seed is None else f"seed {seed}"
        difference = warn_of_difference(name, [(outcome.outputs, stored.outputs)], obstacle)
    params = parts[0].params
    if config.blend:
        shares = {key[1]: sum(weights.get((each, key[1]), 0) for each in seeds) / len(seeds) for key in weights}
        by_id = {part.id: part.params for part in parts}
        params = {"method": BLEND, "parts": [by_id[key] for key in shares], "weights": list(shares.values())}
    return Retrained(Ensemble([found[key][0] for key in weights], list(weights.values())), outcome, params, difference)


def _replayed(
    sweep: SweepState, config: Configuration, replay: Replay, device: str
) -> Iterator[tuple[Predictor, Outputs | None]]:
    representation = sweep.representation(config)
    problem, encoder = (
        stored_problem(sweep, replay.together, representation.backbone),
        encoder_of(sweep, representation.backbone),
    )
    if representation.image_size and not replay.is_kept:
        warnings.warn(f"The weights of seed {replay.wanted[0]} were not kept, so it is fine-tuned again.", stacklevel=4)
        problem = with_pixels(problem, sweep, representation, cache=feature_cache())
    for seed, again, fitted in replay.with_weights(sweep).run(problem, device, max(1, int(sweep.spec.resources.cpus))):
        yield Predictor(config.params, seed, encoder, problem.splits[seed].preprocessor, fitted), again


def _best_device() -> str:
    from uqtrain.devices import best_device  # It imports torch, which a forest can do without.

    return best_device()

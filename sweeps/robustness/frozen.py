"""What validating and stressing share: which seeds and workers, and the record of the choice that was checked."""

from collections.abc import Sequence
from typing import Any

from sweeps.display import Display
from sweeps.evaluation.results import Results
from sweeps.replay import own_code
from sweeps.report.rule_texts import rule_text
from sweeps.scheduling.applying import trained_parts
from sweeps.scheduling.session import Session
from sweeps.selection.candidates import Candidate
from sweeps.selection.choice import Choice
from sweeps.store.weights import KeptWeights
from uqtrain import plugins
from uqtrain.errors import InputError, option
from uqtrain.images.backbones.families import is_built_in


def seeds_to_use(results: Results, candidates: Sequence[Candidate], asked: int | None, usual: int) -> int:
    """Unless more are asked for, no costly model is trained again beyond the first seed's."""
    stored, weights = candidates[0].evaluation.seeds, KeptWeights(results)
    if asked is not None and not 1 <= asked <= stored:
        raise InputError(f"{option('seeds')} must be from 1 to {stored}, which is what the choice has, not {asked}.")
    if asked is None and results.manifest.design.default_seed is None:
        return results.final_seeds(candidates[0].config)
    for seed in range(1, min(usual, stored)):
        parts = (part for each in candidates for part, _ in results.parts(each.config, seed))
        if any(results.representation(part).image_size and not weights.has(part.id, seed) for part in parts):
            return asked or seed
    return asked or min(usual, stored)


def session_for(
    results: Results, candidates: Sequence[Candidate], seeds: int, address: str | None, display: Display
) -> Session:
    """The user's own code is imported first, so that it is sent to the workers."""
    paths = list(own_code(results, trained_parts(results, [each.config for each in candidates], seeds)))
    if (backbone := results.manifest.encoder.backbone) and not is_built_in(backbone):
        plugins.resolve(backbone)
        paths.append(backbone)
    return Session(results.spec.resources, address, paths, display=display)


def about_choice(choice: Choice, seeds: int, *, is_final: bool) -> dict[str, Any]:
    guard = choice.winner.evaluation.sweep.spec.guard
    return about_model(choice.winner) | {
        "rules": str(choice.criteria),
        "seeds": seeds,
        "guard": guard.model_dump() if guard else None,
        "final": is_final,
    }


def about_model(candidate: Candidate) -> dict[str, Any]:
    positive = candidate.evaluation.sweep.manifest.positive_name
    return candidate.as_json() | {"rule": rule_text(candidate.rule, positive)}

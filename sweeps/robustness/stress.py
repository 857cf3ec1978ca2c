"""The frozen choice, and its runners-up, on test rows that are damaged by degrees."""

from pathlib import Path
from typing import Any

import numpy as np

from sweeps.display import Display
from sweeps.evaluation.results import Results
from sweeps.replay import RowSets, stored_problem
from sweeps.representations import damaged_images_in, encoder_of, guard_backbone, image_files, weights_of
from sweeps.robustness.frozen import about_choice, about_model, seeds_to_use, session_for
from sweeps.scheduling.applying import Applied, apply
from sweeps.scheduling.preparation import extracting
from sweeps.selection.candidates import Candidate
from sweeps.selection.checks import STRESS, store
from sweeps.selection.choice import Choice
from uqtrain.data import UNKNOWN
from uqtrain.data.corruptions import Corrupted
from uqtrain.data.splits import Role
from uqtrain.encoders import Cases
from uqtrain.errors import InputError, option
from uqtrain.learner import Representation
from uqtrain.metrics.intervals import share_estimate
from uqtrain.metrics.statistics import Estimate
from uqtrain.metrics.variance import Design

USUAL_SEEDS = 10


def stress(
    results: Results,
    choice: Choice,
    display: Display,
    *,
    seeds: int | None,
    runners_up: int,
    images: Path | None,
    address: str | None,
) -> dict[str, Any]:
    """What `stress --json` prints. It is stored for the model that it judged."""
    others = [each for each in choice.ranking if each.config is not choice.winner.config]
    candidates, backbone = [choice.winner, *others[:runners_up]], guard_backbone(results, choice.winner.config)
    # Without a test set the final model has seen every row, so each is given to the fold in it that has not.
    design = results.manifest.design
    is_final = seeds is None and design.default_seed is None and not design.tests_out_of_fold
    seeds = seeds_to_use(results, candidates, seeds, USUAL_SEEDS)
    problem, encoder = stored_problem(results, range(seeds), backbone), encoder_of(results, backbone)
    test_rows = [problem.splits[seed].rows(Role[design.rows_behind("test").upper()]) for seed in range(seeds)]
    rows = np.unique(np.concatenate(test_rows))
    if images is not None and not encoder.backbone:
        raise InputError(f"{option('images')} is for a sweep over images.")
    files = _test_images(results, rows, images) if encoder.backbone else []
    cases = Cases(rows, paths=files, features=problem.features[rows])
    with session_for(results, candidates, seeds, address, display) as session:
        reference = problem.features[problem.splits[0].training_rows(without_temperature_rows=False)]
        damaged = encoder.corrupt(cases, reference, weights=weights_of(results, backbone), **extracting(session))
        shifts = [Corrupted("clean", 0, "", problem.features[rows]), *damaged]
        own = {seed: np.searchsorted(rows, each) for seed, each in enumerate(test_rows)}

        def rows_in(representation: Representation) -> RowSets:
            if representation == Representation(backbone):
                return RowSets(np.concatenate([shift.features for shift in shifts]), len(shifts), own)
            damaged = damaged_images_in(representation, results, files, shifts, **extracting(session))
            return RowSets(damaged, len(shifts), own)

        applied = apply(
            session, results, [each.config for each in candidates], seeds, rows_in, images, as_final=is_final
        )

    def figures(candidate: Candidate) -> list[dict[str, Any]]:
        shares = _shares(candidate, applied, test_rows[: len(applied.unfamiliar)])
        return [
            {"name": name, "severity": severity}
            | {key: each.mean for key, each in own.items()}
            | {"level": level, "intervals": {key: [each.low, each.high] for key, each in own.items()}}
            for (name, severity, level, _), own in zip(shifts, shares, strict=True)
        ]

    record = {
        "shifts": figures(choice.winner),
        "runners_up": [about_model(each) | {"shifts": figures(each)} for each in candidates[1:]],
        "rows": len(rows),
        **about_choice(choice, seeds, is_final=is_final),
    }
    store(results, STRESS, record)
    return record


def _shares(candidate: Candidate, applied: Applied, rows_by_seed: list[np.ndarray]) -> list[dict[str, Estimate]]:
    """Return the figures of each shift. With several findings, each known one of each row counts."""
    sweep, rows = candidate.evaluation.sweep, np.unique(np.concatenate(rows_by_seed))
    # The folds of a repeat are pooled, as they are for the sweep's own figures.
    folds = sweep.manifest.design.folds if sweep.manifest.design.tests_out_of_fold else 1
    repeats, labels_a_row = max(1, len(rows_by_seed) // folds), sweep.labels[0].size
    is_counted = np.zeros((repeats, len(rows), labels_a_row), bool)
    flags: dict[str, np.ndarray] = {}
    for seed, own_rows in enumerate(rows_by_seed[: repeats * folds]):
        outputs, labels = applied.outputs[candidate.config.id][seed], sweep.labels[own_rows]
        decision = candidate.rule(candidate.evaluation.recalibrated(outputs))
        predicted, uncertain = (each.reshape(-1, *labels.shape) for each in (decision.prediction, decision.uncertain))
        shape = (-1, len(labels), labels_a_row)
        wrong, uncertain = sweep.manifest.task.is_wrong(predicted, labels).reshape(shape), uncertain.reshape(shape)
        unfamiliar = applied.unfamiliar[seed].reshape(-1, len(labels), 1)
        found = {
            "accuracy": ~wrong,
            "referred": uncertain | unfamiliar,
            "missed": wrong & ~uncertain & ~unfamiliar,
            "unfamiliar": unfamiliar,
            "referred_without_guard": uncertain,
            "missed_without_guard": wrong & ~uncertain,
        }
        places = np.searchsorted(rows, own_rows)
        is_counted[seed // folds, places] = labels.reshape(shape)[0] != UNKNOWN
        for key, own in found.items():
            flags.setdefault(key, np.zeros((len(wrong), *is_counted.shape), bool))[:, seed // folds, places] = own
    design, among = Design(sweep.groups[rows].repeat(labels_a_row)), is_counted.reshape(repeats, -1)
    return [
        {key: share_estimate(each[shift].reshape(repeats, -1), design, among) for key, each in flags.items()}
        for shift in range(len(flags["accuracy"]))
    ]


def _test_images(results: Results, rows: np.ndarray, moved_to: Path | None) -> list[Path]:
    try:
        return image_files(results, "A stress test", rows, moved_to)
    except InputError as error:
        raise InputError(f"{error} Name their folder or labels file with {option('images')}.") from None

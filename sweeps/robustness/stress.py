"""The frozen choice, and its runners-up, on test rows that are damaged by degrees."""

from pathlib import Path
from typing import Any

import numpy as np

from sweeps.definition.reading import image_source
from sweeps.display import Display
from sweeps.evaluation.results import Results
from sweeps.replay import RowSets, stored_problem
from sweeps.robustness.frozen import about_choice, seeds_to_use, session_for
from sweeps.scheduling.applying import Applied, apply
from sweeps.scheduling.preparation import extracting
from sweeps.selection.candidates import Candidate
from sweeps.selection.choice import Choice
from uqtrain.corruptions import Corrupted, corruptions, describe_level
from uqtrain.data import UNKNOWN
from uqtrain.data.splits import Role
from uqtrain.errors import InputError, a_few

__all__ = ["stress"]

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
    """What `stress --json` prints. It is stored, in place of any earlier one."""
    seeds, candidates = seeds_to_use(choice, seeds, USUAL_SEEDS), choice.ranking[: 1 + runners_up]
    problem, encoding = stored_problem(results, range(seeds)), results.manifest.encoding
    test_rows = [problem.folds[seed].rows(Role.TEST) for seed in range(seeds)]
    rows = np.unique(np.concatenate(test_rows))
    if images is not None and encoding["kind"] != "images":
        raise InputError("--images is for a sweep over images.")
    cases = _image_files(results, rows, images) if encoding["kind"] == "images" else problem.features[rows]
    with session_for(results, candidates, seeds, address, display) as session:
        reference = problem.features[problem.folds[0].training_rows(without_temperature_rows=False)]
        damaged = corruptions(
            cases, encoding, reference=reference, weights=results.spec.data.weights, **extracting(session)
        )
        shifts = [Corrupted("clean", 0, problem.features[rows]), *damaged]
        own = {seed: np.searchsorted(rows, each) for seed, each in enumerate(test_rows)}
        row_sets = RowSets(np.array([shift.features for shift in shifts]), own)
        applied = apply(session, results, [each.config for each in candidates], seeds, row_sets)

    def figures(candidate: Candidate) -> list[dict[str, Any]]:
        shares = _shares(candidate, applied, [results.labels[each] for each in test_rows])
        return [
            {"name": name, "severity": severity}
            | {key: float(by_shift[position]) for key, by_shift in shares.items()}
            | {"level": describe_level(name, severity, encoding) if severity else ""}
            for position, (name, severity, _) in enumerate(shifts)
        ]

    record = {
        "shifts": figures(choice.winner),
        "runners_up": [each.as_json() | {"shifts": figures(each)} for each in candidates[1:]],
        "rows": len(rows),
        **about_choice(choice, seeds),
    }
    results.folder.write_check("stress", record)
    return record


def _shares(candidate: Candidate, applied: Applied, labels_by_seed: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Each `[shifts]`, a mean over seeds. With several findings, each known one of each row counts."""
    by_seed = []
    for outputs, guard, labels in zip(
        applied.outputs[candidate.config.id], applied.unfamiliar, labels_by_seed, strict=True
    ):
        decision = candidate.rule(outputs)
        predicted, uncertain = (each.reshape(-1, *labels.shape) for each in (decision.prediction, decision.uncertain))
        wrong = candidate.evaluation.sweep.manifest.target.is_wrong(predicted, labels)
        unfamiliar = guard.reshape(-1, len(labels)).repeat(labels[0].size, 1).reshape(wrong.shape)
        wrong, uncertain, unfamiliar = (each[:, labels != UNKNOWN] for each in (wrong, uncertain, unfamiliar))
        by_seed.append(
            {
                "accuracy": ~wrong,
                "referred": uncertain | unfamiliar,
                "missed": wrong & ~uncertain & ~unfamiliar,
                "unfamiliar": unfamiliar,
                "referred_without_guard": uncertain,
                "missed_without_guard": wrong & ~uncertain,
            }
        )
    return {key: np.mean([flags[key].mean(1) for flags in by_seed], 0) for key in by_seed[0]}


def _image_files(results: Results, rows: np.ndarray, moved_to: Path | None) -> list[Path]:
    from uqtrain.images import list_images

    data = results.spec.data.model_copy(update={"images": moved_to} if moved_to else {})
    if data.images is None or not data.images.exists():
        where = "the sweep was given only their features" if data.images is None else f"{data.images} is not here"
        raise InputError(
            f"A stress test needs the images, and {where}. Name their folder or labels file with --images."
        )
    listing = list_images(image_source(data, results.spec.task))
    paths, ids = (
        dict(zip(listing.ids.tolist(), listing.paths, strict=True)),
        results.folder.read_rows()[0][rows].tolist(),
    )
    if absent := [name for name in ids if name not in paths]:
        raise InputError(f"{data.images} lacks {len(absent)} of the sweep's test images: {a_few(absent)}.")
    return [paths[name] for name in ids]

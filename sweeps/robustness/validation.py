"""The frozen choice on another source's data."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sweeps.definition.pretraining import leak_warnings, public_sets
from sweeps.display import Display
from sweeps.evaluation.estimates import estimates, paired_differences
from sweeps.evaluation.results import ALL, Results
from sweeps.evaluation.risks import risk_views, risks_of
from sweeps.replay import RowSets, stored_problem
from sweeps.report.risks import OF_A_RISK
from sweeps.report.site_texts import site_text
from sweeps.representations import encoder_of, guard_backbone, new_images_in, weights_of
from sweeps.robustness.frozen import about_choice, about_model, seeds_to_use, session_for
from sweeps.robustness.prevalence import majority, prevalence
from sweeps.scheduling.applying import Applied, apply
from sweeps.scheduling.preparation import extracting
from sweeps.selection.baselines import as_json, compared_metrics
from sweeps.selection.candidates import Candidate
from sweeps.selection.caveats import backbones_of
from sweeps.selection.checks import Check, store
from sweeps.selection.choice import Choice
from sweeps.selection.transfer import Transfer
from uqtrain.data.splits import Role
from uqtrain.errors import InputError, a_few, counted, option
from uqtrain.learner import Representation
from uqtrain.metrics import METRICS, Counts, Predictions
from uqtrain.metrics.definitions import newest_last
from uqtrain.metrics.intervals import interval_estimates, metric_values, share_estimate
from uqtrain.metrics.variance import Design
from uqtrain.outputs import Outputs
from uqtrain.outside import OutsideData, read_outside
from uqtrain.uncertainty.shift import compare_batch, find_overlap

USUAL_SEEDS = 30
_LONGEST_NAME = 60


def validate(
    results: Results,
    choice: Choice,
    source: Path | pd.DataFrame,
    display: Display,
    *,
    name: str | None,
    seeds: int | None,
    labelled: bool,
    address: str | None,
) -> dict[str, Any]:
    """What `validate --json` prints. It is stored under its name, for the model that it judged."""
    name, winner = _name(name, source), choice.winner
    baselines = [each for each in choice.baselines if each.config is not winner.config]
    is_final = seeds is None and results.manifest.design.default_seed is None
    seeds = seeds_to_use(results, [winner, *baselines], seeds, USUAL_SEEDS)
    backbone = guard_backbone(results, winner.config)
    problem, encoder = stored_problem(results, [0], backbone), encoder_of(results, backbone)
    with session_for(results, [winner, *baselines], seeds, address, display) as session:
        display.step("Reading the data")
        options = results.spec.data.options() | {"weights": weights_of(results, backbone)}
        data = read_outside(
            source,
            results.classes,
            encoder,
            problem.features.shape[1],
            options,
            labelled=labelled,
            multilabel=problem.task.is_multilabel,
            **extracting(session),
        )

        def rows_in(representation: Representation) -> RowSets:
            if representation == Representation(backbone):
                return RowSets(data.features)
            if not data.paths:
                raise InputError(
                    "These models are fine-tuned or have several backbones, so they take images and not features."
                )
            return RowSets(new_images_in(representation, results, data.paths, data.features, **extracting(session)))

        applied = apply(
            session, results, [each.config for each in (winner, *baselines)], seeds, rows_in, as_final=is_final
        )

    familiar = problem.splits[0].rows(Role.TRAIN, Role.TEMPERATURE, Role.VALIDATION)
    batch = compare_batch(
        problem.features[familiar],
        data.features,
        encoder,
        training_groups=results.groups[familiar],
        batch_groups=data.groups,
    )
    shared = data.ids[find_overlap(problem.features, data.features, encoder) >= 0].tolist()
    overlap_note = (
        f"{counted(len(shared), 'row')} of these {'is' if len(shared) == 1 else 'are'} also in the sweep's data "
        f"({a_few(shared)}), which flatters the figures."
    )
    metrics = compared_metrics(choice)
    findings = winner.evaluation.class_views if winner.findings else []
    backbones = {name for each in (winner, *baselines) for name in backbones_of(results, each.config)}
    leaks = leak_warnings(backbones, public_sets(map(str, data.paths or data.ids))) if backbones else {}
    record = {
        "name": name,
        "rows": len(data.features),
        "batch_differs": batch.differs,
        "metrics": _figures(winner, applied, data),
        "internal": as_json(estimates(winner, "test")),
        "baselines": [_baseline(each, winner, applied, data, metrics) for each in baselines],
        "findings": {view: _figures(winner, applied, data, view) for view in findings},
        "patients": batch.patients,
        "labelled": data.labels is not None,
        "batch": {
            "p_value": batch.p_value,
            "summary": batch.summary,
            "columns": [d._asdict() for d in batch.differences],
        },
        "overlap": len(shared),
        "notes": [*data.notes, *([overlap_note] if shared else [])],
        "warnings": list(leaks.values()),  # Unlike the notes they name no case, so every report shows them.
        **about_choice(choice, seeds, is_final=is_final),
        "risks": [] if data.labels is None else [_risks(winner, applied, data, view) for view in risk_views(winner)],
        "majority": majority(results, data.labels),
    }
    transfer = Transfer(Check(record, record, is_current=True), choice.criteria.aimed_rates)
    record |= {"outcome": transfer.outcome, "summary": site_text(transfer)}
    where = str(source.absolute()) if isinstance(source, Path) else None
    store(results, f"outside/{name}", record | {"data": _digest(data), "source": where})
    return record


def _digest(data: OutsideData) -> str:
    """Return what tells the same cases under another name. Images go by their files, as their features vary."""
    cases = "\n".join(str(path.resolve()) for path in data.paths).encode() or data.features.tobytes()
    return hashlib.sha256(cases).hexdigest()[:16]


def _name(given: str | None, source: Path | pd.DataFrame) -> str:
    """It names a file and MLflow's keys."""
    if given is None:
        path = source.resolve() if isinstance(source, Path) else Path("outside")
        stem = path.parent.name if path.stem.lower() == "labels" else path.stem
        return re.sub(r"[^\w-]+", "-", stem).strip("-")[:_LONGEST_NAME] or "outside"
    if not re.fullmatch(rf"\w([\w -]{{0,{_LONGEST_NAME - 2}}}\w)?", given):
        raise InputError(
            f"{option('name')} {given!r}: use up to {_LONGEST_NAME} letters, digits, spaces, _ and - only."
        )
    return given


def _predictions(candidate: Candidate, applied: Applied, data: OutsideData, view: str = ALL) -> Predictions:
    """Without labels they are all taken as 0, and only what needs none may be read."""
    by_seed, own = applied.outputs[candidate.config.id], candidate.evaluation.sweep.labels
    aleatoric = [each.aleatoric for each in by_seed if each.aleatoric is not None]
    raw = np.array([each.raw_probabilities for each in by_seed])
    outputs = Outputs(raw, np.array(aleatoric) if len(aleatoric) == len(by_seed) else None)
    labels = np.zeros((len(data.features), *own.shape[1:]), np.int64) if data.labels is None else data.labels
    return candidate.judge(outputs, labels[None].repeat(len(by_seed), 0), view)


def _design(data: OutsideData) -> Design:
    return Design(np.arange(len(data.features)) if data.groups is None else data.groups)


def _figures(candidate: Candidate, applied: Applied, data: OutsideData, view: str = ALL) -> dict[str, Any]:
    """The metrics judge the model's own flags, as the sweep's do. The shares after them count the guard's too."""
    predictions, design = _predictions(candidate, applied, data, view), _design(data)
    metrics = ["coverage"] if data.labels is None else list(METRICS)
    found = interval_estimates(predictions, design, metric_values(predictions, metrics))
    found["unfamiliar"] = share_estimate(np.array(applied.unfamiliar), design)

    # Several findings lie side by side here, each a decision of its own.
    cells = Counts(*np.concatenate([part.cells for part in predictions.parts], 2).astype(bool))
    unfamiliar = np.tile(applied.unfamiliar, len(predictions.parts))
    decisions, is_known = Design(np.tile(design.groups, len(predictions.parts))), np.any(cells, 0)
    if is_known.any():
        found["referred"] = share_estimate(cells.tu | cells.fu | unfamiliar, decisions, is_known)
    if is_known.any() and data.labels is not None:
        found["missed_with_guard"] = share_estimate(cells.fc & ~unfamiliar, decisions, is_known)
    return as_json({name: found[name] for name in newest_last(found)})


def _risks(winner: Candidate, applied: Applied, data: OutsideData, view: str) -> dict[str, Any]:
    """Return how common one class or finding is, how true its risks are, and their curves."""
    predictions, design = _predictions(winner, applied, data, view), _design(data)
    curves = risks_of(winner, view, predictions, design)
    return {
        "name": curves.name,
        "prevalence": prevalence(winner.evaluation.sweep, risk_views(winner)[view], predictions, design),
        "metrics": as_json(interval_estimates(predictions, design, metric_values(predictions, OF_A_RISK))),
    } | curves._asdict()


def _baseline(
    baseline: Candidate, winner: Candidate, applied: Applied, data: OutsideData, metrics: Sequence[str]
) -> dict[str, Any]:
    """Its `difference` is the winner's figure less its own, on the outside data."""
    sides = (_predictions(each, applied, data) for each in (winner, baseline))
    leads = {} if data.labels is None else paired_differences(next(sides), next(sides), _design(data), metrics)
    return {
        "method": baseline.config.params["method"],
        **about_model(baseline),
        "metrics": _figures(baseline, applied, data),
        "internal": as_json(estimates(baseline, "test")),
        "difference": {name: asdict(each.difference) for name, each in leads.items()},
    }

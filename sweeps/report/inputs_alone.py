"""What the images and the columns beside them each tell alone, which shows a shortcut such as the view."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sweeps.evaluation.estimates import design_of, paired_differences
from sweeps.evaluation.results import ALL, Setup
from sweeps.replay import stored_problem
from sweeps.report.formats import Table, cell_text
from sweeps.representations import encoder_of, guard_backbone
from uqtrain.data import UNKNOWN
from uqtrain.data.layout import Layout
from uqtrain.data.splits import Role
from uqtrain.metrics import METRICS, Predictions
from uqtrain.metrics.intervals import interval_estimates, metric_values
from uqtrain.metrics.statistics import Estimate
from uqtrain.outputs import Outputs
from uqtrain.problem import Problem

_IMAGES, _COLUMNS, _BOTH = "The images alone", "The columns alone", "Both"
_PENALTIES = np.logspace(0, 6, 13)
_MAX_TRAINING_ROWS, _MAX_LISTED, _MAX_TOLD = 5000, 8, 3


class InputsAlone(NamedTuple):
    table: Table
    sentence: str


def inputs_alone(winner: Setup) -> InputsAlone | None:
    """Return the AUROC from each part of the input, or None unless the sweep has images with columns.

    One linear model is fitted to each, on the first repeat's splits and with the winner's backbone. Training the
    winner again would cost a sweep, and its settings were chosen to suit both parts together.
    """
    sweep = winner.evaluation.sweep
    if not (width := sweep.manifest.encoder.column_features):
        return None
    backbone, seeds = guard_backbone(sweep, winner.config), min(sweep.manifest.design.folds, winner.evaluation.seeds)
    problem = stored_problem(sweep, range(seeds), backbone)
    layout, features = Layout.of(encoder_of(sweep, backbone).columns, width), np.arange(problem.inputs)
    singly = {f"“{name}” alone": np.flatnonzero(layout.owners == n) for n, name in enumerate(layout.names)}
    inputs = {_BOTH: features, _IMAGES: features[width:], _COLUMNS: features[:width]}
    inputs |= singly if len(singly) > 1 else {}

    # The winner lends its rows and labels. Its cuts and recalibrations are not those of these models.
    evaluation = replace(winner.evaluation.first(seeds), cut=None, cuts=(), recalibrations=())
    own = Setup(evaluation, winner.position)
    rows, template, design = evaluation.rows("test"), own.predictions("test"), design_of(own, "test")
    scores = _held_out_scores(problem, inputs, Role[sweep.manifest.design.rows_behind("test").upper()], len(rows))

    def judged(name: str, view: str = ALL) -> Predictions:
        found = np.take_along_axis(scores[name], rows[..., None], axis=1)
        risks = found if problem.task.is_multilabel else found / found.sum(axis=-1, keepdims=True)
        predictions = evaluation.judge(Outputs(risks), sweep.labels[rows], template.weights, view)
        return replace(predictions, thresholds=template.thresholds, score=None)

    def auroc(predictions: Predictions) -> Estimate:
        return interval_estimates(predictions, design, metric_values(predictions, ["auroc"]))["auroc"]

    def mean_auroc(name: str) -> float:
        return float(np.nan_to_num(METRICS["auroc"](judged(name))).mean())

    strongest = sorted(inputs.keys() & singly.keys(), key=lambda name: (-mean_auroc(name), name))[:_MAX_LISTED]
    alone = {name: judged(name) for name in [_IMAGES, _COLUMNS, *strongest, _BOTH]}
    aurocs = {name: auroc(predictions) for name, predictions in alone.items()}
    gains = {
        name: paired_differences(alone[_BOTH], predictions, design, ["auroc"])["auroc"].difference
        for name, predictions in alone.items()
        if name != _BOTH
    }
    table = Table(
        "What each part of the input tells",
        "Held-out rows, with 95% intervals. Each figure is of a linear model (ridge regression, on at most "
        f"{_MAX_TRAINING_ROWS:,} training rows), and not of the winner.",
        [{"input": name, "AUROC": aurocs[name], "both minus it": gains.get(name)} for name in alone],
    )

    def by_itself(name: str) -> str:
        text = f"{name if strongest else next(iter(singly))} gives {cell_text(aurocs[name])}"
        if not problem.task.is_multilabel:
            return text
        by_finding = {view: auroc(judged(name, view)) for view in evaluation.class_views}
        clearest = max(by_finding, key=lambda view: np.nan_to_num(by_finding[view].low))
        return f"{text}, and {cell_text(by_finding[clearest])} for {clearest}"

    sentences = [_gain("columns", "images", gains[_IMAGES]), _gain("images", "columns", gains[_COLUMNS])]
    if telling := [name for name in strongest or [_COLUMNS] if aurocs[name].low > 0.5][:_MAX_TOLD]:
        sentences.append(
            f"{'; '.join(map(by_itself, telling))}. A column that tells how or why an image was taken is a shortcut. "
            "The images may show the same, so check the figures within its subgroups."
        )
    return InputsAlone(table, " ".join(sentences))


def _held_out_scores(
    problem: Problem, inputs: dict[str, np.ndarray], role: Role, repeats: int
) -> dict[str, np.ndarray]:
    """Return `[repeats, rows, classes]` for each set of preprocessed features. The folds of one repeat are pooled."""
    from sklearn.linear_model import RidgeCV

    task = problem.task
    targets = task.indicators(problem.labels)[:, : task.n_classes].astype(np.float64)
    is_known = np.broadcast_to((problem.labels != UNKNOWN).reshape(len(targets), -1), targets.shape)
    scores = {name: np.full((repeats, *targets.shape), 0.5) for name in inputs}
    for seed, split in problem.splits.items():
        training, held_out = split.training_rows(without_temperature_rows=False), split.rows(role)
        training = training[:: -(-len(training) // _MAX_TRAINING_ROWS)]
        # Less the prevalence, an unknown label is 0.
        known = is_known[training]
        excess = known * (targets[training] - targets[training].sum(axis=0) / np.maximum(1, known.sum(axis=0)))
        given, new = (split.preprocessor.transform(problem.features[each]) for each in (training, held_out))
        for name, features in inputs.items():
            ridge = RidgeCV(_PENALTIES, gcv_mode="svd").fit(given[:, features].astype(np.float64), excess)
            usual, found = (ridge.predict(each[:, features]).astype(np.float32) for each in (given, new))
            scores[name][seed % repeats, held_out] = _quantiles(found, usual)
    return scores


def _quantiles(scores: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Return each score's place among the training rows', for each class, so that folds can be pooled.

    A fold that holds many of the ill gets lower scores, since the others hold fewer. Where a column has only a few
    values that would decide every tie, and the wrong way.
    """
    places = [
        np.searchsorted(ordered, own, "left") + np.searchsorted(ordered, own, "right")
        for ordered, own in zip(np.sort(usual, axis=0).T, scores.T, strict=True)
    ]
    return (np.column_stack(places) + 1) / (2 * len(usual) + 2)


def _gain(added: str, base: str, gain: Estimate) -> str:
    if gain.low > 0:
        return f"The {added} add {cell_text(gain)} to the AUROC of the {base} alone."
    return f"The {added} are not shown to add to the {base}: the AUROC changes by {cell_text(gain)}."

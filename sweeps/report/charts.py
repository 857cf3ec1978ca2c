"""Charts of one configuration at its threshold. Counts and densities pool the seeds."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from sweeps.evaluation.results import Setup, SplitName
from sweeps.report.drawing import BLUE, GREY, ORANGE, PALETTE, chart, new_axes, wrapped
from sweeps.report.formats import exact_text
from sweeps.report.vocabulary import unit_of
from uqtrain.metrics import METRICS, Counts, Predictions
from uqtrain.metrics.predictions import in_batches, ratio
from uqtrain.metrics.statistics import defined_mean

_FEW_CLASSES, _MAX_NAMED_CLASSES = 4, 40
_COVERAGES = np.linspace(0.02, 1, 50)
_GOOD_TO_BAD = ["#d6e8f5", "#fdf0d5", "#f6c9b0"]  # Right, a needless referral, a missed error.


@chart
def uncertainty_confusion(setup: Setup, split: SplitName) -> Figure:
    tc, tu, fc, fu = (setup.values(cell, split).mean() for cell in Counts._fields)
    cells, names = np.array([[tc, fc], [fu, tu]]), [["right (TC)", "missed (FC)"], ["needless (FU)", "caught (TU)"]]
    figure, axes = new_axes(f"Uncertainty confusion matrix, {split}", grid=False, left=0.19)
    axes.imshow(np.array([[0, 1], [0.5, 0]]), cmap=ListedColormap(_GOOD_TO_BAD), aspect="auto")
    for (row, column), rows in np.ndenumerate(cells):
        text = f"{names[row][column]}\n{rows:,.1f}\n{1000 * rows / cells.sum():.1f} per 1,000"
        axes.text(column, row, text, ha="center", va="center", size=11)
    axes.set_xticks([0, 1], ["correct", "incorrect"])
    axes.set_yticks([0, 1], ["certain:\nkept", "uncertain:\nreferred"])
    unit = unit_of(setup.evaluation.sweep, split)
    at_its_own = f"mean rows in a {unit}, under the chosen rule"
    axes.set_xlabel(f"all findings of all rows, mean in a {unit}" if np.isnan(setup.threshold) else at_its_own)
    return figure


@chart
def confusion(setup: Setup, split: SplitName) -> Figure:
    """Of many classes it is a larger figure, whose columns go by the numbers of its rows."""
    cells, classes = setup.predictions(split).confusion.mean(0), setup.evaluation.sweep.classes
    shares, size = np.nan_to_num(ratio(cells, cells.sum(1, keepdims=True))), len(classes)
    figure, axes = new_axes(f"Confusion matrix, {split}", grid=False, fitted=True)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set_ylabel("true class")
    if size > _MAX_NAMED_CLASSES:
        axes.set_xlabel("predicted class, numbered from 0 in the order of the data")
        return figure
    if size <= _FEW_CLASSES and max(map(len, classes)) <= 24:
        texts = np.vectorize("{:,.1f}".format)(cells)
        axes.set_xticks(range(size), [wrapped(name, 40 // size) for name in classes])
        axes.set_yticks(range(size), [wrapped(name, 12) for name in classes])
        axes.set_xlabel(f"predicted class (mean rows in a {unit_of(setup.evaluation.sweep, split)})")
    else:
        texts = np.where(shares >= 0.005, np.vectorize("{:.0f}".format)(100 * shares), np.where(shares > 0, "<1", ""))
        names = [wrapped(f"{name} [{number}]", 46) for number, name in enumerate(classes, 1)]
        row_inches = 0.15 * (2 + max(name.count("\n") for name in names))
        figure.set_size_inches(max(6.5, 3.8 + 0.4 * size), max(3.5, 1 + row_inches * size))
        axes.set_xticks(range(size), [f"[{number}]" for number in range(1, size + 1)])
        axes.set_yticks(range(size), names)
        axes.set_xlabel("predicted class, by its number (% of the true class's rows)")
    for (row, column), text in np.ndenumerate(texts):
        if text:
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, str(text), ha="center", va="center", color=colour, size=10, in_layout=False)
    return figure


@chart
def entropy_densities(setup: Setup, split: SplitName) -> Figure:
    edges = np.linspace(*_score_range(setup, split), 26)
    figure, axes = new_axes(f"Uncertainty of predictions, {split}", legend_below=True)
    histograms, totals = np.zeros((2, len(edges) - 1)), np.zeros(2)
    for _, batch in setup.evaluation.predictions(split).batches():
        for kind, is_of_kind in enumerate([~batch.wrong, batch.wrong]):
            scores = batch.uncertainty[is_of_kind & (batch.weights > 0)].clip(*edges[[0, -1]])
            histograms[kind] += np.histogram(scores, edges)[0]
            totals[kind] += scores.sum()
    for name, colour, counts, total in zip(("correct", "incorrect"), (BLUE, ORANGE), histograms, totals, strict=True):
        if rows := counts.sum():
            label = f"{name}, pooled mean {total / rows:.2f}"
            axes.stairs(counts / rows / np.diff(edges), edges, fill=True, color=colour, alpha=0.5, label=label)
            axes.axvline(total / rows, color=colour, linewidth=1)
    _mark_threshold(axes, setup)
    axes.set(xlabel=_score_label(setup), ylabel="density", xlim=edges[[0, -1]])
    figure.legend(loc="lower center", ncols=2)
    return figure


@chart
def against_threshold(setup: Setup, split: SplitName) -> Figure:
    figure, axes = new_axes(f"Against the threshold, {split}", legend_below=True)
    # A grid of its own, since a sweep may have a single threshold.
    grid = np.union1d(
        np.linspace(*_score_range(setup, split), 51), [*setup.evaluation.for_tables().thresholds, setup.threshold]
    )
    predictions = replace(setup.evaluation.predictions(split), thresholds=grid)
    for metric, colour in zip(("uacc", "usen", "uspe", "upre"), PALETTE, strict=False):
        axes.plot(grid, defined_mean(METRICS[metric](predictions)), color=colour, label=METRICS[metric].title)
    accuracy = setup.values("accuracy", split).mean()
    axes.axhline(accuracy, color=GREY, linestyle=":", label="UAcc flagging nothing")
    _mark_threshold(axes, setup)
    axes.set(xlabel=f"threshold on {_score_label(setup)}", ylim=(0, 1.02))
    figure.legend(loc="lower center", ncols=3)
    return figure


@chart
def risk_coverage(setup: Setup, split: SplitName) -> Figure:
    figure, axes = new_axes(f"Errors against the share answered, {split}")
    label = f"mean, and 90% of {unit_of(setup.evaluation.sweep, split)}s"
    _line_with_band(axes, _COVERAGES, _risks(setup.evaluation.predictions(split)), BLUE, label)
    tc, tu, fc, fu = (count[setup.position] for count in setup.evaluation.counts(split).pooled())
    axes.plot((tc + fc) / (tc + tu + fc + fu), ratio(fc, tc + fc), "o", color=ORANGE, label="at the threshold")
    axes.set(xlabel="share of rows answered", ylabel="error rate among those", xlim=(0, 1))
    axes.set_ylim(bottom=0)
    axes.legend(loc="upper left")
    return figure


@chart
def reliability(setup: Setup, split: SplitName) -> Figure:
    predictions = setup.predictions(split)
    rows, stated, right = (tally.sum(0) for tally in _by_confidence(predictions))
    figure, axes = new_axes(f"Reliability, {split}")
    axes.plot([1 / predictions.n_classes, 1], [1 / predictions.n_classes, 1], ":", color=GREY, label="calibrated")
    points = ratio(stated, rows), ratio(right, rows)
    axes.plot(*(each[rows >= len(predictions.weights) / 2] for each in points), color=BLUE)  # Not the strays.
    axes.scatter(*points, 12 + 200 * rows / rows.sum(), BLUE, label="15 bins, sized by their rows")
    axes.set(xlabel="confidence", ylabel="accuracy")
    axes.legend(loc="lower right", markerscale=0.5)
    return figure


@chart
def loss_curves(setup: Setup, _: SplitName) -> Figure:
    figure, axes = new_axes("Loss in training: mean, and 90% of seeds")
    labels = {"training": "training, with noise", "validation": "validation, without"}
    for (name, curves), colour in zip(setup.evaluation.loss_curves().items(), (BLUE, ORANGE), strict=True):
        _line_with_band(axes, np.arange(1, curves.shape[1] + 1), curves, colour, labels[name])
    axes.set(xlabel="epoch", ylabel="cross-entropy of a network")
    axes.locator_params("x", integer=True)
    axes.set_ylim(bottom=0)
    axes.legend()
    return figure


@in_batches
def _risks(predictions: Predictions) -> np.ndarray:
    """`[seeds, coverages]`: the error rate among the rows that are kept."""
    correct, wrong = (np.pad(tally, [(0, 0), (1, 0)]).cumsum(1) for tally in predictions.by_score)
    kept = _COVERAGES * predictions.size[:, None]
    return np.array([np.interp(*own) for own in zip(kept, correct + wrong, wrong, strict=True)]) / kept


@in_batches
def _by_confidence(predictions: Predictions) -> tuple[np.ndarray, ...]:
    """`[seeds, bins]`: the rows, their summed confidence, and those that are right."""
    bins, size = predictions.confidence_bins, predictions.calibration_bins
    return tuple(predictions.tally(bins, size, values) for values in (None, *predictions.top_class))


def _score_range(setup: Setup, split: SplitName) -> tuple[float, float]:
    predictions, score = setup.evaluation.predictions(split), setup.rule.score
    if score.greatest and score.fills_its_range:
        return 0, score.greatest(predictions.n_classes)
    low, high = np.quantile(predictions.uncertainty[predictions.weights > 0], [0, 0.998])
    low, high = min(low, setup.threshold), max(high, setup.threshold)
    return low, high + (0.05 * (high - low) or 1)


def _score_label(setup: Setup) -> str:
    rule = setup.rule
    return rule.score.title + (", from the cut" if rule.cut and not rule.score.needs_members else "")


def _line_with_band(axes: Axes, x: np.ndarray, by_seed: np.ndarray, colour: str, label: str) -> None:
    axes.plot(x, by_seed.mean(0), color=colour, label=label, marker="." if len(x) == 1 else "")
    axes.fill_between(x, *np.quantile(by_seed, [0.05, 0.95], axis=0), color=colour, alpha=0.2, linewidth=0)


def _mark_threshold(axes: Axes, setup: Setup) -> None:
    threshold = setup.threshold
    axes.axvline(threshold, color="black", linestyle="--", linewidth=1, label=f"threshold {exact_text(threshold)}")

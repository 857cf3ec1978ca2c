"""The charts and the table that a leading run holds as artifacts."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from sweeps.evaluation.results import Evaluation, Setup, SplitName
from sweeps.evaluation.tables import summary_table
from sweeps.report.drawing import rendered
from sweeps.report.model_charts import CHARTS
from sweeps.report.vocabulary import vocabulary_of
from sweeps.tracking.matrix import MATRIX_FILE
from uqtrain.data.spreadsheets import write_csv

CHART_FILES, SUMMARY_FILE = {f"{name}.png" for name in CHARTS} - {MATRIX_FILE}, "summary.csv"
_MAX_ROWS = 600  # Of about 1 kB each. MLflow's page loads the whole file to show it.


def write_charts(setup: Setup, folder: Path) -> None:
    for name in vocabulary_of(setup.evaluation.sweep).tracked_charts:
        (folder / f"{name}.png").write_bytes(rendered(CHARTS[name][0](setup, "validation"), "png"))


def write_summary(setup: Setup, folder: Path, *, with_test: bool) -> None:
    splits: list[SplitName] = ["validation", "test"] if with_test else ["validation"]
    most = _MAX_ROWS // (len(splits) * len(setup.evaluation.views))
    write_csv([summary_table(_at_few_thresholds(setup, most), splits)], folder / SUMMARY_FILE)


def _at_few_thresholds(setup: Setup, most: int) -> Evaluation:
    """Its own, if it has just one, and an even spread of those for tables."""
    evaluation = setup.evaluation.for_tables()
    own = [] if np.isnan(setup.threshold) else [setup.threshold]
    others = np.setdiff1d(evaluation.thresholds, own)
    count = min(len(others), max(most, 1) - len(own))
    spread = others[np.linspace(0, len(others) - 1, count).round().astype(int)]
    thresholds = np.union1d(spread, own)
    is_as_it_is = np.array_equal(thresholds, evaluation.thresholds)  # Its metrics are then known.
    return evaluation if is_as_it_is else replace(evaluation, thresholds=thresholds)

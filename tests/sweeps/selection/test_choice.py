"""The rules of the choice, on stored predictions whose figures are known by construction."""

import numpy as np
import pytest

from sweeps.api import StoredSweep
from sweeps.report.brief import Brief
from tests.support import run_here
from uqtrain.data.dataset import Dataset
from uqtrain.fitting import Outcome
from uqtrain.outputs import Outputs

DATASET = Dataset.from_arrays(np.random.default_rng(0).normal(size=(1000, 1)), np.arange(1000) % 2)
SURE, DOUBTFUL = 0.99, 0.6


def sweep_of(tmp_path, **cells):
    """For each label, how many of 100 rows are TC, TU, FC and FU at threshold 0.5. Later labels cost more."""
    by_epochs = dict(enumerate(cells.values(), 1))

    def train(problem, settings, seeds):
        right = np.repeat([True, False, False, True], by_epochs[settings.epochs])
        confidence = np.repeat([SURE, DOUBTFUL, SURE, DOUBTFUL], by_epochs[settings.epochs])
        outcomes = {}
        for seed in seeds:
            fold = problem.splits[seed]
            rows = fold.predicted_rows[fold.roles[fold.predicted_rows].argsort(kind="stable")]
            of_label = np.tile(np.where(right, confidence, 1 - confidence), 2)
            second = np.where(problem.labels[rows] == 1, of_label, 1 - of_label)
            outcomes[seed] = Outcome(rows, fold.roles[rows], Outputs(np.stack([1 - second, second], 1)))
        return outcomes

    keys = {"name": "s", "seeds": 5, "split": {"validation": 0.1, "test": 0.1}, "thresholds": [0.01, 0.5, 0.99]}
    keys |= {
        "space": [{"label": label, "epochs": n} for n, label in enumerate(cells, 1)],
        "search": {"sampler": "grid"},
    }
    return StoredSweep(run_here(keys, tmp_path, DATASET, train=train))


def test_the_best_uacc_among_those_that_catch_half_the_errors_wins(tmp_path):
    sweep = sweep_of(tmp_path, silent=(90, 1, 9, 0), useful=(80, 6, 4, 10))
    best = sweep.best()
    assert (best["label"], best["threshold"], best["meets_requirements"]) == ("useful", 0.5, True)
    assert best["validation"]["uacc"]["mean"] == pytest.approx(0.86)
    assert best["flag_nothing"]["test"] == pytest.approx(0.9)
    assert sweep.best(require=[])["label"] == "silent"
    assert sweep.best(require="usen>=0.9")["threshold"] == 0.01
    assert sweep.best(by="ece")["test"]["ece"]["mean"] == min(sweep.results()["ece"])


def test_always_wrong_and_always_uncertain_does_not_win(tmp_path):
    assert sweep_of(tmp_path, useless=(0, 100, 0, 0), useful=(80, 6, 4, 10)).best()["label"] == "useful"


def test_without_errors_the_requirement_is_met_and_usen_is_undefined(tmp_path):
    best = sweep_of(tmp_path, perfect=(100, 0, 0, 0)).best()
    assert best["meets_requirements"]
    assert np.isnan(best["test"]["usen"]["mean"])
    assert best["test"]["usen"]["seeds"] == 0
    assert best["test"]["accuracy"]["low"] == pytest.approx(0.025 ** (1 / 100))


def test_one_missed_error_does_not_prove_that_all_are_missed(tmp_path):
    usen = sweep_of(tmp_path, one=(99, 0, 1, 0)).best(require=[])["test"]["usen"]
    assert (usen["mean"], usen["low"], usen["high"]) == pytest.approx((0, 0, 0.975))


def test_if_nothing_qualifies_the_nearest_is_shown(tmp_path):
    sweep = sweep_of(tmp_path, far=(90, 1, 9, 0), near=(88, 7, 3, 2))
    best = (verdict := sweep._verdict(require=["usen>=0.8", "coverage>=0.9"])).as_json()
    assert (best["label"], best["meets_requirements"]) == ("near", False)
    assert Brief.of(verdict).headline.startswith("Nothing meets the requirements")


def test_ties_are_within_the_margin_and_the_cheapest_is_named(tmp_path):
    best = sweep_of(tmp_path, worse=(79, 6, 4, 11), cheap=(80, 6, 4, 10), dear=(80, 6, 4, 10)).best()
    assert (best["cheapest"]["label"], [row["label"] for row in best["tied"]]) == ("cheap", ["dear"])


def test_several_objectives_give_the_front(tmp_path):
    sweep = sweep_of(tmp_path, a=(85, 5, 5, 5), b=(70, 9, 1, 20), beaten=(69, 8, 2, 21))
    front = sweep.best(by=["uacc", "usen"])["pareto_front"]
    assert [(row["label"], row["threshold"]) for row in front] == [("a", 0.5), ("b", 0.5), ("a", 0.01)]


def test_a_paired_comparison(tmp_path):
    found = sweep_of(tmp_path, a=(90, 5, 5, 0), b=(60, 5, 5, 30)).compare("a", "b")["test"]
    assert found["uacc"]["difference"]["mean"] == pytest.approx(0.3)
    assert 0.19 < found["uacc"]["difference"]["low"] < 0.23  # 0.3 - 1.96 * sqrt(0.3 * 0.7 / 100) is 0.21.
    assert found["uacc"]["p_value"] < found["uacc"]["p_holm"] < 0.01
    assert (found["uacc"]["probability_of_improvement"], found["accuracy"]["probability_of_improvement"]) == (1, 0.5)

"""The calibration curve, the decision curve and the risks by outcome."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import confusion_matrix

import sweeps
from sweeps.evaluation.results import ALL, Results
from sweeps.evaluation.risks import risks_of, risks_on_test
from sweeps.report import risk_charts
from sweeps.report.drawing import rendered
from sweeps.report.risks import RisksOnTest, outside_charts
from sweeps.report.robustness_tables import outside_remarks, outside_tables
from sweeps.selection.choice import choose
from tests.support import ROOT
from uqtrain.metrics import Predictions
from uqtrain.metrics.variance import Design
from uqtrain.uncertainty.rules import Triage


def net_benefit(truth, acted_on, threshold):
    _, false, _, true = confusion_matrix(truth, acted_on, labels=[False, True], normalize="all").ravel()
    return true - false * threshold / (1 - threshold)


def on_test_rows(sweep, seeds):
    return [sweep.predictions(seed=seed).query("split == 'test'") for seed in range(seeds)]


def curves(setup, risks, labels):
    rows = {"probabilities": np.c_[1 - risks, risks][None], "labels": 1 * labels[None]}
    predictions = Predictions(**rows, weights=np.ones((1, len(risks))), thresholds=np.ones(1))
    return risks_of(setup, ALL, predictions, Design(np.arange(len(risks))))


def test_the_decision_curve_is_the_mean_net_benefit_of_the_seeds(clinic):
    table = RisksOnTest(choose(clinic).winner).tables()["decision_curve"].frame()
    assert list(table) == ["threshold", "model", "all", "none"]
    by_seed = [(each["label"] == "ill", each["p_ill"]) for each in on_test_rows(sweeps.load(clinic.folder.path), 5)]
    for threshold, model, everyone, none in table[::14].itertuples(index=False):
        expected = [[net_benefit(ill, risks >= least, threshold) for least in (threshold, 0)] for ill, risks in by_seed]
        assert [model, everyone, none] == pytest.approx([*np.mean(expected, 0), 0])


def test_each_finding_has_its_own_curves_from_the_rows_in_which_it_is_known(with_findings):
    risks = RisksOnTest(winner := choose(Results.open(with_findings.folder)).winner)
    table = risks.tables()["decision_curve"].frame()
    assert list(table) == ["threshold", "model", "all", "none", "finding"]
    known = [each.dropna(subset="label_effusion") for each in on_test_rows(with_findings, 3)]
    expected = [net_benefit(each["label_effusion"].astype(bool), each["p_effusion"] >= 0.3, 0.3) for each in known]
    assert table.query("finding == 'effusion' and threshold == 0.3")["model"].item() == pytest.approx(np.mean(expected))
    assert [axes.get_title("left") for axes in risks.charts()["calibration"].draw().axes] == [
        "effusion",
        "mass (<3 cm)",
    ]
    films = pd.concat(known)
    assert films["p_effusion"].between(*risks_on_test(winner)[0].referred).equals(films["uncertain_effusion"])


@pytest.mark.parametrize(("positive", "shaded"), [(1, (0.05, 0.3)), (0, (0.7, 0.95))])
def test_the_risks_that_a_triage_refers_are_shaded(clinic, positive, shaded):
    triage = replace(choose(clinic).winner.evaluation, score=Triage.score, cut=Triage.between(0.05, 0.3, positive))
    axes = risk_charts.by_outcome(risks_on_test(triage.at(Triage.threshold)), "test").axes[0]
    (band,) = [patch for patch in axes.patches if patch.get_label() == "referred"]
    assert (band.get_x(), band.get_x() + band.get_width()) == pytest.approx(shaded)


def test_the_smooth_curve_follows_a_truth_that_no_slope_describes(clinic):
    def truth(risks):
        return expit(logit(risks) + 0.15 * logit(risks) ** 2 - 0.5)

    rng = np.random.default_rng(0)
    risks = expit(rng.uniform(-3, 3, 20_000))
    found = curves(choose(clinic).winner, risks, labels := rng.random(20_000) < truth(risks))
    np.testing.assert_allclose(found.smooth["observed"], truth(np.array(found.smooth["risk"])), atol=0.025)
    np.testing.assert_allclose(found.groups["observed"], truth(np.array(found.groups["risk"])), atol=0.03)
    assert found.by_outcome["with"] == np.histogram(risks[labels], [*found.by_outcome["edges"][:-1], 1])[0].tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("risks", "labels"),
    [([0, 0, 1, 1], [0, 0, 1, 1]), ([0.3] * 4, [0, 1, 0, 1]), ([0.1, 0.2, 0.3, 0.4], [0] * 4), ([0], [1])],
    ids=["certain", "constant", "no event", "one row"],
)
def test_odd_risks_are_drawn_too(clinic, risks, labels):
    found = curves(choose(clinic).winner, np.array(risks, float), np.array(labels))
    assert (sum(found.by_outcome["with"]), sum(found.by_outcome["without"])) == (sum(labels), labels.count(0))
    assert b"act on the model" in rendered(risk_charts.decision_curve([found], "test"), "svg")


def test_what_the_first_release_validated_is_shown_without_risks():
    record = json.loads((ROOT / "tests/fixtures/format-2/table/outside/again.json").read_text())
    assert outside_tables(record)[0].rows[-1]["metric"] == "Missed, with the guard"
    assert outside_remarks(record)[0] == record["batch"]["summary"]
    assert outside_charts(record) == {}

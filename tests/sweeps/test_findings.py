"""A sweep over several findings a row, from the choice to the exported model."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import sweeps
from tests.support import command, films_with_findings, mlflow_runs, run_here
from uqtrain import Model

DATASET = films_with_findings(1500, [0.4, 0.15, 0.05, 0.005])
FINDINGS = ["effusion", "mass (<3 cm)", "nodule"]
KEYS = {
    "name": "films",
    "task": "multilabel",
    "data": {},
    "seeds": 3,
    "baselines": ["logistic"],
    "search": {"blend": True},
}
KEYS |= {
    "space": {
        "method": ["plain", "mc_dropout"],
        "hidden": [16],
        "dropout": 0.1,
        "passes": 5,
        "learning_rate": 0.01,
        "epochs": 8,
    }
}
KEYS |= {"scores": ["entropy", "mutual_information"]}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return sweeps.load(run_here(KEYS, tmp_path_factory.mktemp("runs"), DATASET).folder.path)


def figures_by_hand(sweep, finding, split):
    """The mean over seeds, of the rows in which the finding is known."""
    by_seed = []
    for seed in range(3):
        rows = sweep.predictions(seed=seed).query("split == @split").dropna(subset=f"label_{finding}")
        truth, called, flagged = (rows[f"{prefix}{finding}"].to_numpy(int) for prefix in ("label_", "", "uncertain_"))
        (tc, fu), (fc, tu) = sk.confusion_matrix(truth != called, flagged == 1, labels=[False, True])
        by_seed.append(
            {"tc": tc, "fu": fu, "fc": fc, "tu": tu}
            | {
                "auroc": sk.roc_auc_score(truth, rows[f"p_{finding}"]),
                "brier": sk.brier_score_loss(truth, rows[f"p_{finding}"]),
            }
            | {"auprc": sk.average_precision_score(truth, rows[f"p_{finding}"]), "f1": sk.f1_score(truth, called)}
            | {"sensitivity": sk.recall_score(truth, called), "specificity": sk.recall_score(1 - truth, 1 - called)}
        )
    return pd.DataFrame(by_seed).mean()


def test_each_findings_figures_are_scikit_learns_and_all_pools_or_averages_them(sweep):
    best = sweep.best()
    expected = pd.DataFrame({finding: figures_by_hand(sweep, finding, "test") for finding in FINDINGS})
    assert list(best["findings"]) == FINDINGS
    for metric, by_finding in expected.iterrows():
        assert [own["test"][metric]["mean"] for own in best["findings"].values()] == pytest.approx(by_finding.tolist())
        together = best["test"][metric]
        assert together["mean"] == pytest.approx(
            by_finding.sum() if len(metric) == 2 and metric != "f1" else by_finding.mean()
        )
        assert together["low"] < together["mean"] < together["high"]
    widths = [
        each["test"]["auroc"]["high"] - each["test"]["auroc"]["low"] for each in [best, *best["findings"].values()]
    ]
    assert widths[0] < np.mean(widths[1:])
    table = sweep.results().query(
        "config_id == @best['config_id'] and seed == 0 and split == 'test' and threshold == 0.5"
    )
    assert table["task"].tolist() == ["all", *FINDINGS]
    assert table["tc"].iloc[0] == table["tc"].iloc[1:].sum()


def test_each_finding_gets_a_useful_cut_and_its_own_threshold(sweep):
    findings = sweep.best()["findings"]
    assert findings["nodule"]["cut"] < findings["effusion"]["cut"] < 0.6
    for own in findings.values():
        rates = [own["validation"][metric]["mean"] for metric in ("sensitivity", "specificity")]
        assert rates[0] == pytest.approx(rates[1], abs=0.04)
        assert 0.5 <= own["validation"]["usen"]["mean"] < 0.56

    asked = sweep.best(operating_point="sensitivity[nodule]>=0.97", require=["usen>=0.5", "usen[effusion]>=0.9"])[
        "findings"
    ]
    assert [own["validation"]["sensitivity"]["mean"] >= 0.97 for own in asked.values()] == [False, False, True]
    assert [own["validation"]["usen"]["mean"] >= 0.9 for own in asked.values()] == [True, False, False]
    assert all(
        0.9 <= own["validation"]["coverage"]["mean"] < 0.92 for own in sweep.best(refer=0.1)["findings"].values()
    )
    assert sweep.leaderboard(require="auroc[nodule]>=0.999")["note"].eq("falls short of auroc>=0.999 for nodule").any()


def test_the_report_mlflow_and_best_have_each_finding_and_name_the_rare_one(sweep):
    best = json.loads(command("best", sweep.folder, "--json").out)
    assert command("report", sweep.folder).status == 0
    page, shown = (sweep.folder / "report" / "index.html").read_text(), command("best", sweep.folder, "--verbose").out
    assert "Too rare to judge, and left out: hernia" in page
    assert "<td>mass (&lt;3 cm)</td>" in page
    assert all(
        f"({own['test']['auroc']['low']:.3f} to" in text for own in best["findings"].values() for text in (page, shown)
    )
    (winner,) = [
        r.data for r in mlflow_runs(f"sqlite:///{sweep.folder.parent}/mlflow.db", "films")[1] if "winner" in r.data.tags
    ]
    assert winner.metrics["val.finding.nodule.cut"] == best["findings"]["nodule"]["cut"]
    assert (
        winner.metrics["test.finding.mass __3 cm_.auroc"] == best["findings"]["mass (<3 cm)"]["test"]["auroc"]["mean"]
    )
    assert set(sweep.breakdown()["true class"]) == {*FINDINGS, *(f"no {finding}" for finding in FINDINGS)}
    assert command("compare", sweep.folder, "plain", "logistic").status == 0


@pytest.mark.parametrize("config", ["mc_dropout", "blend"])
def test_the_export_refers_by_finding_as_the_sweep_did(sweep, config, tmp_path):
    sweep.export(tmp_path / "model", config=config)
    stored = sweep.predictions(config)
    predicted = Model.load(tmp_path / "model").predict(
        np.vstack([DATASET.features[stored["id"].astype(int)], np.full(6, 99)])
    )
    columns = [f"{prefix}{finding}" for prefix in ("p_", "", "uncertain_") for finding in FINDINGS]
    pd.testing.assert_frame_equal(predicted[columns][:-1], stored[columns], atol=1e-6)
    assert predicted["refer"].equals(predicted.filter(like="refer_").any(axis=1))
    assert predicted.filter(like="refer_").iloc[-1].all()
    json.loads((tmp_path / "model" / "model.json").read_text(), parse_constant=pytest.fail)


def test_racing_stops_a_network_that_learns_no_finding(tmp_path):
    space = {"hidden": [4], "epochs": 2, "learning_rate": [1e-5, 0.03]}
    results = run_here(KEYS | {"seeds": 20, "baselines": [], "space": space}, tmp_path, DATASET)
    assert {c.params["learning_rate"]: results.state(c) for c in results.configurations} == {
        1e-5: "raced_out",
        0.03: "finished",
    }


def test_what_has_no_meaning_for_findings_is_refused(sweep, tmp_path):
    for options in [{"sets": 0.9}, {"max_risk": 0.1}]:
        with pytest.raises(sweeps.InputError, match="findings"):
            sweep.best(**options)
    with pytest.raises(sweeps.InputError, match="class_weight: balanced"):
        run_here(KEYS | {"data": {"oversample": "random"}}, tmp_path, DATASET)
    with pytest.raises(sweeps.InputError, match="leaves 1 finding"):
        run_here(KEYS, tmp_path, films_with_findings(300, [0.4, 0.01]))

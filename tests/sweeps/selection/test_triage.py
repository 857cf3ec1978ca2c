"""Ruling out and ruling in, from the choice to the exported model, and the warnings about useless choices."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

from sweeps.api import StoredSweep
from sweeps.definition.starter import starter_file
from tests.support import command, films_with_findings, run_here, visits
from uqtrain import Model
from uqtrain.data.dataset import Dataset
from uqtrain.errors import InputError
from uqtrain.fitting import Outcome
from uqtrain.outputs import Outputs

LIMITS = {"rule_out": "sensitivity>=0.95", "rule_in": "specificity>=0.9"}


@pytest.fixture(scope="module")
def triaged(tmp_path_factory):
    """Class weights distort every model's risks. Tests must not change it."""
    folder = tmp_path_factory.mktemp("triaged")
    visits(2500).to_csv(folder / "visits.csv", index=False)
    keys = {"name": "triaged", "data": {"table": folder / "visits.csv", "group": "patient"}, "seeds": 10}
    keys |= {"split": {"folds": 5, "calibration": 0.3}, "search": {"sampler": "grid", "recalibrate": True} | LIMITS}
    keys["space"] = {"method": ["logistic", "boosting"], "class_weight": "balanced"}
    keys["baselines"] = ["logistic"]
    return StoredSweep(run_here(keys, folder / "runs"))


def of_risks(folder, logits, labels, groups=None, **keys):
    """A sweep whose models give each row a column of these logits, whatever they were trained on."""

    def train(problem, settings, seeds):
        outcomes = {}
        for seed in seeds:
            rows = problem.splits[seed].predicted_rows
            risks = expit(logits[rows, settings.epochs - 1])
            outputs = Outputs(np.stack([1 - risks, risks], 1))
            outcomes[seed] = Outcome(rows, problem.splits[seed].roles[rows], outputs)
        return outcomes

    keys = {"name": "s", "seeds": 5, "split": {"folds": 5}, "thresholds": "auto"} | keys
    keys |= {"space": {"epochs": list(range(1, logits.shape[1] + 1))}}
    keys["search"] = {"sampler": "grid"} | keys.get("search", {})
    return StoredSweep(run_here(keys, folder, Dataset.from_arrays(logits, labels, groups=groups), train=train))


def weak_sweep(folder, strength=0.6, **keys):
    rng = np.random.default_rng(0)
    logits = strength * rng.normal(size=(3000, 1)) - 2.2
    return of_risks(folder, logits, (rng.random(3000) < expit(logits[:, 0])).astype(int), **keys)


def test_the_exported_model_applies_the_limits_to_recalibrated_risks_and_keeps_its_rates(triaged, tmp_path):
    best, new = triaged.best(), visits(20_000, seed=1)
    assert best["objectives"] == ["coverage"]
    assert best["validation"]["coverage"]["mean"] == max(row["validation"]["coverage"] for row in best["leaderboard"])
    assert 0.95 <= best["validation"]["sensitivity"]["mean"] < 0.955
    triaged.export(tmp_path / "model", guard=False)
    table, is_ill = Model.load(tmp_path / "model").predict(new), new["label"] == "ill"
    low, high = best["triage"]["rule_out_below"], best["triage"]["rule_in_above"]
    expected = np.select([table["p_ill"] < low, table["p_ill"] > high], ["healthy", "ill"], "refer")
    assert (table["decision"] == expected).all()
    assert ((table["decision"] == "refer") == table["refer"]).all()
    assert (table["decision"] == table["prediction"])[~table["refer"]].all()
    assert table["p_ill"].mean() == pytest.approx(is_ill.mean(), abs=0.02)
    found = {"sensitivity": (expected[is_ill] != "healthy").mean(), "specificity": (expected[~is_ill] != "ill").mean()}
    for name, rate in found.items():
        assert best["test"][name]["low"] < rate < best["test"][name]["high"]
    assert sum(best["triage"][zone]["mean"] for zone in ("ruled_out", "referred", "ruled_in")) == pytest.approx(1)
    assert f"rule_out_below is {low}" in (tmp_path / "model" / "README.md").read_text().replace("\\", "")
    stored = triaged.predictions()
    assert ((stored["p_ill"] < low) == (stored["decision"] == "healthy")).all()


def test_each_limit_lies_on_the_roc_curve(triaged):
    lines = {line.get_label().strip(): line.get_xydata() for line in triaged.figure("roc").axes[0].lines}
    curve = next(points for label, points in lines.items() if "AUROC" in label)
    for x, y in lines["the rule-out"][0], lines["the rule-in"][0]:
        assert y == pytest.approx(np.interp(x, *curve.T), abs=0.03)


def test_calibration_is_perfect_on_the_rows_that_fitted_it_and_is_judged_on_others(tmp_path):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(400, 1))
    labels = (rng.random(400) < expit(0.4 * logits[:, 0] - 1)).astype(int)
    best = of_risks(tmp_path, logits, labels, search={"recalibrate": True}).best()
    assert best["validation"]["calibration_slope"]["mean"] == pytest.approx(1, abs=0.01)
    assert best["test"]["calibration_slope"]["mean"] < best["validation"]["calibration_slope"]["mean"] - 0.01


def test_with_one_limit_a_person_takes_all_the_rest(triaged):
    best = triaged.best(rule_in="none")
    assert (best["triage"]["rule_in_above"], best["triage"]["ruled_in"]["mean"]) == (None, 0)
    assert best["test"]["false_alarms"]["mean"] == 0
    assert "and refers the rest" in command("best", triaged.folder, "--rule-in", "none").out


@pytest.mark.parametrize("other", [{"refer": 0.2}, {"operating_point": "sensitivity>=0.8"}, {"max_risk": 0.1}])
def test_a_threshold_sets_the_files_limits_aside_and_cannot_be_asked_for_with_them(triaged, other):
    assert triaged.best(**other)["triage"] is None
    with pytest.raises(InputError, match="decide who is referred"):
        triaged.best(**other, rule_out="npv>=0.98")


def test_limits_and_guarantees_that_cannot_be_are_refused(clinic):
    for options, message in {
        "--guarantee": "is for the limits of --rule-out or --rule-in",
        "--rule-out specificity>=0.9": "Write 'sensitivity>=0.95' or 'npv>=0.95'",
        "--rule-in ppv>=90": "must be a fraction",
        "--operating-point sensitivity>=0.9 --operating-point specificity>=0.9": "use --rule-out and --rule-in",
        "--refer 0.1 --refer=0.2": "--refer is given more than once",
    }.items():
        finished = command("best", clinic.folder.path, *options.split())
        assert (finished.status, message in finished.err) == (2, True), finished.err


def test_a_guarantee_comes_from_calibration_rows_and_is_exported(triaged, tmp_path):
    asked = {"rule_out": "sensitivity>=0.9", "guarantee": True}
    plain, sure = triaged.best(rule_out="sensitivity>=0.9")["triage"], triaged.best(**asked)["triage"]
    assert sure["guarantee"] == {"confidence": 0.95, "exact": True}
    assert sure["rule_out_below"] < plain["rule_out_below"]
    assert triaged.best(**asked, confidence=0.6)["triage"]["rule_out_below"] > sure["rule_out_below"]
    model = triaged.export(tmp_path / "model", **asked)
    assert model.cut.limits == {name: sure[name] for name in ("rule_out_below", "rule_in_above")}
    decisions = model.predict(visits(10_000, seed=1)).query("not unfamiliar")["decision"]
    assert (decisions == "healthy").mean() == pytest.approx(sure["ruled_out"]["mean"], abs=0.05)
    assert "The guarantee is exact for the final model" in (tmp_path / "model" / "README.md").read_text()


@pytest.mark.parametrize("split", [{"folds": 5}, {"folds": 5, "calibration": 0.5}], ids=["approximate", "exact"])
def test_a_guarantee_says_how_many_more_patients_it_takes(tmp_path, split):
    labels, groups = (np.arange(400) < 80).astype(int), np.arange(400) // 2
    logits = (2 * labels + np.random.default_rng(0).normal(size=400))[:, None]
    sweep = of_risks(tmp_path, logits, labels, groups, split=split)
    best, have = sweep.best(rule_out="sensitivity>=0.95", guarantee=True), 20 if "calibration" in split else 40
    assert (best["meets_requirements"], best["triage"]["rule_out_below"]) == (False, None)
    assert re.search(f"takes 59 patients with “1”, .* have {have}. It takes {59 - have} more", best["warnings"][0])
    kind = "exact" if "calibration" in split else "approximate"
    assert f"guarantee is {kind}" in command("best", sweep.folder, "--rule-out=sensitivity>=0.7", "--guarantee").out


def test_each_finding_has_limits_and_the_answer_is_the_films_that_nobody_need_read(tmp_path):
    keys = {"name": "films", "task": "multilabel", "seeds": 5, "split": {"folds": 5}}
    keys |= {"space": {"method": "logistic", "class_weight": "balanced"}, "search": {"recalibrate": True} | LIMITS}
    sweep = StoredSweep(run_here(keys, tmp_path, films_with_findings(1500, [0.3, 0.1])))
    best, new = sweep.best(), films_with_findings(10_000, [0.3, 0.1], seed=1)
    sweep.export(tmp_path / "model", guard=False)
    table = Model.load(tmp_path / "model").predict(new.features)
    for position, name in enumerate(new.classes):
        low, high = (best["triage"][side][name] for side in ("rule_out_below", "rule_in_above"))
        assert (table[f"p_{name}"].between(low, high) == table[f"refer_{name}"]).all()
        sensitivity = (table[f"p_{name}"] >= low)[new.labels[:, position] == 1].mean()
        figure = best["findings"][name]["test"]["sensitivity"]
        assert figure["low"] < sensitivity < figure["high"]
        assert table[f"p_{name}"].mean() == pytest.approx([0.3, 0.1][position], abs=0.03)
    assert (table["decision"] == "refer").mean() == pytest.approx(best["triage"]["referred"]["mean"], abs=0.06)
    assert "a person must read" in command("best", sweep.folder).out
    assert len(pd.read_csv(sweep.report().parent / "tables" / "triage.csv")) == 2


def test_a_class_that_is_named_refer_is_not_taken_for_a_referral(tmp_path):
    table = visits(300).replace({"label": {"ill": "refer"}})
    table.to_csv(tmp_path / "eyes.csv", index=False)
    keys = {"name": "eyes", "data": {"table": tmp_path / "eyes.csv"}, "seeds": 2, "space": {"method": "logistic"}}
    predicted = StoredSweep(run_here(keys, tmp_path)).export(tmp_path / "model", refer=0.05).predict(table)
    assert ((predicted["decision"] == "refer") == predicted["refer"]).all()
    assert "refer (class)" in set(predicted["decision"])


@pytest.mark.parametrize(("every", "is_written"), [(10, True), (2, False)])
def test_init_writes_both_limits_for_a_rare_outcome(tmp_path, every, is_written):
    table = visits(300).assign(label=np.where(np.arange(300) % every, "no", "yes"))
    table.to_csv(tmp_path / "visits.csv", index=False)
    text = starter_file(tmp_path / "visits.csv", tmp_path, "label")[0]
    assert ("\n  rule_out:" in text, "\n  rule_in:" in text, "\n  recalibrate: true" in text) == (is_written,) * 2 + (
        True,
    )


def test_a_rule_that_refers_nearly_everyone_is_told_and_every_suggestion_is_of_use(tmp_path):
    folder, suggested = weak_sweep(tmp_path).folder, []

    def best(options):
        return json.loads(command("best", folder, "--json", *shlex.split(options)).out)

    for options in ["", "--refer 0.1", "--operating-point sensitivity>=0.8"]:
        warnings = best(options)["warnings"]
        suggested += [each.partition(" Consider ")[2][:-1] for each in warnings if " Consider " in each]
    assert any(re.match("The chosen rule refers nearly all cases", each) for each in warnings)
    assert len(suggested) >= 3
    for options in set(suggested):
        found = best(options)
        assert found["meets_requirements"]
        assert not any("rule refers" in each or "never predicts" in each for each in found["warnings"])


def test_a_rule_out_that_clears_everyone_is_told(tmp_path):
    best = weak_sweep(tmp_path).best(rule_out="npv>=0.8")
    assert best["triage"]["ruled_out"]["mean"] > 0.99
    assert any("ruled out are positive, which is not clearly below" in each for each in best["warnings"])


def test_sites_that_differ_in_prevalence_do_not_recalibrate_each_other(tmp_path):
    table = visits(900).assign(site=np.resize(["a", "b", "c"], 900), patient=range(900))
    table.loc[(table["site"] == "c") & (table["e"] > -0.5), "label"] = "ill"
    table.to_csv(tmp_path / "visits.csv", index=False)
    keys = {"name": "s", "data": {"table": tmp_path / "visits.csv", "group": "patient"}, "split": {"by": "site"}}
    keys |= {"seeds": 3, "space": {"method": "logistic"}}
    plain, recalibrated = (
        StoredSweep(run_here(keys | {"search": {"recalibrate": own} | LIMITS}, tmp_path / str(own)))
        for own in (False, True)
    )
    assert recalibrated.best()["test"]["brier"]["mean"] == plain.best()["test"]["brier"]["mean"]
    assert re.search(
        "Sensitivity runs from.*By site.*Sensitivity", command("best", plain.folder, "--verbose").out, re.DOTALL
    )


def test_a_bound_that_is_not_certified_is_a_warning(clinic):
    assert "too few reserved rows" in StoredSweep(clinic).best(max_risk=0.001)["warnings"][0]


def test_referral_that_is_no_better_than_chance_is_told(tmp_path, clinic):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(1000, 1))
    labels = ((logits[:, 0] > 0) != (rng.random(1000) < 0.1 + 0.1 * abs(logits[:, 0]))).astype(int)
    assert any("no better than chance" in each for each in of_risks(tmp_path, logits, labels).best()["warnings"])
    assert not any("than chance" in each for each in StoredSweep(clinic).best()["warnings"])


def test_a_bound_by_patient_that_fails_over_all_rows_is_told(tmp_path):
    groups = np.append(np.arange(1000), np.arange(1000, 1030).repeat(10))
    labels = np.arange(1300) % 2
    logits = np.where((labels == 1) != (groups >= 1000), 3.0, -3.0)[:, None]  # Wrong on every frequent visitor.
    best = of_risks(tmp_path, logits, labels, groups, split={"calibration": 0.4}).best(max_risk=0.08)
    assert best["certificate"]["certified"]
    assert any("is for one row of each patient, and does not hold for all rows" in each for each in best["warnings"])


def test_baselines_are_compared_under_the_same_bound(triaged):
    best = triaged.best(max_risk=0.1)
    assert best["certificate"]["certified"]
    [baseline] = best["baselines"]
    assert baseline["test"]["missed"]["mean"] <= 0.1 * baseline["test"]["coverage"]["mean"]
    unbound = triaged.best(rule_out="none", rule_in="none")["baselines"][0]
    assert baseline["test"]["coverage"]["mean"] != unbound["test"]["coverage"]["mean"]


@pytest.mark.slow
@pytest.mark.parametrize("split", [{"folds": 5}, {"folds": 5, "calibration": 0.4}], ids=["approximate", "exact"])
@pytest.mark.parametrize("rule_in", ["none", "specificity>=0.9"])
def test_a_guarantee_holds_over_draws_of_the_whole_choice(tmp_path, split, rule_in):
    """Six models are equally good, so luck picks the winner. Each patient has two rows. -s shows the rates."""
    rng, held = np.random.default_rng(0), []
    for draw in range(300):
        is_ill = rng.random(1500) < 0.2
        logits = ((1.5 * is_ill - 2.5)[:, None] + rng.normal(0, 0.8, (1500, 6))).repeat(2, 0)
        logits += rng.normal(0, 0.6, logits.shape)
        rows = is_ill.repeat(2).astype(int), np.arange(1500).repeat(2)
        sweep = of_risks(tmp_path / str(draw), logits, *rows, split=split, search={"recalibrate": True})
        winner = sweep._choice({"rule_out": "sensitivity>=0.95", "rule_in": rule_in, "guarantee": True}).winner
        assert not winner.broken

        def cleared(mean, limit, winner=winner):
            """The true share below a limit, of rows whose logit is normal about this mean."""
            risks = expit(norm.ppf((np.arange(10_000) + 0.5) / 10_000) + mean)
            outputs = winner.evaluation.recalibrated(Outputs(np.stack([1 - risks, risks], 1)))
            return (outputs.probabilities[:, 1] < limit).mean()

        cut = winner.rule.cut
        held.append(cleared(-1, cut.rule_out_below) <= 0.05 and cleared(-2.5, cut.rule_in_above or 1) >= 0.9)
    print(f"It held in {np.mean(held):.1%} of draws.")
    assert np.mean(held) >= 0.94


def test_sets_of_two_classes_point_to_triage(clinic):
    assert any("--rule-out" in each and "“decision”" in each for each in StoredSweep(clinic).best(sets=0.9)["warnings"])

"""Budgets, operating points, rules on one class, scores, saved rules, sets and warnings."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

import sweeps
from sweeps.evaluation.results import Results
from tests.support import clinic_keys, command, mlflow_runs, run_here, stored_blocks, visits
from uqtrain import Model
from uqtrain.data.dataset import Dataset


@pytest.fixture
def sweep(clinic):
    return sweeps.load(clinic.folder.path)


def rows_of(sweep, config=None, split="validation", seeds=5):
    """Every seed's rows under the current rules."""
    rows = pd.concat([sweep.predictions(config, seed=seed).assign(seed=seed) for seed in range(seeds)])
    return rows[rows["split"] == split].assign(wrong=lambda rows: rows["label"] != rows["prediction"])


def test_a_budget_is_kept_and_nothing_within_it_misses_fewer(sweep):
    best = sweep.best(refer=0.2, score="entropy")
    assert 0.8 <= best["validation"]["coverage"]["mean"] < 0.81
    assert (best["objectives"], best["requirements"], best["rules"]["set_aside"]) == (["missed"], [], ["usen>=0.5"])
    for row in best["leaderboard"]:
        rows = rows_of(sweep, row["config_id"])
        kept = rows["entropy"] < rows["entropy"].quantile(0.802)
        if row["meets_requirements"]:
            assert (
                best["validation"]["missed"]["mean"]
                <= (rows["wrong"] & kept).groupby(rows["seed"]).mean().mean() + 1e-3
            )


def test_fine_thresholds_do_no_worse_than_the_grid_and_tables_stay_short(sweep):
    fine, coarse = sweep.best(), sweep.best(thresholds={"low": 0.05, "high": 0.95}, score="entropy")
    assert fine["validation"]["uacc"]["mean"] > coarse["validation"]["uacc"]["mean"]
    assert fine["validation"]["usen"]["mean"] >= 0.5
    table = sweep.results().query("config_id == @fine['config_id']")
    assert table["threshold"].nunique() <= 19
    assert fine["threshold"] not in set(table["threshold"])


def test_the_score_is_part_of_the_choice(tmp_path):
    keys = {"name": "s", "data": {"builtin": "digits"}, "seeds": 2, "space": {"hidden": [8], "epochs": 3}}
    keys |= {"scores": ["entropy", "max_probability", "mutual_information", "examples.own_code:gini"]}
    sweep = sweeps.load(run_here(keys, tmp_path).folder.path)
    areas = {name: sweep.best(by="augrc", score=name)["validation"]["augrc"]["mean"] for name in keys["scores"]}
    assert areas["mutual_information"] == areas["entropy"]  # One pass has no members, and falls back.
    assert sweep.best(by="augrc")["score"] == min(areas, key=areas.get) != "entropy"

    own = sweep.export(tmp_path / "model", score="examples.own_code:gini").predict(np.zeros((1, 64)))
    assert own["score"][0] == pytest.approx(1 - (own.filter(like="p_") ** 2).sum(axis=1)[0])


def test_racing_keeps_a_configuration_that_only_another_score_favours(tmp_path):
    """Under the reversed score the worse detector of errors is the better one, so the race must go the other way."""
    space = {"hidden": [16], "epochs": 3, "learning_rate": [0.002, 0.03]}
    keys = {"name": "s", "data": {"builtin": "moons"}, "seeds": 20, "space": space}
    keys |= {"search": {"objective": "uauroc", "require": [], "accuracy_margin": 1}}
    stopped = []
    for score in ("entropy", f"{__name__}:confidence"):
        results = run_here(keys | {"scores": score}, tmp_path / score[-4:])
        stopped += [config.id for config in results.configurations if config.stopped]
    assert len(set(stopped)) == len(stopped) == 2


def confidence(probabilities):
    return probabilities.max(1)


@pytest.mark.parametrize(("point", "found"), [("sensitivity>=0.9", "ill"), ("specificity>=0.99", "healthy")])
def test_a_cut_just_reaches_its_rate_and_the_export_decides_alike(clinic, clinic_copy, point, found, tmp_path):
    sweep = sweeps.load(clinic_copy)
    best = sweep.best(operating_point=point, refer=0.1, save=True)
    rows, bound = rows_of(sweep), float(point.partition(">=")[2])
    assert ((rows["p_ill"] > best["cut"]) == (rows["prediction"] == "ill")).all()
    assert bound <= recall_score(rows["label"], rows["prediction"], pos_label=found) < bound + 0.015
    assert best["validation"][point.partition(">=")[0]]["mean"] >= bound
    flagged = rows.loc[rows["uncertain"], "p_ill"]
    assert flagged.min() < best["cut"] < flagged.max()
    assert best["validation"]["auroc"]["mean"] == pytest.approx(
        np.mean([roc_auc_score(each["label"] == "ill", each["p_ill"]) for _, each in rows.groupby("seed")])
    )

    stored = sweep.predictions()
    sweep.export(tmp_path / "model")
    predicted = Model.load(tmp_path / "model").predict(clinic.spec.data.table).iloc[stored["id"].astype(int)]
    columns = ["prediction", "entropy", "score", "uncertain"]
    pd.testing.assert_frame_equal(predicted[columns].reset_index(drop=True), stored[columns], atol=1e-5)


def test_a_requirement_on_one_class_counts_that_classs_errors(clinic_copy):
    sweep = sweeps.load(clinic_copy)

    def share_flagged():
        return rows_of(sweep).query("wrong and label == 'ill'")["uncertain"].mean()

    assert share_flagged() < 0.6
    assert sweep.best(require="usen[ILL]>=0.8", save=True)["meets_requirements"]
    assert 0.8 <= share_flagged() < 0.84
    short = sweep.leaderboard(require="sensitivity[ill]>=0.99")["note"]
    assert short.str.startswith("falls short of sensitivity[ill]>=0.99").all()


def test_saved_rules_reach_every_command_until_the_sweep_file_changes_them(clinic, clinic_copy, tmp_path):
    blocks, own = stored_blocks(clinic_copy), json.loads(command("best", clinic_copy, "--json").out)
    asked = command("best", clinic_copy, "--require", "usen>=0.9", "--verbose")
    assert "The sweep file's usen>=0.5 is set aside" in asked.out
    assert command("report", clinic_copy).status == 0
    saved = json.loads(command("best", clinic_copy, "--require", "usen>=0.9", "--save", "--json").out)
    assert saved["threshold"] != own["threshold"]

    exported = command("export", clinic_copy, "--out", tmp_path / "model")
    assert Model.load(tmp_path / "model").threshold == saved["threshold"]
    page, card = (
        path.read_text() for path in (clinic_copy / "report" / "index.html", tmp_path / "model" / "README.md")
    )
    assert "That follows the saved --require 'usen>=0.9'." in command("best", clinic_copy).out
    told = [
        exported.out,
        command("best", clinic_copy, "--verbose").out,
        command("breakdown", clinic_copy).err,
        page,
        card,
    ]
    assert all("=0.9 and accuracy within 0.02 of the best: the saved rules" in text for text in told)
    (winner,) = [
        r.data for r in mlflow_runs(f"sqlite:///{clinic_copy.parent}/mlflow.db", "clinic")[1] if "winner" in r.data.tags
    ]
    assert (winner.tags["config_id"], winner.metrics["threshold"]) == (saved["config_id"], saved["threshold"])
    assert winner.metrics["test.usen"] == saved["test"]["usen"]["mean"]
    assert sweeps.load(clinic_copy).best(reset=True)["threshold"] == own["threshold"]

    run_here(clinic_keys(clinic.spec.data.table), clinic_copy.parent)
    assert sweeps.load(clinic_copy).best()["requirements"] == ["usen>=0.9"]
    run_here(clinic_keys(clinic.spec.data.table, require="usen>=0.6"), clinic_copy.parent)
    assert sweeps.load(clinic_copy).best()["requirements"] == ["usen>=0.6"]
    assert stored_blocks(clinic_copy) == blocks


@pytest.mark.parametrize("by_class", [False, True])
def test_exported_sets_cover_new_patients_and_an_empty_one_is_referred(sweep, by_class, tmp_path):
    sweep.export(tmp_path / "model", sets=0.8, sets_by_class=by_class)
    new = visits(4000, seed=1)
    predicted = Model.load(tmp_path / "model").predict(new)
    covered = pd.Series([label in own.split("|") for label, own in zip(new["label"], predicted["set"], strict=True)])
    assert 0.72 < covered.mean() < 0.88
    assert (covered[new["label"] == "ill"].mean() > 0.65) == by_class
    assert predicted.loc[predicted["set"] == "", "refer"].all()
    assert by_class or (predicted["set"] == "").any()
    figures = sweep.best(sets=0.8, sets_by_class=by_class)["sets"][0]
    assert (figures["by_class"], figures["coverage"]["mean"]) == (by_class, pytest.approx(0.8, abs=0.08))
    assert any("can never rule out" in warning for warning in sweep.best(sets=0.999)["warnings"])


def test_a_model_that_never_finds_the_ill_is_called_out(tmp_path):
    rng = np.random.default_rng(0)
    dataset = Dataset.from_arrays(rng.normal(size=(1000, 3)), np.where(np.arange(1000) % 25, "healthy", "ill"))
    keys = {"name": "s", "data": {}, "seeds": 3, "space": {"method": "logistic"}, "search": {"require": []}}
    sweep = sweeps.load(run_here(keys, tmp_path, dataset).folder.path)
    warnings = sweep.best()["warnings"]
    expected = [
        "almost never predicts ill",
        "no better than always naming the majority class",
        "rarely flagged",
        "too few",
    ]
    assert [part in warning for part, warning in zip(expected, warnings, strict=True)] == [True] * 4
    assert command("best", sweep.folder).out.startswith("The best is logistic, but it almost never names some class.")
    sweep.export(tmp_path / "model")
    for text in (
        command("best", sweep.folder, "--verbose").out,
        sweep.report().read_text(),
        (tmp_path / "model" / "README.md").read_text(),
    ):
        assert all(part in text for part in expected)


def test_a_rule_that_test_rows_clearly_miss_is_named(tmp_path):
    table = visits(3000)
    table.loc[table["site"] == "south", "a"] -= 2  # The test site's ill look healthier.
    table.to_csv(tmp_path / "visits.csv", index=False)
    keys = {"name": "s", "data": {"table": tmp_path / "visits.csv", "drop": "patient"}, "seeds": 3}
    keys |= {"split": {"test_where": {"site": "south"}}, "space": {"method": "logistic"}}
    sweep = sweeps.load(run_here(keys, tmp_path).folder.path)
    told = [
        " ".join(sweep.best(operating_point=f"{m}>=0.9", require=[])["warnings"])
        for m in ("sensitivity", "specificity")
    ]
    assert ["clearly misses" in text for text in told] == [True, False]


def test_a_seed_that_misses_what_the_mean_meets_is_named(sweep, clinic):
    best = sweep.best()
    rows = rows_of(sweep).query("wrong").groupby("seed")["uncertain"].mean()
    named = [any(f"Seed {seed}," in warning for warning in sweep.best(seed=seed)["warnings"]) for seed in range(5)]
    assert named == (rows < 0.5).tolist()
    assert (best["meets_requirements"], len(set(named))) == (True, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--refer", "20"], "refer: it must be less than 1"),
        (["--operating-point", "usen>=0.9"], "not an operating point"),
        (["--operating-point", "sensitivity>=0.9"], "two classes, and there are 3"),
        (["--require", "usen[nobody]>=0.9"], "no class 'nobody'"),
        (["--score", "margn"], "Did you mean 'margin'"),
        (["--score", "numpy:sum"], r"into \[rows\]"),
        (["--sets", "0.9"], "split.calibration"),
        (["--save", "--max-risk", "0.1"], "cannot be saved"),
    ],
)
def test_a_rule_that_cannot_hold_is_refused_with_its_cause(oddly_named, options, message):
    done = command("best", oddly_named.folder.path, *options)
    assert done.status == 2
    assert pd.Series(done.err).str.contains(message).all()
    assert Results(oddly_named.folder).saved_rules() is None

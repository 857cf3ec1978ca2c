"""Baselines and the blend, from the sweep file to the exported model."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sweeps
from sweeps.evaluation.results import Results
from sweeps.search.blending import blend_weights
from tests.support import clinic_keys, command, mlflow_runs, run_here, stored_blocks
from uqtrain import Model
from uqtrain.data.splits import Role
from uqtrain.fitting import train_block


def blend_of(results):
    (blend,) = [config for config in results.configurations if config.blend and not config.retired]
    return blend


def test_baselines_get_all_seeds_on_top_of_the_trials_and_can_win(tmp_path):
    weak = {"hidden": [8], "epochs": 1, "learning_rate": {"low": 1e-4, "high": 3e-2, "log": True}}
    keys = {
        "name": "s",
        "data": {"builtin": "breast_cancer"},
        "seeds": 20,
        "space": weak,
        "search": {"trials": 4, "objective": "accuracy", "require": []},
    }
    results = run_here(keys | {"baselines": ["sklearn.naive_bayes:GaussianNB", "sklearn.svm:LinearSVC"]}, tmp_path)
    assert [results.seeds(config) for config in results.configurations if config.baseline] == [20, 20]
    assert len(results.configurations) == 6
    assert "raced_out" in map(results.state, results.configurations)
    assert json.loads(command("status", results.folder.path, "--json").out)["state"] == "finished"

    best = sweeps.load(results.folder.path).best()
    assert best["params"]["method"] == "sklearn.svm:LinearSVC"
    assert any(warning.startswith("No network beats sklearn.svm:LinearSVC") for warning in best["warnings"])
    other = best["baselines"][0]
    lead = best["test"]["accuracy"]["mean"] - other["test"]["accuracy"]["mean"]
    assert other["difference"]["accuracy"]["low"] < other["difference"]["accuracy"]["mean"] == pytest.approx(lead)
    benign = (results.labels[results.folder.read_split(0).roles == Role.TEST] == 0).mean()
    assert (best["majority"]["class"], best["majority"]["test"]["accuracy"]["mean"]) == (
        "benign",
        pytest.approx(benign),
    )


def test_a_baseline_in_the_space_is_trained_once_and_rivals_have_dimensions(tmp_path):
    space = {"method": ["logistic", "random_forest"], "penalty": ["auto", 10], "trees": 5, "epochs": [1, 2]}
    keys = {"name": "s", "data": {"builtin": "moons"}, "seeds": 2, "space": space, "baselines": "logistic"}
    results = run_here(keys, tmp_path)
    assert sorted(map(results.name, results.configurations)) == ["logistic", "logistic penalty=10", "random_forest"]
    assert [len(results.blocks(config)) for config in results.configurations] == [1, 1, 1]


def test_a_blend_is_the_stated_mean_of_its_parts_and_beats_each_in_brier_score(clinic):
    blend = blend_of(clinic)
    for seed, outcome in enumerate(clinic.of(blend).outcomes()):
        parts = [w * clinic.of(part).outcome(seed).outputs.probabilities for part, w in clinic.parts(blend, seed)]
        np.testing.assert_allclose(outcome.outputs.probabilities, sum(parts), atol=1e-6)
    assert min(clinic.configurations, key=lambda config: clinic.of(config).values("brier").mean()) is blend


def test_no_row_that_ranks_a_seed_has_a_say_in_its_blend(clinic, monkeypatch):
    before = blend_weights([clinic.of(config) for config in clinic.wanted()])
    held_out = np.isin(clinic.groups, clinic.groups[clinic.folder.read_split(2).predicted_rows])
    monkeypatch.setattr(Results, "labels", np.where(held_out, 1 - clinic.labels, clinic.labels))
    spoilt = Results(clinic.folder)
    after = blend_weights([spoilt.of(config) for config in spoilt.wanted()])
    assert (after != before).any(1).tolist() == [True, True, False, True, True]


def test_test_labels_change_neither_early_stopping_nor_the_blend(clinic, tmp_path, monkeypatch):
    flipped = np.where(clinic.folder.read_split(0).roles == Role.TEST, 1 - clinic.labels, clinic.labels)
    monkeypatch.setattr(Results, "labels", flipped)
    keys = clinic_keys(clinic.spec.data.table)
    spoilt = run_here(keys, tmp_path, train=lambda p, *rest: train_block(replace(p, labels=flipped), *rest))
    assert spoilt.configurations == clinic.configurations
    for config in clinic.configurations:
        for one, other in zip(spoilt.of(config).outcomes(), clinic.of(config).outcomes(), strict=True):
            np.testing.assert_array_equal(one.outputs.raw_probabilities, other.outputs.raw_probabilities)


def test_a_lost_blend_is_made_again_and_more_seeds_make_a_new_one(clinic, clinic_copy):
    keys, blend = clinic_keys(clinic.spec.data.table), blend_of(clinic)
    shutil.rmtree(clinic_copy / "predictions" / blend.id)
    trained = stored_blocks(clinic_copy)
    resumed = run_here(keys, clinic_copy.parent)
    assert (blend_of(resumed), resumed.seeds(blend), len(stored_blocks(clinic_copy))) == (blend, 5, len(trained) + 1)
    extended = run_here(keys | {"seeds": 6}, clinic_copy.parent)
    assert trained.items() < stored_blocks(clinic_copy).items()
    assert [extended.state(config) for config in extended.configurations if config.blend] == ["retired", "finished"]


@pytest.mark.parametrize("config", ["blend", "logistic", "boosting"])
def test_it_exports_without_pickle_and_gives_the_stored_predictions(clinic, config, tmp_path):
    sweep = sweeps.load(clinic.folder.path)
    sweep.export(tmp_path / "model", config=config, seed=1)
    stored = sweep.predictions(config, seed=1)
    predicted = Model.load(tmp_path / "model").predict(clinic.spec.data.table).iloc[stored["id"].astype(int)]
    columns = ["prediction", "p_ill", "entropy", "score", "uncertain"]
    pd.testing.assert_frame_equal(predicted[columns].reset_index(drop=True), stored[columns], atol=1e-6)
    assert not [*(tmp_path / "model").rglob("*.pkl")]
    assert ("lightgbm" in (tmp_path / "model" / "requirements.txt").read_text()) == (config != "logistic")


def test_best_the_report_and_mlflow_set_each_baseline_beside_the_winner(clinic_copy):
    best, shown = sweeps.load(clinic_copy).best(), command("best", clinic_copy, "--verbose").out
    assert command("report", clinic_copy).status == 0
    page = (clinic_copy / "report" / "index.html").read_text()
    runs = {
        run.data.tags["config_id"]: run.data
        for run in mlflow_runs(f"sqlite:///{clinic_copy.parent}/mlflow.db", "clinic")[1]
    }
    winner = runs[best["config_id"]]
    for baseline in [each for each in best["baselines"] if not each["is_winner"]]:
        lead = baseline["difference"]["uacc"]
        assert all(f"({lead['low']:z.3f} to {lead['high']:z.3f})" in text for text in (shown, page))
        assert winner.metrics[f"test.minus_{baseline['method']}.uacc.low"] == lead["low"]
        assert runs[baseline["config_id"]].metrics["test.uacc"] == baseline["test"]["uacc"]["mean"]
    assert all("always healthy" in text for text in (shown, page))
    assert winner.tags["warnings"].splitlines() == best["warnings"] != []
    assert len(runs) == 5


def test_on_fetal_health_trees_win_and_export_what_was_stored(shared_data, tmp_path):
    table = shared_data / "tables" / "fetal_health.csv"
    keys = {"name": "s", "data": {"table": table, "target": "fetal_health"}, "split": {"test_per_seed": True}}
    keys |= {"seeds": 10, "baselines": ["boosting"], "space": {"hidden": [32], "epochs": 10, "learning_rate": 0.01}}
    sweep = sweeps.load(run_here(keys, tmp_path).folder.path)
    assert sweep.best()["test"]["accuracy"]["mean"] >= 0.935
    stored = sweep.predictions()
    predicted = sweep.export(tmp_path / "model").predict(table).iloc[stored["id"].astype(int)]
    np.testing.assert_allclose(predicted.filter(like="p_"), stored.filter(like="p_"), atol=1e-6)

"""Cross-validation by folds and by site: the splits, the corrected figures and the final model."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.metrics import roc_auc_score

import sweeps
from sweeps.definition.inputs import Inputs
from sweeps.definition.reading import read_dataset
from sweeps.definition.spec import RuleChanges
from sweeps.definition.split_design import OUT_OF_FOLD_INFLATION
from sweeps.definition.starter import starter_file
from sweeps.definition.sweep_file import load_sweep
from sweeps.scheduling.on_head import _parts_of_the_final_model
from sweeps.selection.choice import choose
from sweeps.selection.criteria import Criteria
from tests.support import NO_MLFLOW, command, films_with_findings, mlflow_runs, run_here, visits, write_images
from tests.uqtrain.images.samples import TINY
from uqtrain import Model
from uqtrain.data.dataset import Dataset
from uqtrain.data.splits import Role
from uqtrain.metrics.intervals import share_estimate
from uqtrain.metrics.variance import Design

SPACE = {"method": ["plain", "emc_dropout"], "hidden": [16], "dropout": 0.1, "members": 2, "passes": 5, "epochs": 15}


def keys_for(table, split, **more):
    data = {"table": table, "group": "patient"}
    keys = {"name": "s", "data": data, "split": split, "seeds": 10, "baselines": ["logistic", "boosting"]}
    keys |= {"space": SPACE | {"learning_rate": 0.02}, "thresholds": "auto", "search": {"blend": True}}
    return keys | {"scores": ["entropy", "mutual_information"]} | more


def inputs_of(keys):
    spec = load_sweep(keys).spec
    return Inputs(spec, read_dataset(spec, None))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rows = visits(600)
    rows["site"] = np.array(["east", "north", "south"])[(rows["patient"] + (rows.index % 20 == 0)) % 3]
    rows.to_csv(file := tmp_path_factory.mktemp("table") / "visits.csv", index=False)
    return file


@pytest.fixture(scope="module")
def folded(table, tmp_path_factory):
    return run_here(keys_for(table, {"folds": 5}), tmp_path_factory.mktemp("folded"))


@pytest.fixture(scope="module")
def by_site(table, tmp_path_factory):
    return run_here(keys_for(table, {"by": "site"}, seeds=6), tmp_path_factory.mktemp("sites"))


@pytest.mark.parametrize("beside", [{}, {"test": 0.2, "calibration": 0.1}], ids=str)
def test_each_repeat_holds_out_every_patient_once_in_stratified_folds(table, beside):
    inputs = inputs_of(keys_for(table, {"folds": 5} | beside))
    roles = np.array([inputs.splitter.roles(seed) for seed in range(10)])
    is_held, is_pooled = roles == Role.VALIDATION, roles[0] <= Role.VALIDATION
    assert is_pooled.mean() == pytest.approx(0.7 if beside else 1, abs=0.02)
    assert (is_held.reshape(2, 5, -1).sum(1) == is_pooled).all()
    assert (roles[:, ~is_pooled] == roles[0, ~is_pooled]).all()
    assert (is_held[0] & is_held[5:]).any(1).all()  # The second repeat has other folds.
    assert (pd.DataFrame(roles.T).groupby(inputs.dataset.groups).nunique() == 1).all().all()
    assert np.ptp(is_held.sum(1)) < 0.2 * is_held.sum(1).mean()
    assert np.ptp(is_held @ inputs.dataset.labels) <= 5


def test_a_site_is_no_predictor_and_its_patients_train_nowhere_else(table):
    inputs, rows = inputs_of(keys_for(table, {"by": "site"})), pd.read_csv(table)
    assert inputs.dataset.features.shape[1] == 5
    for seed, site in enumerate(["east", "north", "south", "east"]):
        roles = inputs.splitter.roles(seed)
        assert ((roles == Role.VALIDATION) == (rows["site"] == site)).all()
        assert not set(rows["patient"][roles <= Role.TEMPERATURE]) & set(rows["patient"][rows["site"] == site])
        assert (roles == Role.UNUSED).any()


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"folds": 5, "by": "site"}, "only one of them"),
        ({"folds": 5, "test_per_seed": True}, "test_per_seed must be false"),
        ({"test": 0}, "unless folds or by"),
        ({"by": "sight"}, "Did you mean 'site'"),
        ({"by": "a"}, "needs 2 to 100"),
        ({"folds": 1}, "split.folds"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(table, split, message):
    with pytest.raises(sweeps.InputError, match=message):
        inputs_of(keys_for(table, split))


def test_validation_figures_pool_each_repeat_and_test_figures_rest_on_every_patient(folded):
    best, winner = sweeps.load(folded.folder.path).best(), choose(folded).winner
    areas = []
    for outcomes in np.reshape(np.array(winner.evaluation.outcomes(), object), (2, 5)):
        rows = np.concatenate([each.rows for each in outcomes])
        areas.append(
            roc_auc_score(folded.labels[rows], np.concatenate([each.outputs.probabilities[:, 1] for each in outcomes]))
        )
    assert best["validation"]["auroc"]["mean"] == pytest.approx(np.mean(areas))
    assert (best["patients"], best["test_rows"], best["test_optimistic"]) == (len(set(folded.groups)), 600, False)
    assert best["test"]["accuracy"]["high"] - best["test"]["accuracy"]["low"] < 0.08
    assert 0 < best["share_of_wins"] < 1
    assert all(each["difference"]["uacc"]["low"] < each["difference"]["uacc"]["high"] for each in best["baselines"])


def test_two_repeats_that_differ_do_not_make_an_interval_useless():
    """The share is 0.28 in one repeat and 0.32 in the other."""
    flags = np.arange(300) < np.array([[84], [96]])
    found = share_estimate(flags, Design(np.arange(300), inflation=OUT_OF_FOLD_INFLATION))
    assert 0.2 < found.low < 0.24 < 0.36 < found.high < 0.4


def test_the_stress_test_pools_sites_of_unequal_size(tmp_path):
    rows = visits(300).drop(columns="patient").assign(site=["small"] * 30 + ["large"] * 270)
    rows.to_csv(table := tmp_path / "visits.csv", index=False)
    keys = {"name": "s", "data": {"table": table}, "split": {"by": "site"}, "seeds": 2, "tracking": NO_MLFLOW}
    sweep = sweeps.load(run_here(keys | {"space": {"method": "logistic"}}, tmp_path).folder.path)
    with pytest.warns(UserWarning, match="MLflow"):
        clean = sweep.stress(quiet=True)["shifts"][0]
    assert clean["accuracy"] == pytest.approx(sweep.best()["validation"]["accuracy"]["mean"])


def test_a_fine_tuned_final_model_needs_only_the_weights_that_are_fetched(tmp_path):
    data = {"images": write_images(tmp_path / "films", 60), "backbone": TINY}
    keys = {"name": "s", "data": data, "split": {"folds": 2}, "seeds": 4, "tracking": NO_MLFLOW}
    keys |= {"space": {"method": "finetune", "image_size": 16, "epochs": 1}}
    sweep = sweeps.run(keys, runs=tmp_path, quiet=True)
    fetched = _parts_of_the_final_model(sweep.folder)
    assert fetched == {(sweep.best()["config_id"], seed) for seed in (0, 1)}
    for file in sweep.folder.glob("weights/*/000[23].*"):
        file.unlink()
    predicted = sweep.export(tmp_path / "model").predict(tmp_path / "films")
    assert "Its weights are those that the sweep kept" in (tmp_path / "model" / "README.md").read_text()
    assert predicted.filter(like="p_").sum(axis=1).tolist() == pytest.approx([1] * 60)


def test_a_folds_labels_have_no_say_in_what_judges_it(folded):
    spoilt = type(folded)(folded.folder)
    is_first = choose(folded).winner.evaluation.part_of_row == 0
    spoilt.labels = np.where(is_first, 1 - folded.labels, folded.labels)
    honest, other = (choose(each).winner.predictions("test").decided for each in (folded, spoilt))
    np.testing.assert_array_equal(honest[:, is_first], other[:, is_first])
    assert (honest[:, ~is_first] != other[:, ~is_first]).any()


def test_on_pure_noise_the_corrected_figures_are_at_chance_and_the_plain_ones_are_not(tmp_path):
    space = {"hidden": [8], "epochs": 3, "dropout": 0, "learning_rate": np.geomspace(1e-4, 0.3, 40).tolist()}
    keys = {"name": "s", "data": {}, "split": {"folds": 5}, "seeds": 5, "space": space, "thresholds": [0.99]}
    keys |= {"search": {"sampler": "grid", "require": [], "accuracy_margin": 1}}
    found = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        noise = Dataset.from_arrays(rng.normal(size=(100, 10)), rng.permutation(100) % 2)
        results = run_here(keys, tmp_path / str(seed), noise)
        for metric in ("accuracy", "auroc"):
            winner = choose(results, Criteria.current(results, RuleChanges(by=metric))).winner
            found.append([winner.values(metric, split).mean() - 0.5 for split in ("validation", "test")])
    above_chance = np.reshape(found, (30, 2, 2))
    plain, corrected = (above_chance.mean(0) / (above_chance.std(0, ddof=1) / 30**0.5)).T
    assert (plain > 5).all()  # In standard errors.
    assert (abs(corrected) < 2.5).all()


def test_the_final_model_is_the_mean_of_the_first_repeats_folds_and_keeps_its_rates(folded, tmp_path):
    sweep, new = sweeps.load(folded.folder.path), visits(4000, seed=1)
    sweep.export(tmp_path / "final", config="blend")
    final = Model.load(tmp_path / "final")
    folds = [sweep.export(tmp_path / str(seed), config="blend", seed=seed).predict(new) for seed in range(5)]
    predicted = final.predict(new)
    np.testing.assert_allclose(predicted["p_ill"], np.mean([each["p_ill"] for each in folds], 0), atol=1e-5)
    assert predicted["uncertain"].mean() == pytest.approx(np.mean([each["uncertain"] for each in folds]), abs=0.03)
    assert predicted["unfamiliar"].mean() == pytest.approx(0.02, abs=0.015)
    assert final.seed is None
    assert "the final model (the mean of 5 folds)" in (tmp_path / "final" / "README.md").read_text()
    assert sorted(sweep.predictions()["id"].astype(int)) == list(range(600))


def test_the_folds_disagreement_does_not_add_to_a_final_models_mutual_information(folded, tmp_path):
    sweep, new, options = sweeps.load(folded.folder.path), visits(500, seed=1), {"score": "mutual_information"}
    scores = [
        sweep.export(tmp_path / str(seed), config="emc_dropout", seed=seed, **options).predict(new)["score"]
        for seed in [None, *range(5)]
    ]
    np.testing.assert_allclose(scores[0], np.mean(scores[1:], 0), atol=1e-5)


def test_mutual_information_gets_a_warning_with_folds_and_init_leaves_it_out(folded, searched, table, tmp_path):
    def warns(results, score):
        config = next(each.id for each in results.configurations if "dropout" in each.params["method"])
        shown = command("best", results.folder.path, "--config", config, "--score", score, "--verbose").out
        return "a scale of its own in each fold" in " ".join(shown.split())

    assert warns(folded, "mutual_information")
    assert not warns(folded, "entropy")
    assert not warns(searched, "mutual_information")
    written = yaml.safe_load(starter_file(table, tmp_path, None)[0])
    assert (written["split"], written["scores"]) == ({"folds": 10}, ["entropy", "max_probability", "margin"])


def test_validate_judges_the_very_model_that_is_exported_and_all_reaches_the_report_and_mlflow(folded, tmp_path):
    sweep, new = sweeps.load(shutil.copytree(folded.folder.path, tmp_path / "runs" / "s")), visits(300, seed=2)
    found, predicted = sweep.validate(new, quiet=True), sweep.export(tmp_path / "model").predict(new)
    assert found["final"]
    assert found["metrics"]["accuracy"]["mean"] == pytest.approx((predicted["prediction"] == new["label"]).mean())
    assert found["metrics"]["referred"]["mean"] == pytest.approx(predicted["refer"].mean())
    assert sweep.stress(runners_up=0, quiet=True)["rows"] == 600
    page = sweep.report(cases=False).read_text()
    assert "corrected for the choice" in page
    assert "5-fold cross-validation, in 2 repeats" in page
    sweep.sync()
    runs = mlflow_runs(f"sqlite:///{tmp_path}/runs/mlflow.db", "s")[1]
    [winner] = [run for run in (runs.values() if isinstance(runs, dict) else runs) if "winner" in run.data.tags]
    assert winner.data.metrics["test.uacc"] == pytest.approx(sweep.best()["test"]["uacc"]["mean"])


def test_each_site_has_its_figures_and_test_pools_them(by_site, table):
    done = command("best", by_site.folder.path, "--json")
    best, sizes = json.loads(done.out), pd.read_csv(table)["site"].value_counts().sort_index()
    assert {site["name"]: site["rows"] for site in best["sites"]} == sizes.to_dict()
    pooled = np.average([site["metrics"]["accuracy"]["mean"] for site in best["sites"]], weights=sizes)
    assert best["test"]["accuracy"]["mean"] == pytest.approx(pooled)
    assert "Accuracy runs from" in " ".join(command("best", by_site.folder.path).out.split())
    report = sweeps.load(by_site.folder.path).report(cases=False).parent
    assert "site: north" in (report / "figures" / "subgroups.svg").read_text()
    assert len(pd.read_csv(report / "tables" / "sites.csv")) == 3


def test_beside_a_test_and_a_calibration_set_the_final_model_is_certified(table, tmp_path):
    keys = keys_for(table, {"folds": 3, "test": 0.2, "calibration": 0.3}, seeds=3, baselines=[])
    sweep = sweeps.load(run_here(keys, tmp_path).folder.path)
    best = sweep.best(max_risk=0.3, sets=0.9)
    assert best["test_rows"] == pytest.approx(120, abs=5)
    assert "for the final model" in best["certificate"]["message"]
    model = sweep.export(tmp_path / "model", max_risk=0.3, sets=0.9)
    stored = sweep.predictions().query("split == 'test'")
    predicted = model.predict(table).iloc[stored["id"].astype(int)]
    np.testing.assert_allclose(predicted["p_ill"], stored["p_ill"], atol=1e-5)
    assert model.threshold == best["threshold"]


def test_several_findings_are_corrected_each_by_its_own_rule(tmp_path):
    keys = {"name": "s", "data": {}, "task": "multilabel", "split": {"folds": 4}, "seeds": 4, "space": SPACE}
    dataset = films_with_findings(600, [0.3, 0.15])
    sweep = sweeps.load(run_here(keys | {"baselines": ["logistic"]}, tmp_path, dataset).folder.path)
    for own in sweep.best()["findings"].values():
        assert own["test"]["auroc"]["mean"] == pytest.approx(0.91, abs=0.05)
        assert own["test"]["sensitivity"]["mean"] == pytest.approx(own["test"]["specificity"]["mean"], abs=0.07)
    assert sweep.export(tmp_path / "model").predict(dataset.features)["effusion"].mean() > 0.2
    assert sweep.report(cases=False).is_file()


def test_racing_stops_after_whole_repeats_and_a_sweep_extends_to_the_same_end(table, tmp_path):
    space = {"hidden": [8], "epochs": 5, "learning_rate": [1e-6, 0.03]}
    keys = keys_for(table, {"folds": 4}, seeds=24, space=space, baselines=[], search={})
    run_here(keys | {"seeds": 2}, tmp_path / "extended")
    assert sweeps.load(tmp_path / "extended" / "s").best()["test_rows"] == pytest.approx(300, abs=10)
    extended, at_once = run_here(keys, tmp_path / "extended"), run_here(keys, tmp_path / "at-once")
    assert sorted(map(at_once.seeds, at_once.configurations)) == [12, 24]
    assert (
        choose(extended).winner.values("uacc", "test").tolist()
        == choose(at_once).winner.values("uacc", "test").tolist()
    )
    with pytest.raises(sweeps.InputError, match=r"split\.folds \(was 4, now 5\)"):
        run_here(keys | {"split": {"folds": 5}}, tmp_path / "extended")

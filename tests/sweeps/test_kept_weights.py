"""A baseline with settings, and the weights that spare `export` and `validate` from training again."""

import shutil

import numpy as np
import pytest

import sweeps
from sweeps.definition.sweep_file import load_sweep
from sweeps.scheduling.session import Session
from tests.support import NO_MLFLOW, visits

FOREST = {"method": "random_forest", "trees": 7, "max_features": 0.5}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    visits(600).to_csv(folder / "visits.csv", index=False)
    space = {"hidden": [8], "epochs": 15, "learning_rate": [0.02, 1e-5]}
    keys = {"name": "s", "data": {"table": folder / "visits.csv", "group": "patient"}, "split": {"folds": 5}}
    keys |= {"seeds": 20, "space": space, "baselines": ["logistic", FOREST], "tracking": NO_MLFLOW}
    keys |= {"search": {"objective": "brier", "blend": True}}
    return sweeps.run(keys, runs=folder / "runs", quiet=True)


def test_a_baseline_takes_the_settings_that_it_is_given(sweep, tmp_path):
    assert [each["method"] for each in sweep.best()["baselines"]] == ["logistic", "random_forest"]
    [forest] = sweep.export(tmp_path / "model", config="random_forest", seed=0).predictor.parts[0].fitted.heads
    assert len(forest.roots) == 7


@pytest.mark.parametrize(
    ("baselines", "message"),
    [
        ([{"trees": 7}], "a map with one `method`"),
        ([FOREST, "random_forest"], "there twice"),
        ([FOREST | {"trees": [5, 7]}], "baselines.trees: a baseline has one value"),
        ([FOREST | {"tres": 5}], "Did you mean 'trees'"),
        ([FOREST | {"dropout": 0.1}], "random_forest has no such setting"),
        ([FOREST | {"trees": 0}], "baselines.trees"),
    ],
)
def test_a_wrong_baseline_is_refused_with_its_cause(baselines, message):
    with pytest.raises(sweeps.InputError, match=message):
        load_sweep({"name": "s", "data": {"builtin": "moons"}, "space": {}, "baselines": baselines})


def test_only_the_final_models_folds_are_kept_and_only_of_those_that_can_win(sweep):
    states = {each.id: sweep._results.state(each) for each in sweep._results.wanted()}
    assert "raced_out" in states.values()
    kept = {(file.parent.name, int(file.stem)) for file in sweep.folder.glob("weights/*/*")}
    assert kept == {(key, seed) for key, state in states.items() if state == "finished" for seed in range(5)}


@pytest.mark.filterwarnings("ignore:This is stored")
def test_kept_weights_give_what_training_again_gives_and_need_no_ray(sweep, tmp_path, monkeypatch):
    bare = sweeps.load(shutil.copytree(sweep.folder, tmp_path / "s", ignore=lambda *_: ["weights"]))
    new = visits(200, seed=1)
    kept, again = (each.export(tmp_path / name).predict(new) for name, each in [("kept", sweep), ("again", bare)])
    np.testing.assert_array_equal(kept["p_ill"], again["p_ill"])

    monkeypatch.setattr(Session, "tasks", lambda _: pytest.fail("Ray was started."))
    found = sweep.validate(new, quiet=True)
    assert found["metrics"]["accuracy"]["mean"] == pytest.approx((kept["prediction"] == new["label"]).mean())

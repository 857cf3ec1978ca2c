"""A learner that is no network needs nothing but its own file."""

import numpy as np
import pytest

import sweeps
from tests.support import command, mlflow_runs, run_here
from uqtrain import Model
from uqtrain.data.builtin import load_builtin

CENTROIDS = "tests.centroids:learner"


def test_it_is_searched_beside_networks_reported_tracked_and_exported(tmp_path):
    space = {"method": ["plain", CENTROIDS], "hidden": [4], "epochs": 1, "sharpness": {"low": 0.05, "high": 1}}
    keys = {"name": "s", "data": {"builtin": "breast_cancer"}, "seeds": 3, "space": space}
    sweep = sweeps.load(run_here(keys | {"search": {"trials": 7, "wave": 3}}, tmp_path).folder.path)
    best = sweep.best()
    assert (list(best["params"]), len(best["leaderboard"])) == (["method", "sharpness"], 7)
    assert sweep.results().query("method != 'plain'")["sharpness"].nunique() == 6

    assert command("report", sweep.folder).status == 0
    assert not (sweep.folder / "report" / "figures" / "loss.svg").exists()
    assert len(mlflow_runs(f"sqlite:///{tmp_path}/mlflow.db", "s")[1]) == 7

    sweep.export(tmp_path / "model")
    stored = sweep.predictions()
    predicted = Model.load(tmp_path / "model").predict(load_builtin("breast_cancer").features[stored["id"].astype(int)])
    np.testing.assert_allclose(predicted.filter(like="p_"), stored.filter(like="p_"), atol=1e-6)


def test_its_settings_are_checked_and_belong_to_it(tmp_path):
    keys = {"name": "s", "data": {"builtin": "moons"}}
    with pytest.raises(sweeps.InputError, match=r"space\.sharpness: it must be greater than 0"):
        run_here(keys | {"space": {"method": CENTROIDS, "sharpness": 0}}, tmp_path)
    with pytest.raises(sweeps.InputError, match=r"space\.sharpness: there is no such setting"):
        run_here(keys | {"space": {"method": "plain", "sharpness": 1}}, tmp_path)

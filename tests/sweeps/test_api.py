"""The Python interface, inside one Ray that the tests start as a user would."""

import json
import os
import subprocess
import sys
import time
import types

import numpy as np
import pandas as pd
import pytest
import ray
from PIL import Image

import sweeps
from sweeps.search.planner import Planner
from tests.support import (
    NO_MLFLOW,
    ROOT,
    command,
    kill,
    mlflow_runs,
    require_namespaces,
    run_here,
    sources,
    stored_blocks,
    wait_for,
)
from tests.sweeps.scheduling.gates import gated_sweep

TINY = {"name": "tiny", "data": {"builtin": "moons"}, "seeds": 4, "space": {"hidden": [4], "epochs": [1, 2, 3]}}

HANGING = """
import pathlib, time

def method(features, classes):
    pathlib.Path({!r}).touch()
    time.sleep(1e6)
"""

# As in a notebook: a method that exists only in __main__, inside a running event loop, twice.
NOTEBOOK = """
import asyncio, os, signal, torch, sweeps, ray

def linear(features, classes):
    return torch.nn.Linear(features, classes)

async def cell(seeds):
    keys = {"name": "cells", "data": {"builtin": "moons"}, "seeds": seeds, "space": {"method": "__main__:linear"}}
    print(sweeps.run(keys, quiet=True).best()["seeds"], ray.is_initialized(), "RAY_AUTH_TOKEN" in os.environ)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

for seeds in (1, 2):
    asyncio.run(cell(seeds))
"""


def test_twice_in_one_process_with_a_method_from_the_notebook_itself(tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "RAY_AUTH_TOKEN"}
    variables["MLFLOW_TRACKING_URI"] = NO_MLFLOW["uri"]
    done = subprocess.run(
        [sys.executable, "-c", NOTEBOOK], cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=240
    )
    assert (done.stdout, done.stderr) == ("1 False False\n2 False False\n", "")


@pytest.mark.usefixtures("users_ray")
class TestInsideTheUsersRay:
    @pytest.fixture(autouse=True)
    def _without_mlflow(self, monkeypatch):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", NO_MLFLOW["uri"])

    def test_from_a_data_frame_to_a_model(self, tmp_path, monkeypatch):
        monkeypatch.delenv("MLFLOW_TRACKING_URI")
        rng = np.random.default_rng(0)
        frame = pd.DataFrame({"size": rng.normal(size=200), "colour": rng.choice(["red", "blue"], 200)})
        labels = np.where(frame["size"] + (frame["colour"] == "red") > 0.5, "ill", "well")
        keys = {"name": "frame", "seeds": 4, "space": {"hidden": [8], "learning_rate": [0.05, 1e20]}}
        sweep = sweeps.run(keys, frame, labels, groups=np.arange(200) // 2, runs=tmp_path, quiet=True)
        assert len(sweep.best()["failed"]) == 1
        assert sweep.leaderboard()["Accuracy"].tolist()[0] > 0.85
        assert sweep.results()["seed"].nunique() == 4
        assert (sweep.export(tmp_path / "model").predict(frame)["prediction"] == labels).mean() > 0.85
        assert len(mlflow_runs(f"sqlite:///{tmp_path}/mlflow.db", "frame")[1]) == 2

    def test_users_own_methods_and_terms_reach_the_workers(self, tmp_path):
        board = sweeps.run(ROOT / "examples" / "own-code.yaml", runs=tmp_path, quiet=True).leaderboard()
        assert set(board["configuration"]) == {"ordinary", "noisy weights", "residual", "penalised", "extra trees"}
        assert board["Accuracy"].min() > 0.8
        assert board["UAcc"].nunique() == 4

    def test_images_are_extracted_on_ray_and_kaggles_test_folder_is_kept(self, tmp_path):
        rng = np.random.default_rng(1)
        for number in range(80):
            folder = tmp_path / "xrays" / ("test" if number < 16 else "train") / ["dark", "light"][number % 2]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(150 + 100 * (number % 2), size=(16, 16), dtype=np.uint8)).save(
                folder / f"{number}.png"
            )
        data = {"images": tmp_path / "xrays", "backbone": "examples.own_code:thumbnail", "augment": 1, "pca": 4}
        keys = {"name": "xrays", "data": data, "split": {"test_where": {"folder": "test"}}, "seeds": 2, "space": {}}
        sweep = sweeps.run(keys, runs=tmp_path / "runs", quiet=True)
        tested = sweep.predictions().query("split == 'test'")["id"]
        assert (len(tested), tested.str.startswith("test/").all()) == (16, True)
        assert sweep.best()["test"]["accuracy"]["mean"] > 0.9

    def test_a_crash_is_reported_with_status_1_and_the_rest_is_kept(self, tmp_path):
        keys = TINY | {"space": [{"hidden": [4], "epochs": 1}, {"method": "torch.nn:Embedding"}]}
        with pytest.raises(sweeps.UnfinishedError, match=r"1 of 2 configurations crashed.*RuntimeError"):
            sweeps.run(keys, runs=tmp_path, quiet=True)
        assert sweeps.load(tmp_path / "tiny").best()["seeds"] == 4
        assert "Traceback" in (tmp_path / "tiny" / "run.log").read_text()

    def test_a_time_budget_stops_cleanly_with_what_is_finished(self, tmp_path):
        search = {"sampler": "random", "trials": 200, "race": False, "time_budget": "6s"}
        status, out, err = command("run", gated_sweep(tmp_path, 200, search=search)[0], "--runs", tmp_path)
        assert (status, "time budget is spent" in err, "Of 1,000 cases" in out) == (0, True, True)
        assert 0 < len(stored_blocks(tmp_path / "gated")) < 200

    def test_a_method_that_hangs_is_stopped_after_the_time_budget_and_frees_its_workers(self, tmp_path, monkeypatch):
        (tmp_path / "hanging.py").write_text(HANGING.format(str(tmp_path / "began")))
        keys = TINY | {"space": [{"method": "hanging:method"}, {"epochs": 1}], "search": {"time_budget": 3600}}
        keys["resources"] = {"cpus": ray.cluster_resources()["CPU"]}  # So that the other configuration only waits.
        (tmp_path / "sweep.yaml").write_text(json.dumps(keys))
        clock = time.monotonic  # The budget runs out as soon as the method has begun.
        late = types.SimpleNamespace(monotonic=lambda: clock() + 4000 * (tmp_path / "began").exists())
        monkeypatch.setattr("sweeps.scheduling.tuning.time", late)
        status, _, err = command("run", tmp_path / "sweep.yaml", "--runs", tmp_path)
        assert (status, "were stopped: hanging:method epochs=15.\n" in err) == (1, True), err
        wait_for(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], "free CPUs", 30)

    def test_memory_is_reserved_for_each_trial(self, tmp_path):
        more_than_half = int(0.6 * ray.cluster_resources()["memory"])
        keys = TINY | {"resources": {"memory": more_than_half}}
        before = ray.util.placement_group_table()
        sweep = sweeps.run(keys, runs=tmp_path, quiet=True)
        asked = [group["bundles"][0] for key, group in ray.util.placement_group_table().items() if key not in before]
        assert {bundle["memory"] for bundle in asked} == {more_than_half}
        assert len({source.process for source in sources(sweep.folder)}) == 1
        with pytest.raises(sweeps.InputError, match=r"with 900\.0TiB of memory, which no node can give"):
            sweeps.run(keys | {"seeds": 5, "resources": {"memory": "900TiB"}}, runs=tmp_path, quiet=True)

    def test_workers_that_die_between_rounds_are_not_blamed_on_the_next_blocks(self, tmp_path, monkeypatch):
        finish, finished = Planner.finish, []

        def finish_and_end_the_first_rounds_workers(self, block, report):
            finish(self, block, report)
            finished.append(report)
            if len(finished) == 2:
                kill({each.provenance.process for each in finished})

        monkeypatch.setattr(Planner, "finish", finish_and_end_the_first_rounds_workers)
        monkeypatch.setattr("sweeps.search.planner.MAX_ATTEMPTS", 1)
        sweep = sweeps.run(TINY | {"seeds": 1, "search": {"wave": 2}}, runs=tmp_path, quiet=True)
        assert sweep.leaderboard()["seeds"].tolist() == [1, 1, 1]
        assert "A worker was lost" in (sweep.folder / "run.log").read_text()

    def test_resources_that_no_node_has_are_refused(self, tmp_path):
        with pytest.raises(sweeps.InputError, match="9999 CPUs and 0 GPUs, which no node can give"):
            sweeps.run(TINY | {"resources": {"cpus": 9999, "gpus": 0}}, runs=tmp_path, quiet=True)

    def test_a_full_disk_and_a_truncated_file_lose_nothing_else(self, tmp_path, capsys, monkeypatch):
        monkeypatch.delenv("MLFLOW_TRACKING_URI")
        require_namespaces()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", tmp_path], check=True)
        try:
            run_here(TINY, tmp_path)
            damaged, *whole = stored_blocks(tmp_path / "tiny").items()
            room = os.statvfs(tmp_path)
            (tmp_path / "ballast").write_bytes(bytes(room.f_bavail * room.f_frsize - 1_500_000))
            more = TINY | {"seeds": 150}
            with pytest.raises(sweeps.UnfinishedError, match=r"No space left on device.*same command to resume"):
                sweeps.run(more, runs=tmp_path)

            (tmp_path / "ballast").unlink()
            damaged[0].write_bytes(damaged[0].read_bytes()[:200])
            assert sweeps.run(more | {"seeds": 5}, runs=tmp_path).leaderboard()["seeds"].tolist() == [5, 5, 5]
            assert f"{damaged[0]} is damaged" in (notes := capsys.readouterr().err)
            assert "MLflow is not up to date" not in notes
            assert set(whole) <= set(stored_blocks(tmp_path / "tiny").items())
        finally:
            subprocess.run(["umount", "--lazy", tmp_path], check=True)

"""Sweeps beside Ray's real autoscaler, starting from no workers."""

import json
import re
import sys

import pytest
import torch

import sweeps
from sweeps.evaluation.results import Results
from tests.sandbox import Sandbox
from tests.support import NO_MLFLOW, ROOT, UQSWEEP, kill, living, run_here, sources, wait_for, write_images
from tests.sweeps.scheduling.cloud import Cloud


@pytest.fixture(scope="module")
def shared_cloud(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("cloud")) as sandbox:
        cloud = Cloud(sandbox)
        wait_for(cloud.is_up, "the head")
        yield cloud


@pytest.fixture
def cloud(shared_cloud):
    yield shared_cloud
    shared_cloud.offer()
    shared_cloud.busy.unlink(missing_ok=True)
    wait_for(lambda: not shared_cloud.machines(), "the workers to go")


def launch(cloud, folder, keys):
    """With torch, since the kernel needs no second machine for sweeps as small as these."""
    keys = keys | {"resources": {"engine": "torch", **keys.get("resources", {})}}
    (folder / "sweep.yaml").write_text(json.dumps({"name": "far", "tracking": NO_MLFLOW} | keys, default=str))
    return cloud.sandbox.start(*UQSWEEP, "run", folder / "sweep.yaml", "--address", "auto", "--runs", folder)


def assert_same_as_a_local_run(folder):
    local = run_here(folder / "sweep.yaml", folder / "local")
    here, there = (sweeps.load(path).best() for path in (local.folder.path, folder / "far"))
    assert (there["config_id"], there["threshold"], there["seeds"]) == (here["config_id"], here["threshold"], 100)
    for split in ("validation", "test"):
        for metric, figures in here[split].items():
            assert there[split][metric] == pytest.approx(figures, abs=1e-4, nan_ok=True), (split, metric)
    remote = Results.open(folder / "far")
    assert [(c.id, c.stopped) for c in remote.configurations] == [(c.id, c.stopped) for c in local.configurations]


def test_a_search_waits_for_slow_machines_grows_to_both_without_gpus_and_lets_them_go(cloud, tmp_path):
    cloud.offer(small=(0, 2), card=(0, 2))
    cloud.busy.touch()
    table = ROOT.parent / "shared" / "data" / "tables" / "wdbc-kaggle-data.csv"  # The built-in set has its rows.
    data = {"table": table, "target": "diagnosis", "drop": ["id"]} if table.exists() else {"builtin": "breast_cancer"}
    space = {"method": ["plain", "mc_dropout", "ensemble"], "hidden": [32], "epochs": 20, "dropout": [0.1, 0.3, 0.5]}
    driver, log = launch(cloud, tmp_path, {"data": data, "space": space, "search": {"trials": 8, "wave": 4}})

    wait_for(lambda: "The autoscaler is starting 2" in log.read_text(), "both machines to be asked for")
    assert "Waiting up to 30 min for a node with 1 CPUs and 0 GPUs" in log.read_text()
    assert "Device: CPU (nothing so far is large enough to gain by a GPU)" in log.read_text()
    cloud.busy.unlink()
    seen = set()
    wait_for(lambda: seen.update(cloud.machines()) or driver.poll() is not None, "the sweep to end", 300)
    assert seen == {"small"}  # It could have used more cores, but no GPU.
    assert driver.wait(300) == 0, log.read_text()
    assert len({source.process for source in sources(tmp_path / "far")}) == 2
    assert_same_as_a_local_run(tmp_path)
    wait_for(lambda: not cloud.machines(), "the idle workers to go")


@pytest.mark.skipif(torch.cuda.is_available(), reason="the nominal GPUs would be real")
@pytest.mark.slow
def test_images_go_to_gpus_although_a_cpu_came_first_and_an_unusable_gpu_is_named(cloud, tmp_path):
    cloud.offer(small=(1, 1), card=(0, 2))
    wait_for(lambda: cloud.machines() == ["small"], "the first machine")
    cloud.sandbox.variables |= {"UQSWEEP_CACHE": str(tmp_path / "cache")}  # The local run extracts its own.
    data = {"images": write_images(tmp_path / "films", 120), "backbone": "own_code:thumbnail", "pca": 8}
    space = {"method": ["plain", "mc_dropout"], "hidden": [16], "learning_rate": [0.003, 0.01]}
    (tmp_path / "own_code.py").symlink_to(ROOT / "examples" / "own_code.py")
    driver, log = launch(cloud, tmp_path, {"data": data, "space": space, "search": {"trials": 4, "wave": 2}})

    wait_for(lambda: "card" in cloud.machines() or driver.poll() is not None, "a machine with a GPU")
    assert cloud.machines() == ["card", "small"], log.read_text()  # So few images are worth only one.
    assert driver.wait(300) == 0, log.read_text()
    assert "Device: GPU for the images' features." in log.read_text()
    assert {(source.gpus, source.device) for source in sources(tmp_path / "far")} == {(0, "cpu")}
    warning = re.search(r"offered a GPU that torch cannot use, so it works on the CPU: \w+", log.read_text())
    assert warning.start() < log.read_text().index("120 rows")  # At once, from the extraction of features.
    assert_same_as_a_local_run(tmp_path)


def test_what_no_kind_of_machine_has_is_refused(cloud, tmp_path):
    cloud.offer(small=(0, 2))
    driver, log = launch(cloud, tmp_path, {"data": {"builtin": "moons"}, "space": {}, "resources": {"gpus": 1}})
    assert driver.wait(90) == 2
    assert re.search("1 CPUs and 1 GPUs, which no node can give.*the autoscaler will start none", log.read_text())
    assert not cloud.machines()


def test_a_waves_demand_is_shown_at_once_and_goes_with_a_killed_driver_and_the_wait_has_an_end(cloud, tmp_path):
    """It leaves the cloud sold out, so it is the last to use it."""
    cloud.offer(small=(0, 50))
    cloud.sold_out.touch()
    keys = {"data": {"builtin": "digits"}, "space": {"method": "ensemble", "dropout": [0.1, 0.2, 0.3, 0.4]}}
    driver, _ = launch(cloud, tmp_path, keys | {"resources": {"gpus": 0}})

    def asked_for():
        return sum(map(int, re.findall(r"\(PACK\): (\d+)\+ pending", cloud.sandbox.run("ray", "status").stdout)))

    wait_for(lambda: asked_for() >= 50, "a demand for every machine")
    kill(living(driver.pid))
    wait_for(lambda: asked_for() == 0, "the demand to go")

    driver, log = launch(cloud, tmp_path, keys | {"resources": {"gpus": 0, "wait": "2s"}})
    assert driver.wait(60) == 1
    assert re.search(r"After \d+ s, the cluster still lacks a node.*last try failed.*resources.wait", log.read_text())


ASK = """
from sweeps.definition.spec import Resources
from sweeps.scheduling.demand import Request, autoscaler_will_give
from sweeps.scheduling.session import Session

with Session(Resources(), "auto") as session:
    print(session.capacity.offers_gpus(), autoscaler_will_give(Request(cpus=2), lambda: None))
"""


@pytest.mark.slow
def test_rays_first_autoscaler_is_understood_too(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        cloud = Cloud(sandbox, version=1)
        cloud.offer(card=(0, 1))
        wait_for(cloud.is_up, "the head")
        asked = sandbox.run(sys.executable, "-c", ASK)
        assert asked.stdout == "True False\n", asked.stderr
        assert cloud.machines() == ["card"]

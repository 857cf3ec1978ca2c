import json
import re
import shutil
import subprocess
from itertools import combinations

import numpy as np
import pytest

import sweeps
from sweeps.evaluation.results import Results
from tests.support import (
    NO_MLFLOW,
    ROOT,
    command,
    require_namespaces,
    run_here,
    sources,
    started,
    stored_blocks,
    wait_for,
    write_images,
)
from tests.sweeps.scheduling.cluster import HEAD, Cluster
from tests.sweeps.scheduling.gates import CENTROIDS, gated_sweep

CPU_NODE, GPU_NODE = "192.0.2.2", "192.0.2.3"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require_namespaces()
    with Cluster(tmp_path_factory.mktemp("cluster")) as nodes:
        nodes.start(1, cpus=1)
        nodes.wait_until_up(1)
        nodes.start(2, cpus=1)
        nodes.start(3, cpus=3, gpus=1)
        for number in (2, 3):
            nodes.wait_until_up(number)
        yield nodes


def test_every_node_trains_and_the_results_are_those_of_a_local_run(cluster, tmp_path):
    sweep, gate = gated_sweep(
        tmp_path,
        0,
        is_network=True,
        name="everywhere",
        tracking=NO_MLFLOW,
        resources={"gpus": 0},
        search={"sampler": "grid"},
    )
    keys = json.loads(sweep.read_text())
    keys["space"]["learning_rate"] = {"low": 0.01, "high": 0.4, "step": 0.01}
    sweep.write_text(json.dumps(keys))
    folder = cluster.runs / "everywhere"
    run = cluster.on_head("run", sweep, "--address", cluster.address, "--runs", cluster.runs)
    with started(run, tmp_path / "out", env=cluster.variables) as driver:
        wait_for(lambda: len({s.node for s in sources(folder)}) == 3 or driver.poll() is not None, "all three nodes")
        gate.unlink()
        assert driver.wait(120) == 0, (tmp_path / "out").read_text()
    assert {source.node for source in sources(folder)} == {HEAD, CPU_NODE, GPU_NODE}

    remote, local = Results.open(folder), run_here(sweep, tmp_path)
    assert len(local.configurations) == 40
    for config in local.configurations:
        for theirs, ours in zip(remote.of(config).outcomes(), local.of(config).outcomes(), strict=True):
            np.testing.assert_allclose(theirs.outputs.raw_probabilities, ours.outputs.raw_probabilities, atol=1e-5)


def test_a_wrong_token_and_impossible_resources_get_a_message(cluster):
    run = [
        "run",
        "quickstart",
        "--address",
        cluster.address,
        "--runs",
        cluster.runs,
        "--set",
        f"tracking.uri={NO_MLFLOW['uri']}",
    ]
    stranger = cluster.uqsweep(*run, RAY_AUTH_TOKEN="not-the-token")
    assert (stranger.returncode, "token" in stranger.stderr, "Traceback" in stranger.stderr) == (2, True, False)
    greedy = cluster.uqsweep(*run, "--set", "resources.cpus=8")
    assert (greedy.returncode, "3 CPUs and 1 GPUs" in greedy.stderr) == (2, True)


def test_ray_client_is_refused_with_what_to_do_instead(cluster):
    refused = cluster.uqsweep("run", "quickstart", "--address", f"ray://{HEAD}:10001")
    assert (refused.returncode, "--detach" in refused.stderr, "Traceback" in refused.stderr) == (2, True, False)
    notebook = (
        f"import ray, sweeps; ray.init('ray://{HEAD}:10001'); sweeps.run('quickstart', runs={str(cluster.runs)!r})"
    )
    python = [*cluster.on_head()[:-2], "-c", notebook]
    connected = subprocess.run(python, env=cluster.variables, capture_output=True, text=True, timeout=120)
    assert re.search("InputError: This process is connected to Ray by Ray Client.*--detach", connected.stderr), (
        connected
    )


def test_a_detached_sweep_is_stopped_resumed_followed_and_fetched(cluster, tmp_path):
    (tmp_path / "cases.csv").write_text(
        "size,label\n" + "".join(f"{n % 2 + n / 90},{'ab'[n % 2]}\n" for n in range(60))
    )
    sweep, gate = gated_sweep(tmp_path, 30, name="far away", data={"table": "cases.csv"}, tracking=NO_MLFLOW)
    folder, there = cluster.runs / "far away", ["--address", cluster.dashboard]
    elsewhere = dict.fromkeys(["RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"], NO_MLFLOW["uri"])  # The option wins.
    assert cluster.uqsweep("run", sweep, "--detach", *there, **elsewhere).returncode == 0
    wait_for(lambda: stored_blocks(folder), "a first block")
    assert cluster.uqsweep("jobs", "stop", "far away", *there, **elsewhere).stdout.startswith("Stopped")
    assert "far away: stopped" in command("status", folder).out
    stopped = cluster.uqsweep("jobs", "follow", "far away")
    assert (stopped.returncode, "Interrupted" in stopped.stdout, "Traceback" in stopped.stdout) == (1, True, False)

    kept = stored_blocks(folder)
    gate.unlink()
    submitted = cluster.uqsweep("run", sweep, "--detach", *there)
    assert submitted.returncode == 0, submitted.stderr
    job = re.search(r"Submitted (\S+)\.", submitted.stdout)[1]
    (tmp_path / "cases.csv").unlink()
    followed = cluster.uqsweep("jobs", "follow", job)
    assert (followed.returncode, "Of 1,000 cases" in followed.stdout) == (0, True), followed
    assert len(kept) < len(stored_blocks(folder))
    assert kept.items() <= stored_blocks(folder).items()
    assert {source.gpus for source in sources(folder)} == {0}  # `gpus: auto` found nothing that gains by one.
    assert "already ended" in cluster.uqsweep("jobs", "stop", "far away").stdout
    fetched = cluster.uqsweep("jobs", "fetch", job, "--runs", tmp_path / "fetched")
    assert fetched.returncode == 0, fetched.stderr
    here, there = (command("best", runs / "far away", "--json").out for runs in (tmp_path / "fetched", cluster.runs))
    assert here == there
    assert json.loads(here)["seeds"] == 2


@pytest.mark.slow
def test_images_too_large_to_upload_are_refused_and_their_features_can_go_instead(cluster, tmp_path):
    films = write_images(tmp_path / "films", 60)
    with (films / "dark" / "0.png").open("ab") as film:
        film.truncate(100 << 20)  # A decoder ignores what follows the picture.
    shutil.copy(ROOT / "examples" / "own_code.py", tmp_path)
    data = {"images": "films", "backbone": "own_code:thumbnail", "augment": 1}
    keys = {"name": "films", "data": data, "seeds": 2, "space": {"hidden": [8]}, "tracking": NO_MLFLOW}
    (sweep := tmp_path / "sweep.yaml").write_text(json.dumps(keys | {"resources": {"cpus": 3, "gpus": 0}}))

    refused = cluster.uqsweep("run", sweep, "--detach")
    assert (refused.returncode, "less than 100" in refused.stderr) == (2, True)
    assert cluster.uqsweep("run", sweep, "--detach", "--upload", "features").returncode == 0
    assert cluster.uqsweep("jobs", "follow", "films").returncode == 0
    local = sweeps.load(run_here(sweep, tmp_path).folder.path)
    remote = sweeps.load(cluster.runs / "films")
    assert remote.breakdown("label").equals(local.breakdown("label"))
    predicted = [each.export(tmp_path / name).predict(films / "light") for name, each in [("a", local), ("b", remote)]]
    np.testing.assert_allclose(*(table["p_light"] for table in predicted), atol=1e-5)

    # The head reads the images where they lie, and finds that they are the data of the sweep that it has.
    assert cluster.uqsweep("run", sweep, "--detach", "--upload", "nothing").returncode == 0
    followed = cluster.uqsweep("jobs", "follow", "films")
    assert (followed.returncode, "close code" in followed.stdout + followed.stderr) == (0, False), followed


MEETING_BACKBONE = """
import pathlib, time, ray, torch
from uqtrain.images import Backbone

def meet(module, _):
    if module.training:
        pathlib.Path({folder!r}, ray.util.get_node_ip_address()).touch()
        while len(list(pathlib.Path({folder!r}).iterdir())) < 2:
            time.sleep(0.1)

def build():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    module.register_forward_pre_hook(meet)
    return Backbone(module, lambda picture: picture.reshape(*picture.shape[:2], -1)[None, :16, :16, 0])
"""
WAITING_RIVAL = """
class Waiting(Centroids):
    def fit(self, *arguments):
        pathlib.Path({folder!r}, "rival").touch()
        while not pathlib.Path({folder!r}, "fine-tuning").exists():
            time.sleep(0.1)
        return super().fit(*arguments)

rival = Waiting()
"""


@pytest.mark.slow
def test_fine_tuning_runs_on_two_nodes_that_see_neither_the_images_nor_the_cache(cluster, tmp_path):
    (met := tmp_path / "met").mkdir()  # The one folder that the nodes share, so that each waits for the other.
    (tmp_path / "meeting.py").write_text(MEETING_BACKBONE.format(folder=str(met)))
    data = {"images": str(write_images(cluster.runs / "hidden", 60)), "backbone": "meeting:build"}
    space = {"method": "finetune", "image_size": 16, "epochs": 2}
    keys = {"name": "tuned", "data": data, "seeds": 4, "space": space, "resources": {"gpus": 0}, "tracking": NO_MLFLOW}
    (sweep := tmp_path / "sweep.yaml").write_text(json.dumps(keys))
    run = ["run", sweep, "--address", cluster.address, "--runs", cluster.runs]
    done = cluster.uqsweep(*run, UQSWEEP_CACHE=str(cluster.runs / "cache"))
    assert done.returncode == 0, done.stderr
    assert len({source.node for source in sources(cluster.runs / "tuned")}) >= 2
    assert len(list((cluster.runs / "tuned").glob("weights/*/*.safetensors"))) == 4


@pytest.mark.slow
def test_cards_fine_tune_while_cores_fit_the_rivals(cluster, tmp_path):
    """Neither kind of work can finish until the other has begun."""
    (met := tmp_path / "met").mkdir()
    backbone = MEETING_BACKBONE.replace("ray.util.get_node_ip_address()", "'fine-tuning'").format(folder=str(met))
    (tmp_path / "waiting.py").write_text(backbone + CENTROIDS + WAITING_RIVAL.format(folder=str(met)))
    data = {"images": str(write_images(tmp_path / "films", 60)), "backbone": "waiting:build"}
    space = [{"method": "finetune", "image_size": 16, "epochs": 1}, {"hidden": [4], "epochs": 1}]
    keys = {"name": "both", "data": data, "seeds": 2, "space": space, "baselines": ["waiting:rival"]}
    (sweep := tmp_path / "sweep.yaml").write_text(json.dumps(keys | {"tracking": NO_MLFLOW}))
    done = cluster.uqsweep("run", sweep, "--address", cluster.address, "--runs", cluster.runs)
    assert done.returncode == 0, done.stderr
    assert "Device: GPU for what gains by one (finetune), and CPU for the rest." in done.stderr

    results = Results.open(cluster.runs / "both")
    first = {config.label: results.blocks(config)[0].provenance for config in results.configurations}
    assert {label: source.gpus for label, source in first.items()} == {"finetune": 1, "plain": 0, "waiting:rival": 0}
    assert first["finetune"].node == GPU_NODE


def test_a_gpu_is_shared_a_late_worker_gets_work_and_a_killed_one_loses_nothing(cluster, tmp_path):
    """From here on, the tests end nodes."""
    sweep, gate = gated_sweep(tmp_path, 60, name="shaken", tracking=NO_MLFLOW, resources={"gpus": 0.5})
    folder = cluster.runs / "shaken"
    run = cluster.on_head("run", sweep, "--address", cluster.address, "--runs", cluster.runs)
    with started(run, tmp_path / "out", env=cluster.variables) as driver:
        wait_for(lambda: len({source.process for source in sources(folder)}) == 2, "two trials on one GPU")
        late = cluster.start(4, cpus=1, gpus=1)
        wait_for(lambda: late in {source.node for source in sources(folder)}, "the late worker's first block")
        cluster.kill(3)
        gate.unlink()
        assert driver.wait(180) == 0, (tmp_path / "out").read_text()

    results = Results.open(folder)
    assert [sorted(s for b in results.blocks(c) for s in b.seeds) for c in results.configurations] == [[0, 1]] * 60
    assert "A worker was lost" in results.folder.log.read_text()
    assert {source.node for source in sources(folder)} == {GPU_NODE, late}
    first_node = [source for source in sources(folder) if source.node == GPU_NODE]
    assert len({source.process for source in first_node}) == 2
    assert any(abs(a.finished - b.finished) < min(a.seconds, b.seconds) for a, b in combinations(first_node, 2))


@pytest.mark.slow
def test_a_sweep_that_began_on_cpus_uses_a_gpu_that_joins(cluster, tmp_path):
    for number in (2, 3, 4):
        cluster.kill(number)
    sweep, gate = gated_sweep(tmp_path, 40, is_costly=True, name="moving", tracking=NO_MLFLOW)
    folder = cluster.runs / "moving"
    wait_for(lambda: "GPU" not in cluster.status(), "the head to miss the nodes with GPUs")
    run = cluster.on_head("run", sweep, "--address", cluster.address, "--runs", cluster.runs)
    with started(run, tmp_path / "out", env=cluster.variables | {"RAY_ADDRESS": "192.0.2.1:9"}) as driver:
        wait_for(lambda: sources(folder), "a first block")
        late = cluster.start(5, cpus=1, gpus=1)
        wait_for(lambda: any(source.gpus for source in sources(folder)), "a block on the GPU")
        gate.unlink()
        assert driver.wait(180) == 0, (tmp_path / "out").read_text()
    assert re.findall(r"Device: (\w+)", (tmp_path / "out").read_text()) == ["CPU", "GPU"]
    assert {(source.node, source.gpus) for source in sources(folder)} == {(HEAD, 0), (late, 1)}

"""Runs on a local Ray that is told of two cores and of GPUs, some of which fail or cannot be used."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from sweeps.evaluation.results import Results
from tests.support import NO_MLFLOW, UQSWEEP, run_here, sources
from tests.sweeps.scheduling.gates import CENTROIDS

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the nominal GPUs would be real")

# With this as sitecustomize.py, every worker finds its card usable. The work below never calls torch.
USABLE_CARDS = """
import sys, types
sys.modules["uqtrain.devices"] = devices = types.ModuleType("uqtrain.devices")
devices.gpu_fault, devices.gpu_name = lambda: None, lambda: "Stand-in"
"""
LEARNER = """
import os, pathlib, time

HERE = pathlib.Path({folder!r})

def is_first():
    (HERE / f"{{time.time_ns()}}-{{os.getpid()}}.began").touch()
    return min(HERE.glob("*.began")).stem.endswith(f"-{{os.getpid()}}")

def card(hardware):
    return os.environ["CUDA_VISIBLE_DEVICES"] if hardware.device == "cuda" else None

def count(suffix):
    return len(list(HERE.glob(f"*.{{suffix}}")))

class Watched(Centroids):
    is_costly = {is_costly}

    def fit(self, problem, settings, seeds, hardware):
        if {breaks}:
            (HERE / f"{{time.time_ns()}}-{{os.getpid()}}.fault").touch()
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        (HERE / f"{{os.getpid()}}.works").touch()
        while {waits}:
            time.sleep(0.1)
        return super().fit(problem, settings, seeds, hardware)

    def seconds(self, problem, settings):
        return 1

method = Watched()
"""


def python(folder, arguments, *, gpus, usable):
    variables = os.environ | {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": 2, "GPU": gpus})}
    if usable:
        (folder / "site").mkdir()
        (folder / "site" / "sitecustomize.py").write_text(USABLE_CARDS)
        variables["PYTHONPATH"] = os.pathsep.join([str(folder / "site"), *sys.path])
    return subprocess.run(arguments, cwd=folder, env=variables, capture_output=True, text=True, timeout=180)


def run(folder, *, gpus=0, usable=False, breaks=False, waits=False, is_costly=False, trials=10, **keys):
    """`breaks` and `waits` are the conditions, as code, under which a fit raises CUDA's error or goes on waiting."""
    module = f"watched_{re.sub(r'[^a-z0-9]', '_', folder.name)}"
    code = LEARNER.format(folder=str(folder), breaks=breaks, waits=waits, is_costly=is_costly)
    (folder / f"{module}.py").write_text(CENTROIDS + code)
    space = {"method": f"{module}:method", "sharpness": list(range(1, trials + 1))}
    sweep = {"name": "s", "data": {"builtin": "moons"}, "seeds": 2, "space": space, "search": {"sampler": "grid"}}
    (folder / "sweep.yaml").write_text(json.dumps(sweep | {"tracking": NO_MLFLOW} | keys))
    return python(folder, [*UQSWEEP, "run", "sweep.yaml"], gpus=gpus, usable=usable)


def broken_processes(folder):
    return [int(file.stem.partition("-")[2]) for file in folder.glob("*.fault")]


def assert_same_as_without_faults(folder):
    keys = json.loads((folder / "sweep.yaml").read_text())
    keys["space"]["method"] = "tests.centroids:learner"
    found, expected = Results.open(folder / "runs" / "s"), run_here(keys, folder / "sound")
    for theirs, ours in zip(found.configurations, expected.configurations, strict=True):
        for one, other in zip(found.of(theirs).outcomes(), expected.of(ours).outcomes(), strict=True):
            np.testing.assert_array_equal(one.outputs.raw_probabilities, other.outputs.raw_probabilities)


def test_beside_a_gpu_rivals_take_every_core_and_no_card(tmp_path):
    done = run(tmp_path, gpus=1, waits="count('works') < 2")
    assert done.returncode == 0, done.stderr
    assert re.findall("Device.*|.*GPU that.*", done.stderr) == [
        "Device: CPU (nothing so far is large enough to gain by a GPU)."
    ]
    assert {source.gpus for source in sources(tmp_path / "runs" / "s")} == {0}


def test_a_gpu_that_torch_cannot_use_costs_no_core(tmp_path):
    done = run(tmp_path, gpus=1, is_costly=True, waits="count('works') < 2", trials=2)
    assert (done.returncode, "offered a GPU that torch cannot use" in done.stderr) == (0, True), done.stderr
    assert {(source.gpus, source.device) for source in sources(tmp_path / "runs" / "s")} == {(0, "cpu"), (1, "cpu")}


def test_with_one_broken_worker_of_two_every_configuration_finishes_with_the_same_results(tmp_path):
    done = run(tmp_path, breaks="is_first()")
    assert done.returncode == 0, done.stderr
    assert len(broken_processes(tmp_path)) == 1  # It was given no second block.
    assert "ECC error" in (tmp_path / "runs" / "s" / "run.log").read_text()
    assert_same_as_without_faults(tmp_path)


@pytest.mark.parametrize("gpus", ["auto", pytest.param(1, marks=pytest.mark.slow)])
def test_a_card_that_keeps_failing_is_left_and_the_other_does_its_work(tmp_path, gpus):
    options = {"breaks": "card(hardware) == '0'", "waits": "count('fault') < 2", "resources": {"gpus": gpus}}
    done = run(tmp_path, gpus=2, usable=True, is_costly=True, **options)
    assert done.returncode == 0, done.stderr
    assert re.search(r"Warning: GPU 0 of node \S+ keeps failing, so its work goes elsewhere.*ECC", done.stderr)
    assert len(broken_processes(tmp_path)) == len(set(broken_processes(tmp_path))) == 2
    assert {source.device for source in sources(tmp_path / "runs" / "s")} == {"Stand-in"}
    assert_same_as_without_faults(tmp_path)


@pytest.mark.slow
def test_when_the_only_card_keeps_failing_the_cores_take_over(tmp_path):
    done = run(tmp_path, gpus=1, usable=True, is_costly=True, breaks="card(hardware)", waits="count('works') < 2")
    assert (done.returncode, len(broken_processes(tmp_path))) == (0, 2), done.stderr
    assert_same_as_without_faults(tmp_path)


def test_with_a_named_gpu_and_no_sound_card_the_run_ends_with_the_cause(tmp_path):
    done = run(tmp_path, gpus=1, usable=True, breaks=True, trials=1, seeds=1, resources={"gpus": 1})
    assert (done.returncode, len(broken_processes(tmp_path))) == (1, 5)  # Four tries, and one laid to the card.
    assert re.search("1 of 1 configurations crashed.*ECC error", done.stderr)


@pytest.mark.slow
def test_a_core_is_freed_for_the_card_when_a_later_wave_gains_by_it(tmp_path):
    """The sampler learns from this baseline, so no wave is proposed before both cores have been taken for it."""
    space = [{"method": "logistic"}, {"method": f"watched_{tmp_path.name}:method"}]
    waits = "not card(hardware) and count('works') < 2"  # Or a core could finish all before the card's worker starts.
    keys = {"space": space, "baselines": ["logistic"], "seeds": 40}
    done = run(tmp_path, gpus=1, usable=True, is_costly=True, waits=waits, **keys)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"Device: (\w+)", done.stderr) == ["CPU", "GPU"]
    assert sum(source.device == "Stand-in" for source in sources(tmp_path / "runs" / "s")) >= 30


TASKS = """
import json, os, time, psutil, ray
from sweeps.definition.spec import Resources
from sweeps.scheduling.session import Session

def where(hardware, broken):
    card = os.environ["CUDA_VISIBLE_DEVICES"] if hardware.device == "cuda" else "none"
    if card in broken:
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    time.sleep(0.2)
    return os.getpid(), card

with Session(Resources()) as session:
    for gains_by_gpu, broken in [(False, ""), (True, ""), (True, "0"), (True, "01")]:
        with session.tasks() as tasks:
            for _ in range(12):
                tasks.submit(where, broken, gains_by_gpu=gains_by_gpu)
            found = [tasks.take() for _ in range(12)]
        print(json.dumps(found))
        while ray.available_resources().get("GPU") != 2 or any(psutil.pid_exists(p) for p, c in found if c != "none"):
            time.sleep(0.1)
"""


def test_a_tasks_process_has_one_card_for_life_ends_with_its_tasks_and_avoids_broken_cards(tmp_path):
    done = python(tmp_path, [sys.executable, "-c", TASKS], gpus=2, usable=True)
    assert done.returncode == 0, done.stderr
    stages = [json.loads(line) for line in done.stdout.splitlines()]
    on_cpus, sound, one_broken, both_broken = ({card for _, card in stage} for stage in stages)
    assert (on_cpus, one_broken, both_broken) == ({"none"}, {"1"}, {"none"})
    assert sound <= {"0", "1"}
    pairs = {tuple(pair) for stage in stages for pair in stage}
    assert len(pairs) == len({process for process, _ in pairs})

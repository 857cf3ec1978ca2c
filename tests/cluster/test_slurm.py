"""cluster/slurm.sh under a real Slurm."""

import sys
import tempfile
from pathlib import Path

import pytest

from sweeps.evaluation.results import Results
from tests.cluster.slurm import Slurm
from tests.sandbox import Sandbox
from tests.support import NO_MLFLOW, sources, stored_blocks, wait_for
from tests.sweeps.scheduling.gates import gated_sweep

# A node so busy that its shells take over a second to begin cleaning up.
BUSY_NODE = {"BASH_FUNC_jobs%%": '() { builtin jobs "$@"; sleep 1.5; }'}


@pytest.fixture(scope="module")
def slurm():
    # The nodes do not see this machine's /tmp.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, Sandbox(Path(folder)) as sandbox:
        yield Slurm(sandbox)


STOPS = {
    "CANCELLED": lambda job: ["scancel", job],
    "TIMEOUT": lambda job: ["scontrol", "update", f"JobId={job}", "EndTime=now+1"],
}


@pytest.mark.parametrize("state", [pytest.param("CANCELLED", marks=pytest.mark.slow), "TIMEOUT"])
def test_a_job_that_is_cancelled_or_runs_out_of_time_resumes_and_none_leaves_anything_behind(slurm, state):
    (own := slurm.folder / state).mkdir()
    sweep, gate = gated_sweep(own, 60, name=state, tracking=NO_MLFLOW, resources={"gpus": 1})
    folder, job = slurm.folder / "runs" / state, slurm.submit(sweep, **BUSY_NODE)
    wait_for(lambda: stored_blocks(folder), "a first block")
    assert slurm.sandbox.run(*STOPS[state](job)).returncode == 0
    assert slurm.ending(job)[0] == state
    assert "Submit the job again to resume" in slurm.log(job)
    assert "Traceback" not in slurm.log(job)
    assert slurm.leftovers() == []
    kept = stored_blocks(folder)

    job, earlier = slurm.submit(sweep), {source.process for source in sources(folder)}
    wait_for(lambda: len({source.process for source in sources(folder)} - earlier) == 2, "both nodes to train")
    gate.unlink()
    assert slurm.ending(job) == ("COMPLETED", "0"), slurm.log(job)
    assert slurm.log(job).endswith("--out model\n"), slurm.log(job)
    assert "Device: GPU" in slurm.log(job)  # Slurm gave GPUs, which Ray would not find without a driver.
    assert slurm.leftovers() == []
    assert [path.name for path in slurm.home.iterdir() if path.name not in {".cache", ".config"}] == []
    results = Results.open(folder)
    assert [sorted(s for b in results.blocks(c) for s in b.seeds) for c in results.configurations] == [[0, 1]] * 60
    assert kept.items() <= stored_blocks(folder).items()


@pytest.mark.slow
def test_a_node_offers_only_the_jobs_memory(slurm):
    job = slurm.submit("quickstart", "--set", "resources.memory=900MiB", "--set", f"tracking.uri={NO_MLFLOW['uri']}")
    assert slurm.ending(job) == ("FAILED", "2")
    assert "1 CPUs and 1 GPUs, with 716.0MiB of memory" in slurm.log(job)  # Of the 1 GiB that it asked Slurm for.


def test_a_worker_that_dies_at_start_ends_the_job_with_its_message(slurm):
    (programs := slurm.folder / "programs").mkdir()
    real = Path(sys.executable).with_name("ray")
    script = f'[ "$SLURMD_NODENAME" = second ] && echo "No room for the object store" && exit 1\nexec {real} "$@"\n'
    (programs / "ray").write_text(f"#!/bin/sh\n{script}")
    (programs / "ray").chmod(0o755)
    job = slurm.submit("quickstart", PATH=f"{programs}:{slurm.sandbox.variables['PATH']}")
    assert slurm.ending(job, seconds=90) == ("FAILED", "1")
    assert sorted(slurm.log(job).splitlines()) == [
        "No room for the object store",
        "The Ray worker on second did not start.",
    ]
    assert slurm.leftovers() == []

"""`uqsweep run` as a real process with a Ray of its own, and what may befall it."""

import os
import re
import shutil
import signal
import subprocess
from ipaddress import ip_address

import pytest

from sweeps.evaluation.results import Results
from tests.support import UQSWEEP, command, living, mlflow_runs, require_namespaces, started, stored_blocks, wait_for
from tests.sweeps.scheduling.gates import gated_sweep

# A network that looks like a LAN with a way out, and leads nowhere.
FAKE_LAN = (
    "ip link set lo up && ip link add lan type veth peer name far && ip addr add 192.0.2.2/24 dev lan && "
    'ip link set lan up && ip link set far up && ip route add default via 192.0.2.1 && exec "$@"'
)


def test_a_local_run_contacts_and_listens_on_nothing_but_loopback(tmp_path):
    require_namespaces()
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    (tmp_path / "home").mkdir()
    bare = ["env", "-i", f"HOME={tmp_path / 'home'}", "PATH=/usr/bin:/bin"]  # Without the tests' own precautions.
    # Another Ray's job may leave these behind, and the private Ray has no agent to make such an environment.
    bare += ['RAY_JOB_CONFIG_JSON_ENV_VAR={"runtime_env": {"pip": ["absent"]}}', "RAY_RUNTIME_ENV_HOOK=absent.hook"]
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        "trace",
        "-e",
        "trace=bind,connect,sendto,sendmsg,sendmmsg",
        "-s",
        "0",
    ]
    run = [*UQSWEEP, "run", "quickstart", "--set", "seeds=20", "--set", "search.trials=3", "--set", "space.epochs=5"]
    with started(
        ["unshare", "--net", "sh", "-c", FAKE_LAN, "sh", *trace, *bare, *run], tmp_path / "out", cwd=tmp_path
    ) as process:
        assert process.wait(240) == 0, (tmp_path / "out").read_text()
    found = re.findall(r'(\w+)\(\d+, .*?inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text())
    assert {"bind", "connect"} <= {call for call, _ in found}
    assert {pair for pair in found if not ip_address(pair[1].removeprefix("::ffff:")).is_loopback} == set()

    output = (tmp_path / "out").read_text()
    assert "Of 1,000 cases" in output
    assert not re.search(r"(?i:ray|tune)|\wWarning|WARNING", output), output
    results = Results.open(tmp_path / "runs" / "quickstart")
    trained = [config for config in results.configurations if not config.blend]  # The driver makes a blend.
    workers = {block.provenance.process for config in trained for block in results.blocks(config)}
    slots = int(re.search(r"can run (\d+)", results.folder.log.read_text())[1])
    assert min(2, slots) <= len(workers) <= slots  # So none was ended and replaced between rounds.


def test_a_driver_killed_at_any_moment_resumes_exactly(tmp_path):
    sweep, gate = gated_sweep(tmp_path, 6, tenths=20, search={"trials": 6, "wave": 3})
    folder, run = tmp_path / "runs" / "gated", [*UQSWEEP, "run", sweep]
    moments = {
        "the folder to be made": lambda: (folder / "sweep.json").exists(),
        "a first block": lambda: stored_blocks(folder),
        "a run half written to MLflow": lambda: list(tmp_path.glob("runs/mlflow.artifacts/**/*.png")),
    }
    kept = {}
    for what, moment in moments.items():
        with started(run, tmp_path / "out", cwd=tmp_path) as driver:
            wait_for(moment, what)
            driver.kill()
        kept = stored_blocks(folder) | kept
    gate.unlink()

    for trials in (6, 8):
        subprocess.run([*run, "--set", f"search.trials={trials}"], cwd=tmp_path, check=True, timeout=180)
        results = Results.open(folder)
        assert len({config.id for config in results.configurations}) == trials
        assert [sorted(s for b in results.blocks(c) for s in b.seeds) for c in results.configurations] == [
            [0, 1]
        ] * trials
        assert kept.items() <= stored_blocks(folder).items()
        kept = stored_blocks(folder)
        client, runs = mlflow_runs(f"sqlite:///{tmp_path}/runs/mlflow.db", "gated")
        assert [each.info.status for each in runs] == ["FINISHED"] * trials
        assert {len(client.get_metric_history(each.info.run_id, "seed.uacc")) for each in runs} == {2}


def test_two_sweeps_share_a_runs_folder_and_ctrl_c_stops_one_cleanly(tmp_path):
    sweep, _ = gated_sweep(tmp_path, 100)
    folder, other = tmp_path / "runs" / "gated", ["--set", "name=other", "--set", "search.trials=1"]
    with (
        started([*UQSWEEP, "run", sweep], tmp_path / "out", cwd=tmp_path) as driver,
        started([*UQSWEEP, "run", sweep, *other], tmp_path / "other", cwd=tmp_path) as beside,
    ):
        assert beside.wait(180) == 0
        assert len(mlflow_runs(f"sqlite:///{tmp_path}/runs/mlflow.db", "other")[1]) == 1
        wait_for(lambda: stored_blocks(folder), "a first block")
        assert "gated: running" in command("status", folder).out
        os.killpg(driver.pid, signal.SIGINT)  # As a terminal does.
        assert driver.wait(30) == 1
        wait_for(lambda: not living(driver.pid), "every process to end", 10)
    output = (tmp_path / "out").read_text()
    assert "same command to resume" in output
    assert "Traceback" not in output
    assert "gated: stopped" in command("status", folder).out

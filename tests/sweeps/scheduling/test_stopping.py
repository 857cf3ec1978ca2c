"""A run that is told to stop, or whose Ray dies."""

import os
import signal
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support import NO_MLFLOW, UQSWEEP, command, living, started, wait_for
from tests.sweeps.scheduling.gates import gated_sweep


@pytest.fixture
def scratch():
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="") as folder:  # Short enough for Ray's sockets.
        yield Path(folder)


def child(driver, name):
    return next((each for each in psutil.Process(driver.pid).children() if each.name() == name), None)


def _text(file):
    return file.read_text() if file.exists() else ""


# The tests of Ctrl-C, of jobs and of Slurm stop a run that is training.
MOMENTS = {
    "reading": lambda driver, folder: (folder / "sweep.json").exists(),
    "starting Ray": lambda driver, folder: child(driver, "gcs_server"),
    "joining Ray": lambda driver, folder: child(driver, "raylet"),
    "starting workers": lambda driver, folder: "trials at once" in _text(folder / "run.log"),
}


@pytest.mark.parametrize(
    ("moment", "send", "number"),
    [
        ("reading", os.killpg, signal.SIGINT),
        ("starting Ray", os.kill, signal.SIGTERM),
        ("joining Ray", os.killpg, signal.SIGTERM),
        ("starting workers", os.kill, signal.SIGTERM),
    ],
)
def test_a_signal_at_any_moment_gives_one_line_and_status_1_and_leaves_nothing(tmp_path, scratch, moment, send, number):
    sweep, _ = gated_sweep(tmp_path, 100, tenths=5, tracking=NO_MLFLOW)
    folder, variables = tmp_path / "runs" / "gated", os.environ | {"TMPDIR": str(scratch)}
    with started([*UQSWEEP, "run", sweep], tmp_path / "out", cwd=tmp_path, env=variables) as driver:
        wait_for(lambda: MOMENTS[moment](driver, folder), moment)
        for _ in range(2):  # Schedulers and people repeat themselves.
            send(driver.pid, number)
        assert driver.wait(20) == 1
        wait_for(lambda: not living(driver.pid), "every process to end", 20)
    output = (tmp_path / "out").read_text()
    assert output.endswith("Error: Interrupted. What was finished is stored: run the same command to resume.\n")
    assert "Traceback" not in output
    assert "***" not in output
    assert list(scratch.glob("uq*")) == []
    assert "gated: stopped" in command("status", folder).out


@pytest.mark.parametrize("name", ["raylet", "gcs_server"])
def test_the_death_of_the_local_ray_is_named(tmp_path, name):
    sweep, _ = gated_sweep(tmp_path, 100, tenths=5, tracking=NO_MLFLOW)
    with started([*UQSWEEP, "run", sweep], tmp_path / "out", cwd=tmp_path) as driver:
        wait_for(lambda: child(driver, "raylet") and len(child(driver, "raylet").children()) > 2, "a first worker")
        child(driver, name).kill()
        assert driver.wait(45) == 1
    assert f"The local Ray has died: its {name} ended" in (tmp_path / "out").read_text()
    assert "crashed" not in (tmp_path / "runs" / "gated" / "configurations.json").read_text()

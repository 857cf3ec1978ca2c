"""MLflow's UI on the embedded store: one light server, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sweeps.environment import NO_TELEMETRY, own_code_on_path
from sweeps.errors import UnfinishedError
from sweeps.store.folder import SweepFolder
from sweeps.tracking.address import TrackingAddress
from sweeps.tracking.client import connect
from sweeps.tracking.experiments import experiment_of, is_outdated
from sweeps.tracking.sync import sync
from uqtrain.errors import InputError

HOST, FIRST_PORT = "127.0.0.1", 5000
_SECONDS_TO_START = 120


@contextmanager
def serving(runs: Path, port: int | None) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Yields the address of the latest sweep's page, and the server."""
    manifests = sorted(runs.glob("*/sweep.json"), key=lambda path: path.stat().st_mtime)
    if not manifests:
        hint = f" Name the folder above it: --runs {runs.parent}" if (runs / "sweep.json").exists() else ""
        raise InputError(f"There is no sweep in {runs}.{hint or ' Run one first, or name another with --runs.'}")
    port = _free_port(port)
    address, latest = TrackingAddress.embedded(runs), SweepFolder(manifests[-1].parent)
    sync(latest, address, final=not latest.is_running())
    with connect(address) as client:
        page = f"#/experiments/{experiment_of(client, address, latest)}/runs?workflowType=machine_learning"
        experiments = client.search_experiments()
    for folder in (SweepFolder(path.parent) for path in manifests[:-1]):
        with suppress(InputError):  # A damaged folder need not keep the others from being seen.
            if is_outdated(folder, experiments):
                sync(folder, address, final=not folder.is_running())

    command = [sys.executable, "-P", "-m", "sweeps.tracking.server", address.uri]
    command += [str(address.artifacts), HOST, str(port)]
    variables = os.environ | NO_TELEMETRY | own_code_on_path() | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        try:
            if not _wait_for(server, port):
                log.seek(0)
                raise UnfinishedError(f"MLflow's server did not start:\n{log.read()[-2000:].decode(errors='replace')}")
            yield f"http://{HOST}:{port}/{page}", server
        finally:
            with suppress(ProcessLookupError):
                server.send_signal(signal.SIGTERM)
            server.wait()


def _free_port(wanted: int | None) -> int:
    for port in range(FIRST_PORT, FIRST_PORT + 100) if wanted is None else [wanted]:
        with suppress(OSError), socket.create_server((HOST, port)):
            return port
    raise InputError(f"Port {wanted or FIRST_PORT} is taken. Name another with --port.")


def _wait_for(server: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + _SECONDS_TO_START
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
            return True
        time.sleep(0.2)
    return False

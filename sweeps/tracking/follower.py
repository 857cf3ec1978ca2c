"""Keeping MLflow in line during a run, from a process of its own, so that a slow server delays nothing.

The process imports at once, but writes nothing until a first byte reaches its standard input. It then syncs once for
whatever lines have reached it, and ends when it closes.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sweeps.environment import own_code_on_path, without_gc
from sweeps.stopping import scratch_folder
from sweeps.tracking.address import TrackingAddress
from sweeps.tracking.client import BrokenStoreError, TrackingError, require_server, using_mlflow

if TYPE_CHECKING:
    from sweeps.evaluation.results import Results
    from sweeps.store.folder import SweepFolder

_LAST = b"last\n"
_NEEDS_REPAIR = 3  # An exit status.
_MIN_PAUSE, _PAUSE_FOR_EACH_RUN = 5.0, 0.3  # Seconds. A sync reads every run, to find what is new.


class Follower(ExitStack):
    def __init__(self, folder: "SweepFolder", address: TrackingAddress) -> None:
        super().__init__()
        self._settled, self._next_sync = 0, 0.0
        # The address goes in the environment, since anyone on the machine can read a command line.
        variables = {"UQSWEEP_TRACKING_URI": address.uri} | own_code_on_path()
        variables["TMPDIR"] = str(self.enter_context(scratch_folder()))  # It may be killed with files there.
        self._process = self.enter_context(
            subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, folder.given, address.artifacts],
                env=os.environ | variables | {"OMP_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
        )
        self.callback(self._process.kill)
        self._retry = f"Later, run: uqsweep sync {folder.shown}"

    def begin(self) -> None:
        """The sweep's folder is there now."""
        self._send(b"\n")

    def catch_up(self, settled: int) -> None:
        """Sync, if more configurations are settled than last time and that was a while ago."""
        if settled > self._settled and time.monotonic() > self._next_sync:
            pause = max(_MIN_PAUSE, settled * _PAUSE_FOR_EACH_RUN)
            self._settled, self._next_sync = settled, time.monotonic() + pause
            self._send(b"\n")

    def wind_up(self) -> None:
        self._send(_LAST)

    def wait(self) -> str | None:
        """Why the last sync failed and what to do about it, if it did."""
        output, _ = self._process.communicate()
        if self._process.returncode == 0:
            return None
        reason = output.decode().strip() or "its process ended early."
        return reason if self._process.returncode == _NEEDS_REPAIR else f"{reason}\n{self._retry}"

    def _send(self, line: bytes) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(line)


class _Reader:
    """Keeps the results from one sync to the next, so that only what is new is judged."""

    def __init__(self) -> None:
        self._results: Results | None = None

    def read(self, folder: "SweepFolder") -> "Results":
        from sweeps.evaluation.results import Results

        if self._results is None or self._results.manifest != folder.read_manifest():
            self._results = Results(folder)
        else:
            self._results.catch_up()
        return self._results


def _follow(path: Path, address: TrackingAddress) -> int:
    with without_gc(), suppress(TrackingError):
        require_server(address)
        with using_mlflow(address):
            from sweeps.tracking.sync import prepare
        if os.read(sys.stdin.fileno(), 1):
            prepare(path, address)
    reader = _Reader()
    while lines := os.read(sys.stdin.fileno(), 1 << 16):
        try:
            _sync(path, address, reader, final=_LAST in lines)
        except TrackingError as error:
            if _LAST in lines:
                print(error, flush=True)
                return _NEEDS_REPAIR if isinstance(error, BrokenStoreError) else 1
        if _LAST in lines:
            break
    return 0


def _sync(path: Path, address: TrackingAddress, reader: _Reader, *, final: bool) -> None:
    require_server(address)  # Before the imports, whose seconds training can use better.
    from sweeps.store.folder import SweepFolder
    from sweeps.tracking.sync import sync

    sync(SweepFolder(path), address, final=final, read=reader.read)


if __name__ == "__main__":
    _address = TrackingAddress(os.environ["UQSWEEP_TRACKING_URI"], Path(sys.argv[2]))
    os._exit(_follow(Path(sys.argv[1]), _address))  # Tearing MLflow's modules down takes a second.

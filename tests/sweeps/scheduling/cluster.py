"""A Ray cluster whose nodes each have a network namespace, joined by a bridge that leads nowhere else."""

import contextlib
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import ROOT, UQSWEEP, kill, started, wait_for

HEAD = "192.0.2.1"


class Cluster(contextlib.ExitStack):
    address, dashboard = f"{HEAD}:6379", "http://127.0.0.1:8265"

    def __init__(self, folder):
        super().__init__()
        self.folder, self.runs, self._prefix = folder, folder / "runs", f"uq{secrets.token_hex(3)}"
        self.runs.mkdir()
        self._scratch = self.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        self.variables = os.environ | {
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # With it, the server that Ray Client forks sometimes dies as it starts.
            "HOME": str(folder),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_enable_metrics_collection": "0",
            "RAY_health_check_period_ms": "1000",
            "UQSWEEP_RUNS": str(self.runs),
        }
        (folder / "ray_bootstrap_config.yaml").write_text("{}")  # Ray then asks no cloud what it is.

    def start(self, number, cpus, gpus=0):
        """Node 1 is the head. The others see neither the runs folder nor uqsweep's source. Returns its address."""
        space, head, address = self._space(number), self._space(1), f"192.0.2.{number}"
        _ip(f"netns add {space}")
        self.callback(_ip, f"netns delete {space}")
        ray = [Path(sys.executable).with_name("ray"), "start", "--block", f"--node-ip-address={address}"]
        ray += [f"--num-cpus={cpus}", f"--num-gpus={gpus}", "--object-store-memory=200000000"]
        if number == 1:
            _ip(f"-n {head} link add lan type bridge")
            ray += ["--head", f"--temp-dir={self._scratch}", "--disable-usage-stats"]
        else:
            _ip(f"-n {head} link add to{number} master lan up type veth peer name lan netns {space}")
            hidden = [self.runs, self._scratch, ROOT / "sweeps", ROOT / "uqtrain"]
            hide = " && ".join(f"mount -t tmpfs tmpfs {shlex.quote(str(path))}" for path in hidden)
            ray = ["sh", "-c", f'{hide} && exec "$@"', "sh", *ray, f"--address={self.address}"]
        for line in (f"addr add {address}/24 dev lan", "link set lan up", "link set lo up"):
            _ip(f"-n {space} {line}")
        self.enter_context(
            started(["ip", "netns", "exec", space, *ray], self._log(number), env=self.variables, cwd="/")
        )
        self.callback(self.kill, number)
        return address

    def wait_until_up(self, number):
        wait_for(lambda: "runtime started" in self._log(number).read_text(), f"node {number}", 180)

    def kill(self, number):
        """A node that was never started has nothing to end."""
        if self._log(number).exists():
            kill(map(int, _ip(f"netns pids {self._space(number)}").split()))

    def status(self):
        ray = ["ip", "netns", "exec", self._space(1), "ray", "status", f"--address={self.address}"]
        return subprocess.run(ray, env=self.variables, check=True, capture_output=True, text=True).stdout

    def on_head(self, *arguments):
        return ["ip", "netns", "exec", self._space(1), *UQSWEEP, *map(str, arguments)]

    def uqsweep(self, *arguments, **variables):
        return subprocess.run(
            self.on_head(*arguments),
            env=self.variables | variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=240,
        )

    def _space(self, number):
        return f"{self._prefix}-{number}"

    def _log(self, number):
        return self.folder / f"node-{number}.log"


def _ip(line):
    return subprocess.run(["ip", *line.split()], check=True, stdout=subprocess.PIPE, text=True).stdout

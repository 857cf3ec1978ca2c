"""A network with loopback alone and a process tree of its own, for servers that no test should outlive."""

import contextlib
import os
import secrets
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support import require_namespaces, started, wait_for

# Slurm resolves no address while 127.0.0.1 is the only one. Bash, as process 1, reaps the orphans.
_HOLDER = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo ready && while :; do sleep 1000; done"


class Sandbox(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        require_namespaces()
        self.folder = folder
        self.variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        unshare = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child", "bash", "-c", _HOLDER]
        holder = self.enter_context(started(unshare, folder / "sandbox.log"))
        wait_for(lambda: "ready" in (folder / "sandbox.log").read_text(), "the sandbox", 20)
        (self._first,) = psutil.Process(holder.pid).children()

    def inside(self, *arguments):
        enter = ["nsenter", f"--target={self._first.pid}", "--net", "--pid", "--mount", f"--wd={self.folder}"]
        return [*enter, *map(str, arguments)]

    def run(self, *arguments, **variables):
        return subprocess.run(
            self.inside(*arguments), env=self.variables | variables, capture_output=True, text=True, timeout=400
        )

    def start(self, *arguments, **variables):
        """A process that lasts until the sandbox ends. Returns it, and the file of its output."""
        log = self.folder / f"{secrets.token_hex(3)}.log"
        return self.enter_context(started(self.inside(*arguments), log, env=self.variables | variables)), log

    def commands(self):
        """The command line of every process in it."""
        return self.run("ps", "-e", "-o", "args=").stdout.splitlines()

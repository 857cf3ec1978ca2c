"""A real Slurm of two nodes, each with one CPU, a nominal GPU and a /tmp of its own."""

import os
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, wait_for

NODES = {"first": 16001, "second": 16002}


class Slurm:
    def __init__(self, sandbox):
        if not all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged"])):
            pytest.skip("Slurm and munge are not installed")
        if any(path.is_relative_to("/tmp") for path in (ROOT, Path(sys.prefix))):
            pytest.skip("the checkout or its environment is in /tmp, which the nodes do not see")
        self.sandbox, self.folder = sandbox, sandbox.folder
        self.home, own = self.folder / "home", self.folder / "slurm"
        for folder in [self.home, own / "state", *(own / node / "tmp" for node in NODES)]:
            folder.mkdir(parents=True)
        self._own = own
        (own / "key").write_bytes(os.urandom(128))
        (own / "key").chmod(0o600)
        (own / "slurm.conf").write_text(self._configuration())
        (own / "gres.conf").write_text("Name=gpu File=/dev/null\n")
        sandbox.variables |= {"SLURM_CONF": str(own / "slurm.conf"), "HOME": str(self.home)}
        files = [f"--{kind}-file={own / kind}" for kind in ("key", "pid", "seed")]
        sandbox.start("munged", "--foreground", "--force", f"--socket={own / 'munge'}", *files)
        wait_for((own / "munge").exists, "munge")
        sandbox.start("slurmctld", "-D")
        for node in NODES:
            script = 'mount --bind "$1" /tmp && exec slurmd -D -N "$2"'
            sandbox.start("unshare", "--mount", "sh", "-c", script, "sh", own / node / "tmp", node)
        wait_for(lambda: sandbox.run("sinfo", "-h", "-t", "idle", "-o", "%D").stdout.strip() == "2", "both nodes")

    def submit(self, *arguments, **variables):
        """The shipped script, cut to the size of these nodes. Returns the job's id."""
        options = ["--parsable", "--cpus-per-task=1", "--mem=1G"]
        submitted = self.sandbox.run("sbatch", *options, ROOT / "cluster" / "slurm.sh", *arguments, **variables)
        assert submitted.returncode == 0, submitted.stderr
        return submitted.stdout.strip()

    def ending(self, job, seconds=200):
        """Its state and exit status, once it has ended."""

        def ended():
            shown = self.sandbox.run("scontrol", "show", "job", job).stdout
            return re.search(r"(?s)JobState=(COMPLETED|FAILED|CANCELLED|TIMEOUT).*?ExitCode=(\d+)", shown)

        return wait_for(ended, f"job {job} to end", seconds).groups()

    def log(self, job):
        return (self.folder / f"slurm-{job}.out").read_text()

    def leftovers(self):
        """Temporary files and processes that jobs have left on the nodes."""
        files = [str(path) for node in NODES for path in (self._own / node / "tmp").iterdir()]
        return files + [line for line in self.sandbox.commands() if re.search("ray|python|srun|slurmstepd", line)]

    def _configuration(self):
        own, host = self._own, socket.gethostname().partition(".")[0]
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmUser": "root",
            "AuthInfo": f"socket={own / 'munge'}",
            "StateSaveLocation": own / "state",
            "SlurmctldPidFile": own / "controller.pid",
            "SlurmdSpoolDir": own / "%n",
            "SlurmdPidFile": own / "%n.pid",
            "SlurmdParameters": "config_overrides",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "SelectType": "select/cons_tres",
            "GresTypes": "gpu",
        }
        lines = [f"{key}={value}" for key, value in settings.items()]
        for node, port in NODES.items():
            lines.append(
                f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=1 RealMemory=4000 Gres=gpu:1"
            )
        return "\n".join([*lines, "PartitionName=test Nodes=ALL Default=YES", ""])

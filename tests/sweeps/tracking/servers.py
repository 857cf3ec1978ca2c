"""Real servers on loopback, and a gateway in front of one."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests

from tests.support import started, wait_for

PASSWORD = "hunter2-hunter2"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def postgresql(logs):
    programs = next((path.parent for path in Path("/usr/lib/postgresql").glob("*/bin/initdb")), None)
    if programs is None:
        pytest.skip("PostgreSQL is not installed")
    port, user = free_port(), "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder}
        create = [programs / "initdb", "-D", folder, "-U", "team", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **options)
        server = [programs / "postgres", "-D", folder, "-p", port, "-h", "127.0.0.1", "-k", folder, "-F"]
        with started(server, logs / "postgres.log", **options) as postgres:
            wait_for(lambda: "ready to accept" in (logs / "postgres.log").read_text(), "PostgreSQL")
            yield f"postgresql://team@127.0.0.1:{port}/postgres"
            postgres.send_signal(signal.SIGQUIT)
            postgres.wait(30)


@contextlib.contextmanager
def mlflow_server(folder, accounts):
    port, store = free_port(), f"sqlite:///{folder / 'server.db'}"
    uri = f"http://127.0.0.1:{port}"
    settings = f"default_permission = READ\ndatabase_uri = sqlite:///{folder / 'auth.db'}\nadmin_username = admin\n"
    # Without the cache, each request spends a tenth of a second on its password.
    (folder / "auth.ini").write_text(f"[mlflow]\n{settings}auth_cache_ttl_seconds = 600\n")
    variables = os.environ | {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": PASSWORD,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    arguments = [sys.executable, "-m", "mlflow", "server", "--app-name", "basic-auth", "--backend-store-uri", store]
    arguments += ["--port", port, "--workers", 1, "--artifacts-destination", folder / "artifacts"]

    def answers():
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"{uri}/health").ok

    with started(arguments, folder / "server.log", env=variables, cwd=folder):
        wait_for(answers, "MLflow's server")
        for name in accounts:
            account = {"username": name, "password": PASSWORD}
            made = requests.post(f"{uri}/api/2.0/mlflow/users/create", json=account, auth=("admin", PASSWORD))
            assert made.ok, made.text
        yield uri


class Gateway(ThreadingHTTPServer):
    """Passes requests on, but first answers those whose path ends as a key of `refusals` with its statuses."""

    def __init__(self, server, port=0, refusals=None):
        super().__init__(("127.0.0.1", port), _Relay)
        self.behind, self.refusals, self.requests = server, refusals or {}, []
        self.port = self.server_address[1]
        self.uri = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def paths(self):
        return [path for path, _ in self.requests]

    def times(self, ending):
        return [moment for path, moment in self.requests if path.endswith(ending)]


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        gateway, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        gateway.requests.append((self.path, time.monotonic()))
        left = next((statuses for end, statuses in gateway.refusals.items() if self.path.endswith(end)), None)
        status, content = left.pop(0) if left else None, b""
        if status is None:
            answer = requests.request(self.command, gateway.behind + self.path, data=body, headers=dict(self.headers))
            status, content = answer.status_code, answer.content
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = relay  # noqa: N815

    def log_message(self, *_):
        pass

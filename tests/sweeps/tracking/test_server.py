"""A team's MLflow: a real server with accounts, and PostgreSQL."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient

import sweeps
from tests.support import UQSWEEP, command, mlflow_runs, run_here, started, stored_blocks, wait_for
from tests.sweeps.scheduling.gates import gated_sweep
from tests.sweeps.tracking.servers import PASSWORD, Gateway, mlflow_server, postgresql

KEYS = {"data": {"builtin": "moons"}, "seeds": 3, "search": {"sampler": "grid"}}
SPACE = {"hidden": [8], "epochs": 4, "learning_rate": [0.001, 0.002]}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with postgresql(tmp_path_factory.mktemp("postgresql")) as uri:
        yield uri


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Ann and Bob may read each other's experiments, and change only their own, as in cluster/mlflow."""
    with mlflow_server(tmp_path_factory.mktemp("server"), accounts=["ann", "bob"]) as uri:
        yield uri


@pytest.fixture
def sign_in(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "ann")
    return lambda name: monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", name)


def summary(uri, experiment):
    """Each run's learning rate, with its seeds and whether it won."""
    runs = mlflow_runs(uri, experiment)[1]
    return sorted((r.data.params["learning_rate"], r.data.metrics["seeds"], "winner" in r.data.tags) for r in runs)


def test_a_server_that_goes_away_during_a_sweep_ends_complete(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    folder = tmp_path / "runs" / "gated"
    with contextlib.ExitStack() as stack:
        with Gateway(server) as gateway:
            signed = gateway.uri.replace("//", f"//ann:{PASSWORD}@")
            sweep, gate = gated_sweep(tmp_path, 6, tracking={"uri": signed})
            run = stack.enter_context(started([*UQSWEEP, "run", sweep], tmp_path / "run.out", cwd=tmp_path))
            wait_for(lambda: any(path.endswith(".png") for path in gateway.paths), "a first run on the server")
        assert len(stored_blocks(folder)) < 6
        gate.unlink()
        assert run.wait(120) == 0
    assert "Later, run: uqsweep sync runs/gated" in (tmp_path / "run.out").read_text()
    assert command("sync", folder).status == 1
    assert not [p for p in [*folder.rglob("*.*"), tmp_path / "run.out"] if PASSWORD.encode() in p.read_bytes()]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", signed)
    with Gateway(server, gateway.port):
        for _ in range(2):
            assert command("sync", folder).out == f"{gateway.uri} has 6 runs of this sweep.\n"
        client, runs = mlflow_runs(signed, "gated")
        assert [run.info.status for run in runs] == ["FINISHED"] * 6
        best = json.loads(command("best", folder, "--json").out)
        assert [run.data.tags["config_id"] for run in runs if "test.uacc" in run.data.metrics] == [best["config_id"]]
        for run in runs:
            assert [m.step for m in client.get_metric_history(run.info.run_id, "seed.uacc")] == [0, 1]
            assert len(client.list_artifacts(run.info.run_id)) == 4


@pytest.mark.usefixtures("sign_in")
def test_a_busy_server_is_asked_again_after_a_pause(server, tmp_path):
    folder = run_here(KEYS | {"name": "busy", "space": SPACE}, tmp_path).folder.path
    refusals = {"experiments/search": [429], "runs/log-batch": [503, 429], "summary.csv": [503]}
    refusals |= {"experiments/create": [503], "runs/create": [429, 503]}
    with Gateway(server, refusals=refusals) as gateway:
        assert command("sync", folder, "--uri", gateway.uri).status == 0
    assert not any(refusals.values())
    first, _, third, *_ = gateway.times("runs/log-batch")
    assert third - first >= 2
    assert summary(server, "busy") == [("0.001", 3, False), ("0.002", 3, True)]
    client, runs = mlflow_runs(server, "busy")
    assert all(artifact.file_size for run in runs for artifact in client.list_artifacts(run.info.run_id))


def test_a_colleagues_experiment_of_the_same_name_is_left_alone(server, sign_in, tmp_path):
    sign_in("bob")
    client = MlflowClient(server)
    client.create_run(client.create_experiment("visits"))
    client.create_experiment("visits (2)")
    bobs = run_here(KEYS | {"name": "visits", "space": SPACE}, tmp_path / "bob").folder.path
    assert command("sync", bobs, "--uri", server).status == 0  # It takes his empty experiment.
    client.create_experiment("visits (3)")

    sign_in("ann")
    anns = run_here(KEYS | {"name": "visits", "space": SPACE, "seeds": 2}, tmp_path / "ann").folder.path
    for _ in range(2):
        assert command("sync", anns, "--uri", server).status == 0
    names = ["visits", "visits (2)", "visits (3)", "visits (4)"]
    assert [len(mlflow_runs(server, name)[1]) for name in names] == [1, 2, 0, 2]
    assert client.get_experiment_by_name("visits (5)") is None


@pytest.mark.usefixtures("sign_in")
def test_a_copy_gets_an_experiment_of_its_own_and_a_moved_folder_keeps_its(server, tmp_path):
    keys = KEYS | {"name": "first", "space": SPACE}
    original = run_here(keys, tmp_path / "runs").folder.path
    assert command("sync", original, "--uri", server).status == 0
    before = summary(server, "first")

    shutil.copytree(original, tmp_path / "copies" / "first")
    copy = run_here(keys | {"seeds": 4, "space": SPACE | {"learning_rate": [0.001, 0.002, 0.05]}}, tmp_path / "copies")
    assert command("sync", copy.folder.path, "--uri", server).status == 0
    assert summary(server, "first") == before == [("0.001", 3, False), ("0.002", 3, True)]
    assert summary(server, "first (2)") == [("0.001", 4, False), ("0.002", 4, False), ("0.05", 4, True)]

    (tmp_path / "runs").rename(tmp_path / "moved")
    moved = run_here(keys | {"seeds": 5}, tmp_path / "moved")
    assert command("sync", moved.folder.path, "--uri", server).status == 0
    assert [seeds for _, seeds, _ in summary(server, "first")] == [5, 5]


def test_the_report_follows_the_winner_which_is_registered_unless_the_name_is_a_colleagues(
    server, sign_in, tmp_path, load_model
):
    keys = KEYS | {"name": "triage", "space": SPACE | {"learning_rate": 0.002}, "tracking": {"uri": server}}
    sweep = sweeps.load(run_here(keys, tmp_path).folder.path)
    before, page = sweep.best(save=True), sweep.folder / "report" / "index.html"
    assert not page.exists()  # It may show patients, so none goes to a server unasked.
    assert command("report", sweep.folder).status == 0
    sweep = sweeps.load(run_here(keys | {"space": SPACE | {"learning_rate": [0.002, 0.05]}}, tmp_path).folder.path)
    best, _ = sweep.best(), sweep.sync()
    client, runs = mlflow_runs(server, "triage")
    (winner,) = [run for run in runs if client.list_artifacts(run.info.run_id, "report")]
    assert winner.data.tags["config_id"] == best["config_id"] != before["config_id"]
    assert Path(client.download_artifacts(winner.info.run_id, "report/index.html")).read_text() == page.read_text()

    model, rows = sweep.export(register="triage"), np.array([[0.0, 0.5], [1.0, -0.5]])
    assert client.get_model_version("triage", "1").run_id == winner.info.run_id
    logged = client.get_logged_model(client.get_run(winner.info.run_id).outputs.model_outputs[0].model_id)
    assert [each["name"] for each in json.loads(logged.tags["mlflow.modelVersions"])] == ["triage"]
    assert {metric.key: metric.value for metric in logged.metrics}["model.threshold"] == model.threshold
    assert [run for run in runs if "mlflow.note.content" in run.data.tags] == [winner]
    assert "**Rule:**" in client.get_experiment(winner.info.experiment_id).tags["mlflow.note.content"]
    client.delete_run(winner.info.run_id)
    sweep.sync()
    assert {run.info.run_id for run in mlflow_runs(server, "triage")[1]} == {run.info.run_id for run in runs}
    sign_in("bob")
    assert load_model(server, "models:/triage/1").predict(rows).equals(model.predict(rows))
    bobs = run_here(keys | {"space": SPACE | {"learning_rate": 0.01}}, tmp_path / "bob").folder.path
    refused = command("export", bobs, "--register", "triage", "--out", tmp_path / "model")
    assert (refused.status, "The model is in" in refused.err, "Permission denied" in refused.err) == (1, True, True)


def test_a_wrong_password_is_named(server, sign_in, tmp_path):
    sign_in("nobody")
    refused = command("sync", run_here(KEYS | {"name": "s", "space": SPACE}, tmp_path).folder.path, "--uri", server)
    assert (refused.status, "401" in refused.err or "authenticated" in refused.err) == (1, True)


@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+psycopg2"])
def test_postgresql_takes_a_sweep_and_its_extension(database, scheme, tmp_path):
    uri, keys = database.replace("postgresql", scheme, 1), KEYS | {"name": scheme, "space": SPACE}
    for seeds in (3, 4):
        synced = command("sync", run_here(keys | {"seeds": seeds}, tmp_path).folder.path, "--uri", uri)
        assert synced.status == 0, synced.err
    assert summary(uri, scheme) == [("0.001", 4, False), ("0.002", 4, True)]

import contextlib
import json
import os
import shutil
import sys
from base64 import b64encode
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
from mlflow import MlflowException
from mlflow.pyfunc.scoring_server import invocations

import sweeps
from sweeps.tracking.address import TrackingAddress
from tests.support import NO_MLFLOW, command, mlflow_runs, run_here, started, visits, wait_for, write_images
from tests.sweeps.export.alone import predicted_alone
from tests.sweeps.tracking.servers import free_port
from uqtrain import Model

KEYS = {"name": "s", "seeds": 2, "space": {"method": "logistic"}}
VERSIONS = "mlflow.modelVersions"


@pytest.fixture
def runs(runs):
    return runs.rename(runs.with_name("runs é"))  # MLflow cannot load a model from a path with a ? in it.


def assert_same(predicted, expected):
    pd.testing.assert_frame_equal(predicted, expected, check_dtype=False, atol=1e-6)


def assert_signature_lists(loaded, predicted):
    names = loaded.metadata.signature.outputs.input_names()
    assert names == [*predicted.columns[: len(names) - 1], "decision"]


def test_a_registered_model_takes_the_users_file_as_pandas_reads_it_and_is_served(runs, tmp_path, load_model):
    table = visits(300).assign(age=lambda rows: 40 + rows.index % 37, smoker=lambda rows: rows["a"] > 1)
    table.rename(columns={"c": " c "}).assign(remark="seen").to_csv(file := tmp_path / "visits.csv", index=False)
    data = {"table": file, "group": "patient", "target": "label", "drop": ["remark"]}
    folder = run_here(KEYS | {"data": data, "split": {"calibration": 0.2}}, runs).folder.path
    (out := tmp_path / "model").mkdir()
    for name in ("model.json", "patients.csv"):
        (out / name).touch()
    done = command("export", folder, "--register", "triage", "--out", out, "--force", "--sets", 0.8)
    assert "models:/triage/1" in done.out, done.err
    uri, model, frame = TrackingAddress.embedded(runs).uri, Model.load(out), pd.read_csv(file)
    assert uri in done.out
    client, (run,) = mlflow_runs(uri, "s")
    version = client.get_model_version("triage", "1")
    assert (version.run_id, version.tags["threshold"]) == (run.info.run_id, str(model.threshold))
    assert not list(runs.rglob("patients.csv"))

    loaded = load_model(uri, "models:/triage/1")
    assert {"age", "site"} < set(loaded.metadata.signature.inputs.required_input_names())
    assert_same(expected := loaded.predict(frame), model.predict(file))
    assert_signature_lists(loaded, expected)
    with_gaps = frame.assign(age=frame["age"].where(frame.index > 0), site=None, a=1).rename(columns=str.strip)
    assert_same(loaded.predict(with_gaps), model.predict(with_gaps))
    with pytest.raises(MlflowException, match=r"missing inputs \['age'\]"):
        loaded.predict(frame.drop(columns="age"))

    port = free_port()
    serve = [sys.executable, "-m", "mlflow", "models", "serve", "-m", "models:/triage/1", "--env-manager", "local"]
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def answer():
        request = {"dataframe_split": json.loads(frame.to_json(orient="split"))}
        with contextlib.suppress(requests.ConnectionError):
            return requests.post(f"http://127.0.0.1:{port}/invocations", json=request).json()

    with started([*serve, "--port", port], tmp_path / "serve.log", cwd=tmp_path, env=variables):
        assert_same(pd.DataFrame(wait_for(answer, "the model's server")["predictions"]), expected)

    alone, importable = predicted_alone(out, file)
    assert (alone["refer"].tolist(), "torch" in importable) == (expected["refer"].tolist(), False)


def test_a_model_of_findings_in_images_takes_their_paths_or_their_bytes(runs, tmp_path, load_model):
    paths = sorted(write_images(tmp_path / "films", 100).rglob("*.png"))
    labels = pd.DataFrame({"film": map(str, paths), "dark": [int("dark" in p.parts) for p in paths]})
    labels.assign(odd=labels.index % 2).to_csv(file := tmp_path / "labels.csv", index=False)
    data = {"images": file, "path": "film", "target": ["dark", "odd"], "backbone": "examples.own_code:thumbnail"}
    sweep = sweeps.load(run_here(KEYS | {"data": data, "task": "multilabel"}, runs).folder.path)
    model, frame = sweep.export(register="films"), pd.read_csv(file)[::25].reset_index(drop=True)
    loaded = load_model(*(model.origin["registered"][key] for key in ("tracking_uri", "uri")))
    assert_same(expected := loaded.predict(frame), model.predict(frame))
    assert_signature_lists(loaded, expected)

    contents = [*(Path(film).read_bytes() for film in frame["film"]), b"no image"]
    records = [{"film": f"film {n}", "image_bytes": b64encode(each).decode()} for n, each in enumerate(contents)]
    request, schema = json.dumps({"dataframe_records": records}), loaded.metadata.get_input_schema()
    with pytest.warns(UserWarning, match="1 of the 5 images cannot be read"):
        reply = invocations(request, "application/json", loaded, schema).response
    answer = pd.DataFrame(answers := json.loads(reply, parse_constant=pytest.fail)["predictions"])
    assert answers[4]["p_dark"] is None
    np.testing.assert_allclose(answer["p_dark"][:4], expected["p_dark"], atol=1e-6)
    assert answer.loc[4, ["id", "refer"]].tolist() == ["film 4", True]


@pytest.mark.parametrize("kind", ["no header", "features"])
def test_versions_of_a_model_without_named_columns_outlast_a_move_of_the_runs_folder(runs, tmp_path, load_model, kind):
    table = visits(200).drop(columns=["site", "patient"])
    if kind == "features":
        rows, data = table[list("abcde")].to_numpy(np.float32), {"features": tmp_path / "x.npz"}
        np.savez(data["features"], X=rows, y=table["label"].to_numpy(str))
    else:
        table.to_csv(file := tmp_path / "x.csv", header=False, index=False)
        rows, data = pd.read_csv(file, header=None), {"table": file, "header": False, "target": 6}
    sweep = sweeps.load(run_here(KEYS | {"data": data}, runs).folder.path)
    models = [sweep.export(register="v1.0 model", seed=seed) for seed in (0, 1)]
    sweeps.load((moved := runs.rename(tmp_path / "moved")) / "s").sync()
    for number, model in enumerate(models, 1):
        loaded = load_model(TrackingAddress.embedded(moved).uri, f"models:/v1.0 model/{number}")
        assert_same(loaded.predict(rows).filter(like="p_"), model.predict(rows).filter(like="p_"))


def test_a_version_keeps_its_own_figures_and_a_copy_of_the_runs_folder_keeps_it_with_the_notes(runs, tmp_path):
    sweep = sweeps.load(run_here(KEYS | {"data": {"builtin": "moons"}}, runs).folder.path)
    own = sweep.best(refer=0.4)
    sweep.export(register="moons", refer=0.4)
    client, (run,) = mlflow_runs(TrackingAddress.embedded(runs).uri, "s")
    model_id = run.outputs.model_outputs[0].model_id
    assert json.loads(client.get_logged_model(model_id).tags[VERSIONS]) == [{"name": "moons", "version": 1}]
    client.delete_logged_model_tag(model_id, VERSIONS)  # As an earlier release left it.
    client.set_experiment_tag(run.info.experiment_id, "mlflow.note.content", "Our pilot study")

    copy = shutil.copytree(runs, tmp_path / "copy")
    sweeps.load(copy / "s").sync()
    shutil.rmtree(runs)
    client, (again,) = mlflow_runs(TrackingAddress.embedded(copy).uri, "s")
    assert again.info.run_id == run.info.run_id
    assert client.get_experiment(run.info.experiment_id).tags["mlflow.note.content"] == "Our pilot study"
    logged, version = client.get_logged_model(model_id), client.get_model_version("moons", "1")
    assert json.loads(logged.tags[VERSIONS]) == [{"name": "moons", "version": 1}]
    assert version.source.startswith(copy.as_uri())
    figures = {metric.key: metric.value for metric in logged.metrics}
    assert figures["model.threshold"] == own["threshold"] != again.data.metrics["threshold"]
    assert figures["model.test.usen"] == own["test"]["usen"]["mean"] != again.data.metrics["test.usen"]
    assert float(version.tags["test.usen"]) == pytest.approx(figures["model.test.usen"], abs=1e-4)


def test_what_would_stop_a_registration_is_named_before_anything_is_made(searched, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", NO_MLFLOW["uri"])
    assert "--out" in command("export", searched.folder.path).err
    for name, status, cause in ("a/b", 2, "cannot name"), ("a@b", 2, "cannot name"), ("ab", 1, "does not answer"):
        refused = command("export", searched.folder.path, "--out", tmp_path / "model", "--register", name)
        assert (refused.status, cause in refused.err, list(tmp_path.iterdir())) == (status, True, [])

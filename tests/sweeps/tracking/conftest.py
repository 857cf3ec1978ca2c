import shutil
import sys

import pytest
from mlflow import MlflowClient


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}")
    return path


@pytest.fixture
def runs(tmp_path, empty_store):
    (folder := tmp_path / "runs?%41 é").mkdir()
    shutil.copy(empty_store, folder)
    return folder


@pytest.fixture
def load_model(monkeypatch):
    """As a user would. MLflow puts the model's code first on the path, which is undone."""
    from mlflow import pyfunc

    monkeypatch.setattr(sys, "path", [*sys.path])

    def load(tracking_uri, uri):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
        return pyfunc.load_model(uri)

    return load

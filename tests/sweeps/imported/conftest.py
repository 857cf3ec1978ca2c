import pytest

from sweeps.api import StoredSweep


@pytest.fixture(autouse=True)
def _without_mlflow(request, monkeypatch):
    """Writing to MLflow takes seconds, so it is left to the tests that ask for `with_mlflow`."""
    if "with_mlflow" not in request.fixturenames:
        monkeypatch.setattr(StoredSweep, "sync", lambda *_, **__: "")


@pytest.fixture
def with_mlflow():
    pass

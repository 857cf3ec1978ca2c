"""An exported model as a version in MLflow's model registry, with the signature that MLflow enforces."""

import re
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from sweeps.definition.spec import Data
from sweeps.store.state import SweepState
from sweeps.tracking.address import TrackingAddress
from sweeps.tracking.client import TrackingError, connect, patiently
from sweeps.tracking.descriptions import DESCRIPTION_TAG, for_mlflow
from sweeps.tracking.experiments import experiment_of
from sweeps.tracking.parameters import parameters
from sweeps.tracking.runs import Runs
from sweeps.tracking.sync import address_of, sync
from sweeps.tracking.versions import link_versions
from uqtrain.data.spelling import match_name
from uqtrain.errors import InputError, option
from uqtrain.model import IMAGE_BYTES, Model, column_types

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, TensorSpec

_NAME = re.compile(r"\w([\w .-]{0,254}\w)?")  # What stays itself in an address such as models:/NAME/1.
_REST_OF_THE_CARD = "The card goes on in README.md, among the model's artifacts."
_FIGURES = ("accuracy", "auroc", "sensitivity", "specificity", "uacc", "usen", "coverage", "missed")
# A folder whose model was replaced may also hold a user's files, such as patients' predictions.
_OWN_FILES = ["model.json", "*.safetensors", "README.md", "predict.py", "requirements*.txt"]
_OWN_FILES += ["MLmodel", "conda.yaml", "python_env.yaml"]
_TYPES = {"f": "double", "i": "integer", "b": "boolean"}


@dataclass(frozen=True)
class Registration:
    sweep: SweepState
    name: str
    address: TrackingAddress

    @classmethod
    def checked(cls, sweep: SweepState, name: str) -> Self:
        """Syncs the sweep, so that its runs are there, and so that a fault shows before anything is trained."""
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{option('register')}: {name!r} cannot name a model. Use up to 256 letters, digits and underscores, "
                "with spaces, dots or hyphens between them."
            )
        sync(sweep.folder, address := address_of(sweep.folder), final=not sweep.folder.is_running())
        return cls(sweep, name, address)

    def add_version(self, model: Model, folder: Path, *, is_kept: bool) -> Model:
        """`folder` holds the model, and `is_kept` if the user asked for it. Returns the model, with its address."""
        try:
            with connect(self.address) as client:
                version = self._add_version(client, model, folder)
        except TrackingError as error:
            written = f"The model is in {folder}, but it" if is_kept else "The model"
            raise TrackingError(f"{written} could not be registered as {self.name!r}. {error}") from None
        registered = {"uri": f"models:/{self.name}/{version}", "tracking_uri": str(self.address)}
        return replace(model, origin=model.origin | {"registered": registered})

    def _add_version(self, client: "MlflowClient", model: Model, folder: Path) -> str:
        from mlflow.entities import LoggedModelOutput, Metric

        experiment = patiently(lambda _: experiment_of(client, self.address, self.sweep.folder))
        config = self.sweep.find(model.origin["config_id"])
        runs = Runs(client, experiment, None).by_config().get(config.id)
        run_id = runs[0].id if runs else None  # A running sweep may not have it yet.
        figures, card = _figures(model), for_mlflow((folder / "README.md").read_text("utf-8"), ending=_REST_OF_THE_CARD)
        tags = _tags(model) | {key: f"{value:.4g}" for key, value in figures.items() if key.startswith("test.")}
        patiently(lambda _: self._create_name(client))
        name, params = self.name.replace(".", "_")[:250], parameters(config, varied=[])
        logged = client.create_logged_model(experiment, name, run_id, tags | {DESCRIPTION_TAG: card}, params)
        with tempfile.TemporaryDirectory() as scratch:
            client.log_model_artifacts(logged.model_id, self._signed(model, folder, scratch, logged.model_id, run_id))
        client.finalize_logged_model(logged.model_id, "READY")
        if run_id:
            client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step=0)])
            # A model's metrics are also its run's. The prefix keeps them apart from those that follow the choice.
            now = int(time.time() * 1000)
            metrics = [Metric(f"model.{key}", each, now, 0, model_id=logged.model_id) for key, each in figures.items()]
            client.log_batch(run_id, metrics)
        source = logged.artifact_location  # MLflow would look for `models:/<id>` in the process's default store.
        version = client.create_model_version(
            self.name, source, run_id, tags, description=card, model_id=logged.model_id
        ).version
        link_versions(client, experiment)
        return version

    def _create_name(self, client: "MlflowClient") -> None:
        from mlflow.exceptions import MlflowException

        try:
            client.create_registered_model(self.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise

    def _signed(self, model: Model, folder: Path, scratch: str, model_id: str, run_id: str | None) -> str:
        """A copy of the model's files with a signature. The folder has none, so that it takes any kind of input."""
        from mlflow.models import Model as Description

        for path in (path for pattern in _OWN_FILES for path in folder.glob(pattern)):
            shutil.copy(path, scratch)
        shutil.copytree(folder / "code", Path(scratch, "code"), ignore=shutil.ignore_patterns("__pycache__"))
        description = Description.load(scratch)
        description.signature = signature_of(model, self.sweep.spec.data)
        description.model_id, description.run_id = model_id, run_id
        description.save(Path(scratch, "MLmodel"))
        return scratch


def _tags(model: Model) -> dict[str, str]:
    origin = model.origin
    tags = {
        "sweep": origin["sweep"],
        "config_id": origin["config_id"],
        "seed": model.seed,
        "score": model.score,
        "threshold": None if model.findings else model.threshold,
        "cut": model.cut and model.cut.probability,
        "meets_requirements": str(origin["meets_requirements"]).lower(),
        **(model.cut.limits if model.cut else {}),
        "rules": origin["rules"][:2000],
    }
    return {key: str(value) for key, value in tags.items() if value is not None}


def _figures(model: Model) -> dict[str, float]:
    """Return the model's threshold, and the test figures at it. Its run's are those of the current choice."""
    figures = {f"test.{name}": model.origin["test"][name] for name in _FIGURES if name in model.origin["test"]}
    return figures if model.findings else {"threshold": model.threshold} | figures


def signature_of(model: Model, data: Data) -> "ModelSignature":
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema

    outputs = [ColSpec(_TYPES.get(dtype.kind, "string"), name) for name, dtype in column_types(model).items()]
    return ModelSignature(Schema(_inputs(model, data)), Schema([*_any(["id"]), *outputs]))


def _inputs(model: Model, data: Data) -> "list[ColSpec | TensorSpec]":
    """MLflow drops the columns that are not listed, so those that go with a prediction are, as optional ones."""
    from mlflow.types import ColSpec, TensorSpec

    if (columns := model.encoder.served_columns()) is None:
        return [TensorSpec(_feature_type(data.features), (-1, model.n_features))]
    names, passed = columns
    if None in names:
        return [*_any(names)]
    # We strip the spaces around a name, and pandas does not. Either form of such a name will do.
    header = _header(data)
    as_read = {name: match_name(header, name) or name for name in map(str, [*names, *passed])}
    required = [name for name in map(str, names) if as_read[name] == name]
    optional = dict.fromkeys(form for forms in as_read.items() for form in forms if form not in required)
    files = [ColSpec("binary", IMAGE_BYTES, required=False)] if model.encoder.backbone else []
    return [*files, *_any(required), *_any(optional, required=False)]


def _any(names: Iterable[str | None], *, required: bool = True) -> "list[ColSpec]":
    """The model checks the values itself. As `double`, MLflow would refuse whole numbers, and as `long`, gaps."""
    from mlflow.types.schema import AnyType, ColSpec

    return [ColSpec(AnyType(), name, required) for name in names]


def _header(data: Data) -> list[str]:
    """The names that pandas gives the columns of the sweep's table, if that is still there."""
    with suppress(Exception):  # Each reader has errors of its own, also for a format that is not its own.
        if data.table and data.table.suffix.lower().startswith(".xls"):
            return list(map(str, pd.read_excel(data.table, data.sheet or 0, nrows=0)))
        if data.table:
            return list(pd.read_csv(data.table, sep=data.sep, encoding=data.encoding, engine="python", nrows=0))
    return []


def _feature_type(file: Path | None) -> np.dtype:
    """MLflow takes an array of just one type, so that is the type of the sweep's file."""
    if file and file.is_file():
        with np.load(file) as arrays:
            return arrays["X"].dtype
    return np.dtype(np.float64)

"""The link from a logged model to its versions. Without it, MLflow's pages call the model "Not registered"."""

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow import MlflowClient

_VERSIONS_TAG = "mlflow.modelVersions"


def link_versions(client: "MlflowClient", experiment: str) -> None:
    """Link the experiment's models that lack it. A server does so itself, and a database does not."""
    for model in client.search_logged_models([experiment]):
        if _VERSIONS_TAG in model.tags or "config_id" not in model.tags:
            continue
        alike = client.search_model_versions(f"tags.config_id = {model.tags['config_id']!r}")
        own = [{"name": each.name, "version": each.version} for each in alike if each.source == model.artifact_location]
        if own:
            client.set_logged_model_tags(model.model_id, {_VERSIONS_TAG: json.dumps(own)})

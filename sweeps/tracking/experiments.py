"""The experiment that belongs to a sweep's folder, among those of its copies and of colleagues."""

import re
import socket
from itertools import chain, count
from pathlib import PurePath
from typing import TYPE_CHECKING

from sweeps.store.folder import SweepFolder
from sweeps.tracking.address import TrackingAddress
from sweeps.tracking.descriptions import DESCRIPTION_TAG, described

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

# A copy has its original's id. The folder itself is known by its path, or after a move by its inode.
# The embedded store is copied with its sweeps, so there the folder's name is enough.
SWEEP_TAG, _FOLDER, _INODE = "uqsweep.id", "uqsweep.folder", "uqsweep.inode"
_KIND = {"mlflow.experimentKind": "custom_model_development"}  # Else the UI opens in its view for language models.


def experiment_of(client: "MlflowClient", address: TrackingAddress, folder: SweepFolder) -> str:
    """The id of the folder's experiment, which is made, adopted or restored as need be."""
    from mlflow.entities import ViewType

    manifest, path = folder.read_manifest(), folder.path.resolve()
    tags = {SWEEP_TAG: manifest.id, _FOLDER: _location(folder), _INODE: str(path.stat().st_ino)} | _KIND
    artifacts = address.artifacts / manifest.id
    relatives = client.search_experiments(ViewType.ALL, filter_string=f"tags.`{SWEEP_TAG}` = '{manifest.id}'")

    def distance(found: "Experiment") -> tuple[bool, ...]:
        is_elsewhere, is_renamed = found.tags.get(_INODE) != tags[_INODE], _folder_name(found) != path.name
        return is_elsewhere, found.lifecycle_stage != "active", is_renamed, _INODE not in found.tags

    for found in sorted(relatives, key=distance):
        if address.is_embedded and found.artifact_location not in {artifacts.as_uri(), str(artifacts)}:
            continue  # The store has been moved without its files.
        is_copied_along = address.is_embedded and _has_lost_its_folder(address, found, tags)
        if (is_copied_along or _was_written_from(found, tags)) and _claim(client, found, tags):
            return found.experiment_id

    wanted = manifest.spec.name
    names = chain([wanted], (f"{wanted} ({number})" for number in count(2)))
    location = artifacts.as_uri() if address.is_database else None
    return next(filter(None, (_take_name(client, address, name, location, tags) for name in names)))


def describe_experiment(client: "MlflowClient", experiment: str, markdown: str) -> None:
    stored = client.get_experiment(experiment).tags.get(DESCRIPTION_TAG)
    if (description := described(stored, markdown)) != stored:
        client.set_experiment_tag(experiment, DESCRIPTION_TAG, description)


def is_outdated(folder: SweepFolder, experiments: list["Experiment"]) -> bool:
    """Return whether its experiment was written by an earlier release, or before the folder came here."""
    sweep_id = folder.read_manifest().id
    relatives = [each.tags for each in experiments if each.tags.get(SWEEP_TAG) == sweep_id]
    is_current = any(tags.get(_FOLDER) == _location(folder) and DESCRIPTION_TAG in tags for tags in relatives)
    return bool(relatives) and not is_current


def _location(folder: SweepFolder) -> str:
    return f"{socket.gethostname()}:{folder.path.resolve()}"


def _was_written_from(experiment: "Experiment", tags: dict[str, str]) -> bool:
    if _FOLDER in experiment.tags:
        return any(experiment.tags.get(key) == tags[key] for key in (_FOLDER, _INODE))
    return _folder_name(experiment) == PurePath(tags[_FOLDER]).name


def _folder_name(experiment: "Experiment") -> str:
    """An experiment without the tag is named after its folder, perhaps with a number."""
    return PurePath(experiment.tags.get(_FOLDER) or re.sub(r" \(.*\)$", "", experiment.name)).name


def _claim(client: "MlflowClient", experiment: "Experiment", tags: dict[str, str]) -> bool:
    """Returns whether this account may write to it."""
    from mlflow.exceptions import MlflowException

    try:
        if experiment.lifecycle_stage != "active":
            client.restore_experiment(experiment.experiment_id)
        for key, value in tags.items():
            if experiment.tags.get(key) != value:
                client.set_experiment_tag(experiment.experiment_id, key, value)
    except MlflowException as error:
        if not _is_forbidden(error):
            raise
        return False
    return True


def _take_name(
    client: "MlflowClient", address: TrackingAddress, name: str, location: str | None, tags: dict[str, str]
) -> str | None:
    """The id of an experiment of this name for the folder, or None if the name is someone else's."""
    from mlflow.exceptions import MlflowException

    try:
        holder = client.get_experiment_by_name(name)
    except MlflowException as error:
        if not _is_forbidden(error):
            raise
        holder = None  # Perhaps one that this account may not see. Creating it tells.
    if holder is not None:
        if _is_vacant(client, address, holder):
            return holder.experiment_id if _claim(client, holder, tags) else None
        if not (address.is_embedded and _has_lost_its_folder(address, holder, tags)):
            return None
        _retire(client, holder)
    try:
        return client.create_experiment(name, location, tags)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
        return None


def _is_vacant(client: "MlflowClient", address: TrackingAddress, experiment: "Experiment") -> bool:
    """Whether it was made by hand for the sweep, perhaps to choose where its artifacts go."""
    if SWEEP_TAG in experiment.tags or experiment.lifecycle_stage != "active":
        return False
    return address.is_embedded or not client.search_runs([experiment.experiment_id], max_results=1)


def _has_lost_its_folder(address: TrackingAddress, experiment: "Experiment", tags: dict[str, str]) -> bool:
    name = _folder_name(experiment)
    return name == PurePath(tags[_FOLDER]).name or not SweepFolder(address.artifacts.parent / name).exists()


def _retire(client: "MlflowClient", experiment: "Experiment") -> None:
    if experiment.lifecycle_stage != "active":
        client.restore_experiment(experiment.experiment_id)
    client.rename_experiment(experiment.experiment_id, f"{experiment.name} (replaced, {experiment.experiment_id})")
    client.delete_experiment(experiment.experiment_id)


def _is_forbidden(error: Exception) -> bool:
    return getattr(error, "error_code", None) == "PERMISSION_DENIED"

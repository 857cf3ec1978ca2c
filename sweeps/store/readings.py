"""A sweep keeps the rules by which it first read its data, so that its folder can still be extended."""

from dataclasses import replace
from pathlib import Path

from sweeps.definition.sweep_file import Sweep
from sweeps.store.folder import SweepFolder
from uqtrain.files import folder_name


def with_stored_reading(sweep: Sweep, runs: Path) -> Sweep:
    """Return the sweep with the `data.reading` of the results in its folder, if that is an earlier one."""
    spec, folder = sweep.spec, SweepFolder(runs / folder_name(sweep.spec.name))
    if not (folder.exists() and folder.has_predictions()):
        return sweep
    reading = min(spec.data.reading, folder.read_manifest().spec.data.reading)
    data = spec.data.model_copy(update={"reading": reading})
    return replace(sweep, spec=spec.model_copy(update={"data": data}))

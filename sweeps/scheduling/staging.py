"""Gathering what a detached sweep needs into one folder, for Ray to upload."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from sweeps.credentials import without_credentials
from sweeps.definition.description import outline_of_images
from sweeps.definition.inputs import Inputs
from sweeps.definition.reading import image_source, read_dataset
from sweeps.definition.spec import COLUMN_KEYS, SOURCE_KEYS, SweepSpec
from sweeps.definition.sweep_file import PATH_KEYS, Sweep
from sweeps.display import Display
from sweeps.environment import feature_cache
from sweeps.scheduling.on_head import SWEEP_FILE
from sweeps.scheduling.ray_internals import UPLOAD_LIMIT
from uqtrain import plugins
from uqtrain.data.npz import write_npz
from uqtrain.errors import InputError
from uqtrain.images import Batch, Extracted, Extractor, list_images, load_images
from uqtrain.images.backbones.families import is_built_in

Upload = Literal["data", "features", "nothing"]

_ZIP_END, _ZIP_ENTRY = 98, 76  # Bytes that Ray's uncompressed archive adds: once, and for a file besides its name.


def stage(sweep: Sweep, folder: Path, display: Display, upload: Upload = "data") -> None:
    """Data that is not on this machine is taken to be on the head, at the same path."""
    spec = sweep.spec
    keys = spec.model_dump(mode="json", exclude_defaults=True)
    files: dict[str, Path] = {}
    if upload == "features":
        _extract_features(sweep, folder, keys["data"], display)
    elif upload == "data":
        files = _data_files(sweep, folder, keys["data"], display)
    files |= _own_modules(sweep)
    if spec.tracking.uri != (uri := without_credentials(spec.tracking.uri)):
        keys["tracking"]["uri"] = uri
        display.note("The password in tracking.uri is not sent. The head needs its own MLFLOW_TRACKING_PASSWORD.")
    (folder / SWEEP_FILE).write_text(json.dumps(keys, ensure_ascii=False), "utf-8")
    written = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    _require_small(written | files, has_images="images" in keys["data"])
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(file.resolve())


def _require_small(files: dict[str, Path], *, has_images: bool) -> None:
    size = _ZIP_END + sum(file.stat().st_size + _ZIP_ENTRY + 2 * len(name.encode()) for name, file in files.items())
    if size >= UPLOAD_LIMIT:
        ways = ["--upload nothing: the data is on the head at the same paths. Copy it there, or name it with --data."]
        if has_images:
            ways.insert(0, "--upload features: extract the features here, and send those in place of the images.")
        raise InputError(
            f"The upload would have {size / (1 << 20):,.1f} MiB, and Ray's Jobs server takes less than "
            f"{UPLOAD_LIMIT >> 20}. Nothing was sent. Run it again with\n  " + "\n  ".join(ways)
        )


def _data_files(sweep: Sweep, folder: Path, data: dict[str, Any], display: Display) -> dict[str, Path]:
    """The files to send, by the names that they get, which are set in `data`."""
    spec = sweep.spec
    files: dict[str, Path] = {}
    paths = {key: path for key in PATH_KEYS if (path := getattr(spec.data, key))}
    if all(path.exists() for path in paths.values()):
        Inputs(spec, read_dataset(spec, lambda source: outline_of_images(source, spec)))
    for key, path in paths.items():
        if not path.exists():
            display.note(f"{path} is not on this machine, so it must be on the head.")
        elif key == "images":
            files |= _images(spec, folder, data)
        else:
            data[key] = f"{key}/{path.name}"
            files[data[key]] = path
    return files


def _extract_features(sweep: Sweep, folder: Path, data: dict[str, Any], display: Display) -> None:
    """Write them as an .npz, which takes the images' place in `data`."""
    spec = sweep.spec
    if spec.data.images is None:
        raise InputError("--upload features is for a sweep over images.")
    if sweep.space.names_backbones:
        raise InputError("space.backbone and finetune need the images on the head, so --upload features cannot do.")
    Inputs(spec, read_dataset(spec, lambda source: outline_of_images(source, spec)))  # Refuses before the wait.
    dataset = load_images(
        image_source(spec.data, spec.task),
        cache=feature_cache(),
        mapper=partial(_map_on, "cpu" if spec.resources.gpus == 0 else None),
        progress=partial(display.counted, "Extracting features"),
    )
    write_npz(dataset, folder / "features.npz")
    for key in ("images", *SOURCE_KEYS["images"], *COLUMN_KEYS):
        data.pop(key, None)
    data["features"] = "features.npz"


def _map_on(device: str | None, extractor: Extractor, batches: Iterable[Batch]) -> Iterator[Extracted]:
    return map(partial(extractor, device=device), batches)


def _own_modules(sweep: Sweep) -> dict[str, Path]:
    """Those that were imported from beside the sweep file."""
    found = {}
    for backbone in {sweep.spec.data.backbone, *sweep.space.backbones}:
        if backbone and not is_built_in(backbone):
            with suppress(InputError):  # It may be installed on the cluster alone.
                plugins.resolve(backbone)
    for name, module in list(sys.modules.items()):
        stem = name.replace(".", "/")
        for relative in (f"{stem}.py", f"{stem}/__init__.py"):
            if vars(module).get("__file__") == str(sweep.folder / relative):
                found[relative] = sweep.folder / relative
    return {name: file for name, file in found.items() if name.partition("/")[0] not in {"sweeps", "uqtrain"}}


def _images(spec: SweepSpec, folder: Path, data: dict[str, Any]) -> dict[str, Path]:
    """The images, under the names of a labels file that is written for them and set in `data`.

    Its labels are as the user wrote them, so that the keys which read them keep their meaning for new files too.
    """
    source = image_source(spec.data, spec.task)
    listing = list_images(source)
    names: dict[Path, str] = {}
    for row, (name, path) in enumerate(zip(listing.ids.tolist(), listing.paths, strict=True)):
        is_portable = not Path(name).is_absolute() and ".." not in name and "\\" not in name
        names.setdefault(path, name if is_portable else f"{row}/{path.name}")
    # A relative folder stays, since an exported model looks for new images in it.
    within = Path(source.folder or "")
    if within.expanduser().is_absolute() or ".." in within.parts:
        within = Path()
        data.pop("folder")
    (folder / "images").mkdir()
    rows = listing.rows.assign(**{listing.path_column: [names[path] for path in listing.row_paths]})
    rows.to_csv(folder / "images" / "labels.csv", index=False, header=source.header is not False)
    for key in ("sep", "encoding", "sheet"):
        data.pop(key, None)
    data["images"] = "images/labels.csv"
    return {f"images/{(within / name).as_posix()}": path for path, name in names.items()}

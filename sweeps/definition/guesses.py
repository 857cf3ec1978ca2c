"""A guess at the keys that read someone's data, checked by reading it with them."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sweeps.definition.description import outline_of_images
from sweeps.definition.inputs import Inputs
from sweeps.definition.pretraining import GENERAL_BACKBONE, listed_paths, public_sets
from sweeps.definition.reading import fit_to_keys, positive_by_names, read_source
from sweeps.definition.spec import SweepSpec
from sweeps.definition.sweep_file import load_sweep
from uqtrain.data import DEFAULT_BACKBONE
from uqtrain.data.dataset import Dataset
from uqtrain.data.duplicates import group_copies, loose_copies, row_contents
from uqtrain.data.extra_rows import without_units
from uqtrain.data.labels import LabelSource, labelled_rows
from uqtrain.data.npz import read_npz
from uqtrain.data.spelling import quoted
from uqtrain.data.table_source import explained_guess, guess_id, read_any_header
from uqtrain.errors import InputError

if TYPE_CHECKING:
    from uqtrain.images import ImageSource

_PARTS = 3  # Training, validation and test each need a group of every class.
_MAX_LEFT_OUT, _MAX_ALIKE = 0.1, 0.05  # Shares of the rows.


@dataclass(frozen=True)
class Guess:
    """The key of the source, the other keys under `data`, and the data as they read it."""

    source: str
    keys: dict[str, Any]
    inputs: Inputs
    notes: list[str]


def guess_keys(path: Path, target: str | None, encoding: str | None = None) -> Guess:
    source, keys, task, notes = _from_content(path, target, encoding)
    try:
        return _tried(source, path, keys, task, notes)
    except InputError as error:
        guessed = [f"{key} {_shown(keys[key])}" for key in ("path", "target", "group") if key in keys]
        if target is not None:
            guessed = [each for each in guessed if not each.startswith("target")]
        if not guessed:
            raise
        cure = "Name the column of labels with --target, or set" if target is None else "If that is wrong, set"
        raise InputError(
            f"{error}\nThis was read with a guess: {'; '.join(guessed)}. {cure} the keys under data in a sweep file."
        ) from error


def readable_images(given: "ImageSource", target: str | None) -> tuple["ImageSource", list[str]]:
    """Return the source as it is if its labels can be read so, or else with the keys that `init` guesses, and notes."""
    from uqtrain.images import list_images
    from uqtrain.images.folders import is_image
    from uqtrain.images.source_guess import guess_image_source

    plain = replace(given, target=target)
    if not given.path.is_file() or is_image(given.path):
        return plain, []
    if target is None:
        with suppress(InputError):
            list_images(given).check_labels()
            return given, []
    cells, header = read_any_header(given.path)
    if (guess := guess_image_source(given.path, cells, target, header)) is None:
        return plain, []  # Reading it will name the fault.
    guess = replace(guess, group=given.group or guess.group)
    note = f"Guessed how to read the labels: {'; '.join(f'{k} {_shown(v)}' for k, v in _stated(guess).items())}."
    skips = given.skip_unreadable or guess.skip_unreadable
    return replace(guess, backbone=given.backbone, weights=given.weights, skip_unreadable=skips), [note]


def _from_content(path: Path, target: str | None, encoding: str | None) -> tuple[str, dict[str, Any], str, list[str]]:
    """The source, its keys, the task and notes."""
    from uqtrain.images.source_guess import guess_image_source

    if encoding and (path.is_dir() or path.suffix.lower() == ".npz"):
        raise InputError(f"--encoding is for a table or a labels file, and {path} is neither.")
    if path.is_dir():
        return "images", {"backbone": DEFAULT_BACKBONE}, "multiclass", []
    if path.suffix.lower() == ".npz":
        return "features", {}, "multilabel" if read_npz(path).is_multilabel else "multiclass", []
    cells, header = read_any_header(path, encoding)
    if images := guess_image_source(path, cells, target, header):
        keys = _stated(replace(images, encoding=encoding)) | {"backbone": DEFAULT_BACKBONE}
        return "images", keys, "multilabel" if images.has_findings else "multiclass", []
    table, notes = explained_guess(path, cells, header, target)
    case = guess_id(labelled_rows(without_units(cells)[0], table), table.drop)
    keys = _stated(replace(table, encoding=encoding)) | ({"id": case} if case else {})
    if table.missing:
        keys["missing"] = table.missing[0]
    return "table", keys, "multilabel" if table.has_findings else "multiclass", notes


def _stated(source: LabelSource) -> dict[str, Any]:
    """The keys of a sweep file that are not at their defaults. Those that find the images come first."""
    names = [
        f.name for f in sorted(fields(source), key=lambda f: bool(f.kw_only)) if getattr(source, f.name) != f.default
    ]
    names.sort(key=lambda name: name not in {"path_column", "folder"})
    stated = {name: getattr(source, name) for name in names if name not in {"path", "multilabel"}}
    return {"path" if name == "path_column" else name: value for name, value in stated.items()}


def _tried(source: str, path: Path, keys: dict[str, Any], task: str, notes: list[str]) -> Guess:
    def spec() -> SweepSpec:
        return load_sweep({"name": "guess", "data": {source: path, **keys}, "task": task, "space": {}}).spec

    def read() -> Dataset:
        return read_source(spec(), lambda images: outline_of_images(images, spec()))

    keys, dataset, notes = dict(keys), read(), list(notes)
    if source == "images" and (seen := _seen_by_default_backbone(spec(), dataset)):
        keys["backbone"] = GENERAL_BACKBONE
        notes.append(
            f"The images look like {' and '.join(seen)}. The usual backbone, {DEFAULT_BACKBONE}, was trained on "
            f"films from there and would flatter the figures, so data.backbone is {GENERAL_BACKBONE}."
        )
        dataset = read()
    if source != "images" and _has_copies(dataset):
        keys["duplicates"] = "group"
    grouped = group_copies(dataset) if "duplicates" in keys else dataset
    if "target" in keys and (rare := _too_rare(grouped)):
        keys["recode"] = {**keys.get("recode", {}), **dict.fromkeys(rare)}
        notes.append(
            f"Too few cases to split have the class {quoted(rare, 12)}, so data.recode leaves "
            "them out. To merge one with another class, write that in place of its null."
        )
        dataset = read()
    if source != "images":
        dataset = fit_to_keys(dataset, spec())
    if not dataset.is_multilabel and (positive := positive_by_names(dataset.classes)) is not None:
        keys["positive"] = dataset.classes[positive]
    return Guess(source, keys, Inputs(spec(), dataset), notes)


def _seen_by_default_backbone(spec: SweepSpec, dataset: Dataset) -> list[str]:
    sets = public_sets(listed_paths(spec.data, dataset.ids), dataset.columns)
    return [public.name for public in sets if public.was_seen_by(DEFAULT_BACKBONE)]


def _has_copies(dataset: Dataset) -> bool:
    """With a few coarse features, many different cases are alike by chance, and cannot be kept together."""
    most = max(4, _MAX_ALIKE * len(dataset))
    return bool(loose_copies(dataset).size and np.bincount(row_contents(dataset)).max() <= most)


def _too_rare(dataset: Dataset) -> list[str]:
    """The classes that no split can share out. If they are much of the data, the target is more likely wrong."""
    if dataset.is_multilabel:
        return []
    labels = np.unique(np.column_stack([dataset.labels, dataset.groups]), axis=0)[:, 0]
    is_rare = np.bincount(labels) < _PARTS
    if (~is_rare).sum() < 2 or is_rare[dataset.labels].mean() > _MAX_LEFT_OUT:
        return []
    return [name for name, rare in zip(dataset.classes, is_rare, strict=True) if rare]


def _shown(value: object) -> str:
    return quoted(value, 3) if isinstance(value, tuple) else repr(value)

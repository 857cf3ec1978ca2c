"""A sweep's images in the representations that its configurations need: by further backbones, and as pixels."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sweeps.definition.reading import image_source
from sweeps.store.records import Configuration
from sweeps.store.state import SweepState
from uqtrain.data.corruptions import Corrupted
from uqtrain.encoders import Encoder, load_encoder
from uqtrain.errors import InputError, a_few
from uqtrain.learner import Representation
from uqtrain.problem import FineTuning, Problem


def check_backbones(names: Iterable[str]) -> None:
    """So that a mistyped name shows now, and not hours later when a trial first needs it."""
    for name in names:
        from uqtrain.images.backbones import factory_of

        factory_of(name)


def image_files(
    sweep: SweepState, purpose: str, rows: np.ndarray | None = None, moved_to: Path | None = None
) -> list[Path]:
    """Of these rows, or of all. `purpose` begins the message if they are not here."""
    from uqtrain.images import list_images

    data = sweep.spec.data.model_copy(update={"images": moved_to} if moved_to else {})
    if data.images is None or not data.images.exists():
        where = "the sweep was given only their features" if data.images is None else f"{data.images} is not here"
        raise InputError(f"{purpose} needs the images, and {where}.")
    listing = list_images(image_source(data, sweep.spec.task))
    paths, ids = dict(zip(listing.ids.tolist(), listing.paths, strict=True)), sweep.folder.read_rows()[0]
    wanted = (ids if rows is None else ids[rows]).tolist()
    if absent := [name for name in wanted if name not in paths]:
        raise InputError(f"{data.images} lacks {len(absent)} of the sweep's images: {a_few(absent)}.")
    return [paths[name] for name in wanted]


def store_features(sweep: SweepState, backbone: str, **extracting: Any) -> None:
    """Of a backbone of the space, for the rows that the data's own backbone could read."""
    from uqtrain.images.backbones import identify
    from uqtrain.images.new_images import read_images_as

    digest = identify(backbone, None, cache=extracting["cache"]).weights_sha256
    encoding = sweep.manifest.encoding | {"backbone": backbone, "weights_sha256": digest, "weights_file": None}
    paths, data = image_files(sweep, f"The backbone {backbone}"), sweep.spec.data
    found = np.asarray(read_images_as(paths, 0, encoding, views=range(1 + data.augment), **extracting))
    if (data.pca or 0) > (width := found.shape[1]):
        raise InputError(f"data.pca: {data.pca} components cannot be had from the {width} features of {backbone}.")
    columns = extracted(sweep, "")[0][:, : sweep.manifest.encoder.column_features]
    features, *views = (np.hstack([columns, each]) for each in np.split(found, 1 + data.augment))
    sweep.folder.write_extracted(
        backbone, {"features": features} | ({"views": np.stack(views, 1)} if views else {}), encoding
    )


def extracted(sweep: SweepState, backbone: str) -> tuple[np.ndarray, np.ndarray | None, dict[str, Any]]:
    """The stored features, views and encoding of a backbone, or for "" of the data's own."""
    if not backbone:
        return *sweep.folder.read_features(sweep.manifest), sweep.manifest.encoding
    if (stored := sweep.folder.read_extracted(backbone)) is None:
        raise InputError(f"The features of {backbone} are missing or damaged. Run the sweep again to restore them.")
    arrays, encoding = stored
    return arrays["features"], arrays.get("views"), encoding


def encoder_of(sweep: SweepState, backbone: str) -> Encoder:
    return load_encoder(extracted(sweep, backbone)[2]) if backbone else sweep.manifest.encoder


def guard_backbone(sweep: SweepState, config: Configuration) -> str:
    """The one whose frozen features guard a configuration. A blend takes the data's own if any part has that."""
    parts = [each for each in sweep.configurations if each.id in config.blend.parts] if config.blend else [config]
    return min(sweep.representation(part).backbone for part in parts)


def weights_of(sweep: SweepState, backbone: str) -> Path | None:
    """`data.weights` is for the data's own backbone alone."""
    return None if backbone else sweep.spec.data.weights


def new_images_in(
    representation: Representation, sweep: SweepState, paths: Sequence[Path], known: np.ndarray, **extracting: Any
) -> Any:
    """Their raw inputs, as the sweep's models of that representation take them.

    `known` are the same rows' features by another backbone, which hold any columns that stand beside the images.
    """
    from uqtrain.images.new_images import read_images_as

    encoder, weights = encoder_of(sweep, representation.backbone), weights_of(sweep, representation.backbone)
    images = read_images_as(paths, representation.image_size, encoder.encoding, weights=weights, **extracting)
    return np.hstack([known[:, : encoder.column_features], np.asarray(images)]) if encoder.column_features else images


def damaged_images_in(
    representation: Representation,
    sweep: SweepState,
    paths: Sequence[Path],
    shifts: Sequence[Corrupted],
    **extracting: Any,
) -> Any:
    """Return the raw inputs for each shift in turn. One that damages nothing, or only columns, has the clean images."""
    from uqtrain.images.corruptions import CORRUPTIONS, view_number

    views = [view_number(shift.name, shift.severity) if shift.name in CORRUPTIONS else 0 for shift in shifts]
    known = np.concatenate([shift.features for shift in shifts])
    return new_images_in(representation, sweep, paths, known, views=views, **extracting)


def with_pixels(
    problem: Problem, sweep: SweepState, representation: Representation, moved_to: Path | None = None, **extracting: Any
) -> Problem:
    """With what fine-tuning needs besides, if the representation is of pixels."""
    if not representation.image_size:
        return problem
    from uqtrain.images.backbones.families import blueprint_of
    from uqtrain.images.new_images import same_backbone
    from uqtrain.images.pixels import read_pixels

    paths = image_files(sweep, "Fine-tuning a seed whose weights are not kept", moved_to=moved_to)
    backbone = same_backbone(
        encoder_of(sweep, representation.backbone).encoding,
        weights_of(sweep, representation.backbone),
        extracting["cache"],
    )
    pixels = read_pixels(paths, representation.image_size, **extracting)
    return replace(problem, fine_tuning=FineTuning(pixels, blueprint_of(backbone.name), backbone.load_state()))

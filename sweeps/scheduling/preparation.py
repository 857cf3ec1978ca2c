"""The work before training, spread over Ray: image features, and each seed's split and preprocessing."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sweeps.definition.inputs import Inputs
from sweeps.environment import feature_cache
from sweeps.representations import extracted, store_features, with_pixels
from sweeps.scheduling.session import Session
from sweeps.store.folder import SweepFolder
from sweeps.store.state import SweepState
from uqtrain.data.dataset import Dataset
from uqtrain.learner import Representation
from uqtrain.problem import Problem, SeedSplit

if TYPE_CHECKING:
    from uqtrain.images import Batch, Extracted, Extractor, ImageSource

_VALUES_WORTH_A_TASK = 2_000_000
_IMAGES_WORTH_A_CPU, _IMAGES_WORTH_A_GPU = 128, 1024


def prepare_problem(session: Session, inputs: Inputs, sweep: SweepState, representation: Representation) -> Problem:
    """What the folder lacks of it is made and stored. The splits are the same in every form."""
    features, views, backbone = inputs.dataset.features, inputs.dataset.views, representation.backbone
    if backbone:
        if sweep.folder.read_extracted(backbone) is None:
            store_features(sweep, backbone, **extracting(session, f"Extracting features with {backbone}"))
        features, views, _ = extracted(sweep, backbone)
    splits = {}
    for seed, split in _fit_splits(session, inputs, features, sweep.folder.of_backbone(backbone)):
        splits[seed] = split
        session.display.counted("Splitting and preprocessing", len(splits), inputs.spec.seeds)
    problem = replace(
        inputs.problem(splits), features=features, views=views, engine_version=sweep.manifest.engine_version
    )
    return with_pixels(problem, sweep, representation, **extracting(session, "Decoding the images for fine-tuning"))


def _fit_splits(
    session: Session, inputs: Inputs, features: np.ndarray, folder: SweepFolder
) -> Iterator[tuple[int, SeedSplit]]:
    """Every seed's fold. Those that the folder lacks are fitted and stored."""
    missing = []
    for seed in range(inputs.spec.seeds):
        if (stored := folder.read_split(seed)) is None:
            missing.append(seed)
        else:
            yield seed, stored
    pca, columns = inputs.spec.data.pca, inputs.column_features
    if missing and features.size * (10 if pca else 1) > _VALUES_WORTH_A_TASK:
        fitted = _fit_on_ray(session, inputs, features, missing)
    else:
        fitted = ((seed, SeedSplit.fit(features, inputs.splitter.roles(seed), pca, columns)) for seed in missing)
    for seed, split in fitted:
        folder.write_split(seed, split)
        yield seed, split


def read_images(session: Session, source: "ImageSource") -> Dataset:
    from uqtrain.images import load_images

    return load_images(source, **extracting(session))


def extracting(session: Session, step: str = "Extracting features") -> dict[str, Any]:
    """The keywords with which `uqtrain` extracts features through Ray and the cache."""
    images_left = 0

    def progress(done: int, total: int) -> None:
        nonlocal images_left
        images_left = total - done
        session.display.counted(step, done, total)

    def mapper(extractor: "Extractor", batches: Iterable["Batch"]) -> Iterator["Extracted"]:
        return _extract_on_ray(session, extractor, iter(batches), lambda: images_left)

    return {"cache": feature_cache(), "mapper": mapper, "progress": progress}


def _fit_on_ray(
    session: Session, inputs: Inputs, features: np.ndarray, seeds: list[int]
) -> Iterator[tuple[int, SeedSplit]]:
    with session.tasks() as tasks:
        from sweeps.scheduling.worker import fit_split

        shared, pca = tasks.share(features), inputs.spec.data.pca
        for seed in seeds:
            tasks.submit(fit_split, shared, seed, inputs.splitter.roles(seed), pca, inputs.column_features)
        while tasks:
            yield tasks.take()


def _extract_on_ray(
    session: Session, extractor: "Extractor", batches: Iterator["Batch"], images_left: Callable[[], int]
) -> Iterator["Extracted"]:
    """Only a few batches are in flight, so that memory does not grow with the images."""
    with session.tasks() as tasks:
        from sweeps.scheduling.worker import extract

        shared = [tasks.share(extractor)]  # Inside a list, it is fetched only when a worker asks.
        if extractor.runs_a_network and session.capacity.offers_gpus():
            session.display.note_once("Device: GPU for the images' features.")
        while True:
            while not tasks.has_enough and (batch := next(batches, None)):
                tasks.submit(extract, shared, batch, gains_by_gpu=extractor.runs_a_network)
            if not tasks:
                return
            yield tasks.take(
                useful_workers=math.ceil(images_left() / _IMAGES_WORTH_A_CPU),
                useful_cards=math.ceil(images_left() / _IMAGES_WORTH_A_GPU),
            )

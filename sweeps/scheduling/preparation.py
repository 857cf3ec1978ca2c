"""The work before training, spread over Ray: image features, and each seed's split and preprocessing."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from sweeps.definition.inputs import Inputs
from sweeps.environment import feature_cache
from sweeps.scheduling.session import Session
from sweeps.scheduling.tasks import running_tasks, take_result
from sweeps.store.folder import SweepFolder
from uqtrain.data.dataset import Dataset
from uqtrain.problem import Fold

if TYPE_CHECKING:
    from uqtrain.images import Batch, Extracted, Extractor, ImageSource

__all__ = ["extracting", "fit_folds", "read_images"]

_VALUES_WORTH_A_TASK = 2_000_000
_IMAGES_WORTH_A_CPU, _IMAGES_WORTH_A_GPU = 128, 1024


def fit_folds(session: Session, inputs: Inputs, folder: SweepFolder) -> Iterator[tuple[int, Fold]]:
    """Every seed's fold. Those that the folder lacks are fitted and stored."""
    missing = []
    for seed in range(inputs.spec.seeds):
        if (stored := folder.read_fold(seed)) is None:
            missing.append(seed)
        else:
            yield seed, stored
    features, pca = inputs.dataset.features, inputs.spec.data.pca
    if missing and features.size * (10 if pca else 1) > _VALUES_WORTH_A_TASK:
        fitted = _fit_on_ray(session, inputs, missing)
    else:
        fitted = ((seed, Fold.fit(features, inputs.splitter.roles(seed), pca)) for seed in missing)
    for seed, fold in fitted:
        folder.write_fold(seed, fold)
        yield seed, fold


def read_images(session: Session, source: "ImageSource") -> Dataset:
    from uqtrain.images import load_images

    return load_images(source, **extracting(session))


def extracting(session: Session) -> dict[str, Any]:
    """The keywords with which `uqtrain` extracts features through Ray and the cache."""

    def progress(done: int, total: int) -> None:
        capacity = session.capacity
        capacity.want(
            math.ceil((total - done) / (_IMAGES_WORTH_A_GPU if capacity.request.gpus else _IMAGES_WORTH_A_CPU))
        )
        session.display.counted("Extracting features", done, total)

    def mapper(extractor: "Extractor", batches: Iterable["Batch"]) -> Iterator["Extracted"]:
        return _extract_on_ray(session, extractor, iter(batches))

    return {"cache": feature_cache(), "mapper": mapper, "progress": progress}


def _fit_on_ray(session: Session, inputs: Inputs, seeds: list[int]) -> Iterator[tuple[int, Fold]]:
    request = session.capacity.request
    import ray

    from sweeps.scheduling.worker import fit_fold

    task = ray.remote(num_cpus=request.cpus, memory=request.memory)(fit_fold)
    features, pca = ray.put(inputs.dataset.features), inputs.spec.data.pca
    with running_tasks() as running:
        running += [task.remote(features, seed, inputs.splitter.roles(seed), pca) for seed in seeds]
        while running:
            yield take_result(session, running)


def _extract_on_ray(session: Session, extractor: "Extractor", batches: Iterator["Batch"]) -> Iterator["Extracted"]:
    """Only a few batches are in flight, so that memory does not grow with the images."""
    capacity = session.capacity
    import ray

    from sweeps.scheduling.worker import extract

    # With `max_calls` left out, Ray would end a GPU worker after each task.
    task = ray.remote(max_calls=0)(extract)
    shared = [ray.put(extractor)]  # Inside a list, it is fetched only when a worker asks.
    with running_tasks() as running:
        while True:
            if capacity.has_unused_gpus:
                capacity.move_to_gpus()
            request = capacity.request
            sized = task.options(num_cpus=request.cpus, num_gpus=request.gpus, memory=request.memory)
            while len(running) <= capacity.in_flight() and (batch := next(batches, None)):
                running.append(sized.remote(shared, batch, request))
            if not running:
                return
            extracted, note = take_result(session, running)
            session.display.note_once(note)
            yield extracted

"""Features for a list of files: from the cache where it has them, and computed where not."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uqtrain.errors import InputError
from uqtrain.files import file_digest
from uqtrain.images.backbones import Pretrained, factory_of
from uqtrain.images.cache import FeatureCache
from uqtrain.images.decoding import HEAD_BYTES, decode, revision
from uqtrain.images.extractor import BATCH_VIEWS, Batch, Extractor, ImageFile, Mapper
from uqtrain.images.pictures import UnreadableError

Progress = Callable[[int, int], None]

MAX_FILE_BYTES = 1 << 30
_BATCH_BYTES = 64 << 20


class FileRequest(NamedTuple):
    id: str
    content: str
    path: Path
    views: tuple[int, ...] = (0,)


@dataclass(frozen=True)
class Extraction:
    """What could be had of a list of files.

    Attributes:
        rows: The positions of the files that could be read.
        features: float32 `[rows, views, features]`, with the views in the order asked for.
        pixels: A digest of each of those rows' decoded pixels.
        unreadable: For the position of every other file, the reason.
    """

    rows: list[int]
    features: np.ndarray
    pixels: list[str]
    unreadable: dict[int, str]


def extract(
    ids: Sequence[str],
    paths: Sequence[Path],
    backbone: Pretrained,
    *,
    cache: Path,
    views: Sequence[int] = (0,),
    mapper: Mapper = map,
    progress: Progress | None = None,
) -> Extraction:
    store = FeatureCache(cache / backbone.key)
    contents: dict[int, str] = {}
    unreadable: dict[int, str] = {}
    for row, path in enumerate(paths):
        try:
            contents[row] = content_of(path)
            if store.has_failed(contents[row]):
                decode(path.read_bytes())  # A decoder may have been installed since. This needs no network.
        except UnreadableError as error:
            contents.pop(row, None)
            unreadable[row] = str(error)

    wanted = set(contents.values())
    found = store.read(wanted)
    requests: dict[str, FileRequest] = {}
    for row, content in contents.items():
        if missing := tuple(number for number in dict.fromkeys(views) if (content, number) not in found):
            requests.setdefault(content, FileRequest(ids[row], content, paths[row], missing))
    if requests:
        failures = _compute(list(requests.values()), backbone, store, mapper, progress or (lambda *_: None))
        unreadable |= {row: failures[content] for row, content in contents.items() if content in failures}
        found = store.read(wanted)  # So that this load returns the very bits that the next one will.

    rows = [row for row in contents if row not in unreadable]
    features = [[found[contents[row], number][1] for number in views] for row in rows]
    pixels = [found[contents[row], views[0]][0] for row in rows]
    return Extraction(rows, np.array(features, np.float32), pixels, dict(sorted(unreadable.items())))


def _compute(
    requests: list[FileRequest], backbone: Pretrained, store: FeatureCache, mapper: Mapper, progress: Progress
) -> dict[str, str]:
    """Add the requested views to the cache. Returns the reason for each content that is unreadable."""
    extractor = Extractor(factory_of(backbone.name), backbone.load_state())
    failures: dict[str, str] = {}
    done: set[str] = set()
    progress(0, len(requests))
    for extracted in mapper(extractor, read_batches(requests)):
        store.add(extracted)
        failures |= {failure.content: failure.reason for failure in extracted.unreadable}
        done |= {view.content for view in extracted.views}
        progress(len(done) + len(failures), len(requests))
    if lost := len(requests) - len(done) - len(failures):
        raise RuntimeError(f"The mapper returned nothing for {lost} of {len(requests)} images.")
    return failures


def content_of(path: Path) -> str:
    """The digest of an image file's bytes, and the revision of their decoding."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UnreadableError(f"the file is over the limit of {MAX_FILE_BYTES >> 30} GiB")
        with path.open("rb") as file:
            return file_digest(path) + revision(file.read(HEAD_BYTES))
    except OSError as error:
        raise UnreadableError(error.strerror) from error


def read_batches(requests: Iterable[FileRequest]) -> Iterator[Batch]:
    files: list[ImageFile] = []
    for request in requests:
        files.append(_read(request))
        if (
            sum(len(file.views) for file in files) >= BATCH_VIEWS
            or sum(len(file.data) for file in files) >= _BATCH_BYTES
        ):
            yield Batch(tuple(files))
            files = []
    if files:
        yield Batch(tuple(files))


def _read(request: FileRequest) -> ImageFile:
    try:
        data = request.path.read_bytes()
    except OSError as error:
        raise InputError(f"{request.path} can no longer be read: {error.strerror}.") from error
    content = hashlib.sha256(data).hexdigest() + revision(data)
    if content != request.content:  # Its features would be cached as another's.
        raise InputError(f"{request.path} changed while the images were being read. Run again.")
    return ImageFile(request.id, request.content, data, request.views)

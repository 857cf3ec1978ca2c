"""From a sweep's `data` keys to a data set."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sweeps.definition.spec import Data, SweepSpec
from uqtrain.data.builtin import load_builtin
from uqtrain.data.dataset import Dataset
from uqtrain.data.npz import read_npz
from uqtrain.data.table import TableSource, read_table
from uqtrain.errors import InputError, suggest

if TYPE_CHECKING:
    from uqtrain.images import ImageSource

__all__ = ["image_source", "positive_class", "read_dataset", "same_text"]

_NEGATIVE_NAME = re.compile(r"non?([ _-]|$|covid)|not[ _-]|normal|neg|healthy|benign|control|.*-$", re.IGNORECASE)


def read_dataset(spec: SweepSpec, read_images: Callable[["ImageSource"], Dataset]) -> Dataset:
    data = spec.data
    if data.source is None:
        raise InputError("data: name one of table, images, features and builtin, or pass --data PATH.")
    if data.builtin is not None:
        return load_builtin(data.builtin, data.noise)
    path = getattr(data, data.source)
    if not path.exists():
        beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise InputError(f"data.{data.source}: {path} does not exist. {suggest(path.name, beside)}")
    if data.source == "features":
        return read_npz(path)
    if data.source == "images":
        return read_images(image_source(data))
    options: dict[str, Any] = {"target": None, **data.options()}
    return read_table(TableSource(path, not_features=tuple(spec.split.test_where), **options))


def image_source(data: Data) -> "ImageSource":
    from uqtrain.images import ImageSource

    assert data.images is not None
    return ImageSource(data.images, **data.options())


def positive_class(classes: tuple[str, ...], name: str | None, key: str) -> int:
    """The named class. By default it is the second, unless that one's name says that it is the negative."""
    if name is None:
        negative = [bool(_NEGATIVE_NAME.match(label)) for label in classes]
        return 0 if negative == [False, True] else 1
    if len(classes) != 2:
        raise InputError(f"{key}: there are {len(classes)} classes, and it is only for two. Remove it.")
    for position, label in enumerate(classes):
        if label == name or (name not in classes and same_text(label, name)):
            return position
    raise InputError(f"{key}: there is no class {name!r}. {suggest(name, classes)}")


def same_text(one: str, other: str) -> bool:
    return one.strip().casefold().removesuffix(".0") == other.strip().casefold().removesuffix(".0")

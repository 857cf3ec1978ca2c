"""From a sweep's `data` keys to a data set."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from sweeps.definition.spec import Data, SweepSpec
from uqtrain.data.builtin import load_builtin
from uqtrain.data.dataset import Dataset
from uqtrain.data.duplicates import group_copies, note_copies
from uqtrain.encoders import Encoder, get_encoder
from uqtrain.errors import InputError, option, suggest

if TYPE_CHECKING:
    from uqtrain.images import ImageSource

_NEGATIVE_NAME = re.compile(
    r"non?([ _-]|$|covid)|not[ _-]|normal|neg|healthy|benign|control|.*-$|(none|well|without[ _-].*|nofindings?)$",
    re.IGNORECASE,
)
_AFFLICTED = re.compile("infected|affected|injured|impaired")
_CONVENTIONAL = {("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("false", "true"), ("negative", "positive")}


def read_dataset(spec: SweepSpec, read_images: Callable[["ImageSource"], Dataset]) -> Dataset:
    dataset = read_source(spec, read_images)
    return dataset if spec.data.source == "images" else fit_to_keys(dataset, spec)  # Their copies are always grouped.


def read_source(spec: SweepSpec, read_images: Callable[["ImageSource"], Dataset]) -> Dataset:
    """The data set before `fit_to_keys`."""
    data = spec.data
    if data.source is None:
        raise InputError(
            f"data: name one of table, images, features and builtin, or pass {option('features', '--data PATH')}."
        )
    if data.builtin is not None:
        return load_builtin(data.builtin, data.noise)
    path = getattr(data, data.source)
    if not path.exists():
        beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise InputError(f"data.{data.source}: {path} does not exist. {suggest(path.name, beside)}")
    if data.encoder:
        dataset = get_encoder(data.encoder).fit(path)
        return replace(dataset, encoding=dataset.encoding | {"kind": data.encoder})
    if data.source == "features":
        return Encoder.fit(path)
    _check_task(spec)
    if data.source == "images":
        return read_images(image_source(data, spec.task))
    return get_encoder("table").fit(
        path, not_features=tuple(spec.split.columns), reading=data.reading, **data.options()
    )


def fit_to_keys(dataset: Dataset, spec: SweepSpec) -> Dataset:
    """Refuse labels of the wrong shape for the task, and deal with identical rows as `data.duplicates` says."""
    if dataset.is_multilabel and spec.task != "multilabel":
        raise InputError(
            f"The labels have the shape {dataset.labels.shape}, a column for each finding, but the task is "
            f"{spec.task}. Set task to multilabel, or give one class a row."
        )
    if spec.task == "multilabel" and not dataset.is_multilabel:
        raise InputError(
            "The task is multilabel, but the labels are one class a row. Give them the shape (rows, findings), "
            "or remove the task."
        )
    return group_copies(dataset) if spec.data.duplicates == "group" else note_copies(dataset)


def image_source(data: Data, task: str = "multiclass") -> "ImageSource":
    from uqtrain.images import ImageSource

    assert data.images is not None
    options = {"path_column" if key == "path" else key: value for key, value in data.options().items()}
    return ImageSource(data.images, multilabel=task == "multilabel", reading=data.reading, **options)


def _check_task(spec: SweepSpec) -> None:
    data = spec.data
    if data.one_hot:
        if not isinstance(data.target, list) or data.label_sep is not None or spec.task == "multilabel":
            raise InputError(
                "data.one_hot is for a data.target that lists a column for each class, without data.label_sep or "
                "task: multilabel."
            )
        return
    has_findings = data.label_sep is not None or isinstance(data.target, list)
    if has_findings and spec.task != "multilabel":
        key = "data.target is a list of columns" if isinstance(data.target, list) else "data.label_sep is set"
        raise InputError(
            f"{key}, which gives a row several findings, but the task is {spec.task}. Set task to multilabel."
            + " If each row marks one class, set data.one_hot to true instead." * isinstance(data.target, list)
        )
    if spec.task == "multilabel" and data.source == "table" and not has_findings:
        raise InputError(
            "The task is multilabel, but data.target gives each row one class. Set data.label_sep to what stands "
            "between findings, list a column for each in data.target, or remove the task."
        )
    if spec.task == "multilabel" and data.label_end is not None:
        raise InputError("data.label_end is for one class a row. Remove it.")


def positive_class(classes: tuple[str, ...], name: str | None, key: str) -> int:
    """The named class. By default it is the second, unless the names say that the first is the positive one."""
    if name is None:
        by_names = positive_by_names(classes)
        return 1 if by_names is None else by_names
    if len(classes) != 2:
        raise InputError(f"{key}: there are {len(classes)} classes, and it is only for two. Remove it.")
    for position, label in enumerate(classes):
        if label == name or (name not in classes and same_text(label, name)):
            return position
    raise InputError(f"{key}: there is no class {name!r}. {suggest(name, classes)}")


def positive_by_names(classes: tuple[str, ...]) -> int | None:
    """Which of two classes is the positive one, if their names tell.

    >>> positive_by_names(("ckd", "notckd")), positive_by_names(("non-normal", "normal")), positive_by_names(("A", "B"))
    (0, 0, None)
    """
    if len(classes) != 2:
        return None
    if _is_conventional(classes) or classes == ("B", "M"):  # Benign and malignant.
        return 1
    negative = [bool(_NEGATIVE_NAME.match(label)) for label in classes]
    bare = [re.sub(r"[\W_]", "", label).casefold() for label in classes]
    for base, other in [(0, 1), (1, 0)]:
        if re.fullmatch(f"(no|non|not|un|without){bare[base]}|{bare[base]}free", bare[other]):
            if not negative[base] and bare[other] == f"un{bare[base]}" and not _AFFLICTED.fullmatch(bare[base]):
                return None  # Unstable is the ill one, and uninfected is not.
            return other if negative[base] else base
    return negative.index(False) if sum(negative) == 1 else None


def is_positive_guessed(spec: SweepSpec, dataset: Dataset) -> bool:
    """Whether nothing but a guess says which of two classes is the positive one."""
    if dataset.is_multilabel or len(dataset.classes) != 2 or spec.data.builtin is not None:
        return False
    return spec.data.positive is None and not _is_conventional(dataset.classes)


def positive_notes(spec: SweepSpec, dataset: Dataset) -> list[str]:
    if not is_positive_guessed(spec, dataset):
        return []
    name = dataset.classes[positive_class(dataset.classes, None, "data.positive")]
    return [
        f"The positive class {name!r} is a guess, and the other would swap sensitivity and specificity. "
        "Set data.positive to confirm or change it."
    ]


def _is_conventional(classes: tuple[str, ...]) -> bool:
    return tuple(label.casefold() for label in classes) in _CONVENTIONAL


def same_text(one: str, other: str) -> bool:
    return one.strip().casefold().removesuffix(".0") == other.strip().casefold().removesuffix(".0")

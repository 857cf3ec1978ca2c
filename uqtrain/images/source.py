"""Where the images are and how they become features."""

from dataclasses import dataclass
from pathlib import Path

from uqtrain.data import DEFAULT_BACKBONE
from uqtrain.data.recoding import Recode
from uqtrain.errors import InputError

__all__ = ["ImageSource"]

MAX_AUGMENT = 100


@dataclass(frozen=True)
class ImageSource:
    """The `data` keys of a sweep over images; `path` is `data.images`.

    Attributes:
        path: A folder of class folders, or a labels file with a `path` column.
        target: The labels file's column of classes, if it is not `label`, or a column for each finding.
        group: The labels file's column of patients.
        backbone: `xrv:<weights>`, `timm:<model>`, `hf:<model>` or `package.module:factory`.
        weights: A local file to use instead of the published weights.
        augment: How many augmented views of each image to add.
        skip_unreadable: Whether to go on without images that are absent or cannot be decoded.
        sep: The labels file's separator, if it is not to be inferred.
        encoding: The labels file's character encoding, if it is not UTF-8.
        sheet: The sheet of a workbook of labels, if it is not the first.
        recode: The class of each of these labels. None means unknown, and the image is left out.
        classes: The only classes to keep, after `recode`.
        path_column: `data.path`, the labels file's column of files.
        folder: Where those lie, relative to the labels file.
        label_sep, label_end, header: As in `TableSource`.
        multilabel: Whether labels are findings even if each row names only one.
    """

    path: Path
    target: str | tuple[str, ...] | None = None
    group: str | None = None
    backbone: str = DEFAULT_BACKBONE
    weights: Path | None = None
    augment: int = 0
    skip_unreadable: bool = False
    sep: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    recode: Recode | None = None
    classes: tuple[str, ...] = ()
    path_column: str | None = None
    folder: str | None = None
    label_sep: str | None = None
    label_end: str | None = None
    header: bool | None = None
    multilabel: bool = False

    @property
    def has_findings(self) -> bool:
        return self.multilabel or self.label_sep is not None or isinstance(self.target, tuple)

    def __post_init__(self) -> None:
        if not isinstance(self.augment, int) or not 0 <= self.augment <= MAX_AUGMENT:
            raise InputError(f"data.augment must be a whole number from 0 to {MAX_AUGMENT}, not {self.augment!r}.")

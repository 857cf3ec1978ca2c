"""Where the images are and how they become features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from uqtrain.data import DEFAULT_BACKBONE
from uqtrain.data.labels import LabelSource
from uqtrain.errors import InputError

MAX_AUGMENT = 100


@dataclass(frozen=True)
class ImageSource(LabelSource):
    """The `data` keys of a sweep over images. Without a `target`, that is the column `label`.

    Attributes:
        path: `data.images`, a folder of class folders or a labels file with a `path` column.
        group: The labels file's column of patients.
        backbone: `xrv:<weights>`, `timm:<model>`, `hf:<model>` or `package.module:factory`.
        weights: A local file to use instead of the published weights.
        augment: How many augmented views of each image to add.
        skip_unreadable: Whether to go on without images that are absent or cannot be decoded.
        path_column: `data.path`, the labels file's column of files.
        folder: Where those lie, relative to the labels file.
        columns: The labels file's columns that are features too. The keys after it read them, as in a `TableSource`.
    """

    group: str | None = None
    backbone: str = DEFAULT_BACKBONE
    weights: Path | None = None
    augment: int = 0
    skip_unreadable: bool = False
    path_column: str | None = None
    folder: str | None = None
    columns: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    missing: tuple[str | Mapping[str, Sequence[str]], ...] = ()
    decimal: str | None = None

    @property
    def counts_images_once(self) -> bool:
        """Sweep files from before `data.path` count an image once for each of its rows, and keep their results."""
        return self.has_findings or self.path_column is not None

    def __post_init__(self) -> None:
        if not isinstance(self.augment, int) or not 0 <= self.augment <= MAX_AUGMENT:
            raise InputError(f"data.augment must be a whole number from 0 to {MAX_AUGMENT}, not {self.augment!r}.")

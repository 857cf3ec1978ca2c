"""Images as input: the features that a frozen backbone finds in them. Its libraries are imported when needed."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqtrain.data.cells import in_any_dialect
from uqtrain.data.corruptions import Corrupted
from uqtrain.data.dataset import Dataset
from uqtrain.data.spelling import find_column, match_name
from uqtrain.encoders.encoder import TABLE_PACKAGES, Cases, Encoded, Encoder, NewRows

_DECODERS = ("imagecodecs", "pillow", "pydicom")
_BACKBONES = ("huggingface-hub", "requests", "timm", "torch", "torchvision", "torchxrayvision")


class ImageEncoder(Encoder):
    noun = "image"

    @classmethod
    def fit(cls, path: Path, **keys: Any) -> Dataset:
        from uqtrain.images import ImageSource, load_images

        cache = keys.pop("cache")
        return load_images(ImageSource(path, **keys), cache=cache)

    def read_cases(self, source: NewRows, keys: Mapping[str, Any] | None) -> Cases:
        from uqtrain.images.listing import list_new_images
        from uqtrain.images.source import ImageSource

        if isinstance(source, Path):
            given = dict(keys or {})
            cells, ids, paths = in_any_dialect(
                lambda dialect: list_new_images(
                    ImageSource(source, group=given.get("group"), **dialect), self.encoding | given
                ),
                self.encoding | given,
            )
            return Cases(np.array(ids), cells, paths, file=source)
        if np.asarray(source).dtype.kind in "fiu":
            return super().read_cases(source, keys)
        cells = source if isinstance(source, pd.DataFrame) else pd.DataFrame({"path": list(source)})
        column = match_name(cells.columns, self.path_column) or find_column(cells, "path", key="The table of images")
        paths = [Path(str(path)) for path in cells[column]]
        return Cases(np.array([str(path) for path in paths]), cells, paths)

    def encode(self, cases: Cases, width: int, **extracting: Any) -> Encoded:
        from uqtrain.images.new_images import extract_as_trained

        extraction = extract_as_trained(cases.paths, self.encoding, **extracting)
        features = np.full((len(cases.paths), extraction.features.shape[-1] or width), np.nan, np.float32)
        if extraction.rows:
            features[extraction.rows] = extraction.features[:, 0]
        return Encoded(features, unreadable=extraction.unreadable, digests=extraction.pixels)

    def corrupt(self, cases: Cases, reference: np.ndarray, **extracting: Any) -> Iterator[Corrupted]:
        """`only` may list the names and severities that are wanted."""
        from uqtrain.images.corruptions import CORRUPTIONS, view_number
        from uqtrain.images.new_images import read_images_as

        only = extracting.pop("only", None)
        damage = [
            (name, severity, each.wording.format(level))
            for name, each in CORRUPTIONS.items()
            for severity, level in enumerate(each.levels, 1)
            if not only or (name, severity) in only
        ]
        views = [view_number(name, severity) for name, severity, _ in damage]
        features = np.asarray(read_images_as(cases.paths, 0, self.encoding, views=views, **extracting))
        return (Corrupted(*each, own) for each, own in zip(damage, np.split(features, len(views)), strict=True))

    def layout(self, width: int) -> None:
        return None

    def served_columns(self) -> tuple[Sequence[str | None], Sequence[str]]:
        return [], [self.path_column, "path", "id", *self.encoding.get("id_columns", ()), *self.label_columns]

    @property
    def packages(self) -> tuple[str, ...]:
        return *TABLE_PACKAGES, *_DECODERS, *_BACKBONES, *(["transformers"] if self.backbone.startswith("hf:") else [])

    @property
    def path_column(self) -> str:
        return self.encoding.get("path", "path")

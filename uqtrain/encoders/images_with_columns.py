"""Images with columns of their labels file: a table's features, and then a backbone's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqtrain.data.corruptions import Corrupted, corrupt_rows
from uqtrain.data.layout import Layout
from uqtrain.data.spelling import quoted
from uqtrain.encoders.encoder import Cases, Encoded, NewRows, Part
from uqtrain.encoders.images import ImageEncoder
from uqtrain.encoders.tables import TableEncoder
from uqtrain.errors import InputError


class ImagesWithColumnsEncoder(ImageEncoder):
    """Its encoding has the keys of both parts, so each part's own encoder reads that part."""

    def read_cases(self, source: NewRows, keys: Mapping[str, Any] | None) -> Cases:
        if not isinstance(source, Path | pd.DataFrame) and np.asarray(source).dtype.kind in "fiu":
            return super().read_cases(source, keys)
        if not _is_table(source):
            raise InputError(
                f"This model takes each image together with {quoted(self._names, 12)}, so images alone are not "
                f"enough. Give it a table with those columns, and with the images' files in {self.path_column!r}."
            )
        table, images = self._table.read_cases(source, keys), super().read_cases(source, keys)
        if images.file is None:
            return replace(images, cells=table.cells)
        # The list of images is all text, has no rows for hidden files, and may have gained patients from the paths.
        images = images.take(np.flatnonzero(images.cells.index.isin(table.cells.index)))
        gained = images.cells[images.cells.columns.difference(table.cells.columns)]
        cells = table.cells.loc[images.cells.index].join(gained)
        return replace(images, cells=cells, notation=table.notation, notes=table.notes)

    def encode(self, cases: Cases, width: int, **extracting: Any) -> Encoded:
        table = self._table.encode(cases, self.column_features)  # It is quick, so its faults are named first.
        images = super().encode(cases, width - self.column_features, **extracting)
        features = np.hstack([table.features, images.features])
        features[list(images.unreadable)] = np.nan
        return images._replace(features=features, notes=table.notes)

    def corrupt(self, cases: Cases, reference: np.ndarray, **extracting: Any) -> Iterator[Corrupted]:
        """Damage one part at a time, and leave the other as it is."""
        features, width = cases.features, self.column_features
        assert features is not None
        for each in super().corrupt(cases, reference, **extracting):
            yield each._replace(features=np.hstack([features[:, :width], each.features]))
        layout = Layout.of(self.columns, width)
        # Many cases have the same age and sex, so the damage is drawn from the whole row.
        for each in corrupt_rows(features[:, :width], layout, reference[:, :width], drawn_from=features):
            yield each._replace(name=f"column {each.name}", features=np.hstack([each.features, features[:, width:]]))

    def parts(self, width: int) -> list[Part]:
        columns = self.column_features
        return [Part(slice(columns, None), None), Part(slice(columns), Layout.of(self.columns, columns))]

    def served_columns(self) -> tuple[Sequence[str | None], Sequence[str]]:
        return self._names, super().served_columns()[1]

    @property
    def column_features(self) -> int:
        return self.encoding["column_features"]

    @property
    def _names(self) -> list[str]:
        return list(dict.fromkeys(column["name"] for column in self.columns))

    @property
    def _table(self) -> TableEncoder:
        if self.encoding.get("header", True):
            return TableEncoder(self.encoding)
        return TableEncoder(self.encoding | {"width": max(map(int, self._names))})


def _is_table(source: NewRows) -> bool:
    from uqtrain.images.folders import is_image

    return isinstance(source, pd.DataFrame) or (isinstance(source, Path) and source.is_file() and not is_image(source))

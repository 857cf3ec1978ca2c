"""Tables as input: a feature for each column of numbers, and for each category of the others."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from uqtrain.data.cells import in_any_dialect, naming
from uqtrain.data.columns import case_ids
from uqtrain.data.dataset import Dataset
from uqtrain.data.table import TableSource, case_rows, encode_cells, new_cells, own_notation, read_table
from uqtrain.encoders.encoder import TABLE_PACKAGES, Cases, Encoded, Encoder, NewRows


class TableEncoder(Encoder):
    @classmethod
    def fit(cls, path: Path, **keys: Any) -> Dataset:
        return read_table(TableSource(path, **keys))

    def read_cases(self, source: NewRows, keys: Mapping[str, Any] | None) -> Cases:
        if not isinstance(source, Path | pd.DataFrame):
            return super().read_cases(source, keys)
        file = source if isinstance(source, Path) else None
        with naming(file):
            cells = in_any_dialect(
                lambda dialect: new_cells(source, self.encoding, **dialect), self.encoding | dict(keys or {})
            )
        ids, notes = case_ids(cells, self.encoding)
        if file is not None:  # A DataFrame's predictions have its index, so none of its rows may be left out.
            cells, on_units = case_rows(cells, self.encoding)
            ids, notes = ids[-len(cells) :], notes + on_units
        # A prediction must not depend on the other rows, so only another source's data may show its own notation.
        notation = {} if keys is None else own_notation(cells, self.encoding)
        return Cases(ids, cells, file=file, notation=notation, notes=tuple(notes))

    def encode(self, cases: Cases, width: int, **extracting: Any) -> Encoded:
        with naming(cases.file):
            encoding = self.encoding | dict(cases.notation)
            return Encoded(*encode_cells(cases.cells, encoding, from_pandas=cases.file is None))

    def served_columns(self) -> tuple[Sequence[str | None], Sequence[str]]:
        if not self.encoding.get("header", True):
            return [None] * self.encoding["width"], []
        passed = [self.encoding.get("id", "id"), *self.encoding.get("id_columns", ()), *self.label_columns]
        return [column["name"] for column in self.columns], passed

    @property
    def packages(self) -> tuple[str, ...]:
        return TABLE_PACKAGES

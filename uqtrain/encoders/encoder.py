"""What every kind of input must offer. The base class is the encoder of features that are numbers already."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from uqtrain.data.columns import identifying_columns
from uqtrain.data.corruptions import Corrupted, corrupt_rows
from uqtrain.data.dataset import Dataset, as_features
from uqtrain.data.layout import Layout
from uqtrain.data.npz import read_cases, read_npz
from uqtrain.errors import InputError

NewRows: TypeAlias = str | Path | pd.DataFrame | np.ndarray | Sequence[Any]

TABLE_PACKAGES = ("liac-arff", "openpyxl", "pyreadstat", "xlrd")


@dataclass(frozen=True)
class Cases:
    """New cases as they were given, before any is turned into numbers.

    Attributes:
        ids: An image's path, the `ids` of an .npz, a table's `data.id`, or else the row's number from 0.
        cells: The columns that came with them.
        paths: Their files, if each case is one.
        features: Their features, if those were given in place of the input itself.
        file: The file that lists them, if any.
        notation: How that file writes its values, where it differs from the encoder's.
        notes: What the user should be told.
    """

    ids: np.ndarray
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)
    paths: Sequence[Path] = ()
    features: np.ndarray | None = None
    file: Path | None = None
    notation: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def take(self, rows: np.ndarray) -> Self:
        """Return the cases at these positions."""
        return replace(
            self,
            ids=self.ids[rows],
            cells=self.cells.iloc[rows] if len(self.cells) else self.cells,
            paths=[self.paths[row] for row in rows] if self.paths else (),
            features=None if self.features is None else self.features[rows],
        )


class Encoded(NamedTuple):
    """Cases as numbers.

    Attributes:
        features: float32 `[rows, features]`, before preprocessing. NaN marks a missing value.
        unreadable: By row, why a case cannot be read. All its features are then NaN.
        digests: For each readable case, a text that only its copies share, if the encoder has one.
    """

    features: np.ndarray
    notes: tuple[str, ...] = ()
    unreadable: Mapping[int, str] = {}
    digests: Sequence[str] = ()


class Part(NamedTuple):
    """The features that come from one kind of input, and the columns behind them unless they are an embedding."""

    features: slice
    layout: Layout | None


@dataclass(frozen=True)
class Encoder:
    """A fitted way from one kind of input to features. Another kind overrides `fit`, `read_cases` and `encode`.

    Attributes:
        encoding: All its state, as JSON. The `kind` is its name, or its import path.
        noun: What one case is called.
    """

    encoding: dict[str, Any]
    noun: ClassVar[str] = "case"

    @classmethod
    def fit(cls, path: Path, **keys: Any) -> Dataset:
        """Read labelled training data, as a sweep's `data` keys say. The data set's `encoding` is the fitted state."""
        return read_npz(path)

    def read_cases(self, source: NewRows, keys: Mapping[str, Any] | None) -> Cases:
        """List new cases. `keys` are the sweep's `data` keys if this is another source's data to validate on."""
        if isinstance(source, Path):
            raise InputError("This model was trained on unnamed features, so it takes an .npz with X.")
        features = as_features(np.asarray(source))
        return Cases(np.arange(len(features)), features=features)

    def encode(self, cases: Cases, width: int, **extracting: Any) -> Encoded:
        """Turn what `read_cases` gave into `width` features. The keywords are those of `load_images`, and weights."""
        raise NotImplementedError

    def corrupt(self, cases: Cases, reference: np.ndarray, **extracting: Any) -> Iterator[Corrupted]:
        """Yield the cases' features after each kind of damage. The `reference` rows set the size of any noise."""
        assert cases.features is not None
        return corrupt_rows(cases.features, Layout.of(self.columns, reference.shape[1]), reference)

    def layout(self, width: int) -> Layout | None:
        """Return the columns behind the features, or None if they are an embedding, in which none has a meaning."""
        return Layout.of(self.columns, width)

    def parts(self, width: int) -> list[Part]:
        """Return the features by the kind of input that they come from. The first part is what identifies a case."""
        return [Part(slice(None), self.layout(width))]

    def served_columns(self) -> tuple[Sequence[str | None], Sequence[str]] | None:
        """Return the columns that a served model needs and those that it may be given, or None for an array."""
        return None

    @property
    def packages(self) -> tuple[str, ...]:
        """What it needs besides NumPy, pandas and SciPy."""
        return ()

    @property
    def columns(self) -> list[dict[str, Any]]:
        """The `name`, the `type` and any `categories` of each column that is a predictor."""
        return self.encoding.get("columns", [])

    @property
    def column_features(self) -> int:
        """How many of the first features come from columns that stand beside an image."""
        return 0

    @property
    def label_columns(self) -> list[str]:
        target = self.encoding.get("target", [])
        return [target] if isinstance(target, str) else target

    @property
    def backbone(self) -> str:
        """The network that reads each case from a file of its own, or "" if there is none."""
        return self.encoding.get("backbone", "")

    @property
    def weights_sha256(self) -> str | None:
        return self.encoding.get("weights_sha256")

    def read(self, source: NewRows, keys: Mapping[str, Any] | None = None) -> Cases:
        """Return new cases from input of this kind, or from an .npz of their features."""
        source = Path(source) if isinstance(source, str) else source
        if isinstance(source, Path) and not source.exists():
            raise InputError(f"There is no file or folder {source}.")
        if isinstance(source, Path) and source.suffix.lower() == ".npz":
            return _read_npz(source)
        return self.read_cases(source, keys)

    def transform(self, cases: Cases, width: int, **extracting: Any) -> Encoded:
        """Return the cases as the `width` features that a model was trained on."""
        encoded = self.encode(cases, width, **extracting) if cases.features is None else Encoded(cases.features)
        if (given := encoded.features.shape[1]) != width:
            raise InputError(f"The model takes {width} features, and the input has {given}.")
        return encoded

    def identifiers(self, cases: Cases) -> pd.DataFrame:
        """Return, as text, the cases' own label and id columns, which go with their predictions."""
        if cases.features is not None:  # Of an .npz, only the labels.
            return identifying_columns(cases.cells.filter(["y"]).rename(columns={"y": "label"}), {})
        return identifying_columns(cases.cells, self.encoding)


def _read_npz(path: Path) -> Cases:
    arrays = read_cases(path, optional=("ids",))
    for name in ("groups", "y"):
        with suppress(InputError):  # They need not stop a prediction. What validates reads them again.
            arrays |= read_cases(path, optional=(name,))
    features = arrays.pop("X")
    cells = pd.DataFrame(arrays, index=pd.RangeIndex(1, len(features) + 1, name="row"))
    return Cases(arrays.get("ids", np.arange(len(features))), cells, features=features, file=path)

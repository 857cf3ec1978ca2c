"""The source's columns, as groups of rows to break results down by."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from sweeps.store.state import SweepState
from uqtrain.data.columns import name_words
from uqtrain.data.layout import Layout
from uqtrain.data.numerals import parse_numbers
from uqtrain.data.spelling import find_column
from uqtrain.errors import InputError

_USUAL = {"age", "sex", "gender", "race", "ethnicity", "site", "hospital", "centre", "center", "scanner", "view"}
_CODES = {"id", "code", "number", "site", "hospital", "centre", "center", "scanner"}
_MAX_USUAL, _MAX_UNBINNED, _MAX_GROUPS = 4, 8, 20
_MISSING, _OTHER = "(missing)", "(all others)"


class Columns:
    """Those that the sweep keeps as text, and a table's numbers, which it keeps as features."""

    def __init__(self, sweep: SweepState) -> None:
        self._sweep, self._texts = sweep, sweep.folder.read_rows()[1]
        self._features: dict[str, int] = {}
        self._categories, position = set(), 0
        for entry in sweep.manifest.encoder.columns:
            if entry["type"] == "number":
                self._features[entry["name"]] = position
            else:
                self._categories.add(entry["name"])
            position += len(entry["categories"]) if "categories" in entry else 1
        self.names: list[str] = list(dict.fromkeys([*self._texts.columns, *self._features]))

    def reported(self, named: Sequence[str] = ()) -> list[str]:
        """Return those that get subgroups: any that are named, those that chose the test rows, and the usual ones."""
        return list(dict.fromkeys([*map(self.find, [*named, *self._sweep.spec.split.columns]), *self.usual()]))

    def usual(self) -> list[str]:
        """Those that studies are expected to report by, such as sex and age, going by their names."""
        labels = self._sweep.manifest.encoder.label_columns
        named = [name for name in self.names if name not in labels and _USUAL.intersection(name_words(name))]
        found = {name: self.groups(name).categories for name in named if len(name_words(name)) <= 2}
        # One with very many values may be a hospital number, which names a patient.
        return [name for name, groups in found.items() if len(groups) > 1 and _OTHER not in groups][:_MAX_USUAL]

    def find(self, name: str) -> str:
        if not self.names:
            raise InputError("This sweep's data has no column of text or named numbers to break results down by.")
        return find_column(pd.DataFrame(columns=self.names), name, key="For a breakdown")

    def values(self, name: str) -> pd.Categorical:
        """Each value as it was written, if the sweep keeps that, and otherwise in bins."""
        return pd.Categorical(self._texts[name]) if name in self._texts else self.groups(name)

    def groups(self, name: str) -> pd.Categorical:
        """Few enough to read: numbers in quarters of all rows, and the rarest of many texts together."""
        if (by := self._sweep.spec.split.by) and name == self.find(by):  # Each site that was held out is shown.
            return pd.Categorical(self._texts[name])
        numbers = self._numbers(name)
        if numbers is not None:
            return _binned(numbers)
        texts = self._texts[name].replace("", _MISSING)
        common = sorted(texts.value_counts().index[:_MAX_GROUPS])
        return pd.Categorical(texts.where(texts.isin(common), _OTHER), [*common, _OTHER]).remove_unused_categories()

    def _numbers(self, name: str) -> np.ndarray | None:
        """None if it holds texts, or numbers that are only names, as a site's or a patient's are."""
        words = name_words(name)
        is_code = name in self._categories or (len(words) <= 2 and not _CODES.isdisjoint(words[-1:]))
        if name in self._texts and is_code:
            return None
        if name in self._features:
            return self._stored_features[:, self._features[name]]
        numbers = parse_numbers(texts := self._texts[name], self._sweep.manifest.encoding.get("decimal", "."))
        return None if (numbers.isna() & (texts != "")).any() else numbers.to_numpy()

    @cached_property
    def _stored_features(self) -> np.ndarray:
        return self._sweep.folder.read_features(self._sweep.manifest)[0]


def table_layout(sweep: SweepState) -> Layout | None:
    """Return the columns behind the features, or None unless those are a table's and the sweep has them."""
    encoder = sweep.manifest.encoder
    if sweep.manifest.imported or encoder.backbone or not encoder.columns:
        return None
    return encoder.layout(sum(len(entry.get("categories", [""])) for entry in encoder.columns))


def _binned(numbers: np.ndarray) -> pd.Categorical:
    """Each bin is named by the least and the greatest value in it.

    >>> list(_binned(np.append(np.arange(20.0, 60), np.nan)).categories)
    ['20 to 29', '30 to 39', '40 to 49', '50 to 59', '(missing)']
    """
    known = numbers[~np.isnan(numbers)]
    distinct = tops = np.unique(known)
    if len(distinct) > _MAX_UNBINNED:
        tops = np.unique(np.quantile(known, [0.25, 0.5, 0.75, 1], method="inverted_cdf"))
    starts = np.append(0, np.searchsorted(distinct, tops, "right"))
    ends = [dict.fromkeys([distinct[first], distinct[after - 1]]) for first, after in pairwise(starts)]
    names = [" to ".join(np.format_float_positional(end, trim="-") for end in each) for each in ends]
    return pd.Categorical.from_codes(
        np.searchsorted(tops, numbers), pd.Index([*names, _MISSING])
    ).remove_unused_categories()

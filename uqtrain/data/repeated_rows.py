"""Several rows for one image, as in a file with a row for each box or each reader."""

import numpy as np
import pandas as pd

from uqtrain.data.spelling import place
from uqtrain.errors import InputError, counted

__all__ = ["merge_findings", "require_agreement"]


def merge_findings(findings: pd.DataFrame, files: pd.Series) -> tuple[pd.DataFrame, list[str]]:
    """The first row of each file, with every finding that any of its rows gives, and a note."""
    images = _numbered(files)
    if not (again := images.duplicated()).any():
        return findings, []
    note = f"{counted(int(again.sum()), 'row')} list an image again. An image has the findings of all its rows."
    return findings.groupby(images).transform("max")[~again], [note]  # Present beats absent, which beats unknown.


def require_agreement(values: pd.Series, files: pd.Series, cure: str) -> None:
    first = values.groupby(_numbered(files)).transform("first")
    if (differs := values != first).any():
        raise InputError(
            f"{place(values, differs)}, but an earlier row gives the same image {first[differs].iloc[0]!r}. {cure}"
        )


def _numbered(files: pd.Series) -> pd.Series:
    """Each row without a file gets a number of its own."""
    numbers = pd.factorize(files)[0]
    return pd.Series(np.where(numbers < 0, -1 - np.arange(len(files)), numbers), files.index)

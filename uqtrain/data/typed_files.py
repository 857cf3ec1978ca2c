"""Formats that name their own columns: Parquet, Feather, Stata, SPSS, SAS and ARFF."""

import re
from typing import IO

import pandas as pd

from uqtrain.data.delimited import decoded
from uqtrain.data.packing import reading
from uqtrain.errors import InputError

__all__ = ["TYPED_SUFFIXES", "read_typed_file"]

# The name of each format, and pyreadstat's function for it. pandas' own reader of SAS transport turns 0 into 5e-79.
_STATISTICAL = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
TYPED_SUFFIXES = {".parquet", ".pq", ".feather", ".arff", *_STATISTICAL}
_ARFF_TYPE = re.compile(r"""(?im)^[ \t]*@attribute[ \t]+('.*?'|".*?"|\S+)[ \t]+(?:integer|date)\b.*$""")


def read_typed_file(stream: IO[bytes], suffix: str, encoding: str | None) -> pd.DataFrame:
    if suffix == ".arff":
        return _read_arff(stream, encoding)
    if suffix in _STATISTICAL:
        return _read_statistical(stream, *_STATISTICAL[suffix], encoding)
    with reading("Feather" if suffix == ".feather" else "Parquet"):
        frame = pd.read_feather(stream) if suffix == ".feather" else pd.read_parquet(stream)
    return frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)


def _read_statistical(stream: IO[bytes], kind: str, function: str, encoding: str | None) -> pd.DataFrame:
    """Codes that have labels are read as those labels, as these programs show them."""
    with reading(kind):
        import pyreadstat

        options = {"encoding": encoding} if encoding and function != "read_por" else {}
        try:
            frame, about = getattr(pyreadstat, function)(stream, **options)
        except UnicodeError as error:
            raise InputError("Its text is not UTF-8. Name its encoding with data.encoding (such as cp1252).") from error
    for name, labels in about.variable_value_labels.items():
        if name in frame.columns and frame[name].isin(list(labels)).any():
            frame[name] = frame[name].map(lambda code, labels=labels: labels.get(code) or code).astype(object)
    return frame


def _read_arff(stream: IO[bytes], encoding: str | None) -> pd.DataFrame:
    with decoded(stream, encoding) as text:
        content = text.read().removeprefix("\ufeff")
    with reading("ARFF"):
        import arff

        # The library refuses dates, and cuts the decimals off what Weka lets an integer have.
        table = arff.loads(_ARFF_TYPE.sub(r"@attribute \1 string", content))
    return pd.DataFrame(table["data"], columns=[name for name, _ in table["attributes"]])

"""Formats that name their own columns: Parquet, Feather, Stata, SPSS, SAS and ARFF."""

import pickle
import re
import subprocess
import sys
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
# A damaged file can crash pyreadstat's process, so it gets one of its own.
_READSTAT = """
import io, pickle, sys
function, content, options = pickle.load(sys.stdin.buffer)
try:
    import pyreadstat
    columns, about = getattr(pyreadstat, function)(io.BytesIO(content), output_format="dict", **options)
    answer = columns, about.variable_value_labels
except Exception as error:
    answer = error if isinstance(error, ImportError | UnicodeError) else ValueError(str(error))
pickle.dump(answer, sys.stdout.buffer)
"""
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
    options = {"encoding": encoding} if encoding and function != "read_por" else {}
    with reading(kind):
        request = pickle.dumps((function, stream.read(), options))
        child = subprocess.run([sys.executable, "-P", "-c", _READSTAT], input=request, capture_output=True)
        answer = pickle.loads(child.stdout) if child.returncode == 0 else RuntimeError("its reader stopped on it")
        if isinstance(answer, UnicodeError):
            raise InputError("Its text is not UTF-8. Name its encoding with data.encoding (such as cp1252).")
        if isinstance(answer, Exception):
            raise answer
    columns, labels = answer
    for name in columns.keys() & labels.keys():
        columns[name] = [labels[name].get(code) or code for code in columns[name]]
    return pd.DataFrame(columns)


def _read_arff(stream: IO[bytes], encoding: str | None) -> pd.DataFrame:
    with decoded(stream, encoding) as text:
        content = text.read().removeprefix("\ufeff")
    with reading("ARFF"):
        import arff

        # The library refuses dates, and cuts the decimals off what Weka lets an integer have.
        table = arff.loads(_ARFF_TYPE.sub(r"@attribute \1 string", content))
    return pd.DataFrame(table["data"], columns=[name for name, _ in table["attributes"]])

"""A table with a row for each image, and the files that it points to."""

import unicodedata
from pathlib import Path, PureWindowsPath

import pandas as pd

from uqtrain.data.cells import read_cells
from uqtrain.errors import InputError, a_few, one_per_line
from uqtrain.images.folders import is_hidden
from uqtrain.images.source import ImageSource

__all__ = ["check_filled", "read_labels_file"]

_PATH_COLUMNS = ("path", "filepath", "imagepath", "filename", "file", "image")


def read_labels_file(source: ImageSource, *, allow_absent: bool = False) -> tuple[pd.DataFrame, list[str], list[Path]]:
    """The table, its paths as listed, and the files that they name. At least one must exist."""
    table = read_cells(source.path, sep=source.sep, encoding=source.encoding, sheet=source.sheet)
    column = _path_column(table, source.path)
    check_filled(table[column], source.path)
    table = table[[not is_hidden(PureWindowsPath(listed).name) for listed in table[column]]]
    if table.empty:
        raise InputError(f"{source.path} lists only hidden files.")
    ids = table[column].tolist()
    paths = [_locate(listed, source.path.parent) for listed in ids]
    missing = [
        f"{listed} ({table.index.name} {line})"
        for line, listed, path in zip(table.index, ids, paths, strict=True)
        if path is None
    ]
    if len(missing) == len(ids) or (missing and not allow_absent):
        raise InputError(
            f"{len(missing)} of the {len(ids)} images in {source.path} do not exist. "
            f"Relative paths start from that file's folder.{one_per_line(missing)}"
        )
    return table, ids, [path or source.path.parent / listed for listed, path in zip(ids, paths, strict=True)]


def check_filled(column: pd.Series, file: Path, *, cure: str = "") -> None:
    if empty := [str(line) for line in column.index[column == ""]]:
        raise InputError(
            f"{file}: column {column.name!r} is empty in {column.index.name} {a_few(empty, 10)}. "
            f"Fill in or remove those rows{cure}."
        )


def _path_column(table: pd.DataFrame, file: Path) -> str:
    columns = {"".join(filter(str.isalnum, name)).casefold(): name for name in table.columns}
    for name in _PATH_COLUMNS:
        if name in columns:
            return columns[name]
    raise InputError(
        f"{file} needs a column named 'path' that says where each image is. It has {a_few(list(table.columns), 12)}."
    )


def _locate(listed: str, folder: Path) -> Path | None:
    # Windows writes backslashes, and macOS stores an accented letter as two characters.
    portable = listed.replace("\\", "/")
    for spelling in (listed, unicodedata.normalize("NFC", portable), unicodedata.normalize("NFD", portable)):
        try:
            if (path := folder / spelling).is_file():
                return path
        except OSError:  # Too long to be a name, or in a folder that is closed to us.
            continue
    return None

"""The table within a compressed file, and what to say of a file that holds no table which can be read."""

import bz2
import gzip
import lzma
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import IO, Any
from zipfile import ZipFile

import pyarrow

from uqtrain.data.limits import survey
from uqtrain.errors import InputError, a_few

_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pyarrow.input_stream(path, compression="zstd"),
}
_SAVE, _UNPACK = "which is not read. Save the table as CSV.", "which is not read. Unpack it, and name the table in it."
_TOO_LARGE = "The table does not fit in the memory that is free. Save a part of it."
_UNREAD_SUFFIXES = {
    (".tar", ".tgz", ".7z", ".rar"): f"an archive, {_UNPACK}",
    (".zip", *_OPENERS): "compressed twice. Unpack it, and name the table in it.",
    (".ods", ".xlsb", ".numbers"): "a kind of workbook which is not read. Save it as .xlsx or CSV.",
    (".json", ".jsonl", ".ndjson"): f"JSON, {_SAVE}",
    (".rds", ".rda", ".rdata"): f"R's own format, {_SAVE}",
    (".pkl", ".pickle", ".joblib"): f"a pickle, {_SAVE}",
    (".mat", ".h5", ".hdf5"): f"a MATLAB or HDF5 file, {_SAVE}",
    (".db", ".sqlite", ".sqlite3", ".mdb", ".accdb"): f"a database, {_SAVE}",
    (".doc", ".docx", ".pdf"): f"a document, {_SAVE}",
    (".npy",): "an array. Save features as X and labels as y in an .npz.",
}
_OTHER_CONTENT = {
    rb"\x1f\x8b": "compressed with gzip. Add .gz to its name.",
    rb"BZh\d1AY": "compressed with bzip2. Add .bz2 to its name.",
    rb"\xfd7zXZ": "compressed with xz. Add .xz to its name.",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Add .zst to its name.",
    rb"PK\x03\x04": "a workbook or a zip archive. End its name with .xlsx or .zip.",
    rb"\xd0\xcf\x11\xe0": "an Office file. If it is a workbook, end its name with .xls.",
    rb"PAR1\x15": "Parquet. End its name with .parquet.",
    rb"\x89PNG|\xff\xd8\xff|(?s:.{128})DICM\x02\0": "an image, not a table.",
    rb"%PDF-": f"a document, {_SAVE}",
    rb"SQLite format 3\0": f"a database, {_SAVE}",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": f"a web page or XML, {_SAVE}",
}


def table_name(path: Path) -> str:
    """A file's name without its suffixes.

    >>> table_name(Path("visits.2024.csv.gz"))
    'visits.2024'
    """
    return Path(path.stem).stem if path.suffix.lower() in {".zip", *_OPENERS} else path.stem


@contextmanager
def opened(path: Path, typed_suffixes: Collection[str]) -> Iterator[tuple[IO[bytes], str]]:
    """The table's bytes, and the suffix that names its format, in lower case. Text has none of `typed_suffixes`."""
    if not path.is_file():
        raise InputError("This is a folder, not a table." if path.is_dir() else "There is no such file.")
    try:
        stream, suffix = _open(path, typed_suffixes)
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from error
    with stream:
        if not stream.read(1):
            raise InputError("The file is empty.")
        stream.seek(0)
        for suffixes, what in _UNREAD_SUFFIXES.items():
            if suffix in suffixes:
                raise InputError(f"The file is {what}")
        try:
            yield stream, suffix
        except MemoryError:
            raise InputError(_TOO_LARGE) from None


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Turn whatever a library raises into an `InputError`. Each has errors of its own for a damaged file."""
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(_TOO_LARGE) from None
    except ImportError as error:  # An exported model's environment may lack a reader.
        raise InputError(f"Reading {kind} needs a package that is not installed: {error}") from error
    except Exception as error:
        raise InputError(
            f"The file cannot be read as {kind}: it is damaged, or is not what its name says. ({error})"
        ) from error


def refuse_other_content(stream: IO[bytes], *, expected: tuple[bytes, ...] = ()) -> None:
    """Say what a misnamed file really is, unless it begins as `expected`."""
    head = stream.read(256)
    stream.seek(0)
    for pattern, what in _OTHER_CONTENT.items():
        if re.match(pattern, head) and not head.startswith(expected):
            raise InputError(f"The file is {what}")


def _open(path: Path, typed_suffixes: Collection[str]) -> tuple[IO[bytes], str]:
    def unpacked(open_packed: Callable[[], Any], name: str) -> tuple[IO[bytes], str]:
        inner, content = PurePosixPath(name).suffix.lower(), BytesIO()
        with open_packed() as packed:  # It is unpacked twice, so that a file past the limits takes no memory.
            survey(packed, is_text=inner not in typed_suffixes, packed=path.stat().st_size)
        with open_packed() as packed:
            shutil.copyfileobj(packed, content)
        content.seek(0)
        return content, inner

    suffix = path.suffix.lower()
    if suffix == ".zip":
        with reading("a zip archive"), ZipFile(path) as archive:
            name = _only_file(archive)
            return unpacked(lambda: archive.open(name), name)
    if suffix in _OPENERS:
        with reading(f"a {suffix} file"):
            return unpacked(lambda: _OPENERS[suffix](path), path.stem)
    return path.open("rb"), suffix


def _only_file(archive: ZipFile) -> str:
    # macOS adds a hidden twin of each file.
    files = [file for file in archive.infolist() if not file.is_dir() and PurePosixPath(file.filename).name[0] != "."]
    if not files:
        raise InputError("The archive is empty.")
    if len(files) > 1:
        names = a_few([file.filename for file in files])
        raise InputError(f"The archive holds {len(files)} files ({names}). Unpack it, and name the one to read.")
    if files[0].flag_bits & 1:
        raise InputError("The archive needs a password. Unpack it, and name the table in it.")
    return files[0].filename

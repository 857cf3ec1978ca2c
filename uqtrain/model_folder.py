"""A model's folder is whole or refused: the checksums of its files, and putting one model in another's place.

It needs only the standard library, so that `predict.py` can check the copied code before it imports the rest.
"""

import glob
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from uqtrain.checksums import with_checksum, without_checksum
from uqtrain.errors import InputError, option
from uqtrain.files import shortened, write_atomically

FORMAT_VERSION = 3
DESCRIPTION, PREPROCESSING, WEIGHTS = "model.json", "preprocessing.safetensors", "weights.safetensors"
GUARD, CODE, SCRIPT = "guard.safetensors", "code", "predict.py"

_CODE_SUFFIXES = {".py", ".c", ".h", ".so"}
_UNFINISHED = {"format": FORMAT_VERSION, "unfinished": True}
_SCRATCH = ".export.{}.partial"


def damaged(file: Path, cause: object) -> InputError:
    return InputError(f"{file} is damaged: {cause}. Copy the whole model from its source again, or export it again.")


def digest_of(name: str, content: bytes) -> str:
    """Return a file's SHA-256. That of source code leaves out the line ends of Windows, which git may add."""
    is_source = name.endswith((".py", ".c", ".h"))
    return hashlib.sha256(content.replace(b"\r\n", b"\n") if is_source else content).hexdigest()


def write_description(folder: Path, keys: Mapping[str, Any]) -> None:
    """Write it last, to a folder that holds nothing but this model, with the digests of the arrays and the code."""
    code = [file for file in (folder / CODE).rglob("*") if file.suffix in _CODE_SUFFIXES]
    files = [*sorted(folder.glob("*.safetensors")), *folder.glob(SCRIPT), *sorted(code)]
    digests = {file.relative_to(folder).as_posix(): digest_of(file.name, file.read_bytes()) for file in files}
    write_atomically(folder / DESCRIPTION, with_checksum({"format": FORMAT_VERSION, **keys, "files": digests}, 2))


def read_description(folder: Path) -> dict[str, Any]:
    """Return its keys, having checked it and the code. Formats 1 and 2 have no `files`, and nothing to check."""
    file = folder / DESCRIPTION
    if not file.is_file():
        raise InputError(f"{folder} is not a model's folder: it has no {DESCRIPTION}. `export` makes one.")
    try:
        keys = without_checksum(content := file.read_bytes(), is_required=False)
        version = keys["format"]
        is_later = version > FORMAT_VERSION
        if not is_later and keys != _UNFINISHED:
            # Any one of these shows that it was written with a checksum, whatever has happened to the others.
            without_checksum(content, is_required=version not in {1, 2} or "files" in keys or "parts" in keys)
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(file, error) from error
    if is_later:
        raise InputError(f"{folder} has format {version}; this uqsweep reads {FORMAT_VERSION}. Upgrade.")
    if keys == _UNFINISHED:
        raise InputError(
            f"The model in {folder} was being replaced, and that has not finished. If it was cut off, write the model "
            f"again with {option('force=True')}."
        )
    for name in keys.get("files", ()):
        # Where uqsweep is installed, a model does without its code. Elsewhere, code that is missing fails to import.
        if not name.endswith(".safetensors") and (folder / name).exists():
            read_whole(folder, name, keys["files"])
    return keys


def read_whole(folder: Path, name: str, digests: Mapping[str, str]) -> bytes:
    """Return the very bytes that were checked, since the model may be replaced while it is being read."""
    try:
        content = (folder / name).read_bytes()
    except FileNotFoundError as error:
        raise damaged(folder / name, "it is missing") from error
    if digest_of(name, content) != digests[name]:
        raise damaged(folder / name, f"it is not the file that {DESCRIPTION} was written with")
    return content


def is_vacant(folder: Path) -> bool:
    """Return whether a folder holds nothing, or only what a killed export left."""
    return all(each.match(_SCRATCH.format("*")) for each in folder.iterdir())


@contextmanager
def replacing_model(out: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files take their places in `out` if the block ends without an error.

    Other files in `out` stay. An error leaves the old model, and a kill leaves the old one, the new one or a refusal.
    """
    out = out.resolve()
    # Moving takes no room only within one file system, and `out` may be a mounted volume.
    home, prefix = (out, "") if out.is_dir() else (out.parent, f".{shortened(out.name, 100)}")
    for leftover in home.glob(glob.escape(prefix) + _SCRATCH.format("*")):
        shutil.rmtree(leftover, ignore_errors=True)
    scratch = home / (prefix + _SCRATCH.format(secrets.token_hex(4)))
    try:
        (new := scratch / "new").mkdir(parents=True)
        yield new
        if out.is_dir():
            _move_in(new, out, scratch / "old")
        else:
            new.rename(out)
    except OSError as error:
        if error.errno is None or not Path(error.filename2 or error.filename or scratch).is_relative_to(scratch):
            raise
        raise OSError(error.errno, error.strerror, str(out)) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _move_in(new: Path, out: Path, old: Path) -> None:
    """From the first move to the last, the description says that there is no model. An error undoes the moves."""
    code = [each.relative_to(new) for each in new.glob(f"{CODE}/*")]
    names = {*(each.relative_to(new) for each in new.iterdir()), *code, Path(GUARD)} - {Path(CODE), Path(DESCRIPTION)}
    (old / CODE).mkdir(parents=True)
    (notice := old.with_name(DESCRIPTION)).write_text(json.dumps(_UNFINISHED))
    with ExitStack() as undoing:
        if (out / DESCRIPTION).exists():
            shutil.copy2(out / DESCRIPTION, old)
            undoing.callback((old / DESCRIPTION).replace, out / DESCRIPTION)
        else:
            undoing.callback((out / DESCRIPTION).unlink, missing_ok=True)
        notice.replace(out / DESCRIPTION)
        if code and not (out / CODE).exists():
            (out / CODE).mkdir()
            undoing.callback((out / CODE).rmdir)
        for name in sorted(names):
            for source, target in [(out / name, old / name), (new / name, out / name)]:
                if os.path.lexists(source):
                    undoing.callback(_move_back, source, target)  # First, since Ctrl-C may come between the two.
                    source.replace(target)
        (new / DESCRIPTION).replace(out / DESCRIPTION)
        undoing.pop_all()


def _move_back(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        target.replace(source)

"""Objects that users name by import path, as `package.module:attribute`."""

import ast
import sys
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from uqtrain.errors import InputError

_provided: dict[str, Any] = {}


def is_import_path(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def look_in(folder: Path) -> None:
    """Let `resolve` find modules in this folder: last, so that a stray file there can shadow no library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    invalidate_caches()


def provide(objects: dict[str, Any]) -> None:
    """Make `resolve` return these objects, in a process that was sent them and cannot import them."""
    _provided.update(objects)


def resolve(path: str) -> Any:
    if path in _provided:
        return _provided[path]
    try:
        return resolve_name(path)
    except Exception as error:  # Importing runs the user's module, which may raise anything.
        raise InputError(f"Cannot import {path!r}: {type(error).__name__}: {error}") from error


def file_of(module: str) -> Path | None:
    """Return the source file that a top-level module is or would be imported from, if there is one."""
    if module in sys.modules:
        origin = getattr(sys.modules[module], "__file__", None)
    else:
        origin = spec.origin if (spec := find_spec(module)) else None
    return Path(origin) if origin and origin.endswith(".py") and Path(origin).is_file() else None


def imported_by(module: str) -> set[str]:
    """Return the top-level names that a module imports, even inside a function, except the standard library's."""
    if (file := file_of(module)) is None:
        return set()
    names = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def resolve_subclass(path: str, base: type) -> Any:
    if not (isinstance(found := resolve(path), type) and issubclass(found, base)):
        raise InputError(f"{path!r} must be a subclass of {base.__module__}.{base.__name__}, not {found!r}.")
    return found

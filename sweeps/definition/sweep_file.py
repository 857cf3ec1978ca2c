"""Reading a sweep from a file, a preset or a dict, with the command line's changes to it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from sweeps import presets
from sweeps.definition.dimensions import SETTINGS, parse_dimension
from sweeps.definition.messages import explain
from sweeps.definition.space import Params, Space
from sweeps.definition.spec import COLUMN_KEYS, MAX_CONFIGURATIONS, SOURCE_KEYS, SweepSpec
from uqtrain import plugins
from uqtrain.errors import InputError, suggest
from uqtrain.tasks import get_task
from uqtrain.uncertainty.scores import get_score

MAX_FILE_BYTES, MAX_VALUES = 1 << 18, 100_000
_SAMPLED_CONFIGURATIONS = 200
_ABOUT_IMAGES = {"backbone", "weights", "augment", "skip_unreadable", "classes"}  # Whatever lists them.
PATH_KEYS = ("table", "images", "features", "input", "weights")


@dataclass(frozen=True)
class Sweep:
    """A checked definition.

    Attributes:
        folder: Where its relative paths and the user's modules are looked for.
        is_backbone_implied: Whether `data.backbone` was not written, and is one that the space names.
    """

    spec: SweepSpec
    space: Space
    folder: Path
    is_backbone_implied: bool = False

    def with_implied_backbone(self, name: str) -> Self:
        spec = self.spec.model_copy(update={"data": self.spec.data.model_copy(update={"backbone": name})})
        return replace(self, spec=spec, space=Space.of(spec), is_backbone_implied=True)

    @cached_property
    def trials(self) -> int:
        """How many configurations it asks for, if the space has as many."""
        if self.spec.search.sampler == "grid":
            return len(self.space.grid())
        may_overlap = len(self.space.branches) > 1 and self.space.size <= MAX_CONFIGURATIONS
        return int(min(self.spec.search.trials, len(self.space.grid()) if may_overlap else self.space.size))

    @cached_property
    def baselines(self) -> list[Params]:
        return self.space.baselines(self.spec)

    @property
    def extra_baselines(self) -> list[Params]:
        """Those that come on top of the trials. One that lies in the space counts as a trial."""
        return [params for params in self.baselines if self.space.branch_of(params) is None]

    @property
    def is_exhaustive(self) -> bool:
        return self.trials >= self.space.size or self.spec.search.sampler == "grid"

    @cached_property
    def typical_params(self) -> list[Params]:
        """Its configurations if it tries them all, or else a sample of the space, for estimates."""
        return self.space.grid() if self.is_exhaustive else self.space.sample(_SAMPLED_CONFIGURATIONS)

    @property
    def training_code(self) -> list[str]:
        """The import paths of the user's own methods, terms, task and encoder."""
        named = [*self.spec.baseline_methods, self.spec.task, self.spec.data.encoder or ""]
        return sorted({*self.space.import_paths, *filter(plugins.is_import_path, named)})

    @property
    def import_paths(self) -> list[str]:
        """Those of all that workers may need."""
        backbone = self.spec.data.backbone
        return self.training_code + ([backbone] if backbone else [])

    @property
    def is_fixed_comparison(self) -> bool:
        """Whether it runs named methods side by side, so that each one's test figures are wanted."""
        return self.space.size == 1 or (self.spec.search.sampler == "grid" and self.space.is_table_of_methods)


def load_sweep(
    source: str | Path | Mapping[str, Any],
    *,
    data: Path | None = None,
    changes: Sequence[str] = (),
    from_arrays: bool = False,
    findings: Mapping[str, Any] | None = None,
) -> Sweep:
    """Read and check a sweep.

    Args:
        source: A file, a preset's name, or a sweep file's keys.
        data: Replaces the data's source.
        changes: Each `dotted.key=value`, with the value in YAML. Paths in these are relative to here.
        from_arrays: The caller has the data, so the sweep's own source is dropped.
        findings: The `data` keys of a labels file of findings that the caller has, in place of the sweep's source.
    """
    keys, folder = (copy.deepcopy(dict(source)), Path.cwd()) if isinstance(source, Mapping) else _read(source)
    _anchor_paths(keys, folder)
    if data is not None:
        keys["data"] = _with_source(keys.get("data") or {}, data)
    if from_arrays and isinstance(section := keys.get("data") or {}, dict):
        of_sources = set(SOURCE_KEYS).union(*SOURCE_KEYS.values())
        keys["data"] = {key: value for key, value in section.items() if key not in of_sources}
    if findings is not None and isinstance(section := keys.get("data") or {}, dict):
        outdated = set(SOURCE_KEYS).union(*SOURCE_KEYS.values()) - _ABOUT_IMAGES
        outdated -= {"columns", *COLUMN_KEYS} if section.get("columns") else set()
        keys["data"] = {key: value for key, value in section.items() if key not in outdated} | dict(findings)
        keys["task"] = keys.get("task") or "multilabel"
    apply_changes(keys, changes)
    _anchor_paths(keys, Path.cwd())

    plugins.look_in(folder)
    try:
        spec = SweepSpec.model_validate(keys)
    except ValidationError as error:
        raise explain(error, SweepSpec) from None
    space = Space.of(spec)
    if spec.baselines:
        parse_dimension(SETTINGS["method"], spec.baseline_methods, "baselines")
        space.baselines(spec)
    for name in spec.scores:
        get_score(name)
    get_task(spec.task)
    if spec.search.sampler == "grid":
        space.grid()
    if space.names_backbones and (from_arrays or not space.own_backbone):
        given = "arrays" if from_arrays else f"data.{spec.data.source}"
        raise InputError(f"space.backbone and the method finetune need data.images, and this sweep has {given}.")
    methods = {*spec.baseline_methods, *(method for branch in space.branches for method in branch.dimensions)}
    if spec.data.columns and "finetune" in methods:
        raise InputError(
            "The method finetune learns from the pixels alone, so it cannot use data.columns. "
            "Remove one of them, or compare the two in separate sweeps."
        )
    sweep = Sweep(spec, space, folder)
    if spec.data.backbone is None and all("backbone" in entry for entry in spec.space):
        return sweep.with_implied_backbone(space.backbones[0])
    return sweep


def apply_changes(keys: dict[str, Any], changes: Sequence[str]) -> None:
    for change in changes:
        key, equals, value = change.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set needs key=value, such as seeds=10, not {change!r}.")
        _assign(keys, key.strip().split("."), _parse(value, f"--set {key}"), key)


def _read(source: str | Path) -> tuple[dict[str, Any], Path]:
    path, folder = Path(source), Path(source).absolute().parent
    if not path.is_file():
        if str(source) not in presets.names():
            nearby = [str(path.with_name(other.name)) for other in folder.glob("*.y*ml")] if path.name else []
            raise InputError(
                f"There is no sweep file or preset {str(source)!r}. {suggest(source, nearby + presets.names())}"
            )
        path, folder = presets.path(str(source)), Path.cwd()
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is larger than a sweep file may be ({MAX_FILE_BYTES >> 10} KiB). "
            "If it is your data, `uqsweep init` writes a sweep file for it."
        )
    keys = _parse(path.read_bytes(), str(path))
    if not isinstance(keys, dict):
        raise InputError(
            f"{path} is not a sweep file: it needs the keys name, data and space. "
            "If it is your data, `uqsweep init` writes a sweep file for it."
        )
    return keys, folder


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        value = YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        fault = getattr(error, "problem", None) or str(error).splitlines()[0]
        cure = " Indent with spaces, not tabs." if "'\\t'" in fault else ""
        cure = " Save it as UTF-8." if hasattr(error, "encoding") else cure
        raise InputError(
            f"{origin}{f', line {mark.line + 1},' if mark else ''} is not valid YAML: {fault}.{cure}"
        ) from None
    # Aliases let a small file stand for a vast or endless structure.
    waiting = [value]
    for _ in range(MAX_VALUES):
        if not waiting:
            return value
        item = waiting.pop()
        waiting += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    raise InputError(f"{origin} holds more than {MAX_VALUES:,} values.")


def _anchor_paths(keys: dict[str, Any], folder: Path) -> None:
    data = keys.get("data")
    for key in PATH_KEYS:
        if isinstance(data, dict) and isinstance(data.get(key), str | Path):
            data[key] = folder / Path(data[key]).expanduser()


def _with_source(data: Any, path: Path) -> Any:
    if not isinstance(data, dict):
        return data
    before = next((key for key in SOURCE_KEYS if key in data), None)
    if path.suffix.lower() == ".npz":
        source = "features"
    else:
        source = "images" if path.is_dir() or before == "images" else "table"
    outdated = {*SOURCE_KEYS, *(SOURCE_KEYS.get(before or source, set()) - SOURCE_KEYS[source])}
    outdated |= COLUMN_KEYS if source == "features" else set()
    return {key: value for key, value in data.items() if key not in outdated} | {source: path}


def _assign(parent: Any, path: list[str], value: Any, whole_key: str) -> None:
    """Below a list, a number picks one entry and a name means that key in every entry."""
    key, *rest = path
    if isinstance(parent, list) and key.isdigit() and rest and int(key) < len(parent):
        _assign(parent[int(key)], rest, value, whole_key)
    elif isinstance(parent, list) and not key.isdigit():
        for entry in parent:
            _assign(entry, path, value, whole_key)
    elif not isinstance(parent, dict):
        raise InputError(f"--set {whole_key}: there is no {key!r} in {parent!r}.")
    elif rest:
        if parent.get(key) is None:
            parent[key] = {}
        _assign(parent[key], rest, value, whole_key)
    else:
        parent[key] = value

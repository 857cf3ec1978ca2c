"""The files of a sweep folder. Each is written whole or not at all, and none holds a pickle."""

import json
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from sweeps.store.records import FORMAT_VERSION, Configuration, Manifest, Progress, Provenance
from uqtrain.data.dataset import Dataset
from uqtrain.data.preprocessing import Preprocessor
from uqtrain.data.problem import Fold
from uqtrain.errors import InputError
from uqtrain.files import write_atomically
from uqtrain.outcome import Outcome

__all__ = ["StoredBlock", "SweepFolder"]

_CONFIGURATIONS = TypeAdapter(list[Configuration])
_BY_ROW, _BY_SEED = ("rows", "roles", "scores", "aleatoric"), ("training_loss", "validation_loss")


@dataclass(frozen=True)
class StoredBlock:
    """A file of some seeds' outcomes for one configuration."""

    path: Path
    seeds: list[int]
    provenance: Provenance

    def read(self) -> dict[int, Outcome]:
        arrays = load_file(self.path)
        ends = arrays["sizes"].cumsum()
        return {
            seed: Outcome(
                **{name: arrays[name][end - size : end] for name in _BY_ROW},
                **{name: arrays[name][position] for name in _BY_SEED},
            )
            for position, (seed, size, end) in enumerate(zip(self.seeds, arrays["sizes"], ends, strict=True))
        }


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.given, self.shown = path.absolute(), path, shlex.quote(str(path))
        self.log = self.path / "run.log"
        self.report = self.path / "report"
        self._lock = self.path / "driver.lock"

    def exists(self) -> bool:
        return (self.path / "sweep.json").is_file()

    def require_usable(self) -> None:
        """Refuse at once what `locked` would refuse after the data is read, and anyone's own files."""
        nearest = next(path for path in [self.path, *self.path.parents] if path.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file, so the sweep's folder cannot be made there.")
        if self.is_running():
            raise self._busy()
        if nearest == self.path and not (self.exists() or self._lock.exists() or self.log.exists()):
            for stray in self.path.iterdir():
                raise InputError(f"{self.path} holds {stray.name} and is no sweep's folder. Use another name.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system frees the lock if its holder dies."""
        try:
            # A moment's patience, since `is_running` takes the lock to test it.
            held = FileLock(self._lock).acquire(timeout=1)
        except Timeout:
            raise self._busy() from None
        with held:
            for leftover in self.path.rglob(".*.partial"):
                leftover.unlink()
            yield

    def is_running(self) -> bool:
        if not self._lock.exists():
            return False
        try:
            with FileLock(self._lock, timeout=0.2):
                return False
        except Timeout:
            return True
        except OSError:  # A read-only copy.
            return False

    def read_manifest(self) -> Manifest:
        if not self.exists():
            inside = sorted(str(found.parent) for found in self.path.glob("*/sweep.json"))
            hint = f" Sweeps inside it: {', '.join(inside)}." if inside else ""
            raise InputError(f"{self.path} is not a sweep's folder: it has no sweep.json.{hint}")
        with self._reading("sweep.json") as path:
            keys = json.loads(path.read_bytes())
            if keys["format"] <= FORMAT_VERSION:
                return Manifest.model_validate(keys)
        raise InputError(
            f"{self.path} has format {keys['format']}, and this uqsweep reads up to {FORMAT_VERSION}. Upgrade it."
        )

    def write_manifest(self, manifest: Manifest) -> None:
        write_atomically(self.path / "sweep.json", manifest.model_dump_json(indent=2).encode())

    def read_configurations(self) -> list[Configuration]:
        with self._reading("configurations.json") as path:
            return _CONFIGURATIONS.validate_json(path.read_bytes()) if path.exists() else []

    def write_configurations(self, configurations: list[Configuration]) -> None:
        write_atomically(self.path / "configurations.json", _CONFIGURATIONS.dump_json(configurations, indent=1))

    def read_progress(self) -> Progress | None:
        with self._reading("progress.json") as path:
            return Progress.model_validate_json(path.read_bytes()) if path.exists() else None

    def write_progress(self, progress: Progress) -> None:
        write_atomically(self.path / "progress.json", progress.model_dump_json().encode())

    def read_array(self, name: str) -> np.ndarray | None:
        """`features`, `labels`, `groups` or `views`."""
        with self._reading("data.safetensors") as path, safe_open(path, "np") as file:
            return file.get_tensor(name) if name in file.keys() else None  # noqa: SIM118

    def read_rows(self) -> tuple[np.ndarray, pd.DataFrame]:
        """Each row's id, and the source's columns."""
        with self._reading("rows.parquet") as path:
            table = pd.read_parquet(path)
        return table.pop("id").to_numpy(), table.rename(columns=lambda name: name.removeprefix("column:"))

    def write_data(self, dataset: Dataset) -> None:
        arrays = {name: getattr(dataset, name) for name in ("features", "labels", "groups", "views")}
        content = _tensors({name: array for name, array in arrays.items() if array is not None})
        stored = self.path / "data.safetensors"
        if not stored.exists() or stored.stat().st_size != len(content):
            write_atomically(stored, content)
        columns = {f"column:{name}": column.to_numpy() for name, column in dataset.columns.items()}
        write_atomically(self.path / "rows.parquet", pd.DataFrame({"id": dataset.ids, **columns}).to_parquet())

    def read_fold(self, seed: int) -> Fold | None:
        """None if it is absent or damaged, as it can be fitted again."""
        try:
            arrays = load_file(self.path / "folds" / f"{seed:04}.safetensors")
        except (FileNotFoundError, SafetensorError):
            return None
        return Fold(arrays.pop("roles"), Preprocessor(**arrays))

    def write_fold(self, seed: int, fold: Fold) -> None:
        content = _tensors({"roles": fold.roles, **fold.preprocessor.arrays()})
        write_atomically(self.path / "folds" / f"{seed:04}.safetensors", content)

    def find_blocks(self, config_id: str) -> tuple[list[StoredBlock], list[Path]]:
        """The whole files of a configuration, and the damaged ones."""
        blocks, damaged = [], []
        for path in sorted((self.path / "predictions" / config_id).glob("*.safetensors")):
            try:
                with safe_open(path, "np") as file:
                    provenance = Provenance.model_validate_json(file.metadata()["provenance"])
                    blocks.append(StoredBlock(path, file.get_tensor("seeds").tolist(), provenance))
            except (SafetensorError, ValueError):
                damaged.append(path)
        return blocks, damaged

    def write_block(self, config_id: str, outcomes: dict[int, Outcome], provenance: Provenance) -> StoredBlock:
        seeds, each = list(outcomes), list(outcomes.values())
        arrays = {"seeds": np.array(seeds), "sizes": np.array([len(outcome.rows) for outcome in each])}
        arrays |= {name: np.concatenate([getattr(outcome, name) for outcome in each]) for name in _BY_ROW}
        arrays |= {name: np.stack([getattr(outcome, name) for outcome in each]) for name in _BY_SEED}
        path = self.path / "predictions" / config_id / f"{seeds[0]:04}-{seeds[-1]:04}.safetensors"
        write_atomically(path, _tensors(arrays, provenance=provenance.model_dump_json()))
        return StoredBlock(path, seeds, provenance)

    def clear_folds(self) -> None:
        shutil.rmtree(self.path / "folds", ignore_errors=True)
        (self.path / "data.safetensors").unlink(missing_ok=True)

    def _busy(self) -> InputError:
        return InputError(f"Another uqsweep is already running in {self.path}. Wait, or use another name.")

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise InputError(f"{self.path / name} is damaged: {str(error).splitlines()[0]}") from error


def _tensors(arrays: dict[str, Any], **metadata: str) -> bytes:
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, metadata or None)

"""The files of a sweep folder. Each is written whole or not at all, can be checked, and holds no pickle."""

import hashlib
import json
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open

from sweeps.store import records
from sweeps.store.blocks import StoredBlock, read_checked, tensor_bytes, write_checked
from sweeps.store.predictors import Predictors
from sweeps.store.records import Configuration, Manifest, Progress, Provenance, SavedRules
from sweeps.store.rows import read_parquet, write_parquet
from uqtrain.checksums import with_checksum, without_checksum
from uqtrain.data.dataset import Dataset, features_digest, groups_digest, labels_digest
from uqtrain.data.preprocessing import Preprocessor
from uqtrain.errors import InputError, option
from uqtrain.files import write_atomically
from uqtrain.fitting import Outcome
from uqtrain.problem import SeedSplit

_CONFIGURATIONS = TypeAdapter(list[Configuration])
_FIRST_CHECKED_FORMAT = 3
_WITH_A_SPARE = ("sweep.json", "configurations.json")  # No command can make these again as they were.
_WRITTEN_BY = {"rules": "best --save", "outside": "validate", "stress": "stress", "predictors": "run"}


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
        if self.exists() and self.read_manifest().imported:
            raise InputError(
                f"{self.path} holds imported predictions, and no data to train on. "
                f"Give this sweep another name ({option('name', '--set name=...')})."
            )
        if not self.exists() and self.has_predictions():
            raise InputError(
                f"{self.path} holds predictions but no sweep.json, so nothing tells what data they are of. "
                "Restore that file, as from sweep.json.bak, or move the folder away, or use another name."
            )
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
        with self._reading("sweep.json"):
            return Manifest.model_validate(self._read_migrated("sweep.json"))

    def write_manifest(self, manifest: Manifest) -> None:
        self._write_record("sweep.json", json.loads(manifest.model_dump_json()), indent=2)

    def upgrade_records(self) -> None:
        """Write an earlier format's other records in the current one, as they must be before the manifest is."""
        if self.read_manifest().format < records.FORMAT_VERSION:
            self.write_configurations(self.read_configurations())
            self.write_rules(self.read_rules())
            for key, record in self.read_checks().items():
                self.write_check(key, record)

    def read_configurations(self) -> list[Configuration]:
        name = "configurations.json"
        if not (self.path / name).exists() and _is_whole(self.path / f"{name}.bak"):
            name += ".bak"  # Or a run would overwrite the spare with an empty list.
        with self._reading(name) as path:
            return _CONFIGURATIONS.validate_python(self._read_migrated(name)) if path.exists() else []

    def write_configurations(self, configurations: list[Configuration]) -> None:
        self._write_record("configurations.json", json.loads(_CONFIGURATIONS.dump_json(configurations)), indent=1)

    def read_rules(self) -> SavedRules | None:
        with self._reading("rules.json") as path:
            return SavedRules.model_validate(self._read_migrated(path.name)) if path.exists() else None

    def write_rules(self, rules: SavedRules | None) -> None:
        if rules is None:
            (self.path / "rules.json").unlink(missing_ok=True)
        else:
            self._write_record("rules.json", json.loads(rules.model_dump_json(exclude_none=True)), indent=2)

    def read_memo(self, name: str) -> dict[str, Any] | None:
        with self._reading(f"{name}.json") as path:
            return self._read_migrated(path.name) if path.exists() else None

    def write_memo(self, name: str, record: dict[str, Any]) -> None:
        self._write_record(f"{name}.json", record, indent=1)

    def read_predictors(self) -> Predictors | None:
        with self._reading("predictors.json") as path:
            return Predictors.model_validate(self._read_migrated(path.name)) if path.exists() else None

    def write_predictors(self, predictors: Predictors) -> None:
        self._write_record("predictors.json", predictors.model_dump(), indent=1)

    def read_checks(self) -> dict[str, dict[str, Any]]:
        """What `validate` and `stress` have stored, by the name of its file. An undefined figure is NaN."""
        checks = {}
        for file in [*sorted(self.path.glob("outside/*.json")), *self.path.glob("stress*.json")]:
            name = file.relative_to(self.path).as_posix()
            with self._reading(name):
                checks[name.removesuffix(".json")] = self._read_migrated(name)
        return checks

    def write_check(self, key: str, record: dict[str, Any]) -> None:
        self._write_record(f"{key}.json", record, indent=1)

    def read_progress(self) -> Progress | None:
        with self._reading("progress.json") as path:
            return Progress.model_validate_json(path.read_bytes()) if path.exists() else None

    def write_progress(self, progress: Progress) -> None:
        write_atomically(self.path / "progress.json", progress.model_dump_json().encode())

    def read_labels(self, manifest: Manifest) -> np.ndarray:
        with self._reading_data() as file:
            labels = file.get_tensor("labels")
            _require_digest(manifest, "labels", labels_digest(labels, manifest.classes))
        return labels

    def read_groups(self, manifest: Manifest) -> np.ndarray:
        with self._reading_data() as file:
            _require_digest(manifest, "groups", groups_digest(groups := file.get_tensor("groups")))
        return groups

    def read_features(self, manifest: Manifest) -> tuple[np.ndarray, np.ndarray | None]:
        """The features, and their augmented views if there are any."""
        with self._reading_data() as file:
            features, views = file.get_tensor("features"), file.get_tensor("views") if "views" in file.keys() else None  # noqa: SIM118
            _require_digest(manifest, "features", features_digest(features, views))
        return features, views

    def read_rows(self) -> tuple[np.ndarray, pd.DataFrame]:
        """Each row's id, and the source's columns."""
        with self._reading("rows.parquet") as path:
            table = read_parquet(path)
        return table.pop("id").to_numpy(), table.rename(columns=lambda name: name.removeprefix("column:"))

    def write_data(self, dataset: Dataset) -> None:
        arrays = {name: getattr(dataset, name) for name in ("features", "labels", "groups", "views")}
        content = tensor_bytes({name: array for name, array in arrays.items() if array is not None})
        stored = self.path / "data.safetensors"
        if not stored.exists() or stored.read_bytes() != content:
            write_atomically(stored, content)
        columns = {f"column:{name}": column.to_numpy() for name, column in dataset.columns.items()}
        write_parquet(self.path / "rows.parquet", pd.DataFrame({"id": dataset.ids, **columns}))

    def read_split(self, seed: int) -> SeedSplit | None:
        """None if it is absent or damaged, for a run, which fits it again. All else takes `require_split`."""
        try:
            arrays, _ = read_checked(self._fold(seed))
            return SeedSplit(arrays.pop("roles"), Preprocessor(**arrays))
        except (FileNotFoundError, SafetensorError, ValueError, KeyError, TypeError):
            return None

    def require_split(self, seed: int, backbone: str = "") -> SeedSplit:
        home = self.of_backbone(backbone)
        if (split := home.read_split(seed)) is None:
            raise InputError(f"{home._fold(seed)} is missing or damaged. {self._cure('folds')}")
        return split

    def write_split(self, seed: int, split: SeedSplit) -> None:
        write_checked(self._fold(seed), {"roles": split.roles, **split.preprocessor.arrays()})

    def of_backbone(self, name: str) -> "SweepFolder":
        """Where the features and folds of a backbone of the space lie. Those of the data's own, "", lie here."""
        return SweepFolder(self.path / "backbones" / hashlib.sha256(name.encode()).hexdigest()[:12]) if name else self

    def read_extracted(self, backbone: str) -> tuple[dict[str, np.ndarray], dict[str, Any]] | None:
        """Its `features` and any `views`, and their encoding. None if they are absent or damaged."""
        try:
            arrays, metadata = read_checked(self.of_backbone(backbone).path / "features.safetensors")
            return arrays, json.loads(metadata["encoding"])
        except (FileNotFoundError, SafetensorError, ValueError, KeyError):
            return None

    def write_extracted(self, backbone: str, arrays: dict[str, np.ndarray], encoding: dict[str, Any]) -> None:
        write_checked(self.of_backbone(backbone).path / "features.safetensors", arrays, encoding=json.dumps(encoding))

    def has_predictions(self) -> bool:
        return any(self.path.glob("predictions/*/*.safetensors"))

    def find_blocks(self, config_id: str) -> tuple[list[StoredBlock], list[Path]]:
        """The whole files of a configuration, and the damaged ones."""
        files = sorted((self.path / "predictions" / config_id).glob("*.safetensors"))
        found = {path: StoredBlock.open(path) for path in files}
        return [block for block in found.values() if block], [path for path, block in found.items() if not block]

    def write_block(self, config_id: str, outcomes: dict[int, Outcome], provenance: Provenance) -> StoredBlock:
        return StoredBlock.write(self.path / "predictions" / config_id, outcomes, provenance)

    def clear_splits(self) -> None:
        for name in ("folds", "backbones", "weights"):
            shutil.rmtree(self.path / name, ignore_errors=True)
        (self.path / "data.safetensors").unlink(missing_ok=True)

    def _busy(self) -> InputError:
        return InputError(f"Another uqsweep is already running in {self.path}. Wait, or use another name.")

    def _fold(self, seed: int) -> Path:
        return self.path / "folds" / f"{seed:04}.safetensors"

    def _write_record(self, name: str, record: Any, indent: int) -> None:
        content = with_checksum(record, indent)
        write_atomically(self.path / name, content)
        if name in _WITH_A_SPARE:
            write_atomically(self.path / f"{name}.bak", content)

    def _read_migrated(self, name: str) -> Any:
        """A JSON record that has been checked, in the current format whichever the folder has."""
        with self._reading("sweep.json") as path:
            stored = without_checksum(path.read_bytes(), is_required=False)["format"]
            if stored > records.FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has format {stored}, and this uqsweep reads up to {records.FORMAT_VERSION}. "
                    "Upgrade it."
                )
        record = without_checksum((self.path / name).read_bytes(), is_required=stored >= _FIRST_CHECKED_FORMAT)
        for version in range(stored, records.FORMAT_VERSION):
            record = records.MIGRATIONS[version](name.removesuffix(".bak"), record)
        return record

    @contextmanager
    def _reading_data(self) -> Iterator[Any]:
        with self._reading("data.safetensors") as path, safe_open(path, "np") as file:
            yield file

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            cause = str(error).partition("\n")[0].removesuffix(".")
            raise InputError(f"{self.path / name} is damaged: {cause}. {self._cure(name)}") from error

    def _cure(self, name: str) -> str:
        """Return a sentence on how to get a damaged file back."""
        if name in _WITH_A_SPARE and _is_whole(self.path / f"{name}.bak"):
            return f"Copy {name}.bak, which is whole, over it."
        if name == "sweep.json":
            return "Restore it from a backup, or else move the folder away and make the sweep again."
        if command := next((each for start, each in _WRITTEN_BY.items() if name.startswith(start)), None):
            return f"Delete it, and repeat `{command}`."
        if name == "progress.json":
            return "Delete it."
        again = "repeat the `import`" if self.read_manifest().imported else "run the sweep again"
        if name == "configurations.json":
            return f"Delete it and {again}, which finds the stored predictions."
        return f"To restore it, {again}."


def _is_whole(record: Path) -> bool:
    try:
        without_checksum(record.read_bytes(), is_required=True)
    except (OSError, ValueError):
        return False
    return True


def _require_digest(manifest: Manifest, part: str, digest: str) -> None:
    if manifest.identity[f"data {part}"] != digest:
        raise ValueError(f"its {part} are not the sweep's")

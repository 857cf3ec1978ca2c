"""The file that holds a block of seeds of one configuration, and the checksum that all such files carry."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from sweeps.store.records import Provenance
from uqtrain.checksums import checksum_of
from uqtrain.files import write_atomically
from uqtrain.fitting import Outcome
from uqtrain.outputs import Outputs

_CURVES = ("training", "validation")


@dataclass(frozen=True)
class StoredBlock:
    path: Path
    seeds: list[int]
    provenance: Provenance

    @classmethod
    def write(cls, folder: Path, outcomes: dict[int, Outcome], provenance: Provenance) -> Self:
        seeds, each = list(outcomes), list(outcomes.values())
        arrays = {
            "seeds": np.array(seeds),
            "sizes": np.array([len(outcome.rows) for outcome in each]),
            "rows": np.concatenate([outcome.rows for outcome in each]),
            "roles": np.concatenate([outcome.roles for outcome in each]),
            "scores": np.concatenate([outcome.outputs.raw_probabilities for outcome in each]),
            "stacks": np.array([min(outcome.stack, default=seed) for seed, outcome in outcomes.items()]),
        }
        if any(outcome.by_kernel for outcome in each):
            arrays["by_kernel"] = np.array([outcome.by_kernel for outcome in each])
        aleatoric = [outcome.outputs.aleatoric for outcome in each if outcome.outputs.aleatoric is not None]
        if len(aleatoric) == len(each):
            arrays["aleatoric"] = np.concatenate(aleatoric)
        for name in each[0].loss_curves:
            arrays[f"{name}_loss"] = np.stack([outcome.loss_curves[name] for outcome in each])
        path = folder / f"{seeds[0]:04}-{seeds[-1]:04}.safetensors"
        write_checked(path, arrays, provenance=provenance.model_dump_json())
        return cls(path, seeds, provenance)

    @staticmethod
    def open(path: Path) -> "StoredBlock | None":
        """None if it is damaged."""
        stat = path.stat()
        return _open(path, stat.st_ino, stat.st_size, stat.st_ctime_ns)

    def read(self) -> dict[int, Outcome]:
        arrays, _ = read_checked(self.path)
        outputs, ends = Outputs(arrays["scores"], arrays.get("aleatoric")), arrays["sizes"].cumsum()
        curves = {name: arrays[f"{name}_loss"] for name in _CURVES if f"{name}_loss" in arrays}
        outcomes = {}
        for position, seed in enumerate(self.seeds):
            rows = slice(ends[position] - arrays["sizes"][position], ends[position])
            stack = arrays["seeds"][arrays["stacks"] == arrays["stacks"][position]] if "stacks" in arrays else []
            outcomes[seed] = Outcome(
                rows=arrays["rows"][rows],
                roles=arrays["roles"][rows],
                outputs=outputs[rows],
                loss_curves={name: by_seed[position] for name, by_seed in curves.items()},
                stack=tuple(map(int, stack)),
                by_kernel="by_kernel" in arrays and bool(arrays["by_kernel"][position]),
            )
        return outcomes


@lru_cache(100_000)  # The process that writes MLflow opens the folder again and again.
def _open(path: Path, *_: int) -> StoredBlock | None:
    try:
        arrays, metadata = read_checked(path)
        if not {"sizes", "rows", "roles", "scores"} <= arrays.keys():
            return None
        return StoredBlock(path, arrays["seeds"].tolist(), Provenance.model_validate_json(metadata["provenance"]))
    except (SafetensorError, ValueError, KeyError):
        return None


def write_checked(path: Path, arrays: Mapping[str, np.ndarray], **metadata: str) -> None:
    checksums = {"checksum": _checksum(arrays), "metadata_checksum": checksum_of(sorted(metadata.items()))}
    write_atomically(path, tensor_bytes(arrays, **checksums, **metadata))


def read_checked(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays and the metadata. Raises `ValueError` if the file has a checksum, and that is wrong."""
    with safe_open(path, "np") as file:
        arrays, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    if "checksum" in metadata and metadata["checksum"] != _checksum(arrays):
        raise ValueError("its checksum is wrong")
    others = sorted(each for each in metadata.items() if each[0] not in {"checksum", "metadata_checksum"})
    if metadata.get("metadata_checksum", checksum_of(others)) != checksum_of(others):
        raise ValueError("the checksum of its metadata is wrong")
    return arrays, metadata


def tensor_bytes(arrays: Mapping[str, Any], **metadata: str) -> bytes:
    return save({name: np.asarray(array, order="C") for name, array in arrays.items()}, metadata or None)


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return f"crc32:{checksum:08x}"

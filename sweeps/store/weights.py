"""The weights that a sweep keeps within its disk budget: of costly models, of a GPU's, and of those to export."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from sweeps.store.blocks import read_checked, write_checked
from sweeps.store.records import Configuration
from sweeps.store.state import SweepState
from uqtrain.errors import InputError
from uqtrain.learners import LEARNERS

_HEADER_BYTES = 200  # For each array, at most.


class KeptWeights:
    """Room goes to configurations that can still win, the costly ones before the cheap.

    Among those it goes to the lowest seeds, which commands use first.
    """

    def __init__(self, sweep: SweepState) -> None:
        self._sweep, self._folder = sweep, sweep.folder.path / "weights"

    def has(self, config_id: str, seed: int) -> bool:
        return self._file(config_id, seed).is_file()

    def read(self, config_id: str, seed: int) -> dict[str, np.ndarray]:
        try:
            return read_checked(file := self._file(config_id, seed))[0]
        except (SafetensorError, ValueError) as error:
            raise InputError(f"{file} is damaged. Restore it, or delete it to have that seed trained again.") from error

    def offer(self, config_id: str, by_seed: dict[int, dict[str, np.ndarray]]) -> None:
        if not by_seed:
            return
        coming = {self._file(config_id, seed): arrays for seed, arrays in by_seed.items()}
        sizes = {file: sum(each.nbytes + _HEADER_BYTES for each in arrays.values()) for file, arrays in coming.items()}
        for file in self.trim(sizes) & coming.keys():
            write_checked(file, coming[file])

    def trim(self, coming: dict[Path, int] | None = None) -> set[Path]:
        """Delete what the budget has no room for beside files that are `coming`, and return those that have room."""
        sizes = {file: file.stat().st_size for file in self._folder.glob("*/*.safetensors")} | (coming or {})
        running = {config.id for config in self._sweep.wanted() if not config.stopped}
        cheap = {config.id for config in self._sweep.configurations if self._is_cheap(config)}
        spare = cheap & {config.id for config in self._sweep.configurations if config.stopped}
        room, kept = int(self._sweep.spec.resources.weights_disk), set()

        def claim(file: Path) -> tuple[bool, bool, str, str]:
            owner = file.parent.name
            return owner not in running, owner in cheap, file.name, owner

        for file in sorted(sizes, key=claim):
            if sizes[file] <= room and file.parent.name not in spare:
                room -= sizes[file]
                kept.add(file)
            else:
                file.unlink(missing_ok=True)
        return kept

    def _is_cheap(self, config: Configuration) -> bool:
        """Whether training it again is quick, and gives the same model."""
        on_cpu = all(block.provenance.device == "cpu" for block in self._sweep.blocks(config))
        return on_cpu and not self._sweep.representation(config).image_size and config.params["method"] in LEARNERS

    def _file(self, config_id: str, seed: int) -> Path:
        return self._folder / config_id / f"{seed:04}.safetensors"

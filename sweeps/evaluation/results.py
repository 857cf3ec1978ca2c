"""A sweep's stored predictions, and their metrics, computed when first asked for."""

import copy
import warnings
from functools import cached_property, lru_cache
from itertools import count
from pathlib import Path
from types import MethodType
from typing import Any, Literal, Self

import numpy as np

from sweeps.store.folder import StoredBlock, SweepFolder
from sweeps.store.records import Configuration, Provenance
from uqtrain.data.splits import Role
from uqtrain.errors import InputError, suggest
from uqtrain.metrics import METRICS, Counts, Predictions
from uqtrain.outcome import Outcome

__all__ = ["ALL", "Results", "SplitName", "State"]

SplitName = Literal["validation", "test", "calibration"]
State = Literal["waiting", "finished", "raced_out", "retired", "failed"]

ALL = "all"  # The task of telling all classes apart, as against one class's view of the rest.


class Results:
    """A snapshot of a sweep folder. The driver keeps its own up to date through `add_block`.

    A configuration's figures rest on seeds 0 to n - 1, as far as they are stored without a gap.
    """

    def __init__(self, folder: SweepFolder) -> None:
        self.folder, self.manifest = folder, folder.read_manifest()
        self.spec, self.classes = self.manifest.spec, self.manifest.classes
        self.thresholds = np.array(self.spec.thresholds)
        self.configurations = folder.read_configurations()
        self.damaged: list[Path] = []
        self._blocks: dict[str, list[StoredBlock]] = {}
        for configuration in self.configurations:
            self._blocks[configuration.id], damaged = folder.find_blocks(configuration.id)
            self.damaged += damaged
        self._start_caches()

    def _start_caches(self) -> None:
        # Predictions are large and metrics small, so few of the one and many of the other are kept.
        for name, size in {"_read_outcomes": 2, "_read_predictions": 2, "_compute": 4096}.items():
            setattr(self, name, lru_cache(size)(MethodType(getattr(type(self), name), self)))

    def at_threshold(self, threshold: float) -> Self:
        """The same results, with this as the only threshold."""
        other = copy.copy(self)
        other.thresholds = np.array([threshold])
        other._start_caches()
        return other

    @classmethod
    def open(cls, path: Path) -> Self:
        """For reading, with a warning of any damage."""
        results = cls(SweepFolder(path))
        for file in results.damaged:
            warnings.warn(f"{file} is damaged, and its seeds are left out. `run` trains them again.", stacklevel=3)
        return results

    @cached_property
    def labels(self) -> np.ndarray:
        return np.asarray(self.folder.read_array("labels"))

    @cached_property
    def groups(self) -> np.ndarray:
        return np.asarray(self.folder.read_array("groups"))

    @cached_property
    def role_sizes(self) -> np.ndarray:
        """Rows of each `Role` in a typical seed."""
        return np.array([self.manifest.role_sizes[role.name.lower()] for role in Role])

    @property
    def greatest_entropy(self) -> float:
        return 1 if self.spec.entropy == "normalised" else float(np.log(len(self.classes)))

    @property
    def tasks(self) -> dict[str, int | None]:
        """`ALL`, and each class's view by the class's name, unless there are just two plain classes."""
        views = self.classes if len(self.classes) > 2 or self.spec.task == "one_vs_all" else []
        return {ALL: None} | {name if name != ALL else "all (class)": i for i, name in enumerate(views)}

    def add_block(self, config: Configuration, outcomes: dict[int, Outcome], provenance: Provenance) -> None:
        self._blocks.setdefault(config.id, []).append(self.folder.write_block(config.id, outcomes, provenance))

    def save_configurations(self) -> None:
        self.folder.write_configurations(self.configurations)

    def wanted(self) -> list[Configuration]:
        """The configurations that are in the space as it was last run."""
        return [config for config in self.configurations if not config.retired]

    def blocks(self, config: Configuration) -> list[StoredBlock]:
        return self._blocks.get(config.id, [])

    def provenance_notes(self) -> list[str]:
        """What the user should know of where the blocks were trained."""
        sources = [block.provenance for blocks in self._blocks.values() for block in blocks]
        notes = {
            f"Node {source.node} has {package} {version}, where the driver has {own}."
            for source in sources
            for package, version in source.versions.items()
            if version != (own := self.manifest.versions.get(package, version)) and package != "uqsweep"
        }
        notes |= {
            f"Node {source.node} offered a GPU that torch cannot use, so it trained on the CPU."
            for source in sources
            if source.gpus and source.device == "cpu"
        }
        return sorted(notes)

    def stored_seeds(self, config: Configuration) -> set[int]:
        return {seed for block in self.blocks(config) for seed in block.seeds}

    def seeds(self, config: Configuration) -> int:
        stored = self.stored_seeds(config)
        return min(self.spec.seeds, next(seed for seed in count() if seed not in stored))

    def state(self, config: Configuration) -> State:
        if config.failed:
            return "failed"
        if self.seeds(config) == self.spec.seeds:
            return "finished"
        return "raced_out" if config.stopped else "retired" if config.retired else "waiting"

    def name(self, config: Configuration) -> str:
        """Its label, and the settings in which it differs from its peers."""
        in_a_search = config.label == config.params["method"] and not self.manifest.fixed_comparison
        peers = [other.params for other in self.configurations if in_a_search or other.label == config.label]
        varying = [
            f"{key}={_short(value)}"
            for key, value in config.params.items()
            if value != config.label and any(peer.get(key, value) != value for peer in peers)
        ]
        return " ".join([config.label, *varying])

    def find(self, text: str) -> Configuration:
        """A configuration by its id, its name, or the start of its id."""
        found = [config for config in self.configurations if text in {config.id, self.name(config)}]
        found = found or [c for c in self.configurations if c.label == text or c.id.startswith(text)]
        found = [config for config in found if not config.retired] or found
        if len(found) > 1:
            raise InputError(f"{text!r} fits {len(found)} configurations: {', '.join(c.id for c in found[:12])}.")
        if not found:
            known = [name for config in self.configurations for name in (config.id, config.label)]
            raise InputError(f"There is no configuration {text!r}. {suggest(text, known)}")
        if found[0].failed or not self.seeds(found[0]):
            raise InputError(f"{found[0].id} has no results. {found[0].cause or 'It has not been trained yet.'}")
        return found[0]

    def require_seed(self, config: Configuration, seed: int) -> None:
        if not 0 <= seed < self.seeds(config):
            raise InputError(f"{config.id} has seeds 0 to {self.seeds(config) - 1}, not {seed}.")

    def require_threshold(self, threshold: float) -> None:
        if not 0 <= threshold <= self.greatest_entropy:
            raise InputError(f"The threshold must lie between 0 and {self.greatest_entropy:.3g}, not {threshold:g}.")

    def outcomes(self, config: Configuration) -> list[Outcome]:
        """By seed."""
        return self._read_outcomes(config.id, self.seeds(config))

    def predictions(self, config: Configuration, split: SplitName, task: str = ALL) -> Predictions:
        return self._read_predictions(config.id, self.seeds(config), split, task)

    def loss_curves(self, config: Configuration) -> dict[str, np.ndarray]:
        """Cross-entropy `[seeds, epochs]`, for `training` and `validation`."""
        outcomes = self.outcomes(config)
        return {
            "training": np.stack([outcome.training_loss for outcome in outcomes]),
            "validation": np.stack([outcome.validation_loss for outcome in outcomes]),
        }

    def rows(self, config: Configuration, split: SplitName) -> np.ndarray:
        """`[seeds, rows]`: the data set's row behind each of `predictions`, or 0 where that is padding."""
        return _padded([o.rows[o.roles == Role[split.upper()]] for o in self.outcomes(config)], 0)

    def values(
        self, config: Configuration, metric: str, split: SplitName = "validation", task: str = ALL
    ) -> np.ndarray:
        """`[seeds, thresholds]`."""
        return self._compute(config.id, self.seeds(config), metric, split, task)

    def counts(self, config: Configuration, split: SplitName = "validation", task: str = ALL) -> Counts:
        return Counts(*(self.values(config, cell, split, task) for cell in Counts._fields))

    def _compute(self, config_id: str, seeds: int, metric: str, split: SplitName, task: str) -> np.ndarray:
        if (of_counts := METRICS[metric].of_counts) is not None and metric not in Counts._fields:
            return of_counts(Counts(*(self._compute(config_id, seeds, c, split, task) for c in Counts._fields)))
        return METRICS[metric](self._read_predictions(config_id, seeds, split, task))

    def _read_outcomes(self, config_id: str, seeds: int) -> list[Outcome]:
        by_seed = {seed: o for block in self._blocks[config_id] for seed, o in block.read().items()}
        return [by_seed[seed] for seed in range(seeds)]

    def _read_predictions(self, config_id: str, seeds: int, split: SplitName, task: str) -> Predictions:
        chosen = [(o, o.roles == Role[split.upper()]) for o in self._read_outcomes(config_id, seeds)]
        view = self.tasks[task]
        scores = _padded([o.scores[rows] for o, rows in chosen], 1).astype(np.float64)
        labels = _padded([self.labels[o.rows[rows]] for o, rows in chosen], 0)
        if view is not None:
            own = scores[..., view]
            rest = 1 - own if self.spec.task == "one_vs_all" else np.delete(scores, view, 2).sum(2)
            scores, labels = np.stack([rest, own], 2), (labels == view).astype(np.int64)
        return Predictions(
            probabilities=scores / scores.sum(2, keepdims=True),
            labels=labels,
            weights=_padded([np.ones(rows.sum()) for _, rows in chosen], 0),
            thresholds=self.thresholds,
            positive=self.manifest.positive if view is None else 1,
            unit=self.spec.entropy,
            aleatoric=_padded([o.aleatoric[rows, 0 if view is None else 1 + view] for o, rows in chosen], 0),
        )


def _padded(arrays: list[np.ndarray], filler: float) -> np.ndarray:
    first = arrays[0]
    stacked = np.full((len(arrays), max(map(len, arrays)), *first.shape[1:]), filler, dtype=first.dtype)
    for target, array in zip(stacked, arrays, strict=True):
        target[: len(array)] = array
    return stacked


def _short(value: Any) -> str:
    if isinstance(value, list):
        return "-".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)

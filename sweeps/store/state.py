"""Where each configuration of a sweep stands, and the outcomes that it has stored."""

import warnings
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from sweeps.definition.spec import RuleChanges
from sweeps.store.blocks import StoredBlock
from sweeps.store.folder import SweepFolder
from sweeps.store.records import Configuration, Provenance, SavedRules
from uqtrain.errors import InputError, suggest
from uqtrain.fitting import Outcome
from uqtrain.learner import Representation
from uqtrain.learners import get_learner, settings_of

Status = Literal["waiting", "finished", "raced_out", "retired", "failed"]

MAX_FINAL_FOLDS, _MAX_FINAL_BYTES = 10, 250e6


class SweepState:
    """A snapshot of a sweep's folder. The driver keeps its own up to date through `add_block`."""

    def __init__(self, folder: SweepFolder) -> None:
        self.folder, self.manifest = folder, folder.read_manifest()
        self.spec, self.classes = self.manifest.spec, self.manifest.classes
        self._read(earlier=[])

    def catch_up(self) -> None:
        """Read what the same run has stored since. A configuration that has not changed stays the same object."""
        self._read(earlier=[*self.configurations, *self.variants])

    def _read(self, earlier: list[Configuration]) -> None:
        known = {config.id: config for config in earlier}
        stored = [known[new.id] if known.get(new.id) == new else new for new in self.folder.read_configurations()]
        self.configurations = [config for config in stored if not config.is_variant]
        self.variants = [config for config in stored if config.is_variant]
        self.damaged: list[Path] = []
        self._blocks: dict[str, list[StoredBlock]] = {}
        for configuration in stored:
            self._blocks[configuration.id], damaged = self.folder.find_blocks(configuration.id)
            self.damaged += damaged

    @classmethod
    def open(cls, path: Path) -> Self:
        """For reading, with a warning of any damage."""
        state = cls(SweepFolder(path))
        cure = "The same `import` restores them." if state.manifest.imported else "`run` trains them again."
        for file in state.damaged:
            warnings.warn(f"{file} is damaged, and its seeds are left out. {cure}", stacklevel=3)
        return state

    @cached_property
    def labels(self) -> np.ndarray:
        return self.folder.read_labels(self.manifest)

    @cached_property
    def groups(self) -> np.ndarray:
        return self.folder.read_groups(self.manifest)

    def add_block(self, config: Configuration, outcomes: dict[int, Outcome], provenance: Provenance) -> None:
        self._blocks.setdefault(config.id, []).append(self.folder.write_block(config.id, outcomes, provenance))

    def save_configurations(self) -> None:
        self.folder.write_configurations([*self.configurations, *self.variants])

    def wanted(self) -> list[Configuration]:
        """The configurations that the sweep trains, as it was last run."""
        return [config for config in self.configurations if not config.retired and not config.blend]

    def parts(self, config: Configuration, seed: int) -> list[tuple[Configuration, float]]:
        """What must be trained to have this seed's model, with weights: itself, unless it is a blend."""
        if config.blend is None:
            return [(config, 1.0)]
        by_id = {each.id: each for each in self.configurations}
        weighted = zip(config.blend.parts, config.blend.weights[seed], strict=True)
        return [(by_id[part], weight) for part, weight in weighted if weight]

    def final_seeds(self, config: Configuration) -> int:
        """Return how many of the first folds its final model averages. Any two of them have learnt from every row."""
        folds = min(self.manifest.design.folds, self.seeds(config), MAX_FINAL_FOLDS)
        if self.manifest.imported:
            return folds
        parts = [part.params for part, _ in self.parts(config, 0)]
        size = sum(get_learner(params["method"]).kept_bytes(settings_of(params)) for params in parts)
        return min(folds, max(2, int(_MAX_FINAL_BYTES / size))) if size else folds

    def representation(self, config: Configuration) -> Representation:
        return Representation.of(config.params, self.manifest.encoder.backbone)

    def saved_rules(self) -> RuleChanges | None:
        """None too if the sweep file's own have changed since, as the later word holds."""
        saved = self.folder.read_rules()
        return saved.changes if saved and saved.over == self.spec.rules else None

    def save_rules(self, changes: RuleChanges) -> None:
        self.folder.write_rules(None if changes == RuleChanges() else SavedRules(changes=changes, over=self.spec.rules))

    def trained(self) -> list[Configuration]:
        """The configurations that have figures."""
        return [config for config in self.configurations if not config.failed and self.seeds(config)]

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
        """Its figures rest on seeds 0 to n - 1, as far as they are stored without a gap."""
        stored = self.stored_seeds(config)
        return min(self.spec.seeds, next(seed for seed in count() if seed not in stored))

    def state(self, config: Configuration) -> Status:
        if config.failed:
            return "failed"
        if self.seeds(config) == self.spec.seeds:
            return "finished"
        return "raced_out" if config.stopped else "retired" if config.retired else "waiting"

    def name(self, config: Configuration) -> str:
        """Its label, and the settings in which it differs from its peers."""
        backbones = {other.params.get("backbone") for other in self.configurations} - {None}
        backbone = (
            [f"backbone={config.params['backbone']}"] if len(backbones) > 1 and "backbone" in config.params else []
        )
        if config.baseline or config.blend:
            return " ".join([config.label, *backbone])
        in_a_search = config.label == config.params["method"] and not self.manifest.fixed_comparison
        peers = [
            other.params
            for other in self.configurations
            if other.label == config.label or (in_a_search and not other.baseline and _is_same_kind(config, other))
        ]
        varying = [
            f"{key}={_short(value)}"
            for key, value in config.params.items()
            if value != config.label and any(peer.get(key, value) != value for peer in peers)
        ]
        if config.label == config.params["method"] and not any(each.startswith("backbone=") for each in varying):
            varying = [*backbone, *varying]
        return " ".join([config.label, *varying])

    def find(self, text: str) -> Configuration:
        """A configuration by its id, its name, or the start of its id."""
        found = [config for config in self.configurations if text in {config.id, self.name(config)}]
        found = found or [c for c in self.configurations if c.label == text or c.id.startswith(text)]
        found = found or [c for c in self.configurations if c.blend and text == c.params["method"]]
        found = [config for config in found if not config.retired] or found
        if len(found) > 1:
            raise InputError(f"{text!r} fits {len(found)} configurations: {', '.join(c.id for c in found[:12])}.")
        if not found:
            known = [name for config in self.configurations for name in (config.id, config.label)]
            raise InputError(f"There is no configuration {text!r}. {suggest(text, known)}")
        if found[0].failed or not self.seeds(found[0]):
            raise InputError(f"{found[0].id} has no results. {found[0].cause or 'It has not been trained yet.'}")
        return found[0]


def _is_same_kind(one: Configuration, other: Configuration) -> bool:
    """A setting such as `members` tells networks apart, but not from a forest or a fine-tuned backbone."""
    return all((key in one.params) == (key in other.params) for key in ("epochs", "image_size"))


def _short(value: Any) -> str:
    if isinstance(value, list):
        return "-".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)

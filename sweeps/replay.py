"""Having a stored seed's model again. Unless its weights were kept, that takes training it again."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sweeps.representations import extracted
from sweeps.store.opening import code_digests
from sweeps.store.records import Configuration
from sweeps.store.state import SweepState
from sweeps.store.weights import KeptWeights
from uqtrain import plugins
from uqtrain.data.splits import Role
from uqtrain.encoders import Encoder
from uqtrain.engine.kernel.library import kernel_fault
from uqtrain.errors import InputError
from uqtrain.fitting import fit_seeds
from uqtrain.learner import Fitted, Hardware, Params
from uqtrain.learners import load_fitted, own_paths, settings_of
from uqtrain.outputs import Outputs
from uqtrain.problem import Problem
from uqtrain.uncertainty.guard import Guard

if TYPE_CHECKING:
    from uqtrain.images.pixels import Pixels

SAME_WITHIN = 1e-3

_Applied = tuple[Mapping[int, tuple[Outputs | None, Outputs]], str | None]


@dataclass(frozen=True)
class Replay:
    """Some `wanted` seeds, with all that were trained beside them.

    A stack of another size may round differently, and training can magnify that into another model.

    Attributes:
        is_one_stack: False for a block that records no stacks, which is cut into them as it was before.
        device: What first trained them: `cpu`, or a GPU's name.
        by_kernel: Whether the fused kernel first trained them, and not torch.
        is_kept: Whether the sweep kept the `weights` of its one seed, so that nothing is trained.
    """

    config_id: str
    params: Params
    wanted: tuple[int, ...]
    together: tuple[int, ...]
    is_one_stack: bool
    device: str
    by_kernel: bool = False
    is_kept: bool = False
    weights: dict[str, np.ndarray] | None = None

    def with_weights(self, sweep: SweepState) -> Self:
        """Return it ready to run. Weights are large, so they are read only now."""
        return replace(self, weights=KeptWeights(sweep).read(self.config_id, self.wanted[0])) if self.is_kept else self

    def obstacle(self, device: str) -> str | None:
        """Return a sentence on why this process trains other models than the stored ones, if that is known."""
        if self.device != "cpu":
            return f"It was first trained on {self.device} and now on {device}, and its weights were not kept."
        if self.by_kernel and (fault := kernel_fault()):
            return f"The fused kernel trained it first, and torch had to take its place: {fault}."
        return None

    def run(self, problem: Problem, device: str, threads: int) -> Iterator[tuple[int, Outputs | None, Fitted]]:
        """Yield each seed, its outputs for its held-out rows if it was trained again, and its model.

        A GPU draws other random numbers, so `device` trains only what a GPU first trained.
        """
        if self.weights is not None:
            shape = {"inputs": problem.inputs, "n_classes": problem.task.n_classes, "seed": self.wanted[0]}
            yield self.wanted[0], None, load_fitted(self.params, self.weights, **shape).on(device)
            return
        device = "cpu" if self.device == "cpu" else device
        if device == "cpu" and self.device != "cpu":  # It cannot be repeated here, and a GPU's stack may not fit.
            seeds, stack_size = self.wanted, None
        else:
            seeds, stack_size = self.together, len(self.together) if self.is_one_stack else None
        problem = replace(problem, engine="auto" if self.by_kernel else "torch")
        hardware, left = Hardware(device, threads=threads, stack_size=stack_size), set(self.wanted)
        with closing(fit_seeds(problem, settings_of(self.params), seeds, hardware)) as fits:
            while left:
                seed, outcome, fitted = next(fits)
                if seed in left:
                    left.remove(seed)
                    yield seed, outcome.outputs, fitted


@dataclass(frozen=True)
class RowSets:
    """Raw inputs to predict, in `sets` of equal size. A seed gets all rows, or of each set those that are its `own`."""

    inputs: "np.ndarray | Pixels"
    sets: int = 1
    own: dict[int, np.ndarray] | None = None

    def of(self, seed: int) -> "np.ndarray | Pixels":
        """Return a seed's rows of the first set, then of the second, and so on."""
        if self.own is None:
            return self.inputs
        return self.inputs[np.arange(len(self.inputs)).reshape(self.sets, -1)[:, self.own[seed]].ravel()]


def replays(sweep: SweepState, config: Configuration, seeds: Sequence[int]) -> list[Replay]:
    """Return how to get these seeds' models of a configuration that is no blend."""
    kept = [seed for seed in seeds if KeptWeights(sweep).has(config.id, seed)]
    found = [Replay(config.id, config.params, (seed,), (seed,), True, "cpu", is_kept=True) for seed in kept]
    left = set(seeds) - set(kept)
    for block in sweep.blocks(config):
        outcomes = block.read() if left.intersection(block.seeds) else {}
        for stack in dict.fromkeys(outcome.stack for outcome in outcomes.values()):
            together = stack or tuple(block.seeds)
            if wanted := tuple(sorted(left.intersection(together))):
                device, by_kernel = block.provenance.device, outcomes[wanted[0]].by_kernel
                found.append(Replay(config.id, config.params, wanted, together, bool(stack), device, by_kernel))
                left -= set(wanted)
    if left:
        raise InputError(f"Seed {min(left)} of {config.id} is missing or damaged. Run the sweep again to restore it.")
    return found


def warn_of_difference(name: str, pairs: Iterable[tuple[Outputs, Outputs]], obstacle: str | None) -> float:
    """Return how far models that were trained again are from the stored ones, and warn unless that is rounding."""
    most = max(float(np.abs(again.raw_probabilities - stored.raw_probabilities).max()) for again, stored in pairs)
    if most > SAME_WITHIN:
        differs = f"Trained again, {name} differs from the sweep's by up to {most:.3f} in probability."
        warnings.warn(f"{differs} {obstacle}" if obstacle else differs, stacklevel=3)
    return most


def stored_problem(sweep: SweepState, seeds: Sequence[int], backbone: str = "") -> Problem:
    splits = {seed: sweep.folder.require_split(seed, backbone) for seed in seeds}
    features, views, _ = extracted(sweep, backbone)
    return Problem(
        features=features,
        labels=sweep.labels,
        groups=sweep.groups,
        views=views,
        task=sweep.manifest.task,
        splits=splits,
        epoch_rows=sweep.manifest.epoch_rows,
        oversampling=sweep.spec.data.oversample,
        engine_version=sweep.manifest.engine_version,
    )


def fit_guard(problem: Problem, seed: int | None, encoder: Encoder, false_alarms: float) -> Guard:
    """Return one of a seed's training rows, or for None of all that train in some fold. Test rows have no part."""
    splits = list(problem.splits.values()) if seed is None else [problem.splits[seed]]
    training = np.unique(np.concatenate([split.training_rows(without_temperature_rows=False) for split in splits]))
    held_out = np.setdiff1d(splits[0].rows(Role.VALIDATION, Role.CALIBRATION), training)
    return Guard.fit(problem.features, encoder, training, held_out, groups=problem.groups, false_alarms=false_alarms)


def apply_models(
    hardware: Hardware, problem: Problem, row_sets: RowSets, provided: dict[str, Any], replay: Replay
) -> tuple[str, _Applied]:
    """By seed, the outputs for its own held-out rows and for the new ones; and the replay's obstacle here."""
    plugins.provide(provided)
    by_seed = {
        seed: (again, fitted.predict_features(row_sets.of(seed), problem.splits[seed].preprocessor))
        for seed, again, fitted in replay.run(problem, hardware.device, hardware.threads or 1)
    }
    return replay.config_id, (by_seed, replay.obstacle(hardware.device))


def apply_guard(
    _: Hardware, problem: Problem, row_sets: RowSets, seed: int | None, encoder: Encoder, false_alarms: float
) -> tuple[int, np.ndarray]:
    position = seed or 0  # The final model, for None, is the only one.
    return position, fit_guard(problem, seed, encoder, false_alarms)(np.asarray(row_sets.of(position))).unfamiliar


def own_code(sweep: SweepState, configs: Sequence[Configuration]) -> dict[str, object]:
    """The user's objects that these need, by import path, with a warning of any module that has changed."""
    plugins.look_in(sweep.manifest.modules_folder)
    of_the_sweep = filter(plugins.is_import_path, [sweep.spec.task, sweep.spec.data.encoder or ""])
    paths = sorted({*of_the_sweep, *(path for config in configs for path in own_paths(config.params))})
    objects = {path: plugins.resolve(path) for path in paths}
    for module, digest in code_digests(paths).items():
        if sweep.manifest.code.get(module, digest) != digest:
            warnings.warn(f"The module {module} has changed since the sweep ran.", stacklevel=3)
    return objects

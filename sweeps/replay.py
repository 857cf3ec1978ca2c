"""Having a stored seed's model again. Unless its weights were kept, that takes training it again."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sweeps.forms import extracted
from sweeps.store.opening import code_digests
from sweeps.store.records import Configuration
from sweeps.store.state import SweepState
from uqtrain import plugins
from uqtrain.data.splits import Role
from uqtrain.engine.kernel.library import kernel_fault
from uqtrain.errors import InputError
from uqtrain.fitting import Outcome, fit_seeds
from uqtrain.guard import Guard
from uqtrain.learner import Fitted, Hardware, Params
from uqtrain.learners import get_learner, own_paths, settings_of
from uqtrain.problem import Problem

if TYPE_CHECKING:
    from uqtrain.images.pixels import Pixels

__all__ = ["SAME_WITHIN", "Replay", "RowSets", "fit_guard", "load_kept", "own_code", "replays", "stored_problem"]

SAME_WITHIN = 1e-3


@dataclass(frozen=True)
class Replay:
    """Some `wanted` seeds, with all that were trained beside them.

    A stack of another size may round differently, and training can magnify that into another model.

    Attributes:
        is_one_stack: False for a block that records no stacks, which is cut into them as it was before.
        device: What first trained them: `cpu`, or a GPU's name.
        by_kernel: Whether the fused kernel first trained them, and not torch.
    """

    config_id: str
    params: Params
    wanted: tuple[int, ...]
    together: tuple[int, ...]
    is_one_stack: bool
    device: str
    by_kernel: bool = False

    def obstacle(self) -> str | None:
        """A sentence on why this process trains other models than the stored ones, if the kernel is the cause."""
        if self.by_kernel and (fault := kernel_fault()):
            return f"The fused kernel trained it first, and torch had to take its place: {fault}."
        return None

    def run(self, problem: Problem, device: str, threads: int) -> Iterator[tuple[int, Outcome, Fitted]]:
        """A GPU draws other random numbers, so `device` is only used if one first trained them."""
        device = "cpu" if self.device == "cpu" else device
        if device == "cpu" and self.device != "cpu":  # It cannot be repeated here, and a GPU's stack may not fit.
            seeds, stack_size = self.wanted, None
        else:
            seeds, stack_size = self.together, len(self.together) if self.is_one_stack else None
        problem = replace(problem, engine="auto" if self.by_kernel else "torch")
        hardware, left = Hardware(device, threads=threads, stack_size=stack_size), set(self.wanted)
        with closing(fit_seeds(problem, settings_of(self.params), seeds, hardware)) as fits:
            while left:
                if (fit := next(fits))[0] in left:
                    left.remove(fit[0])
                    yield fit


@dataclass(frozen=True)
class RowSets:
    """Raw inputs to predict, in `sets` of equal size. A seed gets all rows, or of each set those that are its `own`."""

    inputs: "np.ndarray | Pixels"
    sets: int = 1
    own: dict[int, np.ndarray] | None = None

    def of(self, seed: int) -> "np.ndarray | Pixels":
        """Set after set."""
        if self.own is None:
            return self.inputs
        return self.inputs[np.arange(len(self.inputs)).reshape(self.sets, -1)[:, self.own[seed]].ravel()]


def replays(sweep: SweepState, config: Configuration, seeds: Sequence[int]) -> list[Replay]:
    """What must be trained for these seeds of a configuration that is no blend."""
    found, left = [], set(seeds)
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


def load_kept(params: Params, arrays: dict[str, np.ndarray], problem: Problem, seed: int) -> Fitted:
    shape = {"inputs": problem.inputs, "classes": problem.target.classes, "seed": seed}
    return get_learner(params["method"]).load(arrays, settings_of(params), **shape)


def stored_problem(sweep: SweepState, seeds: Sequence[int], backbone: str = "") -> Problem:
    folds = {}
    for seed in seeds:
        if (fold := sweep.folder.of_backbone(backbone).read_fold(seed)) is None:
            raise InputError(f"The split of seed {seed} is missing or damaged. Run the sweep again to restore it.")
        folds[seed] = fold
    features, views, _ = extracted(sweep, backbone)
    return Problem(
        features=features,
        labels=sweep.labels,
        groups=sweep.groups,
        views=views,
        target=sweep.manifest.target,
        folds=folds,
        epoch_rows=sweep.manifest.epoch_rows,
        oversampling=sweep.spec.data.oversample,
        engine_version=sweep.manifest.engine_version,
    )


def fit_guard(problem: Problem, seed: int, encoding: dict[str, object], false_alarms: float) -> Guard:
    """On the seed's training rows, with its threshold from held-out rows that are not for testing."""
    fold = problem.folds[seed]
    training = fold.training_rows(without_temperature_rows=False)
    held_out = fold.rows(Role.VALIDATION, Role.CALIBRATION)
    return Guard.fit(problem.features, encoding, training, held_out, groups=problem.groups, false_alarms=false_alarms)


def own_code(sweep: SweepState, configs: Sequence[Configuration]) -> dict[str, object]:
    """The user's objects that these need, by import path, with a warning of any module that has changed."""
    plugins.look_in(sweep.manifest.modules_folder)
    paths = sorted({path for config in configs for path in own_paths(config.params)})
    objects = {path: plugins.resolve(path) for path in paths}
    for module, digest in code_digests(paths).items():
        if sweep.manifest.code.get(module, digest) != digest:
            warnings.warn(f"The module {module} has changed since the sweep ran.", stacklevel=3)
    return objects

"""Applying many seeds' models and guards to new rows: over Ray, unless starting it would take longer."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from sweeps.evaluation.results import Results
from sweeps.replay import RowSets, apply_guard, apply_models, own_code, replays, stored_problem, warn_of_difference
from sweeps.representations import encoder_of, guard_backbone, with_pixels
from sweeps.scheduling.preparation import extracting
from sweeps.scheduling.session import Session
from sweeps.store.records import Configuration
from uqtrain.learner import Hardware, Representation
from uqtrain.outputs import Outputs

_PREDICTIONS_WORTH_RAY = 2_000_000  # Models times rows.


@dataclass(frozen=True)
class Applied:
    """For each seed in turn, of the rows that `RowSets.of` gives it. Without a guard, no row is unfamiliar."""

    outputs: dict[str, list[Outputs]]  # By configuration.
    unfamiliar: list[np.ndarray]


class _Here(ExitStack):
    """What stands in for `Tasks` in this process."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: deque[tuple[Callable[..., Any], tuple[Any, ...]]] = deque()

    def __len__(self) -> int:
        return len(self._calls)

    def share(self, value: Any) -> Any:
        return value

    share_problem = share_rows = share

    def submit(self, function: Callable[..., Any], *arguments: Any, gains_by_gpu: bool = False) -> None:
        self._calls.append((function, arguments))

    def take(self) -> Any:
        function, arguments = self._calls.popleft()
        return function(Hardware(), *arguments)


def trained_parts(results: Results, configs: Sequence[Configuration], seeds: int) -> list[Configuration]:
    parts = (part for config in configs for seed in range(seeds) for part, _ in results.parts(config, seed))
    return list({part.id: part for part in parts}.values())


def apply(
    session: Session,
    results: Results,
    configs: Sequence[Configuration],
    seeds: int,
    rows_in: Callable[[Representation], RowSets],
    images: Path | None = None,
    *,
    as_final: bool = False,
) -> Applied:
    """The first `seeds` seeds of each are loaded or trained again, once even if several blends hold them.

    The guard is the one that the first configuration would be exported with. `images` is where the sweep's own now lie.
    With `as_final`, the seeds are the folds of a final model, which is the one model and the one guard that come back.
    """
    parts = trained_parts(results, configs, seeds)
    wanted = {(part.id, seed) for config in configs for seed in range(seeds) for part, _ in results.parts(config, seed)}
    needed = [
        (results.representation(part), replay)
        for part in sorted(parts, key=lambda part: -part.cost)
        for replay in replays(results, part, [seed for seed in range(seeds) if (part.id, seed) in wanted])
    ]
    all_seeds = sorted({*range(seeds), *(seed for _, replay in needed for seed in replay.together)})
    provided, guard = own_code(results, parts), results.spec.guard
    guarded = Representation(guard_backbone(results, configs[0]))
    rows = {each: rows_in(each) for each in sorted({guarded, *map(results.representation, parts)})}
    is_quick = all(replay.is_kept and not each.image_size for each, replay in needed)
    is_quick &= len(needed) * len(rows[guarded].of(0)) <= _PREDICTIONS_WORTH_RAY
    tasks = _Here() if is_quick and not session.has_address else session.tasks()
    shared_rows = {each: tasks.share_rows(own) for each, own in rows.items()}

    @cache
    def shared_problem(representation: Representation) -> Any:
        problem = stored_problem(results, all_seeds, representation.backbone)
        return tasks.share_problem(with_pixels(problem, results, representation, images, **extracting(session)))

    # Kept weights need none of the sweep's own images. All is prepared first, since that may itself take workers.
    problems = [shared_problem(Representation(each.backbone) if replay.is_kept else each) for each, replay in needed]
    found: dict[str, dict[int, tuple[Outputs | None, Outputs]]] = {part.id: {} for part in parts}
    obstacles: dict[str, str | None] = {}
    unfamiliar = [np.zeros(len(rows[guarded].of(seed)), bool) for seed in range(1 if as_final else seeds)]
    with tasks:
        for (representation, replay), problem in zip(needed, problems, strict=True):
            gains = bool(representation.image_size) if replay.is_kept else replay.device != "cpu"
            ready = tasks.share(replay.with_weights(results))
            tasks.submit(apply_models, problem, shared_rows[representation], provided, ready, gains_by_gpu=gains)
        if guard:
            shared, encoder = (shared_problem(guarded), shared_rows[guarded]), encoder_of(results, guarded.backbone)
            for seed in [None] if as_final else range(seeds):
                tasks.submit(apply_guard, *shared, seed, encoder, guard.false_alarms)
        total = len(tasks)
        step = "Tasks that apply the seeds' models"
        while tasks:
            session.display.counted(step, total - len(tasks), total)
            key, value = tasks.take()
            if key in found:
                by_seed, obstacle = value
                found[key] |= by_seed
                obstacles[key] = obstacles.get(key) or obstacle
            else:
                unfamiliar[key] = value
    for part in parts:
        stored = results.of(part)
        if pairs := [
            (own, stored.outcome(seed).outputs) for seed, (own, _) in found[part.id].items() if own is not None
        ]:
            warn_of_difference(results.name(part), pairs, obstacles[part.id])

    def outputs(config: Configuration, seed: int) -> Outputs:
        each, weights = zip(*((found[part.id][seed][1], w) for part, w in results.parts(config, seed)), strict=True)
        return Outputs.mean(each, weights)

    by_config = {config.id: [outputs(config, seed) for seed in range(seeds)] for config in configs}
    if as_final:
        by_config = {key: [Outputs.over_folds(folds)] for key, folds in by_config.items()}
    return Applied(by_config, unfamiliar)

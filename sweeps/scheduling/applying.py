"""Applying many seeds' models and guards to new rows, over Ray."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sweeps.evaluation.results import Results
from sweeps.replay import SAME_WITHIN, RowSets, own_code, replays, stored_problem
from sweeps.scheduling.session import Session
from sweeps.scheduling.tasks import running_tasks, take_result
from sweeps.store.records import Configuration
from uqtrain.blends import blended
from uqtrain.outputs import Outputs

__all__ = ["Applied", "apply", "trained_parts"]


@dataclass(frozen=True)
class Applied:
    """For each seed in turn, of the rows that `RowSets.of` gives it. Without a guard, no row is unfamiliar."""

    outputs: dict[str, list[Outputs]]  # By configuration.
    unfamiliar: list[np.ndarray]


def trained_parts(results: Results, configs: Sequence[Configuration], seeds: int) -> list[Configuration]:
    parts = (part for config in configs for seed in range(seeds) for part, _ in results.parts(config, seed))
    return list({part.id: part for part in parts}.values())


def apply(session: Session, results: Results, configs: Sequence[Configuration], seeds: int, rows: RowSets) -> Applied:
    """The first `seeds` seeds of each are trained again, once even if several blends hold them."""
    parts = trained_parts(results, configs, seeds)
    wanted = {(part.id, seed) for config in configs for seed in range(seeds) for part, _ in results.parts(config, seed)}
    needed = [
        replay
        for part in sorted(parts, key=lambda part: -part.cost)
        for replay in replays(results, part, [seed for seed in range(seeds) if (part.id, seed) in wanted])
    ]
    problem = stored_problem(results, sorted({seed for replay in needed for seed in replay.together}))
    provided, guard, capacity = own_code(results, parts), results.spec.guard, session.capacity
    import ray

    from sweeps.scheduling.worker import apply_guard, apply_models

    shared, request = (ray.put(problem), ray.put(rows)), capacity.request
    on_cpu: dict[str, Any] = {"num_cpus": request.cpus, "memory": request.memory}
    models: Any = ray.remote(max_calls=0)(apply_models)
    guards: Any = ray.remote(**on_cpu)(apply_guard)
    found: dict[str, dict[int, tuple[Outputs, Outputs]]] = {part.id: {} for part in parts}
    obstacles: dict[str, str | None] = {}
    unfamiliar = [np.zeros(len(rows.of(seed)), bool) for seed in range(seeds)]
    with running_tasks() as running:
        for replay in needed:
            sized = models.options(**on_cpu, num_gpus=0 if replay.device == "cpu" else request.gpus)
            running.append(sized.remote(*shared, provided, replay, request))
        if guard:
            encoding = results.manifest.encoding
            running += [guards.remote(*shared, seed, encoding, guard.false_alarms) for seed in range(seeds)]
        total = len(running)
        while running:
            capacity.want(len(running))
            session.display.counted("Training the seeds again", total - len(running), total)
            key, value = take_result(session, running)
            if key in found:
                by_seed, obstacle = value
                found[key] |= by_seed
                obstacles[key] = obstacles.get(key) or obstacle
            else:
                unfamiliar[key] = value
    for part in parts:
        again = {seed: own for seed, (own, _) in found[part.id].items()}
        _warn_of_differences(results, part, again, obstacles.get(part.id))

    def outputs(config: Configuration, seed: int) -> Outputs:
        each, weights = zip(*((found[part.id][seed][1], w) for part, w in results.parts(config, seed)), strict=True)
        return blended(each, weights) if config.blend else each[0]

    return Applied({config.id: [outputs(config, seed) for seed in range(seeds)] for config in configs}, unfamiliar)


def _warn_of_differences(
    results: Results, config: Configuration, again: dict[int, Outputs], obstacle: str | None
) -> None:
    stored = results.of(config).outcomes()
    most = max(
        np.abs(own.raw_probabilities - stored[seed].outputs.raw_probabilities).max() for seed, own in again.items()
    )
    if most > SAME_WITHIN:
        differs = f"Trained again, {results.name(config)} differs from the sweep's by up to {most:.3f} in probability."
        warnings.warn(f"{differs} {obstacle}" if obstacle else differs, stacklevel=2)

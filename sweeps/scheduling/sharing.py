"""Putting data in Ray's object store, from which it reaches each node once, and only nodes that need it."""

from dataclasses import replace
from typing import Any

import numpy as np
import ray

from sweeps.replay import RowSets
from uqtrain.problem import Problem

__all__ = ["share_problem", "share_rows"]


class _StoredShards:
    """A node's workers map one copy of each. What exceeds its store's memory, Ray backs with files on its disk."""

    def __init__(self, shards: Any) -> None:
        self._references = [ray.put(np.asarray(shards[position])) for position in range(len(shards))]
        self._held: dict[int, np.ndarray] = {}  # Or Ray might drop a shard, and fetch it again for the next batch.

    def __getitem__(self, position: int) -> np.ndarray:
        if position not in self._held:
            self._held[position] = ray.get(self._references[position])
        return self._held[position]


def share_problem(problem: Problem) -> ray.ObjectRef:
    if (fine_tuning := problem.fine_tuning) is not None:
        pixels = replace(fine_tuning.pixels, shards=_StoredShards(fine_tuning.pixels.shards))
        problem = replace(problem, fine_tuning=fine_tuning._replace(pixels=pixels))
    return ray.put(problem)


def share_rows(rows: RowSets) -> ray.ObjectRef:
    if not isinstance(rows.inputs, np.ndarray):
        rows = replace(rows, inputs=replace(rows.inputs, shards=_StoredShards(rows.inputs.shards)))
    return ray.put(rows)

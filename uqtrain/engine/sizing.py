"""How many seeds to put in one stack."""

import math
from itertools import pairwise

import torch

from uqtrain.cost import batch_rows, layer_widths
from uqtrain.data.problem import Problem
from uqtrain.engine.training import CURVE_ROWS
from uqtrain.methods import get_method
from uqtrain.settings import Settings

__all__ = ["seeds_per_stack"]

HOST_BUDGETS = {"cpu": 512 << 20, "cuda": 1 << 30}  # The host's bytes for a stack, by the device that trains it.
HOST_MEMORY_SHARE = 0.4  # Of what a trial was given. The rest is for torch itself.
CPU_STEP_BUDGET = 80 << 20  # The interpreter's share of a step this large is already slight.
GPU_MEMORY_SHARE = 0.6


def seeds_per_stack(
    problem: Problem,
    settings: Settings,
    device: torch.device,
    *,
    device_share: float = 1.0,
    host_memory: int | None = None,
) -> int:
    """The most seeds that fit both the host's memory and the device's, or `device_share` of that."""
    if get_method(settings.method).module is not None:
        return 1
    networks = problem.tasks * settings.heeded("members")
    widths = layer_widths(problem, settings)
    weights = sum(below * above for below, above in pairwise(widths))
    copies = 12 if "initial_sigma" in settings.params() else 4  # With gradients, Adam's moments and noise.
    step = 4 * networks * (copies * weights + 2 * sum(widths) * batch_rows(problem, settings))
    rows = problem.epoch_rows[settings.calibration]
    data = rows * (8 * problem.inputs + 40 * networks) + 4 * problem.tasks * sum(widths) * CURVE_ROWS
    if device.type == "cpu":
        budget = min(HOST_BUDGETS["cpu"], HOST_MEMORY_SHARE * (host_memory or math.inf))
        return max(1, int(min(budget / (2 * step + data), CPU_STEP_BUDGET / step)))
    # Every seed's rows are preprocessed, joined and shuffled on the host before they go to the device.
    on_host = max(rows * (8 * problem.inputs + 16 + 8 * networks), 8 * problem.inputs * CURVE_ROWS)
    budget = HOST_MEMORY_SHARE * host_memory if host_memory else HOST_BUDGETS["cuda"]
    return max(1, int(min(budget / on_host, _device_budget(device, device_share) / (2 * step + data))))


def _device_budget(device: torch.device, share: float) -> float:
    if device.type != "cuda":
        return math.inf
    free, total = torch.cuda.mem_get_info(device)
    return GPU_MEMORY_SHARE * min(free + torch.cuda.memory_reserved(device), total * share)

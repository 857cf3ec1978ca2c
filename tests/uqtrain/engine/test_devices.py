"""What can be shown of the GPU path without a GPU, on torch's `meta` device, whose tensors have no values.

It shows where tensors are and when the host waits for them. `benchmarks.cuda` checks the numbers, on a real card.
"""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.support import problem_of
from uqtrain.data.builtin import load_builtin
from uqtrain.data.dataset import Dataset
from uqtrain.engine import predictor, streams
from uqtrain.engine.stack import seeds_per_stack
from uqtrain.fitting import fit_seeds
from uqtrain.learner import Hardware
from uqtrain.methods import METHODS
from uqtrain.settings import UA_TERMS, Settings
from uqtrain.targets import TARGETS

CANCER = problem_of(load_builtin("breast_cancer"), range(2))
SMALL = Settings(hidden=(8, 4), members=2, passes=3, epochs=1, batch_size="full")


class Accelerator(TorchDispatchMode):
    """Refuses, as CUDA does, to mix devices in one operation, and counts the copies back to the host."""

    def __init__(self):
        super().__init__()
        self.waits = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device.type for tensor in tensors if tensor.is_meta or tensor.ndim}
        assert len(devices) <= 1, f"{operation} mixes devices"
        if devices == {"meta"} and (kwargs or {}).get("device") == torch.device("cpu"):
            self.waits += 1
            return torch.ones(args[0].shape, dtype=args[0].dtype)
        return operation(*args, **kwargs or {})


@pytest.fixture(autouse=True)
def meta_as_cuda(monkeypatch):
    class HostGenerator(torch.Generator):  # `meta` has none of its own.
        def __new__(cls, _device):
            return super().__new__(cls)

    monkeypatch.setattr(torch, "Generator", HostGenerator)
    for by_device in (streams._BYTES_AHEAD, predictor._VALUES_AT_ONCE):
        monkeypatch.setitem(by_device, "meta", by_device["cuda"])


def waits_for_the_device(problem, settings, seeds=(0, 1)):
    with Accelerator() as accelerator:
        for _, outcome, model in fit_seeds(problem, settings, list(seeds), Hardware("meta")):
            assert outcome.outputs.raw_probabilities.shape == (len(outcome.rows), 2)
            assert all(tensor.is_meta for tensor in model.predictor.networks.tensors.values())
    return accelerator.waits


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("task", ["multiclass", "one_vs_all"])
def test_every_method_keeps_its_tensors_on_the_device(method, task):
    # The two loss curves of the stack, then each seed's scores and entropies.
    assert (
        waits_for_the_device(replace(CANCER, target=TARGETS[task](2)), replace(SMALL, method=method, hidden_jitter=0.2))
        == 6
    )


@pytest.mark.parametrize("term", UA_TERMS)
def test_more_steps_never_wait_for_the_device(term):
    short = replace(SMALL, method="emc_dropout", beta=0.1, ua_term=term)
    assert waits_for_the_device(CANCER, replace(short, epochs=2, batch_size=256)) == waits_for_the_device(CANCER, short)


def test_a_users_own_module_is_moved_to_the_device():
    assert waits_for_the_device(CANCER, replace(SMALL, method="examples.own_code:residual_mc_dropout"), [0]) == 4


def test_a_stack_for_a_device_fits_the_hosts_memory():
    rng, given = np.random.default_rng(0), 100 << 20
    problem = problem_of(Dataset.from_arrays(rng.normal(size=(4000, 200)), np.arange(4000) % 2), range(30))
    seeds = seeds_per_stack(problem, SMALL, Hardware("meta", host_memory=given))
    assert 1 < seeds < 30
    waits_for_the_device(problem, SMALL, [0])  # So that no import is counted.
    tracemalloc.start()  # It sees NumPy's arrays, which is what the host holds.
    waits_for_the_device(problem, SMALL, range(seeds))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.25 * given < peak < 0.5 * given

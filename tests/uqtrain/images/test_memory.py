"""Freed memory is kept only while a network needs it, and keeping it changes no bit."""

import gc
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch

from tests.uqtrain.images.samples import tiny_backbone
from uqtrain.images.backbones import factory_of
from uqtrain.images.backbones.weights import as_arrays
from uqtrain.images.memory import reusing_memory
from uqtrain.images.network import Network

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told to keep memory")

TENSOR_BYTES, TENSORS = 40 << 20, 4


@pytest.fixture(autouse=True)
def without_earlier_networks(monkeypatch):
    gc.collect()
    monkeypatch.setattr("uqtrain.images.memory._open_blocks", [])


def resident():
    return psutil.Process().memory_info().rss


def is_freed_memory_kept():
    tensors = [torch.ones(TENSOR_BYTES, dtype=torch.uint8) for _ in range(TENSORS)]
    before = resident()
    tensors.clear()
    return before - resident() < TENSOR_BYTES / 2


def test_memory_is_kept_until_the_last_block_ends_even_by_an_error():
    with pytest.raises(RuntimeError, match="allocate"), reusing_memory():
        with reusing_memory():
            pass
        assert is_freed_memory_kept()
        held = resident()
        torch.empty(1 << 60, dtype=torch.uint8)
    assert held - resident() > (TENSORS - 1) * TENSOR_BYTES


def test_a_threads_memory_is_kept_too():
    with reusing_memory(), ThreadPoolExecutor(1) as thread:
        assert thread.submit(is_freed_memory_kept).result()


def test_a_network_keeps_memory_between_its_batches_and_no_longer():
    network = Network(tiny_backbone(), as_arrays(tiny_backbone().module), "cpu")
    assert is_freed_memory_kept()
    held = resident()
    del network
    assert held - resident() > (TENSORS - 1) * TENSOR_BYTES


def test_features_have_the_bits_of_the_plain_module():
    """A sweep's folder is extended only with features that have the same bits."""
    backbone = factory_of("timm:densenet121")()
    inputs = np.random.default_rng(0).normal(size=(32, 3, 32, 32)).astype(np.float32)
    with torch.inference_mode():
        expected = backbone.module.eval()(torch.tensor(inputs).to(memory_format=torch.channels_last))
    np.testing.assert_array_equal(Network(backbone, as_arrays(backbone.module), "cpu")(inputs), expected)

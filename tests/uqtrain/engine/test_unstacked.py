"""Dropout in a user's own module, however it is written."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.uqtrain.test_learner_contract import PROBLEM, small
from uqtrain import Method
from uqtrain.errors import InputError
from uqtrain.fitting import train_block


class Layer(nn.Module):
    def __init__(self, features, classes, dropout):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(features, 16), nn.BatchNorm1d(16))
        self.dropout, self.last = nn.Dropout(dropout), nn.Linear(16, classes)

    def forward(self, x):
        return self.last(self.drop(self.first(x).relu()))

    def drop(self, x):
        return self.dropout(x)


class Function(Layer):
    def drop(self, x):
        return functional.dropout(x, self.dropout.p, self.training)


class OnlyInTraining(Layer):
    def drop(self, x):
        return self.dropout(x) if self.training else x


class OwnNoise(Layer):
    def drop(self, x):
        return x + self.dropout.p * torch.randn(x.shape[1])


layer, function, only_in_training, own_noise = (
    Method(module=module, settings=["dropout", "passes"]) for module in (Layer, Function, OnlyInTraining, OwnNoise)
)
without_passes = Method(module=Function, settings=["dropout"])


def probabilities(name, dropout=0.3):
    return train_block(PROBLEM, small(f"{__name__}:{name}", dropout=dropout, epochs=2), [7])[7].outputs.probabilities


def test_the_function_predicts_as_the_layer_does():
    sampled = probabilities("function")
    np.testing.assert_array_equal(sampled, probabilities("layer"))
    assert not np.allclose(sampled, probabilities("without_passes"), atol=1e-3)


def test_passes_that_are_all_alike_are_refused():
    with pytest.raises(InputError, match=r"only_in_training has `passes`.*all alike"):
        probabilities("only_in_training")


def test_noise_of_another_kind_or_a_rate_of_zero_is_accepted():
    np.testing.assert_allclose(probabilities("only_in_training", 0), probabilities("without_passes", 0), atol=1e-6)
    assert not np.allclose(probabilities("own_noise"), probabilities("own_noise", 0), atol=1e-3)

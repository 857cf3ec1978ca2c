"""One seed's trained model: from preprocessed rows to probabilities and their expected entropy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from uqtrain.engine.network import SampledNetworks
from uqtrain.engine.streams import Streams
from uqtrain.engine.unstacked import SampledModules, UnstackedNetworks, global_seed
from uqtrain.outputs import Outputs
from uqtrain.problem import EvaluationSet
from uqtrain.settings import Settings
from uqtrain.targets import Target

__all__ = ["Predictor", "load_predictor"]

_VALUES_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 26}
_TEMPERATURE_BOUNDS = (0.05, 20.0)
_TEMPERATURE_ROWS = 4096
_TINY = 1e-37


@dataclass(frozen=True)
class Predictor:
    """Networks whose noise is drawn, and their temperature.

    Attributes:
        temperature: `[heads]`, which divides the logits. More than one head means one-vs-all.
    """

    networks: SampledNetworks | SampledModules
    temperature: Tensor

    @torch.no_grad()
    def predict(self, inputs: np.ndarray) -> Outputs:
        parts = [self._summarise(logits) for logits in self._logits(inputs)]
        means, aleatoric = (torch.cat(part, 1).T.contiguous().cpu().numpy() for part in zip(*parts, strict=True))
        return Outputs(means, aleatoric)

    @torch.no_grad()
    def with_temperature(self, rows: EvaluationSet, target: Target) -> Self:
        """With the temperature of each head that gives these rows the greatest likelihood."""
        rows = rows.thinned(_TEMPERATURE_ROWS)
        logits = torch.cat(list(self._logits(rows.inputs)), 3)
        labels = torch.as_tensor(rows.labels, device=logits.device)
        fitted = [_fit_temperature(own, target.head_labels(labels, head)) for head, own in enumerate(logits)]
        return replace(self, temperature=self.temperature.new_tensor(fitted))

    def _logits(self, features: np.ndarray) -> Iterator[Tensor]:
        """`[heads, draws, outputs, rows]`, a cache's worth of rows at a time."""
        device = self.temperature.device
        at_once = max(64, _VALUES_AT_ONCE[device.type] // self.networks.values_per_row // 16 * 16)
        for rows in torch.from_numpy(features).to(device).split(at_once):
            logits = self.networks(rows.T)
            yield logits.reshape(len(self.temperature), -1, *logits.shape[2:])

    def _summarise(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = (logits / self.temperature.view(-1, 1, 1, 1)).softmax(2)
        one_vs_all = len(probabilities) > 1
        draws = probabilities[:, :, 1].transpose(0, 1).clamp(min=_TINY) if one_vs_all else probabilities[0]
        # Weighting each draw by its total makes the draws average to the normalised mean, which
        # keeps the epistemic remainder from going negative. For one softmax the totals are 1.
        totals = draws.sum(1, keepdim=True)
        whole = (_entropy(draws / totals) * totals).sum((0, 1)) / totals.sum((0, 1))
        by_class = (_entropy(draws) + _entropy(1 - draws)).mean(0)
        return draws.mean(0), torch.cat([whole[None], by_class])


def load_predictor(
    arrays: dict[str, np.ndarray], settings: Settings, inputs: int, classes: int, seed: int
) -> Predictor:
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    temperature = tensors.pop("temperature")
    if "0.weight" in tensors:
        return Predictor(SampledNetworks(tensors), temperature)
    streams = Streams([seed], len(temperature) * settings.effective("members"))
    with global_seed(seed, streams.device):
        networks = UnstackedNetworks(inputs, 2 if len(temperature) > 1 else classes, settings, streams)
    networks.load_state_dict(tensors)
    return Predictor(networks.sample(0), temperature)


def _entropy(probabilities: Tensor) -> Tensor:
    """`torch.special.entr`, which is not vectorised on the CPU."""
    return probabilities.clamp(min=_TINY).log_().mul_(probabilities).neg_()


def _fit_temperature(logits: Tensor, targets: Tensor) -> float:
    from scipy.optimize import minimize_scalar

    _, classes, rows = logits.shape
    # Platt's smoothing: with no error among the rows, the likelihood alone would drive the temperature to 0.
    smoothing = 1 / (rows + 2)
    wanted = torch.nn.functional.one_hot(targets, classes).T * (1 - smoothing * classes / (classes - 1))
    wanted, logits = (wanted + smoothing / (classes - 1)).double(), logits.double()

    def loss(log_temperature: float) -> float:
        mean = (logits / math.exp(log_temperature)).softmax(1).mean(0)
        return -float((wanted * mean.clamp(min=1e-300).log()).sum())

    return math.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURE_BOUNDS), options={"xatol": 1e-6}).x)

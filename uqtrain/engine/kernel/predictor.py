"""One seed's model as the kernel trained it. Its arrays are those that uqtrain/engine/predictor.py opens."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from uqtrain.engine.kernel.library import CDraws, library
from uqtrain.engine.kernel.network import Network, padded
from uqtrain.engine.recipe import TEMPERATURE_ROWS, fit_temperatures
from uqtrain.methods import get_method
from uqtrain.outputs import Outputs
from uqtrain.problem import EvaluationSet
from uqtrain.settings import Settings
from uqtrain.targets import Target

__all__ = ["KernelPredictor"]

_LOGITS_AT_ONCE, _TILE = 1 << 19, 64


@dataclass(frozen=True)
class KernelPredictor:
    """Networks whose masks are drawn, and their temperature.

    Attributes:
        kept: For each network, bool `[passes, hidden units of all layers]`. None if it predicts without dropout.
        temperature: `[heads]`, which divides the logits. More than one head means one-vs-all.
        has_findings: Whether each output is a finding. It is then taken for a binary head of its own.
    """

    networks: list[Network]
    kept: list[np.ndarray] | None
    temperature: np.ndarray
    has_findings: bool

    @classmethod
    def of(cls, networks: list[Network], target: Target, settings: Settings, generator: np.random.Generator) -> Self:
        kept, level = None, networks[0].dropout_level
        if level and settings.hidden and "passes" in get_method(settings.method).settings:
            shapes = [(settings.passes, network.widths[1:-1].sum()) for network in networks]
            kept = [generator.integers(256, size=shape, dtype=np.uint8) >= level for shape in shapes]
        return cls(networks, kept, np.ones(target.separately.heads, np.float32), target.labels_a_row > 1)

    def predict(self, inputs: np.ndarray) -> Outputs:
        parts = [self._summarise(logits) for logits in self._logits(inputs)]
        means, aleatoric = (np.concatenate(part)[: len(inputs)] for part in zip(*parts, strict=True))
        return Outputs(means, aleatoric)

    def with_temperature(self, rows: EvaluationSet, target: Target) -> Self:
        """With the temperature of each head that gives these rows the greatest likelihood."""
        rows = rows.thinned(TEMPERATURE_ROWS)
        logits = np.concatenate(list(self._logits(rows.inputs)), 3)[..., : len(rows)]
        return replace(self, temperature=np.array(fit_temperatures(logits, rows, target), np.float32))

    def arrays(self) -> dict[str, np.ndarray]:
        """Each pass's mask is folded into its weights, and narrower members are padded with zeros."""
        widths, arrays = np.max([network.widths for network in self.networks], 0), {"temperature": self.temperature}
        for depth in range(len(widths) - 1):
            shape = (len(self.networks), self._passes if depth else 1, widths[depth + 1])
            weights, biases = np.zeros((*shape, widths[depth]), np.float32), np.zeros((*shape, 1), np.float32)
            for position, network in enumerate(self.networks):
                weight, bias = network.layers[depth]
                if self.kept and depth:
                    kept = np.split(self.kept[position], network.widths[1:-1].cumsum(), 1)[depth - 1]
                    weight = weight * kept[:, None] * (256 / (256 - network.dropout_level))
                weights[position, :, : len(bias), : weight.shape[-1]] = weight
                biases[position, :, : len(bias), 0] = bias
            arrays |= {f"{depth}.weight": weights, f"{depth}.bias": biases}
        return arrays

    @property
    def _passes(self) -> int:
        return len(self.kept[0]) if self.kept else 1

    def _logits(self, inputs: np.ndarray) -> Iterator[np.ndarray]:
        """`[heads, draws, outputs, rows]`, a cache's worth of rows at a time. The last rows are padded."""
        inputs, widths = np.ascontiguousarray(inputs, np.float32), self.networks[0].widths
        if inputs.shape[1:] != (widths[0],):
            raise ValueError(f"The networks take {widths[0]} inputs, and the rows have the shape {inputs.shape}.")
        networks, passes, outputs = len(self.networks), self._passes, int(widths[-1])
        at_once = _TILE * max(1, _LOGITS_AT_ONCE // (networks * passes * outputs * _TILE))
        for rows in np.split(inputs, range(at_once, len(inputs), at_once)):
            logits = np.empty((networks, passes, outputs, padded(len(rows))), np.float32)
            for position, (network, own) in enumerate(zip(self.networks, logits, strict=True)):
                kept = self.kept[position].ctypes.data if self.kept else None
                _had_memory(library().pass_over(network.for_c, kept, passes, rows.ctypes.data, len(rows), own.ctypes.data))
            if self.has_findings:
                present = np.concatenate(logits).swapaxes(0, 1)
                yield np.stack([np.zeros_like(present), present], 2)
            else:
                heads = len(self.temperature)
                yield logits.reshape(heads, networks * passes // heads, *logits.shape[2:])

    def _summarise(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = np.ascontiguousarray(logits)
        heads, draws, outputs, rows = logits.shape
        classes = heads if heads > 1 else outputs
        sums, entropies = np.zeros((classes, rows)), np.zeros((1 + classes, rows))
        for_c = CDraws(*logits.shape, logits.ctypes.data, self.temperature.ctypes.data)
        _had_memory(library().summarise(for_c, sums.ctypes.data, entropies.ctypes.data))
        entropies[0] /= sums.sum(0) / draws
        return (sums.T / draws).astype(np.float32, order="C"), (entropies.T / draws).astype(np.float32, order="C")


def _had_memory(succeeded: bool) -> None:
    if not succeeded:
        raise MemoryError("There is not enough memory to predict.")

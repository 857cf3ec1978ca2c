"""A user's ordinary `nn.Module` behind the stack's interface. Its copies run one after another."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from uqtrain.engine.streams import Streams
from uqtrain.methods import get_method
from uqtrain.settings import Settings

__all__ = ["UnstackedNetworks", "global_seed"]

_DROPOUT_LAYERS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)


@contextmanager
def global_seed(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators, which ordinary modules draw from, and restore them afterwards."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        yield


class UnstackedNetworks(nn.Module):
    """The modules of a single seed, with the shapes of `StackedNetwork`."""

    def __init__(self, inputs: int, outputs: int, settings: Settings, streams: Streams) -> None:
        super().__init__()
        method = get_method(settings.method)
        assert method.module is not None
        options = {name: getattr(settings, name) for name in ("hidden", "dropout") if name in method.settings}
        self.members = nn.ModuleList(method.module(inputs, outputs, **options) for _ in range(streams.networks)).to(
            streams.device
        )
        self.streams, self.outputs = streams, outputs
        self._in_stack = list(self.members)
        self.passes = settings.passes if "passes" in method.settings else None

    def forward(self, x: Tensor) -> Tensor:
        logits = torch.stack([member(rows.T).T for member, rows in zip(self._in_stack, x, strict=True)])
        if logits.shape[1:] != (self.outputs, x.shape[2]):
            raise ValueError(
                f"The module must return logits of shape (rows, {self.outputs}), not {tuple(logits[0].T.shape)}."
            )
        return logits

    def without_noise(self, x: Tensor, networks: slice | Tensor) -> Tensor:
        self.eval()
        chosen = self._in_stack[networks] if isinstance(networks, slice) else self._at(networks)
        logits = torch.stack([member(x[0].T).T for member in chosen])
        self.train()
        return logits

    def snapshot(self) -> list[Any]:
        return [deepcopy(member.state_dict()) for member in self.members]

    def save_into(self, snapshot: list[Any], places: Tensor, networks: Tensor) -> None:
        for place, member in zip(places.tolist(), self._at(networks), strict=True):
            snapshot[place] = deepcopy(member.state_dict())

    def retain(self, networks: Tensor) -> None:
        self._in_stack = self._at(networks)

    def restore(self, snapshot: list[Any]) -> None:
        self._in_stack = list(self.members)
        for member, state in zip(self.members, snapshot, strict=True):
            member.load_state_dict(state)

    def _at(self, networks: Tensor) -> list[nn.Module]:
        return [self._in_stack[position] for position in networks.tolist()]

    def penalty(self) -> float:
        return 0.0

    def sample(self, position: int) -> "SampledModules":
        return SampledModules(self.eval(), self.streams.seeds[position])


class SampledModules:
    """The counterpart of `SampledNetworks`. Each call replays the same dropout masks for all rows."""

    def __init__(self, networks: UnstackedNetworks, seed: int) -> None:
        self.networks, self.seed = networks, seed
        self.tensors = {name: tensor.contiguous() for name, tensor in networks.state_dict().items()}
        self.values_per_row = 256
        if networks.passes:
            for module in networks.modules():
                if isinstance(module, _DROPOUT_LAYERS):
                    module.register_forward_hook(_drop_alike_in_every_row)

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.expand(len(self.networks.members), -1, -1)
        with global_seed(self.seed, x.device):
            return torch.stack([self.networks(rows) for _ in range(self.networks.passes or 1)], 1)


def _drop_alike_in_every_row(module: nn.Module, _: object, output: Tensor) -> Tensor:
    # Drawn on the CPU, so that a model trained on a GPU replays the same masks without one.
    mask = module.train().forward(torch.ones(1, *output.shape[1:]))
    module.eval()
    return output * mask.to(output.device)

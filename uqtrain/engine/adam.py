"""Adam, straight on torch's fused kernel. This is the one use of torch's private names."""

import torch
from torch import nn

__all__ = ["adam"]


def adam(network: nn.Module, *, learning_rate: float, weight_decay: float) -> "torch.optim.Adam | _FusedAdam":
    """Weight decay spares parameters named `*log_sigma`, which it would pull towards a deviation of 1."""
    by_decay: dict[float, list[torch.Tensor]] = {}
    for name, parameter in network.named_parameters():
        by_decay.setdefault(0.0 if name.endswith("log_sigma") else weight_decay, []).append(parameter)
    if hasattr(torch, "_fused_adam_"):
        return _FusedAdam(by_decay, learning_rate)
    groups = [{"params": parameters, "weight_decay": decay} for decay, parameters in by_decay.items()]
    return torch.optim.Adam(groups, lr=learning_rate)


class _FusedAdam:
    """`torch.optim.Adam(fused=True)`, without the seconds that its first step spends importing the compiler."""

    def __init__(self, by_decay: dict[float, list[torch.Tensor]], learning_rate: float) -> None:
        self._learning_rate = learning_rate
        self._groups = {
            decay: [(parameter, torch.zeros_like(parameter), torch.zeros_like(parameter)) for parameter in parameters]
            for decay, parameters in by_decay.items()
        }
        self._steps = torch.zeros((), device=next(iter(by_decay.values()))[0].device)

    @torch.no_grad()
    def step(self) -> None:
        """Update every parameter that has a gradient."""
        self._steps += 1
        for weight_decay, group in self._groups.items():
            parameters, means, squares = zip(*(s for s in group if s[0].grad is not None), strict=True)
            torch._fused_adam_(
                parameters,
                [parameter.grad for parameter in parameters],
                means,
                squares,
                [],
                [self._steps] * len(parameters),
                lr=self._learning_rate,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                weight_decay=weight_decay,
                amsgrad=False,
                maximize=False,
            )

    def zero_grad(self) -> None:
        for group in self._groups.values():
            for parameter, _, _ in group:
                parameter.grad = None

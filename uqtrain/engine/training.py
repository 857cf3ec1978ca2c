"""The training loop, for a whole stack at once."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from uqtrain.data.splits import Role
from uqtrain.engine.adam import adam
from uqtrain.engine.cost import CURVE_ROWS, batch_rows
from uqtrain.engine.network import StackedNetwork
from uqtrain.engine.unstacked import UnstackedNetworks
from uqtrain.losses import get_term
from uqtrain.problem import Problem
from uqtrain.settings import Settings
from uqtrain.targets import Target

__all__ = ["Network", "Objective", "train"]

Network = StackedNetwork | UnstackedNetworks


class Objective:
    """The loss of a batch. Summing it over networks leaves each network the gradient it would have alone."""

    def __init__(self, settings: Settings, target: Target, evidence_rows: int) -> None:
        self._alpha, self._beta = settings.alpha, settings.beta
        self._target, self._evidence_rows = target, evidence_rows
        self._term = get_term(settings.ua_term) if settings.beta else None

    def __call__(self, network: Network, x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The summed loss and each network's cross-entropy, for `x` `[networks, inputs, rows]`."""
        log_probabilities = network(x).log_softmax(1)
        cross_entropy = self._target.loss(log_probabilities, targets).mean(1)
        loss = self._alpha * (cross_entropy.sum() + network.penalty() / self._evidence_rows)
        if self._term is not None:
            loss = loss + self._beta * self._term(log_probabilities.mT, targets).sum()
        return loss, cross_entropy.detach()


def train(network: Network, problem: Problem, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Train in place. Returns the cross-entropy `[seeds, epochs]` on training and on validation rows."""
    streams, holds_back = network.streams, settings.fits_temperature
    training = [problem.training_set(seed, without_temperature_rows=holds_back) for seed in streams.seeds]
    sizes = [len(rows.labels) for rows in training]
    features = torch.from_numpy(np.concatenate([rows.inputs for rows in training])).to(streams.device)
    labels = torch.from_numpy(np.concatenate([rows.labels for rows in training])).to(streams.device)
    del training
    first_rows = torch.tensor([0, *sizes[:-1]]).cumsum(0).repeat_interleave(streams.networks_per_seed)
    first_rows = first_rows.to(streams.device)[:, None]
    validation = _Validation(problem, network)

    batch = batch_rows(problem, settings)
    steps = math.ceil(problem.epoch_size(without_temperature_rows=holds_back) / batch)
    objective = Objective(settings, problem.target, problem.evidence_size(without_temperature_rows=holds_back))
    optimizer = adam(network, learning_rate=settings.learning_rate, weight_decay=settings.weight_decay)
    training_losses, validation_losses = torch.zeros(settings.epochs, streams.networks, device=streams.device), []
    for training_loss in training_losses:
        order = first_rows + streams.shuffles(sizes, steps * batch)
        order = order.view(-1, steps, batch).transpose(0, 1).contiguous()
        for rows, targets in zip(order, _targets(labels.take(order), problem, network), strict=True):
            x = features.index_select(0, rows.flatten()).view(*rows.shape, -1).mT
            loss, cross_entropy = objective(network, x, targets)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            training_loss.add_(cross_entropy, alpha=1 / steps)
        validation_losses.append(validation.cross_entropy())

    def by_seed(losses: Tensor) -> np.ndarray:
        return losses.view(settings.epochs, len(sizes), -1).mean(2).T.contiguous().cpu().numpy()

    return by_seed(training_losses), by_seed(torch.stack(validation_losses))


def _targets(labels: Tensor, problem: Problem, network: Network) -> Tensor:
    """Labels `[..., networks, rows]` as each network sees them. A seed's networks go by head, then member."""
    members = network.streams.networks_per_seed // problem.target.heads
    heads = torch.arange(network.streams.networks, device=labels.device) // members % problem.target.heads
    return problem.target.head_labels(labels, heads[:, None])


class _Validation:
    """Each seed's validation rows, padded to one length. Of an ensemble, the first member is scored."""

    def __init__(self, problem: Problem, network: Network) -> None:
        self._network, self._target = network, problem.target
        self._members = network.streams.networks_per_seed // problem.target.heads
        thinned = [problem.evaluation_set(seed, Role.VALIDATION).thinned(CURVE_ROWS) for seed in network.streams.seeds]

        def padded(arrays: list[np.ndarray]) -> Tensor:
            return pad_sequence([torch.from_numpy(a) for a in arrays], batch_first=True).to(network.streams.device)

        def for_each_network(values: Tensor) -> Tensor:
            return values.repeat_interleave(network.streams.networks_per_seed, 0)

        self._x = padded([rows.inputs for rows in thinned]).mT
        targets = _targets(for_each_network(padded([problem.labels[r.ids] for r in thinned])), problem, network)
        shares = [np.full(len(rows), 1 / len(rows), np.float32) for rows in thinned]
        self._targets, self._shares = targets[:: self._members], for_each_network(padded(shares))[:: self._members]

    @torch.no_grad()
    def cross_entropy(self) -> Tensor:
        log_probabilities = self._network.without_noise(self._x, self._members).log_softmax(1)
        return (self._target.loss(log_probabilities, self._targets) * self._shares).sum(1)

"""One seed's fine-tuned model: its members, their dropout passes and its temperature."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from uqtrain.data.preprocessing import Preprocessor
from uqtrain.devices import best_device, is_out_of_memory
from uqtrain.finetuning.settings import FinetuneSettings
from uqtrain.finetuning.training import Member, MemberTrainer
from uqtrain.finetuning.trunk import Trunk
from uqtrain.images.memory import reusing_memory
from uqtrain.images.pixels import Pixels
from uqtrain.learner import Fitted, Hardware, with_prefix, within
from uqtrain.outputs import Outputs, of_members
from uqtrain.problem import Problem
from uqtrain.uncertainty.calibration import fit_temperature

_MAX_HALVINGS = 6
_ROWS_AT_ONCE, _TEMPERATURE_ROWS = 1024, 4096


@dataclass(frozen=True, kw_only=True)
class FittedFinetune(Fitted):
    """Dropout acts on the pooled features alone, so the trunk runs once, with batch normalisation in evaluation mode.

    Attributes:
        weights: `[members, passes, features, heads, outputs]`. Each pass's dropout mask is drawn once and multiplied
            in, so that a row's outputs do not depend on its neighbours. Several heads are binary.
        biases: `[members, heads, outputs]`.
        device: By default the best one.
    """

    trunks: list[Trunk]
    blueprint: str
    weights: np.ndarray
    biases: np.ndarray
    temperatures: np.ndarray
    device: str | None = None
    halvings: int = 0
    loss_curves: Mapping[str, np.ndarray] = field(default_factory=dict)
    note: str | None = None

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], settings: FinetuneSettings) -> Self:
        blueprint, trunks = arrays["blueprint"].tobytes().decode(), []
        for member in range(settings.members):
            with torch.random.fork_rng(devices=[]):
                trunks.append(Trunk(settings.backbone, blueprint, settings.image_size))
            trunks[-1].load_state_dict({name: torch.tensor(each) for name, each in within(arrays, member).items()})
        heads: dict[str, Any] = {name: arrays[name] for name in ("weights", "biases", "temperatures")}
        return cls(trunks=trunks, blueprint=blueprint, **heads)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {"weights": self.weights, "biases": self.biases, "temperatures": self.temperatures}
        for member, trunk in enumerate(self.trunks):
            state = {name: tensor.cpu().contiguous().numpy() for name, tensor in trunk.state_dict().items()}
            arrays |= with_prefix(state, member)
        return arrays | {"blueprint": np.frombuffer(self.blueprint.encode(), np.uint8)}

    def on(self, device: str) -> Self:
        return replace(self, device=device)

    def predict(self, inputs: Any) -> Outputs:
        parts = [
            of_members(self.probabilities(inputs[start : start + _ROWS_AT_ONCE]), self.temperatures)
            for start in range(0, len(inputs), _ROWS_AT_ONCE)
        ]
        return Outputs.joined(parts)

    def predict_features(self, features: Pixels, preprocessor: Preprocessor) -> Outputs:
        return self.predict(features)

    @reusing_memory()
    def probabilities(self, pixels: Pixels) -> np.ndarray:
        """`[heads, draws, rows, outputs]`."""
        device = self.device or best_device()
        features = torch.stack([trunk.to(device).features(pixels, self.halvings).cpu() for trunk in self.trunks])
        logits = torch.einsum("mrf,mpfho->hmpro", features, torch.tensor(self.weights))
        logits += torch.tensor(self.biases).transpose(0, 1)[:, :, None, None]
        return logits.flatten(1, 2).double().softmax(-1).numpy()


def fit_seed(problem: Problem, settings: FinetuneSettings, seed: int, hardware: Hardware) -> FittedFinetune:
    assert problem.fine_tuning is not None
    members: list[Member] = []
    halvings = hardware.halvings
    while len(members) < settings.members:
        try:
            members.append(_train(problem, settings, seed, len(members), replace(hardware, halvings=halvings)))
        except (RuntimeError, MemoryError) as error:
            if halvings >= _MAX_HALVINGS or not is_out_of_memory(error):
                raise
            halvings += 1
    weights, biases = zip(*(_head_arrays(member, problem) for member in members), strict=True)
    masks = np.ones((settings.members, 1, len(weights[0])), np.float32)
    if settings.passes > 1:
        draws = np.random.default_rng(seed).random((settings.members, settings.passes, len(weights[0])))
        masks = ((draws >= settings.dropout) / (1 - settings.dropout)).astype(np.float32)
    in_pieces = f"Memory ran short, so fine-tuning passed each batch through the network in {2**halvings} pieces."
    fitted = FittedFinetune(
        trunks=[member.trunk for member in members],
        blueprint=problem.fine_tuning.blueprint,
        weights=np.stack(weights)[:, None] * masks[..., None, None],
        biases=np.stack(biases),
        temperatures=np.ones(problem.task.separately.heads),
        device=hardware.device,
        halvings=halvings,
        loss_curves={name: np.mean([each.loss_curves[name] for each in members], 0) for name in members[0].loss_curves},
        note=in_pieces if halvings else None,
    )
    return _with_temperature(fitted, problem, seed) if settings.calibration == "temperature" else fitted


@reusing_memory()
def _train(problem: Problem, settings: FinetuneSettings, seed: int, member: int, hardware: Hardware) -> Member:
    with torch.random.fork_rng(devices=[] if hardware.device == "cpu" else [torch.cuda.current_device()]):
        torch.manual_seed(int(np.random.SeedSequence([seed, member]).generate_state(1)[0]))
        trainer = MemberTrainer(problem, settings, seed, hardware.device, hardware.halvings)
        return trainer.train(lambda share: hardware.report((member + share) / settings.members))


def _head_arrays(member: Member, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Weights `[features, heads, outputs]` and biases. A finding's logit becomes a binary head, with 0 for absence."""
    task = problem.task
    both = torch.cat([member.head.weight.T, member.head.bias[None]]).detach().cpu().numpy()
    if task.separately.heads > task.heads:
        both = np.stack([np.zeros_like(both), both], -1)
    both = both.reshape(len(both), task.separately.heads, -1)
    return both[:-1], both[-1]


def _with_temperature(fitted: FittedFinetune, problem: Problem, seed: int) -> FittedFinetune:
    assert problem.fine_tuning is not None
    rows = problem.held_back(seed).thinned(_TEMPERATURE_ROWS).ids
    means, task = fitted.probabilities(problem.fine_tuning.pixels[rows]).mean(1), problem.task.separately
    temperatures = [
        fit_temperature(np.log(mean.clip(1e-30)).T[None], task.head_labels(problem.labels[rows], head))
        for head, mean in enumerate(means)
    ]
    return replace(fitted, temperatures=np.array(temperatures))

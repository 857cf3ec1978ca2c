"""Opening a model that has just been written, and predicting with it, before it is handed over."""

from pathlib import Path
from typing import Any

import numpy as np

from sweeps.replay import SAME_WITHIN
from uqtrain.errors import InputError
from uqtrain.learner import Representation
from uqtrain.model import Model, decide_from

TRIAL_ROWS, _TRIAL_IMAGES = 32, 2


def require_same_predictions(model: Model, folder: Path, features: np.ndarray, *, by_gpu: bool) -> None:
    """Refuse a folder that does not open, or that gives other probabilities for these features than the model does.

    One that was trained `by_gpu` may draw other noise than its folder does on a CPU, so that need only predict.
    """
    inputs = _inputs(model, features)
    try:
        found = _probabilities(Model.load(folder), inputs)
    except Exception as error:  # It runs the user's code, which may raise anything.
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"The model was not exported, since it fails when it is opened again. {cause}") from error
    expected = _probabilities(model, inputs)
    # Nor can a model be compared that draws new noise at every call, and so disagrees with itself.
    if not by_gpu and not _agree(found, expected) and _agree(_probabilities(model, inputs), expected):
        raise InputError(
            "The model was not exported, since it predicts otherwise when it is opened again, by up to "
            f"{np.abs(found - expected).max():.3f} in probability. Your own model must save all that it has learnt: a "
            "network in its state dict, and a learner in its arrays."
        )


def _probabilities(model: Model, inputs: dict[Representation, Any]) -> np.ndarray:
    return decide_from(model, inputs)[[f"p_{name}" for name in model.classes]].to_numpy(float)


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    return np.allclose(one, other, rtol=0, atol=SAME_WITHIN, equal_nan=True)


def _inputs(model: Model, features: np.ndarray) -> dict[Representation, Any]:
    """The images may be elsewhere, so noise stands in for pixels, and their mean for another backbone's features."""
    if any(part.representation.image_size for part in model.predictor.parts):
        features = features[:_TRIAL_IMAGES]
    inputs: dict[Representation, Any] = {Representation(model.encoder.backbone): features}
    for part in model.predictor.parts:
        if size := part.representation.image_size:
            from uqtrain.images.pixels import Pixels

            noise = np.random.default_rng(0).integers(256, size=(len(features), 1, size, size), dtype=np.uint8)
            inputs[part.representation] = Pixels([noise], len(noise), np.arange(len(noise)), size)
        else:
            inputs.setdefault(part.representation, np.tile(part.preprocessor.mean, (len(features), 1)))
    return inputs

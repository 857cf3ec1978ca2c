"""A model of transformers as a backbone. Importing this takes seconds."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.models.auto.image_processing_auto import get_image_processor_class_from_name
from transformers.utils import logging

from uqtrain.errors import InputError
from uqtrain.images.backbones.backbone import Backbone, as_image
from uqtrain.images.pictures import Picture


class PooledModel(nn.Module):
    """Gives the model's pooled output, or else its class token."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        # Such a pooler belongs to a pretraining task, and most published weights lack it.
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None
        self.model = model
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self._options)
        pooled = output.get("pooler_output")
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


def backbone_of(model: str, config: dict[str, Any], preprocessor_config: dict[str, Any]) -> Backbone:
    with _quiet():
        kind, configuration = _architecture(model, config)
        return Backbone(PooledModel(kind(configuration)), partial(_preprocess, _processor(model, preprocessor_config)))


def converted_state(model: str, config: dict[str, Any], state: dict[str, Tensor]) -> dict[str, Tensor]:
    """transformers drops a task's head, and renames the tensors of older files."""
    with _quiet():
        kind, configuration = _architecture(model, config)
        loaded, report = kind.from_pretrained(
            None, config=configuration, state_dict=state, dtype=torch.float32, output_loading_info=True
        )
    lacking = {f"model.{name}" for name in report["missing_keys"]}  # Left out, so that loading them is refused.
    return {name: tensor for name, tensor in PooledModel(loaded).state_dict().items() if name not in lacking}


def _architecture(model: str, config: dict[str, Any]) -> tuple[Any, Any]:
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"hf:{model} is of the type {config.get('model_type')!r}, which transformers {transformers.__version__} "
            "does not know. Code from a model's repository is never run. Upgrade transformers, or write a backbone."
        )
    # These keys name code on the Hub.
    own = {key: value for key, value in config.items() if "auto_map" not in key and "_implementation" not in key}
    configuration = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(own)
    configuration = getattr(configuration, "vision_config", configuration)
    kind: Any = transformers.MODEL_MAPPING.get(type(configuration), None)
    if getattr(kind, "main_input_name", None) != "pixel_values":
        raise InputError(f"hf:{model} is of the type {config['model_type']!r}, which is no model of images.")
    return kind, configuration


def _processor(model: str, settings: dict[str, Any]) -> Any:
    name = settings.get("image_processor_type") or settings.get("feature_extractor_type", "")
    kind: Any = get_image_processor_class_from_name(
        name.replace("FeatureExtractor", "ImageProcessor").removesuffix("Fast")
    )
    if kind is None:
        raise InputError(f"hf:{model} preprocesses images with {name!r}, which transformers does not know.")
    return kind.from_dict(dict(settings))


def _preprocess(processor: Any, picture: Picture) -> Tensor:
    return processor(as_image(picture).convert("RGB"), return_tensors="pt")["pixel_values"][0]


@contextmanager
def _quiet() -> Iterator[None]:
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()

"""`timm:<model>`: any network of timm, with the preprocessing of its pretrained configuration."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import timm.data
import torch
from torchvision.transforms import Compose

from uqtrain.errors import InputError, suggest
from uqtrain.images.backbones.backbone import Backbone, as_image
from uqtrain.images.backbones.downloads import download_error, from_hub
from uqtrain.images.pictures import Picture


def blueprint(model: str) -> str:
    """Its present name. timm keeps older ones, such as tf_efficientnet_b0_ns, only as aliases without weights."""
    model = timm.models.get_deprecated_models().get(model) or model
    _configuration(model)
    return model


def build(model: str) -> Backbone:
    module = timm.create_model(model, num_classes=0)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    return Backbone(module, partial(_preprocess, transform=transform))


def download(model: str) -> Path:
    configuration = _configuration(blueprint(model))
    if not (repository := configuration.get("hf_hub_id")):
        raise InputError(f"timm:{model} has no weights on the Hugging Face Hub. Name a file in data.weights.")
    usual = configuration.get("hf_hub_filename") or "pytorch_model.bin"
    safe = usual.replace("pytorch_model.bin", "model.safetensors")
    try:
        return from_hub(repository, safe, usual)
    except Exception as error:  # The hub client passes on the errors of whichever HTTP library it uses.
        cure = f"Fetch {safe} from https://huggingface.co/{repository} elsewhere and name it in data.weights."
        alternative = "xrv:densenet121-res224-all" if "resnet18" in model else "timm:resnet18.a1_in1k"
        raise download_error(f"timm:{model}", error, cure=cure, alternative=alternative) from error


def adapt(model: str, state: dict[str, Any]) -> dict[str, Any]:
    model = blueprint(model)
    wanted = timm.create_model(model, num_classes=0).state_dict().keys()
    heads = _configuration(model).get("classifier") or ()
    prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    if {name for name in state if not name.startswith(prefixes)} != wanted:
        # timm converts the layouts of other libraries. It is strict only while the classifier is kept.
        overlay = {"state_dict": state, "custom_load": False}
        state = timm.create_model(model, pretrained=True, pretrained_cfg_overlay=overlay).state_dict()
    return {name: state[name] for name in wanted}


def _configuration(model: str) -> dict[str, Any]:
    if timm.is_model(model):
        with suppress(RuntimeError):  # The tag after the dot is unknown.
            configuration = timm.models.get_pretrained_cfg(model)
            return configuration.to_dict() if configuration else {}
    raise InputError(f"timm has no model {model!r}. {suggest(model, timm.list_pretrained())}")


def _preprocess(picture: Picture, transform: Compose) -> torch.Tensor:
    resize, *others = transform.transforms
    # A grey film gets its three equal channels only once it is small, which gives the same pixels sooner.
    return Compose(others)(resize(as_image(picture)).convert("RGB"))

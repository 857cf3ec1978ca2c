"""`hf:` backbones against transformers' own way of loading a model."""

import json
import pickle
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from tests.uqtrain.images.samples import film, write
from uqtrain import InputError
from uqtrain.finetuning.trunk import Trunk, stages_of
from uqtrain.images.backbones import check_backbone, factory_of, identify
from uqtrain.images.backbones.families import blueprint_of
from uqtrain.images.extraction import extract

SMALL = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}


def saved(folder, kind="Dinov2"):
    """With a classifier, as most published models have."""
    settings = {"hidden_sizes": [64, 64, 64], "depths": [1, 1, 1], "embedding_size": 8} if kind == "ResNet" else SMALL
    model = getattr(transformers, f"{kind}ForImageClassification")(getattr(transformers, f"{kind}Config")(**settings))
    model.save_pretrained(folder)
    sizes = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
    transformers.BitImageProcessor(**sizes, image_mean=[0.2, 0.4, 0.6]).save_pretrained(folder)
    return model.eval().base_model


def change_config(folder, **keys):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | keys))


@pytest.mark.parametrize("kind", ["Dinov2", "ViT", "ResNet"])
def test_features_are_those_of_transformers_and_a_worker_needs_no_files(tmp_path, kind):
    model, name = saved(tmp_path / "model", kind), f"hf:{tmp_path / 'model'}"
    found = extract(["a"], [write(tmp_path / "a.png", film(0))], identify(name, None), cache=tmp_path).features[0, 0]
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "model")
    with torch.no_grad():
        output = model(**processor(Image.fromarray(film(0)).convert("RGB"), return_tensors="pt"))
    wanted = output.last_hidden_state[0, 0] if kind == "ViT" else output.pooler_output.flatten()
    np.testing.assert_allclose(found, wanted, atol=1e-5)

    sent, blueprint = pickle.dumps(factory_of(name)), blueprint_of(name)
    shutil.rmtree(tmp_path / "model")
    assert len(stages_of(pickle.loads(sent)().module)) == 3
    assert Trunk(name, blueprint, 48)(torch.rand(2, 3, 48, 48)).shape == (2, len(found))


def test_a_repositorys_code_is_never_run(tmp_path):
    saved(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    change_config(tmp_path, auto_map={"AutoModel": "own.Model", "AutoConfig": "own.Config"})
    assert identify(f"hf:{tmp_path}", None).load_state()
    change_config(tmp_path, model_type="own")
    with pytest.raises(InputError, match="never run"):
        identify(f"hf:{tmp_path}", None).load_state()
    assert not (tmp_path / "ran").exists()


def test_missing_weights_and_models_of_text_are_refused_and_another_configuration_is_another_backbone(tmp_path):
    saved(tmp_path)
    key = identify(f"hf:{tmp_path}", None).key
    change_config(tmp_path, num_hidden_layers=4, out_features=None, out_indices=None)
    assert identify(f"hf:{tmp_path}", None).key != key
    with pytest.raises(InputError, match="do not fit"):
        identify(f"hf:{tmp_path}", None).load_state()
    change_config(tmp_path, model_type="bert")
    with pytest.raises(InputError, match="no model of images"):
        factory_of(f"hf:{tmp_path}")()


def test_without_transformers_the_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "transformers")
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(InputError, match=r"needs the package transformers.*\[hf\]"):
        check_backbone("hf:facebook/dinov2-small", None)


def test_timms_older_names_give_the_present_model():
    assert blueprint_of("timm:tf_efficientnet_b0_ns") == "tf_efficientnet_b0.ns_jft_in1k"

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

from tests.uqtrain.images.samples import TINY, every_form, film, shrink, tiny_backbone, write
from uqtrain import plugins
from uqtrain.errors import InputError
from uqtrain.images import Backbone, ImageSource, load_images
from uqtrain.images.backbones import identify, timm_models, xrv_models
from uqtrain.images.backbones.weights import read_state

xrv = xrv_models.xrv
RESNET = "timm:resnet18.a1_in1k"
DENSENET = "densenet121-res224-all"


@pytest.fixture
def pair(tmp_path):
    return [write(tmp_path / "pair" / name / "0.png", film(seed, (300, 260))) for seed, name in enumerate("ab")]


def xrv_inputs(paths, size):
    crop, resize = xrv.datasets.XRayCenterCrop(), xrv.datasets.XRayResizer(size)
    return torch.tensor(np.stack([resize(crop(xrv.utils.load_image(path))) for path in paths]))


def test_xrv_densenet_matches_the_library(pair, tmp_path, cache):
    model = xrv.models.DenseNet(weights=None).eval()
    weights = tmp_path / "whole-model.pt"
    torch.save(model, weights, _use_new_zipfile_serialization=False)  # As torch saved before 1.6.
    dataset = load_images(ImageSource(tmp_path / "pair", weights=weights), cache=cache)
    with torch.no_grad():
        expected = model.features2(xrv_inputs(pair, 224))
    np.testing.assert_allclose(dataset.features, expected, atol=1e-4 * expected.max().item())
    assert dataset.encoding["weights_sha256"] == hashlib.sha256(weights.read_bytes()).hexdigest()


def test_xrv_resnet_matches_the_library(pair, tmp_path, monkeypatch):
    name = "resnet50-res512-all"
    backbone = xrv_models.build(name)
    state = backbone.module.state_dict() | {"fc.weight": torch.zeros(18, 2048), "fc.bias": torch.zeros(18)}
    torch.save(state, tmp_path / "state.pt")
    monkeypatch.setattr(xrv.models, "get_weights", lambda *_, **__: tmp_path / "state.pt")
    model = xrv.models.ResNet(name)
    backbone.module.load_state_dict(xrv_models.adapt(name, model.state_dict()))
    ours = torch.tensor(backbone.input_for(film(0, (300, 260)).astype(np.float32) / 255))[None]
    with torch.no_grad():
        torch.testing.assert_close(backbone.module.eval()(ours), model.features(xrv_inputs(pair[:1], 512)))


def test_timm_matches_the_library_for_every_form_and_reloads_without_torch(tmp_path, cache):
    grey = film(0, (300, 260))
    for form, data in every_form(grey).items():
        write(tmp_path / "films/a" / form, data)
    write(tmp_path / "films/b/other.png", film(1))
    dataset = load_images(ImageSource(tmp_path / "films", backbone=RESNET), cache=cache)

    file = timm_models.download("resnet18.a1_in1k")
    model = timm.create_model("resnet18.a1_in1k", checkpoint_path=file).eval()
    model.reset_classifier(0)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        expected = model(transform(Image.fromarray(grey).convert("RGB"))[None]).numpy()
    errors = np.abs(dataset.features - expected).max(axis=1)
    assert len(errors) == 20
    assert errors[:-1].max() < 1e-4 < 0.1 < errors[-1]

    script = (
        "import sys, pathlib; from uqtrain.images import ImageSource, load_images;"
        "_, films, cache = map(pathlib.Path, sys.argv);"
        f"dataset = load_images(ImageSource(films, backbone={RESNET!r}), cache=cache);"
        "print(dataset.fingerprint()['features'], *{'torch', 'timm', 'pydicom'} & sys.modules.keys())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "films", cache], text=True)
    assert printed.strip() == dataset.fingerprint()["features"]


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(1024, 900), (90, 120)])
def test_timm_gets_the_librarys_input_bit_for_bit(crop_mode, size, monkeypatch):
    settings = {"input_size": (3, 224, 224), "interpolation": "bicubic", "crop_mode": crop_mode}
    monkeypatch.setattr(timm.data, "resolve_model_data_config", lambda module: settings)
    backbone, transform = timm_models.build("test_resnet"), timm.data.create_transform(**settings)
    colour = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    for pixels in (colour, colour[..., 0]):
        expected = transform(Image.fromarray(pixels).convert("RGB"))
        np.testing.assert_array_equal(backbone.input_for(pixels.astype(np.float32) / 255), expected)


def test_timm_takes_a_fine_tuned_head_but_no_other_network(tmp_path):
    state = timm.create_model("test_resnet", num_classes=3).state_dict()
    safetensors.torch.save_file(state, tmp_path / "tuned")
    loaded = identify("timm:test_resnet", tmp_path / "tuned").load_state()
    np.testing.assert_array_equal(loaded["bn1.weight"], state["bn1.weight"])
    whole = timm.create_model("test_resnet").state_dict()
    fewer = {name: tensor for name, tensor in whole.items() if name != "bn1.weight"}
    for wrong in (fewer, whole | {"layer9.weight": torch.ones(1)}):
        torch.save(wrong, tmp_path / "wrong.pt")
        with pytest.raises(InputError, match="do not fit timm:test_resnet"):
            identify("timm:test_resnet", tmp_path / "wrong.pt").load_state()


@pytest.mark.parametrize(
    ("name", "nearest"),
    [("timm:resnet18.a1_in1", "resnet18.a1_in1k"), ("xrv:densenet121-res244-all", DENSENET)],
)
def test_unknown_model(name, nearest):
    with pytest.raises(InputError, match=f"Did you mean '{nearest}'"):
        identify(name, None)


def test_weights_files_run_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"state_dict": {"module.w": torch.ones(1)}, "extra": MakesFolder()}, tmp_path / "a.pt")
    assert list(read_state(tmp_path / "a.pt")) == ["w"]
    assert not (tmp_path / "made").exists()


def test_damaged_weights(tmp_path):
    with pytest.raises(InputError, match="cannot be read as weights"):
        identify(TINY, write(tmp_path / "a.pt", b"<html>"))


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda: tiny_backbone().module, "returned a Sequential"),
        (lambda: Backbone(torch.nn.Identity(), shrink), r"to \(batch, features\)"),
        (lambda: Backbone(torch.nn.Flatten(), lambda picture: picture[None]), "different sizes"),
        (3, "must name a function"),
    ],
)
def test_faulty_own_backbone(factory, message, monkeypatch):
    monkeypatch.setitem(plugins._provided, "mine:build", factory)
    with pytest.raises(InputError, match=message):
        identify("mine:build", None)


def test_own_module_may_rely_on_contiguous_tensors(folder, cache, monkeypatch):
    class Viewing(torch.nn.Module):
        def forward(self, batch):
            return batch.view(len(batch), -1)

    backbone = Backbone(Viewing(), lambda picture: shrink(picture).repeat(3, axis=0))
    monkeypatch.setitem(plugins._provided, "mine:build", lambda: backbone)
    assert load_images(ImageSource(folder, backbone="mine:build"), cache=cache).features.shape == (6, 768)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves the default backbone's weights from a loopback server."""
    reply = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(reply["status"])
            self.send_header("Content-Length", len(reply["body"]) + reply["missing"])
            self.end_headers()
            self.wfile.write(reply["body"])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/best.pt"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setitem(xrv.models.model_urls[DENSENET], "weights_url", url)
        monkeypatch.setattr(xrv.utils, "get_cache_dir", lambda: tmp_path / "models")
        yield lambda body, status=200, missing=0: reply.update(body=body, status=status, missing=missing)
        server.shutdown()


def test_failed_downloads_leave_nothing(publish, tmp_path):
    saved = BytesIO()
    torch.save({"w": torch.ones(1)}, saved)
    weights = saved.getvalue()
    for reply in [(b"", 404), (weights[:200], 200, len(weights) - 200), (b"<html>Sign in</html>",)]:
        publish(*reply)
        with pytest.raises(InputError, match=r"save it as .*best\.pt.*data\.weights.*timm:resnet18"):
            identify(f"xrv:{DENSENET}", None)
        assert list((tmp_path / "models").iterdir()) == []
    publish(weights)
    assert identify(f"xrv:{DENSENET}", None).weights_sha256 == hashlib.sha256(weights).hexdigest()


def test_unreachable_hub(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"model\.safetensors from .*timm/vgg16\.tv_in1k.*data\.weights"):
        identify("timm:vgg16.tv_in1k", None)

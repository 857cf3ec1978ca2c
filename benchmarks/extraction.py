"""Ways to run a backbone on a CPU, with what they change: `python -m benchmarks.extraction LABELS.csv BACKBONE`."""

import argparse
import os
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from benchmarks.timing import processor
from benchmarks.turns import in_turns
from sweeps.environment import feature_cache
from uqtrain.finetuning.training import has_fast_bfloat16
from uqtrain.images import ImageSource, list_images
from uqtrain.images.backbones import factory_of, identify
from uqtrain.images.decoding import decode
from uqtrain.images.extraction import extract
from uqtrain.images.extractor import BATCH_VIEWS
from uqtrain.images.memory import reusing_memory
from uqtrain.images.network import Network

Forward = Callable[[np.ndarray], np.ndarray]

TURNS = 4  # Of one batch each. The first also builds the way, so it is not timed.
TRAINING_IMAGES = 320


def in_torch(module: nn.Module, at_once: int, layout: torch.memory_format = torch.channels_last) -> Forward:
    @torch.inference_mode()
    def forward(inputs: np.ndarray) -> np.ndarray:
        pieces = torch.from_numpy(inputs).split(at_once)
        return torch.cat([module(piece.to(memory_format=layout)) for piece in pieces]).float().numpy()

    return forward


def frozen(module: nn.Module, example: torch.Tensor) -> Forward:
    """Freezing folds each batch normalisation that follows a convolution, and packs the weights once."""
    return in_torch(torch.jit.optimize_for_inference(torch.jit.trace(module, example)), 4, torch.contiguous_format)


def in_bfloat16(module: nn.Module) -> Forward:
    return reusing_memory()(torch.autocast("cpu", torch.bfloat16)(in_torch(module, BATCH_VIEWS)))


def in_onnx_runtime(module: nn.Module, example: torch.Tensor) -> Forward:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(_as_onnx(module, example), options)
    return lambda inputs: np.concatenate([session.run(None, {"images": each[None]})[0] for each in inputs])


def in_openvino(module: nn.Module, example: torch.Tensor) -> Forward:
    core = import_module("openvino").Core()
    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    model = core.compile_model(core.read_model(_as_onnx(module, example)), "CPU", options)
    return lambda inputs: np.concatenate([model(each[None])[0] for each in inputs])


def _as_onnx(module: nn.Module, example: torch.Tensor) -> bytes:
    file = BytesIO()
    torch.onnx.export(module, (example,), file, input_names=["images"], dynamo=False)  # type: ignore[arg-type]
    return file.getvalue()


def _built_at_first_call(build: Callable[[], Forward]) -> Forward:
    """So that it is built in the process that times it."""
    built = cache(build)
    return lambda inputs: built()(inputs)


def main(labels_file: Path, name: str, *, with_runtimes: bool) -> None:
    torch.set_num_threads(1)
    listing, pretrained = list_images(ImageSource(labels_file)), identify(name, None)
    backbone, state = factory_of(name)(), pretrained.load_state()
    module = backbone.module.eval()
    module.load_state_dict({key: torch.tensor(array) for key, array in state.items()})
    timed, training, _ = np.split(
        np.random.default_rng(0).permutation(len(listing)), np.cumsum([TURNS * BATCH_VIEWS, TRAINING_IMAGES])
    )
    started = time.process_time()
    inputs = [backbone.input_for(decode(listing.paths[row].read_bytes())) for row in timed]
    preparing = (time.process_time() - started) / len(timed)

    example = torch.from_numpy(inputs[0][None])
    ways: dict[str, Callable[[], Forward]] = {
        "uqsweep": partial(Network, backbone, state, "cpu"),
        "Without keeping memory": partial(in_torch, module, BATCH_VIEWS),
        "Without that and channels-last": partial(in_torch, module, BATCH_VIEWS, torch.contiguous_format),
        "4 images at a time": partial(in_torch, module, 4),
        "Frozen": partial(frozen, module, example),
        "bfloat16" + ", emulated" * (not has_fast_bfloat16(example.device)): partial(in_bfloat16, module),
    }
    if with_runtimes:
        ways["ONNX Runtime"] = partial(in_onnx_runtime, module, example)
        ways["OpenVINO"] = partial(in_openvino, module, example)
    batches = [(np.stack(inputs[start : start + BATCH_VIEWS]),) for start in range(0, len(inputs), BATCH_VIEWS)]
    turns = in_turns({way: _built_at_first_call(build) for way, build in ways.items()}, batches)

    paths = [listing.paths[row] for row in training]
    known = extract(listing.ids[training].tolist(), paths, pretrained, cache=feature_cache())
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    model.fit(known.features[:, 0], listing.labels[training][known.rows])
    ours = np.concatenate([turn.result for turn in turns["uqsweep"]])
    print(f"{name} on one thread of {processor()}. Decoding and preparing an image take {1000 * preparing:.1f} ms.")
    for way, own in turns.items():
        features = np.concatenate([turn.result for turn in own])
        print(
            f"{way}: {1000 * np.median([turn.seconds for turn in own[1:]]) / BATCH_VIEWS:.1f} ms an image; "
            f"features change by {np.linalg.norm(features - ours) / np.linalg.norm(ours):.1g} of their length, "
            f"probabilities by up to {np.abs(model.predict_proba(features) - model.predict_proba(ours)).max():.2g}, "
            f"and {(model.predict(features) != model.predict(ours)).sum()} of {len(ours)} predictions"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("backbone")
    parser.add_argument(
        "--runtimes",
        action="store_true",
        help="also time onnxruntime and openvino, which need onnx. They may send telemetry, so cut the network first",
    )
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated tracing, and its exporter that traces.
        main(options.labels, options.backbone, with_runtimes=options.runtimes)

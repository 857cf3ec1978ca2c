"""Fine-tuning's images per second beside a plain timm loop: `python -m benchmarks.finetuning LABELS.csv`."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch

from benchmarks.timing import processor
from benchmarks.turns import in_turns
from sweeps.environment import feature_cache
from uqtrain.data.splits import Splitter
from uqtrain.finetuning.settings import FinetuneSettings
from uqtrain.finetuning.training import has_fast_bfloat16
from uqtrain.images import ImageSource, list_images, load_images
from uqtrain.images.backbones import identify
from uqtrain.images.memory import reusing_memory
from uqtrain.images.pixels import read_pixels
from uqtrain.learner import Hardware
from uqtrain.learners import get_learner
from uqtrain.problem import FineTuning, Problem, SeedSplit

MODEL, SIZE, EPOCHS, BATCH, REPEATS = "resnet18.a1_in1k", 128, 2, 32, 2


def plain_loop(images: torch.Tensor, labels: torch.Tensor, *, is_tuned: bool) -> None:
    """On images that are already in memory, without augmentation or loss curves."""
    layout = torch.channels_last if is_tuned else torch.contiguous_format
    model: Any = timm.create_model(MODEL, num_classes=int(labels.max()) + 1)
    optimizer = torch.optim.AdamW(model.to(memory_format=layout).parameters(), fused=is_tuned)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(labels)).split(BATCH):
            with torch.autocast("cpu", torch.bfloat16, enabled=is_tuned and has_fast_bfloat16(images.device)):
                logits = model(images[rows].contiguous(memory_format=layout))
            torch.nn.functional.cross_entropy(logits, labels[rows]).backward()
            optimizer.step()
            optimizer.zero_grad()


def in_a_thread(work: Callable[[], object]) -> None:
    """A sweep's worker fine-tunes in a thread, whose memory the C library manages in another way."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()


def main(labels_file: Path) -> None:
    torch.set_num_threads(1)
    source, cache = ImageSource(labels_file, backbone=f"timm:{MODEL}"), feature_cache()
    dataset, pixels = load_images(source, cache=cache), read_pixels(list_images(source).paths, SIZE, cache=cache)
    splitter = Splitter(dataset)
    split = SeedSplit.fit(dataset.features, splitter.roles(0))
    fine_tuning = FineTuning(pixels, MODEL, identify(source.backbone, None, cache=cache).load_state())
    problem = replace(Problem.of(dataset, splitter, {0: split}), fine_tuning=fine_tuning)
    settings = FinetuneSettings(method="finetune", backbone=source.backbone, image_size=SIZE, epochs=EPOCHS)
    rows = split.training_rows(without_temperature_rows=False)
    loop = partial(plain_loop, torch.from_numpy(pixels[rows].read()) / 255, torch.from_numpy(dataset.labels[rows]))
    contenders: dict[str, Callable[[], object]] = {
        "uqsweep": partial(in_a_thread, lambda: list(get_learner("finetune").fit(problem, settings, [0], Hardware()))),
        "plain timm loop": partial(loop, is_tuned=False),
        "the same with channels-last, fused AdamW and bfloat16 where it is fast": partial(loop, is_tuned=True),
        "that, keeping freed memory as uqsweep does": reusing_memory()(partial(loop, is_tuned=True)),
    }
    turns = in_turns(contenders, [()] * REPEATS)
    seconds = {name: min(turn.seconds for turn in own) for name, own in turns.items()}
    print(f"One thread of {processor()}, {len(rows)} images, the better of {REPEATS} runs.")
    for name, taken in seconds.items():
        print(
            f"{name}: {EPOCHS * len(rows) / taken:.1f} images a second; uqsweep has {taken / seconds['uqsweep']:.2f}×"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""A first sweep file for someone's data."""

import json
import os
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from sweeps.definition.description import describe_data, outline_of_images
from sweeps.definition.inputs import Inputs
from sweeps.definition.reading import read_dataset
from sweeps.definition.sweep_file import load_sweep
from uqtrain.data.spelling import name_key
from uqtrain.data.table_source import guess_source
from uqtrain.errors import InputError

__all__ = ["starter_file"]

_IMAGE_NAME = re.compile(r"\.(png|jpe?g|tiff?|dcm|bmp|gif|webp|jp2)$", re.IGNORECASE)
_STEPS_TO_LEARN, _BATCH = 400, 64
_MANY_ROWS, _MANY_FEATURES = 5000, 300
_COMMENTS = {
    "target": "the column of classes (a guess: check it)",
    "drop": "columns that are not features",
    "group": "rows that share it stay on one side of every split",
    "header": "the columns are named 1, 2, ...",
    "categorical": "categories, whatever they look like",
    "missing": "these also mean a missing value",
    "positive": "the class whose sensitivity is meant",
    "backbone": "for chest X-rays; or any timm model, such as timm:resnet18.a1_in1k",
}
_TEMPLATE = """\
# `uqsweep check` shows what this reads and plans, and `uqsweep run` runs it.
name: {name}
data:
{data}
  # pca: 50                 # keep this many principal components
  # oversample: random      # or smote: balance the classes of the training rows
split:
  validation: 0.15
  test: 0.15
  test_per_seed: false      # true redraws the test rows for each seed, which suits small data
  # calibration: 0.15       # rows held out to certify `best --max-risk`
seeds: 100
{baselines:27} # simple rivals, which get all seeds and can win
space:                      # a value is fixed, a list is a choice, {{low, high}} is a range
  method: [plain, mc_dropout, ensemble, emc_dropout]
  hidden: [64, 32]
  epochs: {epochs}
  {patience:25} # stop after so many epochs without gain; 0 is never
  learning_rate: [0.001, 0.003, 0.01]
  schedule: cosine
  weight_decay: [0, 0.003]
  dropout: {{low: 0.1, high: 0.5, step: 0.1}}
  members: [3, 5]
  beta: [0, 0.1, 1]         # the weight of the uncertainty-aware loss; 0 is ordinary training
  calibration: [none, temperature]
  # class_weight: [none, balanced]
scores: [entropy, max_probability, margin, mutual_information]
thresholds: auto
search:
  trials: 16                # distinct configurations; raise it later, and only new ones are trained
  blend: true               # a weighted mean of the finalists joins the field
  objective: uacc
  require: [usen>=0.5]      # catch at least half of the errors
  # operating_point: sensitivity>=0.95   # of two classes: move the cut to find so many of the ill
"""


def starter_file(path: Path, folder: Path, target: str | None) -> tuple[str, str]:
    """The text of a sweep file that is to lie in `folder`, and a line on the data."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    source, options = _guess(path, target)
    name = re.sub(r"[^\w-]+", "-", path.resolve().stem).strip("-")[:60] or "sweep"
    spec = load_sweep({"name": name, "data": {source: path, **options}, "space": {}}).spec
    inputs = Inputs(spec, read_dataset(spec, lambda images: outline_of_images(images, spec)))
    if len(inputs.dataset.classes) == 2:
        options["positive"] = inputs.dataset.classes[inputs.positive]
    shown = path if path.is_absolute() else Path(os.path.relpath(path.resolve(), folder.resolve()))
    lines = [
        f"  {f'{key}: {_yaml(value)}':25}{f' # {_COMMENTS[key]}' if key in _COMMENTS else ''}".rstrip()
        for key, value in {source: shown.as_posix(), **options}.items()
    ]
    is_narrow = source == "features" and inputs.dataset.features.shape[1] < _MANY_FEATURES
    epochs = min(100, max(30, 5 * round(_STEPS_TO_LEARN * _BATCH / (0.7 * len(inputs.dataset)) / 5)))
    text = _TEMPLATE.format(
        name=_yaml(name),
        data="\n".join(lines),
        # Trees gain nothing on a backbone's many dense features, and are slow there.
        baselines=f"baselines: [logistic{', random_forest, boosting' if source == 'table' or is_narrow else ''}]",
        epochs=epochs,
        patience=f"patience: {5 if len(inputs.dataset) > _MANY_ROWS else [0, 5]}",
    )
    return text, describe_data(inputs, with_features=source != "images")


def _guess(path: Path, target: str | None) -> tuple[str, dict[str, Any]]:
    backbone = {"backbone": "xrv:densenet121-res224-all"}
    if path.is_dir():
        return "images", backbone
    if path.suffix.lower() == ".npz":
        return "features", {}
    guess = guess_source(path, target)
    options = {f.name: getattr(guess, f.name) for f in fields(guess) if getattr(guess, f.name) not in (None, (), path)}
    cells = replace(guess, target=None).cells()
    for column, values in cells.head(100).astype(str).items():
        if name_key(str(column)) == "path" or values.map(_IMAGE_NAME.search).notna().all():
            return "images", {key: options[key] for key in ("target", "group") if key in options} | backbone
    return "table", options


def _yaml(value: Any) -> str:
    """JSON is YAML. Words that need no quotes get none."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(_yaml, value))}]"
    is_word = isinstance(value, str) and re.fullmatch(r"(?!(?i:true|false|null)$)[A-Za-z/][\w./-]*(:[\w.-]+)?", value)
    return str(value) if is_word else json.dumps(value, ensure_ascii=False)

"""A first sweep file for someone's data."""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from sweeps.definition.description import describe_data
from sweeps.definition.guesses import Guess, guess_keys
from sweeps.definition.inputs import Inputs
from sweeps.definition.pretraining import GENERAL_BACKBONE
from sweeps.definition.reading import image_source, is_positive_guessed
from uqtrain.data import UNKNOWN
from uqtrain.data.columns import name_words
from uqtrain.data.packing import table_name
from uqtrain.data.spelling import quoted
from uqtrain.errors import InputError

_ENOUGH_TEST_PATIENTS, _ENOUGH_OF_A_CLASS = 1500, 100
_SITE_WORDS, _MAX_SITES = {"site", "hospital", "centre", "center", "clinic", "institution"}, 30
_STEPS_TO_LEARN, _BATCH = 400, 64
_MANY_ROWS, _MANY_FEATURES = 5000, 300
_COMMENTS = {
    "path": "the column of files",
    "folder": "where they lie, relative to the labels file",
    "target": "the labels (a guess: check it)",
    "one_hot": "each row marks one of them; for findings, write task: multilabel instead",
    "encoding": "of the file's text; an exported model remembers it",
    "label_sep": "what stands between findings",
    "label_end": "a label ends before this",
    "recode": "what these labels mean; null is unknown (a guess: check it)",
    "drop": "columns that are not features",
    "id": "names each case in results",
    "group": "rows that share it stay on one side of every split",
    "duplicates": "identical rows stay on one side of every split",
    "header": "the columns are named 1, 2, ...",
    "categorical": "categories, whatever they look like",
    "missing": "these also mean a missing value",
    "skip_unreadable": "some listed images do not exist",
    "positive": "the class whose sensitivity is meant (a guess: check it)",
    "backbone": "for chest X-rays; or any timm model, such as timm:resnet18.a1_in1k",
}
_UNSEEN = "the usual X-ray backbone was trained on films of this public set, and this one was not"
_OVERSAMPLING = "  # oversample: random      # or smote: balance the classes of the training rows\n"
_BACKBONES = "  # backbone: [timm:resnet18.a1_in1k, hf:facebook/dinov2-small]   # for images it matters most\n"
_FINDINGS = "task: multilabel            # several findings a case\n"
# At a rare finding's cut most errors are false alarms, and UAcc would favour a model that flags them all.
_OBJECTIVE_FOR_FINDINGS = "auroc          # the mean over findings; each then gets its best threshold by UAcc"
# On a few hundred patients UAcc is too noisy to pick a model by. docs/rivals.md has the measurements.
_OBJECTIVE_FOR_FOLDS = "brier          # picks the model; its threshold is then the best by UAcc"
# The forest is a quarter of the default one. docs/rivals.md has what that costs.
_WITH_TREES = "logistic, {method: random_forest, trees: 50}, boosting"
_RARE = 0.2
# Each fold's mutual information has a scale of its own, so a threshold on it does not carry over to the final model.
_SCORES_FOR_FOLDS = "entropy, max_probability, margin"
_LIMITS = """\
  {0}rule_out: sensitivity>=0.95   # clear the lowest risks, but no more than 5% of the ill
  {0}rule_in: specificity>=0.9     # call the highest positive, but no more than 10% of the well
"""
_LIMITS_DECIDE = "  # With these limits the winner refers the fewest, and the objective and usen are set aside.\n"
_TEMPLATE = """\
# `uqsweep check` shows what this reads and plans, and `uqsweep run` runs it.
name: {name}
data:
{data}
  # pca: 50                 # keep this many principal components
{task}split:
{split}  # calibration: 0.15       # rows held out for an exact `best --guarantee` or `--max-risk`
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
{backbones}scores: [{scores}]
thresholds: auto
search:
  trials: 16                # distinct configurations; raise it later, and only new ones are trained
  blend: true               # a weighted mean of the finalists joins the field
  objective: {objective}
  require: [usen>=0.5]      # catch at least half of the errors
  recalibrate: true         # correct the risks by a slope and an intercept, where that helps
  effects: true             # then vary one setting at a time around the best network
{limits}"""


def starter_file(path: Path, folder: Path, target: str | None, encoding: str | None = None) -> tuple[str, str]:
    """The text of a sweep file that is to lie in `folder`, and what to tell of the data and the guesses."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    guess = guess_keys(path, target, encoding)
    source, inputs = guess.source, guess.inputs
    stem = table_name(path.resolve())
    if stem.lower() == "labels":  # Many data sets have a file of that name, so the folder says more.
        stem = path.resolve().parent.name
    name = re.sub(r"[^\w-]+", "-", stem).strip("-")[:60] or "sweep"
    shown = path if path.is_absolute() else Path(os.path.relpath(path.resolve(), folder.resolve()))
    comments = _COMMENTS | ({"backbone": _UNSEEN} if guess.keys.get("backbone") == GENERAL_BACKBONE else {})
    lines = [
        f"  {f'{key}: {_yaml(value)}':25}{f' # {comments[key]}' if key in comments else ''}".rstrip()
        for key, value in {source: shown.as_posix(), **guess.keys}.items()
    ]
    if positive := _open_positive(guess):
        lines.append(f"  {f'# positive: {_yaml(positive)}':25} # a guess, and marked as one until you set it")
    if usable := _usable_columns(guess):
        lines.append(f"  {f'# columns: {_yaml(usable)}':25} # features beside the image's")
    is_narrow = source == "features" and inputs.dataset.features.shape[1] < _MANY_FEATURES
    epochs = min(100, max(30, 5 * round(_STEPS_TO_LEARN * _BATCH / (0.7 * len(inputs.dataset)) / 5)))
    split, why = _split(inputs)
    has_folds = "folds:" in split
    objective = _OBJECTIVE_FOR_FOLDS if has_folds else "uacc"
    limits, on_limits = _limits(inputs)
    text = _TEMPLATE.format(
        limits=limits,
        name=_yaml(name),
        data="\n".join(lines),
        split=split,
        backbones=_BACKBONES if source == "images" else "",
        task=_FINDINGS if inputs.dataset.is_multilabel else _OVERSAMPLING,
        objective=_OBJECTIVE_FOR_FINDINGS if inputs.dataset.is_multilabel else objective,
        # Trees gain nothing on a backbone's many dense features, and are slow there.
        baselines=f"baselines: [{_WITH_TREES if source == 'table' or is_narrow else 'logistic'}]",
        epochs=epochs,
        scores=_SCORES_FOR_FOLDS if has_folds else f"{_SCORES_FOR_FOLDS}, mutual_information",
        patience=f"patience: {5 if len(inputs.dataset) > _MANY_ROWS else [0, 5]}",
    )
    notes = [f"Note: {note}" for note in [*guess.notes, *inputs.notes]]
    if usable:
        notes.append(
            f"Note: Only the images are used. data.columns can add {quoted(usable, 12)} as features. "
            "Name only what is known when the image is taken."
        )
    return text, "\n".join(
        [describe_data(inputs, with_features=source != "images"), why, *on_limits, *_guess_lines(guess, target), *notes]
    )


def _usable_columns(guess: Guess) -> tuple[str, ...]:
    if guess.source != "images":
        return ()
    from uqtrain.images.columns import usable_columns

    spec = guess.inputs.spec
    return tuple(usable_columns(image_source(spec.data, spec.task), guess.inputs.dataset.columns))


def _split(inputs: Inputs) -> tuple[str, str]:
    """Return the lines under `split`, and a sentence on why."""
    dataset = inputs.dataset
    patients = len(np.unique(dataset.groups))
    rarest = min(len(np.unique(dataset.groups[kind])) for kind in inputs.task.indicators(dataset.labels).T)
    tested = f"a 15% test set would hold {0.15 * patients:,.0f} patients, {0.15 * rarest:,.0f} of the rarest class"
    if 0.15 * patients >= _ENOUGH_TEST_PATIENTS and 0.15 * rarest >= _ENOUGH_OF_A_CLASS:
        lines, why = "  validation: 0.15\n  test: 0.15\n", f"Split: one test set is enough, since {tested}."
    else:
        folds = 10 if patients >= 10 else 5 if patients >= 5 else 2  # Each divides the 100 seeds.
        lines = f"  {f'folds: {folds}':25} # every patient is held out in turn; 100 seeds are {100 // folds} repeats\n"
        why = f"Split: {folds} folds, so that every patient counts, since {tested}."
    worded = {name: name_words(name) for name in dataset.columns}
    sites = [name for name, words in worded.items() if _SITE_WORDS.intersection(words[-2:]) and "in" not in words]
    for name in [name for name in sites if 2 <= dataset.columns[name].nunique() <= _MAX_SITES][:1]:
        lines += f"  {f'# by: {_yaml(name)}':25} # in place of the above: hold out each of these in turn\n"
    return lines, why


def _limits(inputs: Inputs) -> tuple[str, list[str]]:
    """Return the lines for a triage, and a sentence on why if they are in force."""
    task, labels = inputs.task, inputs.dataset.labels
    if task.n_outcomes != 2:
        return "", []
    by_label = labels.reshape(len(labels), -1)
    share = ((by_label == inputs.positive).sum(0) / (by_label != UNKNOWN).sum(0)).min()
    if share >= _RARE:
        return _LIMITS.format("# "), []
    why = (
        f"Rule: limits to rule out and to rule in, since an outcome as rare as {share:.1%} is seldom the likelier one."
    )
    return _LIMITS_DECIDE + _LIMITS.format(""), [why]


def _open_positive(guess: Guess) -> str | None:
    """The positive class, if not even the names of the classes speak for it."""
    inputs = guess.inputs
    return inputs.dataset.classes[inputs.positive] if is_positive_guessed(inputs.spec, inputs.dataset) else None


def _guess_lines(guess: Guess, target: str | None) -> list[str]:
    given = {"backbone", "encoding", *(["target"] if target else [])}
    keys = {key: value for key, value in guess.keys.items() if key not in given}
    lines = [f"  {key}: {_yaml(value)}" for key, value in keys.items()]
    if positive := _open_positive(guess):
        lines.append(f"  positive: {_yaml(positive)}")
    if guess.source == "table":
        lines += [f"  {key}: none" for key in ("group", "drop") if key not in keys]
    return ["Guessed, so check these (--target names another target):", *lines] if lines else []


def _yaml(value: Any) -> str:
    """JSON is YAML. Words that need no quotes get none."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_yaml(key)}: {_yaml(each)}' for key, each in value.items())}}}"
    is_word = isinstance(value, str) and re.fullmatch(r"(?!(?i:true|false|null)$)[A-Za-z/][\w./-]*(:[\w.-]+)?", value)
    return str(value) if is_word else json.dumps(value, ensure_ascii=False)

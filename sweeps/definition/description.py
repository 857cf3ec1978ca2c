"""What was read and what is planned, in words."""

from typing import TYPE_CHECKING

import numpy as np

from sweeps.definition.inputs import Inputs
from sweeps.definition.reading import is_positive_guessed
from sweeps.definition.spec import SweepSpec
from sweeps.definition.sweep_file import Sweep
from sweeps.display import duration
from uqtrain.data.dataset import UNKNOWN, Dataset
from uqtrain.errors import a_few, counted
from uqtrain.learners import get_learner, settings_of

if TYPE_CHECKING:
    from uqtrain.images import ImageSource

_START_UP_SECONDS = 15
_TYPICAL_FEATURES = 1024
_FEW_TEST_ROWS = 60


def outline_of_images(source: "ImageSource", spec: SweepSpec) -> Dataset:
    """The images' labels and groups with blank features, which is enough to check a split and price it."""
    from uqtrain.data.duplicates import join_groups
    from uqtrain.images import list_images
    from uqtrain.images.columns import read_columns, with_columns

    listing, width = list_images(source), spec.data.pca or _TYPICAL_FEATURES
    note = (
        f"Features from {source.backbone} come first, unless cached. That also finds unreadable and identical images."
    )
    images = Dataset.from_arrays(
        np.zeros((len(listing), width), np.float32),
        listing.labels,
        groups=join_groups(listing.ids.tolist(), listing.groups),
        ids=listing.ids,
        findings=listing.findings,
        columns=listing.columns,
        views=np.zeros((len(listing), source.augment, width), np.float32) if source.augment else None,
        notes=(*listing.notes, note),
    )
    return with_columns(images, read_columns(source, listing))


def describe_data(inputs: Inputs, *, with_features: bool = True) -> str:
    dataset = inputs.dataset
    groups = len(np.unique(dataset.groups))
    text = f"{len(dataset):,} rows" + (f" in {groups:,} groups" if groups < len(dataset) else "")
    if with_features:
        text += f", {dataset.features.shape[1]:,} features"
    counts = inputs.task.class_sizes(dataset.labels)
    sizes = ", ".join(f"{name} {count:,}" for name, count in zip(dataset.classes, counts, strict=True))
    if dataset.is_multilabel:
        unknown = int((dataset.labels == UNKNOWN).sum())
        text += f", {counted(len(dataset.classes), 'finding')} ({sizes})."
        return text + (f" Unknown labels: {unknown:,}." if unknown else "")
    text += f", {len(dataset.classes)} classes ({sizes})."
    if len(dataset.classes) == 2:
        mark = " (a guess)" if is_positive_guessed(inputs.spec, dataset) else ""
        text += f" Positive class: {dataset.classes[inputs.positive]}{mark}."
    return text


def describe_columns(dataset: Dataset) -> list[str]:
    columns = dataset.encoding.get("columns", [])
    numbers = [column["name"] for column in columns if column["type"] == "number"]
    categories = [f"{c['name']} ({len(c['categories'])})" for c in columns if c["type"] == "category"]
    lines = [
        f"{kind} columns ({len(names)}): {a_few(names, 100)}"
        for kind, names in {"Number": numbers, "Category": categories}.items()
        if names
    ]
    if missing := int(np.isnan(dataset.features).sum()):
        lines.append(f"Missing values: {missing:,}, imputed from each seed's training rows.")
    return lines


def describe_plan(sweep: Sweep, inputs: Inputs, cores: int) -> list[str]:
    spec = sweep.spec
    problem, trials, exact = inputs.outline(), sweep.trials, sweep.is_exhaustive
    fits = [(get_learner(params["method"]), settings_of(params)) for params in sweep.typical_params]
    networks = trials * spec.seeds * np.mean([learner.models_per_seed(problem, each) for learner, each in fits])
    seconds = trials * spec.seeds * np.mean([learner.seconds(problem, each) for learner, each in fits])
    baselines = [(get_learner(params["method"]), settings_of(params)) for params in sweep.extra_baselines]
    seconds += spec.seeds * sum(learner.seconds(problem, each) for learner, each in baselines)
    extras = f" Baselines, on all seeds: {', '.join(spec.baseline_methods)}." if spec.baselines else ""
    extras += " Then a blend of the finalists." if spec.search.blend else ""
    extras += " Last, each setting is varied alone around the best network." if spec.search.effects else ""
    thresholds = "automatic" if spec.thresholds == "auto" else len(spec.thresholds)
    others = [name for name in sweep.space.backbones if name != sweep.space.own_backbone]
    races = spec.search.races and trials > 1
    return [
        f"Split: {inputs.design.describe()}.",
        *_split_warnings(inputs),
        f"Plan: {counted(trials, 'configuration')} ({spec.search.sampler}) of {spec.seeds:,} seeds, "
        f"{'' if exact else 'about '}{networks:,.0f} networks, {thresholds} thresholds.{extras}",
        f"Time: roughly {duration(_START_UP_SECONDS + seconds / cores)} on {cores} CPU cores"
        f"{', or less as racing stops the losers' if races else ''}.",
        *_describe_costly([learner.seconds(problem, each) for learner, each in fits + baselines if learner.is_costly]),
        *([f"Other backbones, extracted when a trial first needs them: {', '.join(others)}."] if others else []),
    ]


def _split_warnings(inputs: Inputs) -> list[str]:
    design, seeds, rows = inputs.design, inputs.spec.seeds, len(inputs.dataset)
    warnings = []
    if seeds % design.folds:
        fate = "some rows are never held out" if seeds < design.folds else "the last, unfinished repeat is not counted"
        warnings.append(f"Warning: {counted(seeds, 'seed')} are no multiple of {design.folds} folds, so {fate}.")
    tested = rows - design.sizes["calibration"] if design.tests_out_of_fold else design.sizes["test"]
    if tested < _FEW_TEST_ROWS:
        margin = 196 * (0.8 * 0.2 / tested) ** 0.5
        cure = (
            "More patients are needed."
            if design.tests_out_of_fold
            else "With split.folds: 10 and no test, every row counts."
        )
        warnings.append(
            f"Warning: {tested:,.0f} test rows tell little: an accuracy of 80% would be uncertain by "
            f"{margin:.0f} points either way. {cure}"
        )
    return warnings


def _describe_costly(seconds: list[float]) -> list[str]:
    if not seconds:
        return []
    span = " to ".join(dict.fromkeys([duration(min(seconds)), duration(max(seconds))]))
    return [
        f"Fine-tuning takes roughly {span} of a CPU core for each seed. "
        "A GPU, fewer seeds or search.time_budget shortens the sweep."
    ]

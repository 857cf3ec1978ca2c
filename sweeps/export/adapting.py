"""From an exported model and a site's labelled cases to a new model's folder."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from sweeps.display import Display
from sweeps.environment import feature_cache
from sweeps.export.adapted_card import Adaptation
from sweeps.export.packaging import require_room, write_folder
from sweeps.export.trial import TRIAL_ROWS
from uqtrain import plugins
from uqtrain.adaptation.evidence import FOLDS, evidence
from uqtrain.adaptation.refitting import LocalCases, refit
from uqtrain.errors import InputError, counted, option
from uqtrain.learners import own_paths
from uqtrain.model import Model
from uqtrain.outside import OutsideData, read_outside
from uqtrain.uncertainty.rules import Triage

# The keys of a model's origin that stay true at another site. Every other key is a claim about the sweep's patients.
_STILL_TRUE = ("sweep", "config_id", "name", "data_fingerprint", "versions", "aims", "positive", "exported")


def adapt_folder(
    folder: Path,
    source: str | Path | pd.DataFrame,
    out: Path,
    given: Mapping[str, Any],
    display: Display,
    *,
    refer: float | None,
    force: bool,
) -> dict[str, Any]:
    """Return what `adapt --json` prints. `given` has the user's options for reading the data, or None for each."""
    model = _load(folder)
    if out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{option('out')} lies in {folder}, and the original is never changed. Name another folder.")
    require_room(out, force)
    if refer is not None and not 0 < refer < 1:
        raise InputError(f"{option('refer')} is a share between 0 and 1, such as 0.2, and not {refer:g}.")
    if refer is not None and any(isinstance(rule.cut, Triage) for rule in model.rule.rules):
        raise InputError(f"This model refers what lies between its limits, so {option('refer')} does not apply.")

    display.step("Reading the data")
    options, progress = _options(model, given), partial(display.counted, "Reading the images")
    data = _read(model, source, options, progress=progress, cache=feature_cache())
    if given["group"] is not None and data.groups is None:
        raise InputError(f"{option('group')}: the data has no column {given['group']!r}.")
    cases = LocalCases.of(model, data, progress=progress)
    if cases.patients < FOLDS:
        raise InputError(
            f"There are too few cases to adapt a model: {counted(cases.patients, 'labelled patient')}. "
            f"It takes {FOLDS} at the very least, and a few dozen to be of use."
        )

    display.step("Adapting")
    whole = refit(model, cases, refer)
    figures = evidence(model, cases, whole, refer)
    causes = Counter(filter(None, model.guard(cases.features).cause if model.guard else ()))
    adaptation = Adaptation(model, whole.model, figures, refer, causes, knows_patients=data.groups is not None)
    origin = {key: value for key, value in whole.model.origin.items() if key in _STILL_TRUE} | {
        "meets_requirements": None,
        "rules": " ".join(adaptation.changes),
        "warnings": adaptation.warnings,
        "referred": [each["after"]["uncertain"] for each in figures["labels"]],
        "data": {key: value for key, value in options.items() if key != "weights"},
        "adapted": {"rows": figures["rows"], "patients": figures["patients"]},
    }
    write_folder(replace(whole.model, origin=origin), adaptation.card(), out, cases.features[:TRIAL_ROWS])
    return adaptation.as_json() | {"notes": list(data.notes)}


def _load(folder: Path) -> Model:
    """Open the model and import all its own code, since only what is imported is copied to the new folder."""
    for home in (folder.absolute() / "code", Path.cwd()):
        plugins.look_in(home)
    model = Model.load(folder)
    for part in model.predictor.parts:
        for path in own_paths({"backbone": part.encoder.backbone}):
            plugins.resolve(path)
    return model


def _options(model: Model, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the sweep's options for reading labels, with the user's in their place."""
    recorded = model.origin.get("data") or {}
    options = recorded | {key: value for key, value in given.items() if value is not None}
    if given["recode"]:
        added = {str(label): None if name is None else str(name) for label, name in given["recode"].items()}
        options["recode"] = (recorded.get("recode") or {}) | added
    return options


def _read(
    model: Model, source: str | Path | pd.DataFrame, options: Mapping[str, Any], **extracting: Any
) -> OutsideData:
    try:
        data = read_outside(
            source,
            model.classes,
            model.encoder,
            model.n_features,
            options,
            multilabel=bool(model.findings),
            **extracting,
        )
    except InputError as error:  # The reader offers to do without labels, which adapting cannot.
        cause, offers, _ = str(error).partition(", or go on without labels")
        if not offers:
            raise
        raise InputError(f"{cause}, or give each its class with {option('recode')}.") from None
    if data.labels is None:
        raise InputError(f"{data.notes[0]} Adapting needs them: name their column with {option('target')}.")
    return data

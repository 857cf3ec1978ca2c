"""Writing a model's folder, with what it takes to run where uqsweep is not installed: alone, or under MLflow."""

import shutil
import sys
import warnings
from importlib.metadata import packages_distributions, version
from inspect import ismodule
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import uqtrain
from sweeps.environment import NO_TELEMETRY, environment
from sweeps.export.card import model_card
from sweeps.export.retraining import retrain
from sweeps.export.trial import TRIAL_ROWS, require_same_predictions
from sweeps.replay import fit_guard, stored_problem
from sweeps.report.rule_texts import rule_text
from sweeps.representations import encoder_of, guard_backbone
from sweeps.selection.candidates import Candidate, unmet
from sweeps.selection.choice import Choice
from sweeps.selection.criteria import Criteria
from sweeps.selection.guarantees import calibrate, certify, lack_of_patients, with_guarantee
from sweeps.selection.verdict import Verdict
from uqtrain import plugins
from uqtrain.errors import InputError, option
from uqtrain.learners import get_learner
from uqtrain.metrics.statistics import defined_mean
from uqtrain.model import Model, write_model
from uqtrain.model_folder import CODE, DESCRIPTION, SCRIPT, is_vacant, replacing_model

_NEEDS = ("numpy", "pandas", "pyarrow", "safetensors", "scipy")
_LABEL_KEYS = {"target", "group", "recode", "classes", "label_sep", "label_end", "path", "folder"}


def export(
    chosen: Candidate,
    choice: Choice,
    out: Path,
    *,
    seed: int | None,
    threshold: float | None,
    max_risk: float | None,
    force: bool,
    has_guard: bool,
) -> Model:
    """`chosen` is the leader of the `choice`, or another candidate that the user named."""
    require_room(out, force)
    if threshold is not None and max_risk is not None:
        raise InputError(f"{option('max_risk')} finds the threshold, so it cannot go with {option('threshold')}.")
    sweep, criteria = chosen.evaluation.sweep, choice.criteria
    exported = chosen if threshold is None else chosen.with_threshold(threshold)
    retrained = retrain(chosen.evaluation, seed)
    certificate, confidence = None, criteria.confidence
    if criteria.guarantee:
        exported = chosen = with_guarantee(chosen, criteria, seed, retrained.outcome)
        if lacking := lack_of_patients(chosen, criteria, seed):
            raise InputError(" ".join(lacking))
    if max_risk is not None:
        certificate = certify(chosen.evaluation, max_risk, confidence=confidence, seed=seed, outcome=retrained.outcome)
        if (threshold := certificate.threshold) is None:
            raise InputError(str(certificate))
        exported = chosen.with_threshold(threshold)
    if broken := unmet(chosen, criteria, threshold):
        named = f"{chosen.evaluation.name}, {rule_text(exported.rule, sweep.manifest.positive_name)},"
        warnings.warn(f"{named} does not meet the requirements: {' and '.join(broken)}.", stacklevel=2)
    coverage, by_class = criteria.changes.sets, bool(criteria.changes.sets_by_class)
    guard = has_guard and sweep.spec.guard
    backbone, seeds = guard_backbone(sweep, chosen.config), sorted({part.seed for part in retrained.ensemble.parts})
    verdict = Verdict(choice, exported, broken, certificate, seed)
    problem, encoder = stored_problem(sweep, seeds, backbone), encoder_of(sweep, backbone)
    model = Model(
        classes=sweep.classes,
        threshold=np.nan if chosen.findings else exported.threshold,
        findings=exported.rules_by_finding(),
        entropy=sweep.spec.entropy,
        params=retrained.params,
        seed=seed,
        encoding=encoder.encoding,
        n_features=problem.features.shape[1],
        task=sweep.spec.task,
        text_labels=sweep.manifest.text_labels,
        origin={
            "sweep": sweep.spec.name,
            "config_id": chosen.config.id,
            "meets_requirements": not broken,
            "data_fingerprint": sweep.manifest.fingerprint,
            "versions": sweep.manifest.versions,
            "name": chosen.evaluation.name,
            "rules": str(criteria),
            "warnings": verdict.warnings,
            "test": {name: each.mean for name, each in verdict.test.items() if np.isfinite(each.mean)},
            **_for_adapting(exported, criteria),
        },
        predictor=retrained.ensemble,
        score=chosen.rule.score.name,
        cut=chosen.rule.cut,
        recalibrations=chosen.evaluation.recalibrations,
        sets=calibrate(chosen.evaluation, retrained.outcome, coverage, by_class=by_class) if coverage else None,
        guard=fit_guard(problem, seed, encoder, guard.false_alarms) if guard else None,
    )
    features = problem.features[retrained.outcome.rows[:TRIAL_ROWS]]
    blocks = [block for each in seeds for part, _ in sweep.parts(chosen.config, each) for block in sweep.blocks(part)]
    by_gpu = any(block.provenance.device != "cpu" for block in blocks)
    write_folder(model, model_card(verdict, model, retrained), out, features, by_gpu=by_gpu)
    return model


def write_folder(model: Model, card: str, out: Path, features: np.ndarray, *, by_gpu: bool = False) -> None:
    """Write the model, its card and its runtime. Nothing in `out` changes until they have predicted these features."""
    with replacing_model(out) as folder:
        write_runtime(model, folder)
        (folder / "README.md").write_text(card, "utf-8")
        write_model(model, folder)
        require_same_predictions(model, folder, features, by_gpu=by_gpu)


def _for_adapting(exported: Candidate, criteria: Criteria) -> dict[str, Any]:
    """Return what it takes to set the model's rules again at another site, where there is no sweep."""
    sweep, aims = exported.evaluation.sweep, []
    for own in [criteria.for_finding(sweep.classes, n) for n in range(len(exported.findings))] or [criteria]:
        aims.append([list(aim) for aim in own.aims])
        if point := own.operating_point:
            is_of_positive = point.label(sweep.classes) in (None, sweep.manifest.positive)
            rate = "sensitivity" if (point.metric == "sensitivity") == is_of_positive else "specificity"
            aims[-1].append([rate, point.bound])
    data = sweep.spec.data.model_dump(mode="json", exclude_defaults=True, include=_LABEL_KEYS)
    if Path(data.get("folder", "")).expanduser().is_absolute():
        del data["folder"]  # A model is shared, so it holds no folder of this machine.
    return {
        "aims": aims,
        "referred": [1 - float(defined_mean(each.values("coverage"))) for each in exported.findings or [exported]],
        "positive": sweep.manifest.positive,
        "data": data,
    }


def require_room(out: Path, force: bool) -> None:
    if out.is_file() or (out.is_dir() and not is_vacant(out) and not (force and (out / DESCRIPTION).exists())):
        cure = f", or pass {option('force=True')} to replace that model" if (out / DESCRIPTION).exists() else ""
        raise InputError(f"{out} already exists. Name another folder{cure}.")


def write_runtime(model: Model, folder: Path) -> None:
    """The folder must be empty."""
    methods = [part.params["method"] for part in model.predictor.parts]
    encoders = [model.encoder, *(part.encoder for part in model.predictor.parts)]
    named = [*methods, model.score, model.task, model.encoding["kind"], *(each.backbone for each in encoders)]
    paths = filter(plugins.is_import_path, named)
    own = {module for path in paths if (module := sys.modules.get(path.partition(":")[0]))}
    files = [m.__file__ for m in own if not m.__package__ and m.__name__ != "__main__" and m.__file__]

    for file in map(Path, files):
        beside = {each.stem for each in file.parent.glob("*.py")} - {Path(each).stem for each in files}
        for name in sorted(plugins.imported_by(file.stem) & beside):
            warnings.warn(
                f"{file.name} imports {name}.py, which is not copied. For the model to run elsewhere, put that in its "
                f"folder {CODE}.",
                stacklevel=2,
            )

    needs = {*_NEEDS, *(package for method in methods for package in get_learner(method).packages)}
    needs |= {package for each in encoders for package in each.packages}
    needs |= {name for module in own for name in _needs_of(module)} - {"uqsweep"}
    pinned = [f"{name}=={version(name).partition('+')[0]}" for name in sorted(needs)]
    with environment(NO_TELEMETRY), warnings.catch_warnings(action="ignore"):
        import mlflow.pyfunc

        code = [uqtrain.__path__[0], *files]
        try:
            mlflow.pyfunc.save_model(
                str(folder), loader_module=Model.__module__, code_paths=code, pip_requirements=pinned
            )
        except mlflow.MlflowException as error:
            if not isinstance(error.__cause__, OSError):
                raise
            raise OSError("The model was not written, since its code could not be copied. Is the disk full?") from error
    # MLflow adds itself to the list that it writes.
    (folder / "requirements-predict.txt").write_text("".join(f"{line}\n" for line in pinned))
    shutil.copy(Path(__file__).with_name(SCRIPT), folder)


def _needs_of(module: ModuleType) -> set[str]:
    """The distribution that a user's module is part of, or else those of which it has imported something."""
    distributions = packages_distributions()
    sources = [getattr(each, "__name__" if ismodule(each) else "__module__", None) for each in vars(module).values()]
    names = (
        [module.__name__]
        if module.__name__.partition(".")[0] in distributions
        else [*sources, *plugins.imported_by(module.__name__)]
    )
    return {found for name in names for found in distributions.get(str(name).partition(".")[0], ())}

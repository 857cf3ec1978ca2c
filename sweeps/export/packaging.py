"""Writing a model's folder, which uqsweep and MLflow can both open."""

import shutil
import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import uqtrain
from sweeps.environment import NO_TELEMETRY, environment
from sweeps.export.card import model_card
from sweeps.export.retraining import retrain
from sweeps.selection.criteria import Candidate, Criteria, unmet
from sweeps.selection.risk import certify
from uqtrain import plugins
from uqtrain.errors import InputError
from uqtrain.model import DESCRIPTION, Model

__all__ = ["export"]

_NEEDS = ("torch", "numpy", "pandas", "safetensors")
_NEEDS_FOR_IMAGES = ("pillow", "pydicom", "timm", "torchvision", "torchxrayvision")


def export(
    chosen: Candidate,
    criteria: Criteria,
    out: Path,
    *,
    seed: int,
    threshold: float | None,
    max_risk: float | None,
    confidence: float,
    force: bool,
) -> Model:
    _require_room(out, force)
    if threshold is not None and max_risk is not None:
        raise InputError("--max-risk finds the threshold, so it cannot go with --threshold.")
    sweep = chosen.evaluation.sweep
    threshold = chosen.threshold if threshold is None else chosen.evaluation.at(threshold).threshold
    fold, outcome, fitted, difference = retrain(chosen.evaluation, seed)
    certificate = None
    if max_risk is not None:
        certificate = certify(chosen.evaluation, max_risk, confidence=confidence, seed=seed, outcome=outcome)
        if (threshold := certificate.threshold) is None:
            raise InputError(str(certificate))
    if broken := unmet(chosen, criteria, threshold):
        name, rules = chosen.evaluation.name, " and ".join(broken)
        warnings.warn(f"{name} at threshold {threshold:g} does not meet the requirements: {rules}.", stacklevel=2)
    model = Model(
        classes=sweep.classes,
        threshold=threshold,
        entropy=sweep.spec.entropy,
        params=chosen.config.params,
        seed=seed,
        encoding=sweep.manifest.encoding,
        origin={
            "sweep": sweep.spec.name,
            "config_id": chosen.config.id,
            "meets_requirements": not broken,
            "data_fingerprint": sweep.manifest.fingerprint,
            "versions": sweep.manifest.versions,
        },
        preprocessor=fold.preprocessor,
        predictor=fitted,
    )
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export") as scratch:
        folder = Path(scratch) / "new"
        _write_pyfunc(model, folder)
        model.save(folder)
        (folder / "README.md").write_text(model_card(sweep, model, outcome, difference, certificate), "utf-8")
        shutil.copytree(folder, out, dirs_exist_ok=True) if out.exists() else folder.rename(out)
    return model


def _require_room(out: Path, force: bool) -> None:
    if out.is_file() or (out.is_dir() and any(out.iterdir()) and not (force and (out / DESCRIPTION).exists())):
        cure = ", or pass --force to replace that model" if (out / DESCRIPTION).exists() else ""
        raise InputError(f"{out} already exists. Name another folder{cure}.")


def _write_pyfunc(model: Model, folder: Path) -> None:
    """The folder carries the code that it needs, so MLflow can serve it where uqsweep is not installed."""
    needs = [*_NEEDS, *(_NEEDS_FOR_IMAGES if model.encoding["kind"] == "images" else ())]
    own = [
        path for path in (model.params["method"], model.encoding.get("backbone", "")) if plugins.is_import_path(path)
    ]
    modules = [sys.modules.get(path.partition(":")[0]) for path in own]
    files = [m.__file__ for m in modules if m and not m.__package__ and m.__name__ != "__main__" and m.__file__]
    with environment(NO_TELEMETRY), warnings.catch_warnings(action="ignore"):
        import mlflow.pyfunc

        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=Model.__module__,
            code_paths=[uqtrain.__path__[0], *files],
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in needs],
        )

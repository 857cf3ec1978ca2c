"""An exported model: what was fitted, with all that it takes to apply it to new cases."""

import json
import os
import warnings
from base64 import b64decode
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, load_file, save

from uqtrain import model_folder, plugins
from uqtrain.data.preprocessing import Preprocessor
from uqtrain.decisions import decision_table
from uqtrain.encoders import Cases, Encoder, NewRows, load_encoder
from uqtrain.errors import InputError, a_few
from uqtrain.files import write_atomically
from uqtrain.learner import Representation, with_prefix, within
from uqtrain.learners import load_fitted
from uqtrain.model_folder import CODE, DESCRIPTION, FORMAT_VERSION, GUARD, PREPROCESSING, WEIGHTS
from uqtrain.outputs import Outputs
from uqtrain.predictor import Ensemble, Predictor
from uqtrain.tasks import REFER, get_task
from uqtrain.uncertainty.calibration import Recalibration
from uqtrain.uncertainty.conformal import PredictionSets
from uqtrain.uncertainty.guard import Guard
from uqtrain.uncertainty.rules import Cut, FindingRules, Rule, load_cut
from uqtrain.uncertainty.scores import EntropyUnit, get_score

if TYPE_CHECKING:
    from uqtrain.estimators import ExportedClassifier

IMAGE_BYTES = "image_bytes"  # Through MLflow, a column of whole image files in place of their paths.
WEIGHTS_VARIABLE = "UQSWEEP_BACKBONE_WEIGHTS"  # For callers that can pass nothing but rows, as MLflow.

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True, repr=False)
class Model:
    """A model classifies new cases, and says which of them a person should see.

    `StoredSweep.export` makes one, and `load` opens it. Do not construct it yourself.

    Attributes:
        classes: The names of its classes or findings, as text.
        threshold: A row whose score is at least this is uncertain.
        score: The name of the uncertainty score.
        entropy: The unit of entropies, `normalised` or `nats`.
        findings: With several findings a row, each one's `threshold`, `cut` and any limits of a triage.
        guard: It flags cases that are unlike the training rows.
        cut: The operating point, if it is not the most probable class that is predicted. That of a triage also has
            the risks `rule_out_below` and `rule_in_above`.
        recalibrations: The slope and intercepts that correct its probabilities, or those of each finding.
        params: The configuration's settings.
        seed: The seed that it is of, or None for a final model, which averages several folds.
        encoding: How new input becomes `n_features` features. For images, it identifies the backbone.
        origin: The sweep and configuration that it came from, and under `adapted` any site's cases that set it.

    Examples:
        >>> model = Model.load("model")  # doctest: +SKIP
        >>> model.classes, model.threshold  # doctest: +SKIP
    """

    classes: list[str]
    threshold: float
    entropy: EntropyUnit
    params: dict[str, Any]
    seed: int | None
    encoding: dict[str, Any]
    origin: dict[str, Any]
    predictor: Ensemble
    score: str = "entropy"
    cut: Cut | None = None
    sets: PredictionSets | None = None
    guard: Guard | None = None
    findings: dict[str, dict[str, Any]] | None = None
    recalibrations: tuple[Recalibration, ...] = ()
    task: str = "multiclass"
    n_features: int
    text_labels: bool = False

    def __repr__(self) -> str:
        rule = "each finding's threshold" if self.findings else f"{self.threshold:g}"
        return (
            f"<Model {self.origin.get('name', self.params['method'])} of the sweep {self.origin['sweep']}: predicts "
            f"{a_few(self.classes, 6)}; refers from {rule} of {self.rule.score.title}>"
        )

    @property
    def source(self) -> str:
        """Which of its configuration's models it is, in words."""
        folds = len({part.seed for part in self.predictor.parts})
        return f"the final model (the mean of {folds} folds)" if self.seed is None else f"seed {self.seed}"

    @property
    def encoder(self) -> Encoder:
        return load_encoder(self.encoding)

    @property
    def rule(self) -> Rule | FindingRules:
        thresholds, cuts = [self.threshold], [self.cut]
        if self.findings:
            thresholds = [own["threshold"] for own in self.findings.values()]
            limits = [{key: own[key] for key in own.keys() - {"threshold", "cut"}} for own in self.findings.values()]
            cuts = [load_cut(own["cut"], 1, **more) for own, more in zip(self.findings.values(), limits, strict=True)]
        return get_task(self.task)(len(self.classes)).rule(get_score(self.score, self.entropy), thresholds, cuts)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open a model's folder that `export` or `save` wrote.

        Its files are held against their checksums, and no pickle is read. A model that is made of your own code imports
        that by its recorded path.

        Args:
            folder: The folder that holds `model.json`.

        Raises:
            InputError: The folder is no model's, is damaged, or is of a newer format.

        Examples:
            >>> model = Model.load("model")  # doctest: +SKIP
        """
        folder = Path(folder)
        keys = model_folder.read_description(folder)
        version, digests = keys.pop("format"), keys.pop("files", None)
        try:
            arrays = _read_arrays(folder, PREPROCESSING, digests), _read_arrays(folder, WEIGHTS, digests)
            if version < 3:
                arrays = _migrate_from_format_2(keys, *arrays)
            _warn_of_other_modules(folder, digests or {})
            ensemble = _load_ensemble(keys.pop("parts"), keys, *arrays)
            keys["threshold"] = np.nan if keys["threshold"] is None else keys["threshold"]
            keys["cut"] = load_cut(**keys["cut"]) if keys.get("cut") else None
            keys["sets"] = PredictionSets(**keys["sets"]) if keys.get("sets") else None
            recalibrations = keys.get("recalibrations", ())
            keys["recalibrations"] = tuple(Recalibration(r["slope"], tuple(r["intercepts"])) for r in recalibrations)
            if keys.get("guard"):
                encoder = load_encoder(keys["encoding"])
                keys["guard"] = Guard.from_arrays(_read_arrays(folder, GUARD, digests), encoder, keys["n_features"])
            return cls(**keys, predictor=ensemble)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise InputError(f"The model in {folder} is damaged: {error}") from error

    def save(self, folder: str | Path) -> None:
        """Write the model to a folder that `load` can open.

        `export` also writes a model card, and the code that runs the model elsewhere.

        Args:
            folder: The folder to write to. A model that is already there is replaced, and other files stay.

        Examples:
            >>> model.save("copy")  # doctest: +SKIP
        """
        with model_folder.replacing_model(Path(folder)) as new:
            write_model(self, new)

    def predict(
        self, rows: NewRows, *, weights: str | Path | None = None, progress: Callable[[int, int], None] | None = None
    ) -> pd.DataFrame:
        """Classify new cases, and mark those that should go to a person.

        Args:
            rows: What the sweep was given: a table or its file, features or their .npz, or images as a
                file, a folder, a list of files, or a table with a `path` column.
            weights: The backbone's file, if the sweep named one.
            progress: A function that is called with the number of images that are done, and their total.

        Returns:
            The table of `uqsweep predict`, with a row for each case and with a DataFrame's own index. Act on
            `decision`, which is a class or `refer`. It and `prediction` hold the class's name as text, even if the
            labels were numbers. `as_estimator` gives their own type.

        Examples:
            >>> model.predict("new-visits.csv").query("refer")  # doctest: +SKIP
        """
        encoder, weights = self.encoder, weights or os.environ.get(WEIGHTS_VARIABLE)
        cases = encoder.read(rows)
        features, notes, unreadable, _ = encoder.transform(cases, self.n_features, weights=weights, progress=progress)
        if failures := [f"{cases.ids[row]} ({why})" for row, why in unreadable.items()]:
            notes += (f"{len(failures)} of the {len(features)} {encoder.noun}s cannot be read: {a_few(failures)}.",)
        for note in [*notes, *cases.notes]:
            warnings.warn(note, stacklevel=2)
        is_read = ~np.isin(np.arange(len(features)), list(unreadable))
        outputs = self._blank_outputs(len(features))
        if is_read.any():
            # Another case stands in for one that cannot be read, whose row is then blanked.
            readable = cases.take(np.where(is_read, np.arange(len(features)), is_read.argmax()))
            with TemporaryDirectory() as cache:
                known = {Representation(encoder.backbone): features}
                outputs = self.predictor.predict(readable, known, cache=Path(cache), progress=progress)
        table = self._decide(outputs, features)
        if unreadable:
            for name, column in table.items():
                table.loc[~is_read, name] = {"f": np.nan, "i": pd.NA, "b": name != "unfamiliar"}.get(
                    column.dtype.kind, ""
                )
            table.loc[~is_read, "cause"] = [f"unreadable: {why}" for why in unreadable.values()]
            table.loc[~is_read, "decision"] = REFER
        table.insert(0, "id", cases.ids)
        own = encoder.identifiers(cases).rename(columns=lambda name: f"input_{name}" if name in table else name)
        table = table.join(own)
        table["decision"] = table.pop("decision")  # The columns of earlier releases keep their places.
        return table.set_axis(rows.index) if isinstance(rows, pd.DataFrame | pd.Series) else table

    def as_estimator(self) -> "ExportedClassifier":
        """Return the model as a fitted scikit-learn classifier, which takes the same input as `predict`.

        Returns:
            A classifier whose `predict` and `classes_` have the labels' own type. Labels from a file have the type that
                pandas reads.

        Examples:
            >>> model.as_estimator().score(features, labels)  # doctest: +SKIP
        """
        from uqtrain.estimators import ExportedClassifier

        labels = np.array(self.classes)
        with suppress(ValueError):
            parsed = [json.loads(name.lower() if name in {"True", "False"} else name) for name in self.classes]
            if not self.text_labels and all(isinstance(each, int | float) for each in parsed):
                labels = np.array(parsed)
        return ExportedClassifier(self, labels)

    def _blank_outputs(self, rows: int) -> Outputs:
        return Outputs(np.ones((rows, len(self.classes))), np.zeros((rows, 1 + len(self.classes))))

    def _decide(self, outputs: Outputs, features: np.ndarray) -> pd.DataFrame:
        task, familiarity = get_task(self.task)(len(self.classes)), self.guard(features) if self.guard else None
        outputs = task.recalibrated(outputs, self.recalibrations)
        return decision_table(task, self.classes, self.rule, outputs, familiarity, self.sets, self.entropy)


def write_model(model: Model, folder: Path) -> None:
    """Write the arrays and the description to a new folder, in which any code lies already."""
    preprocessing: Arrays = {}
    weights: Arrays = {}
    parts = []
    for position, (part, weight) in enumerate(zip(model.predictor.parts, model.predictor.weights, strict=True)):
        preprocessing |= with_prefix(part.preprocessor.arrays(), position)
        weights |= with_prefix(part.fitted.arrays(), position)
        encoding = None if part.encoder == model.encoder else part.encoder.encoding
        parts.append({"params": part.params, "seed": part.seed, "weight": weight, "encoding": encoding})
    files = {PREPROCESSING: preprocessing, WEIGHTS: weights} | ({GUARD: model.guard.arrays()} if model.guard else {})
    for name, arrays in files.items():
        contiguous = {key: np.asarray(each, order="C") for key, each in arrays.items()}
        write_atomically(folder / name, save(contiguous, {"format": str(FORMAT_VERSION)}))
    keys = {each.name: getattr(model, each.name) for each in fields(model) if each.name != "predictor"}
    keys["threshold"] = None if model.findings else model.threshold
    keys["guard"] = model.guard and {"false_alarms": model.guard.false_alarms}
    model_folder.write_description(folder, json.loads(json.dumps(keys | {"parts": parts}, default=asdict)))


def decide_from(model: Model, inputs: Mapping[Representation, Any]) -> pd.DataFrame:
    """Return the columns that `Model.predict` adds, from cases that are already in each of its representations."""
    features = inputs[Representation(model.encoder.backbone)]
    return model._decide(model.predictor.predict(Cases(np.arange(len(features))), inputs), features)


def column_types(model: Model) -> pd.Series:
    """Return the type of each column that `Model.predict` adds."""
    return model._decide(model._blank_outputs(1), np.zeros((1, model.n_features), np.float32)).dtypes


def _read_arrays(folder: Path, name: str, digests: Mapping[str, str] | None) -> Arrays:
    if digests is not None:
        return load(model_folder.read_whole(folder, name, digests))
    with safe_open(folder / name, "np") as file:
        if file.metadata():  # Formats 1 and 2 wrote none.
            raise model_folder.damaged(folder / name, f"it is of a later model than {DESCRIPTION}")
    return load_file(folder / name)


def _warn_of_other_modules(folder: Path, digests: Mapping[str, str]) -> None:
    """Tell of a module of the user's that Python takes from elsewhere, if that is not what was exported."""
    for name, digest in digests.items():
        copy = Path(name)
        file = plugins.file_of(copy.stem) if copy.parent == Path(CODE) else None
        if file and model_folder.digest_of(name, file.read_bytes()) != digest:
            warnings.warn(
                f"The module {copy.stem} is taken from {file}, which has changed since the model was exported, so the "
                f"predictions may differ. The model's own copy is {folder / name}.",
                stacklevel=3,
            )


def _load_ensemble(
    parts: list[dict[str, Any]], keys: dict[str, Any], preprocessing: Arrays, weights: Arrays
) -> Ensemble:
    predictors = []
    for position, part in enumerate(parts):
        preprocessor = Preprocessor(**within(preprocessing, position))
        shape = {"inputs": preprocessor.inputs, "n_classes": len(keys["classes"]), "seed": part["seed"]}
        fitted = load_fitted(part["params"], within(weights, position), **shape)
        encoder = load_encoder(part["encoding"] or keys["encoding"])
        predictors.append(Predictor(part["params"], part["seed"], encoder, preprocessor, fitted))
    return Ensemble(predictors, [part["weight"] for part in parts])


def _migrate_from_format_2(keys: dict[str, Any], preprocessing: Arrays, weights: Arrays) -> tuple[Arrays, Arrays]:
    """Update the keys, and return the arrays by part. Formats 1 and 2 kept a preprocessing for each backbone."""
    own = None, {name: array for name, array in preprocessing.items() if "/" not in name}
    others = {
        each["backbone"]: (each, within(preprocessing, n)) for n, each in enumerate(keys.pop("other_backbones", ()))
    }
    keys |= {"n_features": len(own[1]["mean"]), "task": "multilabel" if keys.get("findings") else "multiclass"}
    params, keys["parts"] = keys["params"], []
    by_part: Arrays = {}
    for position, part in enumerate(params.get("parts", [params])):
        encoding, arrays = others.get(part.get("backbone"), own)
        by_part |= with_prefix(arrays, position)
        weight = params.get("weights", [1.0])[position]
        keys["parts"].append({"params": part, "seed": keys["seed"], "weight": weight, "encoding": encoding})
    return by_part, weights if "parts" in params else with_prefix(weights, 0)


class _Pyfunc:
    def __init__(self, folder: str) -> None:
        self._model = Model.load(folder)

    def predict(self, model_input: NewRows, params: dict[str, Any] | None = None) -> pd.DataFrame:
        if not (isinstance(model_input, pd.DataFrame) and IMAGE_BYTES in model_input):
            return _with_nulls(self._model.predict(model_input))
        with TemporaryDirectory() as folder:  # A server's callers seldom share its disk.
            paths = [Path(folder, str(row)) for row in range(len(model_input))]
            for path, content in zip(paths, model_input[IMAGE_BYTES], strict=True):
                path.write_bytes(content if isinstance(content, bytes) else b64decode(content))
            column = self._model.encoding.get("path", "path")
            table = self._model.predict(model_input.drop(columns=IMAGE_BYTES).assign(**{column: paths}))
        ids = model_input[column].to_numpy() if column in model_input else range(len(table))
        return _with_nulls(table.assign(id=ids))


def _with_nulls(table: pd.DataFrame) -> pd.DataFrame:
    """MLflow's server would write NaN and Infinity, which are not JSON."""
    is_null = table.isna() | table.isin([np.inf, -np.inf])
    return table.astype(dict.fromkeys(table.columns[is_null.any()], object)).mask(is_null, None)


_load_pyfunc = _Pyfunc  # The name by which `mlflow.pyfunc.load_model` opens the folder.

"""An exported model: one seed's fit, with all that it takes to apply them to new cases."""

import json
import warnings
from base64 import b64decode
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from uqtrain.blends import BLEND, FittedBlend, blended
from uqtrain.conformal import PredictionSets
from uqtrain.data.preprocessing import Preprocessor
from uqtrain.errors import InputError
from uqtrain.files import write_atomically
from uqtrain.guard import Guard
from uqtrain.learner import Fitted, Form, with_prefix, within
from uqtrain.learners import get_learner, settings_of
from uqtrain.learners.networks import Networks
from uqtrain.new_rows import NewCases, NewRows, read_new_rows
from uqtrain.outputs import Outputs
from uqtrain.rules import Cut, Decision, FindingRules, Rule
from uqtrain.scores import ENTROPIES, EntropyUnit, get_score
from uqtrain.settings import Settings

__all__ = ["Model", "OtherBackbone", "finding_columns"]

FORMAT_VERSION = 2
DESCRIPTION, PREPROCESSING, WEIGHTS = "model.json", "preprocessing.safetensors", "weights.safetensors"
GUARD = "guard.safetensors"
IMAGE_BYTES = "image_bytes"  # Through MLflow, a column of whole image files in place of their paths.


class OtherBackbone(NamedTuple):
    """A backbone besides the model's own, which some part of a blend reads the images with."""

    encoding: dict[str, Any]
    preprocessor: Preprocessor


@dataclass(frozen=True, kw_only=True)
class Model:
    """A classifier that says when it is uncertain. `export` makes one, and `load` opens it.

    Attributes:
        threshold: A row whose `score` is at least this is uncertain. `entropy` is the unit of entropies.
        findings: With several a row, each one's `threshold` and `cut`, in place of the model's own.
        guard: Flags cases that are unlike the training rows.
        cut: The operating point, if it is not the most probable class that is predicted.
        params: The configuration's settings.
        encoding: How new input becomes features; for images, the backbone's identity.
        origin: The sweep and configuration that it came from.
        other_backbones: Those that a blend needs besides the one of `encoding`.
    """

    classes: list[str]
    threshold: float
    entropy: EntropyUnit
    params: dict[str, Any]
    seed: int
    encoding: dict[str, Any]
    origin: dict[str, Any]
    preprocessor: Preprocessor
    predictor: Fitted
    score: str = "entropy"
    cut: Cut | None = None
    sets: PredictionSets | None = None
    guard: Guard | None = None
    findings: dict[str, dict[str, float]] | None = None
    other_backbones: list[OtherBackbone] = field(default_factory=list)

    @property
    def rule(self) -> Rule | FindingRules:
        score = get_score(self.score, self.entropy)
        if self.findings is None:
            return Rule(score, self.threshold, self.cut)
        return FindingRules(tuple(Rule(score, own["threshold"], Cut(own["cut"], 1)) for own in self.findings.values()))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """No pickle is read. A model made of a user's own `nn.Module` imports that by its recorded path."""
        folder = Path(folder)
        if not (folder / DESCRIPTION).is_file():
            raise InputError(f"{folder} is not a model's folder: it has no {DESCRIPTION}. `export` makes one.")
        try:
            keys = json.loads((folder / DESCRIPTION).read_bytes())
            if (version := keys.pop("format")) > FORMAT_VERSION:
                raise InputError(f"{folder} has format {version}; this uqsweep reads {FORMAT_VERSION}. Upgrade.")
            arrays = load_file(folder / PREPROCESSING)
            preprocessor = Preprocessor(**{name: array for name, array in arrays.items() if "/" not in name})
            keys["other_backbones"] = [
                OtherBackbone(encoding, Preprocessor(**within(arrays, position)))
                for position, encoding in enumerate(keys.get("other_backbones", ()))
            ]
            fitted = _load_fitted(keys["params"], load_file(folder / WEIGHTS), keys, preprocessor)
            keys["threshold"] = np.nan if keys["threshold"] is None else keys["threshold"]
            for name, kind in {"cut": Cut, "sets": PredictionSets}.items():
                keys[name] = kind(**keys[name]) if keys.get(name) else None
            keys["guard"] = (
                Guard.from_arrays(load_file(folder / GUARD), keys["encoding"]) if keys.get("guard") else None
            )
            return cls(**keys, preprocessor=preprocessor, predictor=fitted)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise InputError(f"The model in {folder} is damaged: {error}") from error

    def save(self, folder: Path) -> None:
        arrays = {name: np.asarray(array, order="C") for name, array in self.predictor.arrays().items()}
        write_atomically(folder / WEIGHTS, save(arrays))
        preprocessing = self.preprocessor.arrays()
        for position, other in enumerate(self.other_backbones):
            preprocessing |= with_prefix(other.preprocessor.arrays(), position)
        write_atomically(folder / PREPROCESSING, save(preprocessing))
        keys = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in {"preprocessor", "predictor"}}
        keys["threshold"] = None if self.findings else self.threshold
        keys["other_backbones"] = [other.encoding for other in self.other_backbones]
        if self.guard:
            write_atomically(folder / GUARD, save(self.guard.arrays()))
            keys["guard"] = {"false_alarms": self.guard.false_alarms}
        write_atomically(
            folder / DESCRIPTION, json.dumps({"format": FORMAT_VERSION, **keys}, indent=2, default=asdict).encode()
        )

    def predict(
        self, rows: NewRows, *, weights: str | Path | None = None, progress: Callable[[int, int], None] | None = None
    ) -> pd.DataFrame:
        """A row for each case: its class, probabilities and flags, and then its own label and id columns.

        Args:
            rows: What the sweep was given: a table or its file, features or their .npz, or images as a
                file, a folder, a list of files, or a table with a `path` column.
            weights: The backbone's file, if the sweep named one.
            progress: Is told how many images are done, and of how many.
        """
        cases = read_new_rows(rows, self.encoding, len(self.preprocessor.mean), weights=weights, progress=progress)
        for note in cases.notes:
            warnings.warn(note, stacklevel=2)
        table = self._decide(self._outputs(cases, progress), cases.features)
        if (is_unread := cases.unreadable != "").any():  # What the model made of them is no prediction.
            for name, column in table.items():
                blank = {"f": np.nan, "i": pd.NA, "b": name != "unfamiliar"}.get(column.dtype.kind, "")
                table.loc[is_unread, name] = blank
            table.loc[is_unread, "cause"] = [f"unreadable: {why}" for why in cases.unreadable[is_unread]]
        table.insert(0, "id", cases.ids)
        own = cases.columns.rename(columns=lambda name: f"input_{name}" if name in table.columns else name)
        return pd.concat([table, own], axis=1)

    def _outputs(self, cases: NewCases, progress: Callable[[int, int], None] | None) -> Outputs:
        forms = [Form.of(params, self.encoding.get("backbone")) for params in self.params.get("parts", [self.params])]
        if set(forms) == {Form()}:
            return self.predictor.predict_features(cases.features, self.preprocessor)
        if not cases.paths:
            raise InputError("This model is fine-tuned or has several backbones, so it takes images and not features.")
        if not (is_read := cases.unreadable == "").any():
            return Outputs(np.ones((len(is_read), len(self.classes))), np.zeros((len(is_read), 1 + len(self.classes))))
        from uqtrain.images.new_images import read_in_form

        # Another image stands in for one that cannot be read, whose row is blanked later.
        paths = [cases.paths[row if is_read[row] else is_read.argmax()] for row in range(len(is_read))]
        backbones = {other.encoding["backbone"]: other for other in self.other_backbones}
        backbones[""] = OtherBackbone(self.encoding, self.preprocessor)
        blend = self.predictor if isinstance(self.predictor, FittedBlend) else FittedBlend([self.predictor], [1.0])
        with TemporaryDirectory() as cache:
            inputs = {
                form: read_in_form(
                    paths, form.image_size, backbones[form.backbone].encoding, cache=Path(cache), progress=progress
                )
                if form != Form()
                else cases.features
                for form in set(forms)
            }
            parts = [
                part.predict_features(inputs[form], backbones[form.backbone].preprocessor)
                for part, form in zip(blend.parts, forms, strict=True)
            ]
        return blended(parts, blend.weights)

    def _decide(self, outputs: Outputs, features: np.ndarray) -> pd.DataFrame:
        decision, rows = self.rule(outputs), len(features)
        familiarity = self.guard(features) if self.guard else None
        unfamiliar = familiarity.unfamiliar if familiarity else np.zeros(rows, bool)
        if self.findings:
            return self._by_finding(outputs, decision, unfamiliar, familiarity.cause if familiarity else "")
        in_set = self.sets(outputs.probabilities) if self.sets else np.ones((rows, 1), bool)
        causes = [familiarity.cause if familiarity else "", "uncertain", "no class fits"]
        reasons = [unfamiliar, decision.uncertain, ~in_set.any(1)]
        return pd.DataFrame(
            {
                "prediction": np.array(self.classes)[decision.prediction],
                **{f"p_{name}": column for name, column in zip(self.classes, outputs.probabilities.T, strict=True)},
                "entropy": ENTROPIES[self.entropy](outputs),
                "uncertain": decision.uncertain,
                "score": decision.score,
                "unfamiliar": unfamiliar,
                "refer": np.any(reasons, 0),
                **({"set": ["|".join(compress(self.classes, row)) for row in in_set]} if self.sets else {}),
                "cause": np.select(reasons, causes, "").astype(str),
            }
        )

    def _by_finding(
        self, outputs: Outputs, decision: Decision, unfamiliar: np.ndarray, why: np.ndarray | str
    ) -> pd.DataFrame:
        columns = finding_columns(self.classes, outputs, decision)
        columns |= {
            f"refer_{name}": own | unfamiliar for name, own in zip(self.classes, decision.uncertain.T, strict=True)
        }
        uncertain = decision.uncertain.any(1)
        doubts = [f"uncertain: {', '.join(compress(self.classes, row))}" for row in decision.uncertain]
        columns |= {"uncertain": uncertain, "unfamiliar": unfamiliar, "refer": uncertain | unfamiliar}
        return pd.DataFrame(columns | {"cause": np.select([unfamiliar, uncertain], [why, doubts], "").astype(str)})


def finding_columns(findings: Sequence[str], outputs: Outputs, decision: Decision) -> dict[str, Any]:
    """`p_<finding>`, `<finding>` as 1 or 0, `uncertain_<finding>` and `score_<finding>`."""
    arrays = {
        "p_": outputs.raw_probabilities.astype(np.float64),
        "": decision.prediction,
        "uncertain_": decision.uncertain,
        "score_": decision.score,
    }
    return {
        f"{prefix}{name}": array[:, position] if prefix else pd.array(array[:, position], "Int8")
        for prefix, array in arrays.items()
        for position, name in enumerate(findings)
    }


def _load_fitted(
    params: dict[str, Any], arrays: dict[str, np.ndarray], keys: dict[str, Any], preprocessor: Preprocessor
) -> Fitted:
    if params["method"] == BLEND:
        others = {other.encoding["backbone"]: other.preprocessor for other in keys["other_backbones"]}
        parts = [
            _load_fitted(each, within(arrays, position), keys, others.get(each.get("backbone"), preprocessor))
            for position, each in enumerate(params["parts"])
        ]
        return FittedBlend(parts, params["weights"])
    shape = {"inputs": preprocessor.inputs, "classes": len(keys["classes"]), "seed": keys["seed"]}
    if {"temperature", "0.weight"} <= arrays.keys():  # Stacked networks open without the code that trained them.
        return Networks().load(arrays, Settings(**params), **shape)
    return get_learner(params["method"]).load(arrays, settings_of(params), **shape)


class _Pyfunc:
    def __init__(self, folder: str) -> None:
        self._model = Model.load(folder)

    def predict(self, model_input: NewRows, params: dict[str, Any] | None = None) -> pd.DataFrame:
        if not (isinstance(model_input, pd.DataFrame) and IMAGE_BYTES in model_input):
            return self._model.predict(model_input)
        with TemporaryDirectory() as folder:  # A server's callers seldom share its disk.
            paths = [Path(folder, str(row)) for row in range(len(model_input))]
            for path, content in zip(paths, model_input[IMAGE_BYTES], strict=True):
                path.write_bytes(content if isinstance(content, bytes) else b64decode(content))
            column = self._model.encoding.get("path", "path")
            table = self._model.predict(model_input.drop(columns=IMAGE_BYTES).assign(**{column: paths}))
        return table.assign(id=model_input[column].to_numpy() if column in model_input else table.index)


_load_pyfunc = _Pyfunc  # The name by which `mlflow.pyfunc.load_model` opens the folder.

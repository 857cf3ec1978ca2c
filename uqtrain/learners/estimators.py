"""A user's own scikit-learn classifier as a learner."""

import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from uqtrain import plugins
from uqtrain.errors import InputError, a_few
from uqtrain.learner import setting
from uqtrain.learners.rivals import HeadRows, Members, Rival, RivalSettings, Weighted
from uqtrain.problem import Problem

# What fitting may add to an estimator, though its definition names none of it.
_CONTAINERS = {f"collections.{name}" for name in ("Counter", "OrderedDict", "defaultdict", "deque")}
_NUMERICAL = ("numpy.ma.", "numpy.random.", "scipy.interpolate.", "scipy.sparse.", "scipy.spatial.", "scipy.stats.")
_SCORERS = "sklearn.metrics."
# Where scikit-learn keeps training rows: in neighbours, support vectors, Gaussian processes, kernels and graphs.
_STORED_ROWS = ("_fit_X", "support_vectors_", "X_train_", "X_fit_", "X_", "component_indices_")


@dataclass(frozen=True, kw_only=True)
class EstimatorSettings(RivalSettings):
    members: int = setting(1, "Models in an ensemble.", ge=1, le=1000)


def defines_estimator(found: Any) -> bool:
    """Whether it is an estimator, a class of them, or a function that takes nothing and so makes no network."""
    if hasattr(found, "fit") and hasattr(found, "get_params"):
        return True
    return inspect.isfunction(found) and not inspect.signature(found).parameters


@dataclass(frozen=True)
class FittedEstimators(Members):
    estimators: list[Any]
    outputs: int

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        parts = []
        for estimator in self.estimators:
            known = _member_probabilities(estimator, inputs)
            parts.append(np.zeros((len(known), len(inputs), self.outputs)))
            parts[-1][..., estimator.classes_] = known
        return np.concatenate(parts)

    def arrays(self) -> dict[str, np.ndarray]:
        import skops.io

        return {"skops": np.frombuffer(skops.io.dumps(self.estimators), np.uint8)}

    def keepers_of_rows(self) -> list[str]:
        """Return the names of the estimators among these, at any depth, that are known to store training rows."""
        found = [each for each in _objects_in(self.estimators) if not vars(each).keys().isdisjoint(_STORED_ROWS)]
        return sorted({type(each).__name__ for each in found})


class Estimators(Rival):
    settings = EstimatorSettings
    packages = ("scikit-learn", "skops")

    def fit_head(self, rows: HeadRows, settings: EstimatorSettings, rng: np.random.Generator, threads: int) -> Members:
        fitted = []
        for bag in rows.bags(settings.members, rng):
            estimator, training = _new_estimator(settings.method), bag.to_train_on()
            seeded = [name for name in estimator.get_params() if name.rpartition("__")[2] == "random_state"]
            estimator.set_params(**{name: int(rng.integers(1 << 31)) for name in seeded})
            weights = _weight_argument(estimator, training) if settings.class_weight == "balanced" else {}
            fitted.append(estimator.fit(training.inputs, training.labels, **weights))
        _drop_samplers(fitted)
        return FittedEstimators(fitted, rows.outputs)

    def load_head(self, arrays: dict[str, np.ndarray], settings: EstimatorSettings, outputs: int) -> Members:
        """The file may name only what the definition does, its libraries' classes, and what fitting adds."""
        import skops.io

        content = arrays["skops"].tobytes()
        defined = skops.io.get_untrusted_types(data=skops.io.dumps(_new_estimator(settings.method)))
        module, named = settings.method.partition(":")[0], skops.io.get_untrusted_types(data=content)
        # The user's own class may build another library's estimator only when it is fitted.
        imported = plugins.imported_by(module)
        inner = [name for name in named if _library(name) in imported and hasattr(_named(name), "get_params")]
        libraries = {"sklearn", *map(_library, [module, *defined, *inner])} - sys.stdlib_module_names
        if foreign := [name for name in named if name not in defined and not _is_trusted(name, module, libraries)]:
            raise InputError(
                f"The weights name {a_few(foreign)}, which {settings.method} does not. They are not loaded."
            )
        return FittedEstimators(skops.io.loads(content, trusted=named), outputs)

    def seconds(self, problem: Problem, settings: EstimatorSettings) -> float:
        """A guess, since only fitting it would tell."""
        values = problem.epoch_size(without_temperature_rows=False) * problem.inputs
        return problem.task.separately.heads * settings.members * (0.05 + 5e-6 * values)

    def check(self, method: str) -> None:
        _new_estimator(method)


def _new_estimator(method: str) -> Any:
    from sklearn.base import clone, is_classifier

    found = plugins.resolve(method)
    made = found() if inspect.isclass(found) or inspect.isfunction(found) else found
    if not hasattr(made, "get_params") or not is_classifier(made):
        raise InputError(f"{method!r} gives {type(made).__name__}, which is not a scikit-learn classifier.")
    return clone(made)


def _weight_argument(estimator: Any, rows: Weighted) -> dict[str, np.ndarray]:
    from sklearn.utils.validation import has_fit_parameter

    name, last = estimator.steps[-1] if hasattr(estimator, "steps") else (None, estimator)
    if any(hasattr(step, "fit_resample") for _, step in getattr(estimator, "steps", ())):
        raise InputError("A pipeline with a sampler changes its own rows, so it cannot have class_weight: balanced.")
    if not has_fit_parameter(last, "sample_weight"):
        raise InputError(f"{type(last).__name__} takes no sample_weight, so it cannot have class_weight: balanced.")
    return {f"{name}__sample_weight" if name else "sample_weight": rows.weights}


def _member_probabilities(estimator: Any, inputs: np.ndarray) -> np.ndarray:
    """`[members, rows, its classes]`. A forest's trees and a bagging's models are members."""
    from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier

    if hasattr(estimator, "steps"):
        for _, step in estimator.steps[:-1]:
            if hasattr(step, "transform"):  # A sampler acts on training rows alone, and has no such method.
                inputs = step.transform(inputs)
        return _member_probabilities(estimator[-1], inputs)
    if isinstance(estimator, RandomForestClassifier | ExtraTreesClassifier):
        return np.array([tree.predict_proba(inputs) for tree in estimator.estimators_])
    if isinstance(estimator, BaggingClassifier):
        each = np.zeros((len(estimator.estimators_), inputs.shape[0], len(estimator.classes_)))
        for own, model, columns in zip(each, estimator.estimators_, estimator.estimators_features_, strict=True):
            own[:, model.classes_] = _member_probabilities(model, inputs[:, columns]).mean(0)
        return each
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(inputs)[None]
    margins = estimator.decision_function(inputs)  # Taken as logits, which a temperature can put right.
    return softmax(np.stack([np.zeros_like(margins), margins], 1) if margins.ndim == 1 else margins, 1)[None]


def _drop_samplers(fitted: list[Any]) -> None:
    """A pipeline's sampler has no part in predicting, and one such as SMOTE keeps the rows that it was given."""
    from sklearn.pipeline import Pipeline

    for each in _objects_in(fitted):
        if isinstance(each, Pipeline):
            each.steps = [(name, "passthrough" if hasattr(step, "fit_resample") else step) for name, step in each.steps]


def _objects_in(value: Any) -> Iterator[Any]:
    """Yield each object with attributes once, from a value and from all that it holds."""
    waiting, seen = [value], {}
    while waiting:
        each = waiting.pop()
        if id(each) in seen:
            continue
        seen[id(each)] = each  # Kept, so that no other object gets its id.
        if isinstance(each, list | tuple):
            waiting += each
        elif isinstance(each, dict):
            waiting += each.values()
        elif hasattr(each, "__dict__") and not (
            inspect.isclass(each) or inspect.isroutine(each) or inspect.ismodule(each)
        ):
            yield each
            waiting += vars(each).values()


def _is_trusted(name: str, own_module: str, libraries: set[str]) -> bool:
    """A class of these libraries is. A function would be called, so it must be the user's own or a metric."""
    if name in _CONTAINERS or (_library(name) in {"numpy", "scipy"} and name.endswith(".asarray")):  # Of a spline.
        return True
    homes = (*_NUMERICAL, *(f"{library}." for library in libraries))
    if not name.startswith(homes):
        return False
    found = _named(name)
    home = f"{getattr(found, '__module__', None)}."  # A module also has the names that it imports.
    if inspect.isclass(found):
        return home.startswith(homes)
    return inspect.isfunction(found) and home.startswith((f"{own_module}.", _SCORERS))


def _library(name: str) -> str:
    return name.partition(".")[0]


def _named(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return plugins.resolve(f"{module}:{attribute}")

"""Logistic regression, with its penalty chosen by cross-validation on training rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import log_softmax, softmax

from uqtrain.learner import AutoOrFloat, Learner, setting
from uqtrain.learners.rivals import HeadRows, Members, Rival, RivalSettings, Weighted
from uqtrain.problem import Problem

_STRONGEST, _FIRST, _WEAKEST = 4, 2, -3  # Penalties, as powers of ten.
_FOLDS = 3
_TOLERANCE, _ROUGH_TOLERANCE = 1e-4, 3e-4  # The first is scikit-learn's default.
_NEVER = -30.0  # The logit of a class that the rows lack.


@dataclass(frozen=True, kw_only=True)
class LogisticSettings(RivalSettings):
    penalty: AutoOrFloat = setting("auto", "Logistic regression's L2 penalty, 1 / C. 'auto' cross-validates it.", gt=0)
    members: int = setting(1, "Models in an ensemble.", ge=1, le=1000)


@dataclass(frozen=True)
class LinearMembers(Members):
    """`weights` is `[members, inputs, outputs]`, and `biases` `[members, 1, outputs]`."""

    weights: np.ndarray
    biases: np.ndarray

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        return softmax(inputs @ self.weights + self.biases, -1)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights, "biases": self.biases}


class Logistic(Rival):
    settings = LogisticSettings

    def import_libraries(self) -> None:
        import sklearn.linear_model  # noqa: F401

    def fit_head(self, rows: HeadRows, settings: LogisticSettings, rng: np.random.Generator, threads: int) -> Members:
        penalty = _best_penalty(rows, rng) if isinstance(settings.penalty, str) else settings.penalty
        bags = rows.bags(settings.members, rng)
        weights, biases = zip(
            *(_Regression().fit(bag.to_train_on(), penalty, rows.outputs) for bag in bags), strict=True
        )
        return LinearMembers(np.stack(weights), np.stack(biases))

    def load_head(self, arrays: dict[str, np.ndarray], settings: LogisticSettings, outputs: int) -> Members:
        return LinearMembers(**arrays)

    def seconds(self, problem: Problem, settings: LogisticSettings) -> float:
        fits = settings.members + (12 if settings.penalty == "auto" else 0)
        values = problem.epoch_size(without_temperature_rows=False) * (
            problem.inputs + 20 * problem.task.separately.outputs
        )
        return problem.task.separately.heads * fits * (4e-3 + 3e-8 * values)


def _best_penalty(rows: HeadRows, rng: np.random.Generator) -> float:
    """Each fold's fit starts from its last one. Rough fits are enough to rank penalties, and take half the time."""
    folds = [(_Regression(is_rough=rows.tunes_quickly), *parts) for parts in rows.folds(_FOLDS, rng)]

    def held_out_loss(penalty: float) -> float:
        loss = 0.0
        for regression, training, held in folds:
            weights, biases = regression.fit(training, penalty, rows.outputs)
            log_probabilities = log_softmax(held.inputs @ weights + biases, 1)
            loss -= held.weights @ log_probabilities[np.arange(len(held.labels)), held.labels]
        return loss

    search = _downhill if rows.tunes_quickly else _from_the_strongest
    return search(held_out_loss) if folds else 1.0


def _downhill(loss_of: Callable[[float], float]) -> float:
    """Step by factors of ten while the loss falls, and then try half a step towards the better neighbour.

    >>> round(_downhill(lambda penalty: np.log(penalty / 0.4) ** 2), 2), _downhill(lambda penalty: -penalty)
    (0.32, 10000.0)
    """
    loss, best = cache(lambda power: loss_of(10.0**power)), _FIRST
    step = -1 if loss(best) > loss(best - 1) else 1
    while _WEAKEST < best < _STRONGEST and loss(best + step) < loss(best):
        best += step
    neighbour = min((power for power in (best - 1, best + 1) if _WEAKEST <= power <= _STRONGEST), key=loss)
    return float(10.0 ** min(best, (best + neighbour) / 2, key=loss))


def _from_the_strongest(loss_of: Callable[[float], float]) -> float:
    """Try weaker penalties until the loss has risen twice."""
    penalties, losses = np.logspace(_STRONGEST, _WEAKEST, 15), []
    for penalty in penalties:
        losses.append(loss_of(penalty))
        if len(losses) - np.argmin(losses) > 2:
            break
    return float(penalties[np.argmin(losses)])


class _Regression:
    """A scikit-learn model that each fit goes on from. A rough one has single precision, and stops sooner."""

    def __init__(self, *, is_rough: bool = False) -> None:
        from sklearn.linear_model import LogisticRegression

        self._precision, tolerance = ("float32", _ROUGH_TOLERANCE) if is_rough else ("float64", _TOLERANCE)
        self._model = LogisticRegression(warm_start=True, max_iter=300, tol=tolerance)

    def fit(self, rows: Weighted, penalty: float, outputs: int) -> tuple[np.ndarray, np.ndarray]:
        """Return weights `[inputs, outputs]` and biases `[1, outputs]`."""
        model = self._model
        model.C = 1 / penalty
        with warnings.catch_warnings(action="ignore"):  # Stopping short of convergence only regularises further.
            model.fit(rows.inputs.astype(self._precision), rows.labels, rows.weights)
        weights, biases = np.zeros((rows.inputs.shape[1], outputs)), np.full((1, outputs), _NEVER)
        biases[0, model.classes_] = 0
        fitted = model.classes_[-len(model.coef_) :]  # Of two classes, only the second has coefficients.
        weights[:, fitted], biases[0, fitted] = model.coef_.T, model.intercept_
        return weights, biases


LEARNERS: dict[str, Learner] = {"logistic": Logistic()}

"""Gradient-boosted trees, by LightGBM. Each member holds back other patients, and they stop together."""

import itertools
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from uqtrain.learner import AutoOrFloat, Learner, setting
from uqtrain.learners.rivals import HeadRows, Members, Rival, RivalSettings, Weighted
from uqtrain.problem import Problem

_FOLDS = 5
_MIN_GAIN = 3e-4  # In cross-entropy. On easy data it creeps down for ever.


@dataclass(frozen=True, kw_only=True)
class BoostingSettings(RivalSettings):
    rounds: int = setting(1000, "The most rounds of boosting. It stops when held-back rows gain no more.", ge=1)
    shrinkage: float = setting(0.1, "Boosting's learning rate.", gt=0, le=1)
    leaves: int = setting(16, "The most leaves of a boosted tree.", ge=2, le=4096)
    max_features: AutoOrFloat = setting("auto", "The share of features that a split chooses from.", gt=0, le=1)
    min_leaf: int = setting(10, "The fewest rows in a tree's leaf.", ge=1)
    splits: Literal["best", "random"] = setting("best", "Where boosted trees cut a feature. 'random' is smoother.")
    members: int = setting(3, "Models in an ensemble.", ge=1, le=1000)


class Boosters(Members):
    """Each member is LightGBM's text form of a model, which holds numbers and no code."""

    def __init__(self, texts: list[str]) -> None:
        from lightgbm import Booster
        from lightgbm.basic import LightGBMError

        try:
            self._texts, self._boosters = texts, [Booster(model_str=text) for text in texts]
        except LightGBMError as error:
            raise ValueError(str(error)) from error

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        each = np.array([booster.predict(inputs, num_threads=1) for booster in self._boosters])
        return np.stack([1 - each, each], -1) if each.ndim == 2 else each

    def arrays(self) -> dict[str, np.ndarray]:
        return {str(member): np.frombuffer(text.encode(), np.uint8) for member, text in enumerate(self._texts)}


class Boosting(Rival):
    settings = BoostingSettings
    packages = ("lightgbm",)
    takes_missing = True

    def import_libraries(self) -> None:
        try:
            import lightgbm  # noqa: F401
        except OSError as error:
            raise OSError(
                f"LightGBM needs OpenMP: `brew install libomp` on macOS, or the package libgomp1 on Debian. {error}"
            ) from error

    def fit_head(self, rows: HeadRows, settings: BoostingSettings, rng: np.random.Generator, threads: int) -> Members:
        draws = (fold for _ in range(settings.members) for fold in rows.folds(_FOLDS, rng))
        if not (folds := list(itertools.islice(draws, settings.members))):
            raise ValueError("There are too few training rows or groups to hold any back for boosting.")
        options = _options(settings, rows.outputs, threads)
        boosters = [_booster(training, held, options | {"seed": rng.integers(1 << 31)}) for training, held in folds]
        least, best, patience = np.inf, 0, (1 if rows.tunes_quickly else 2) / settings.shrinkage
        for done in range(1, settings.rounds + 1):
            for booster in boosters:
                booster.update()
            if (loss := sum(booster.eval_valid()[0][2] for booster in boosters)) < least - _MIN_GAIN * len(boosters):
                least, best = loss, done
            elif done - best > patience:
                break
        return Boosters([booster.model_to_string(best) for booster in boosters])

    def load_head(self, arrays: dict[str, np.ndarray], settings: BoostingSettings, outputs: int) -> Members:
        return Boosters([arrays[str(member)].tobytes().decode() for member in range(len(arrays))])

    def seconds(self, problem: Problem, settings: BoostingSettings) -> float:
        rows, outputs = problem.epoch_size(without_temperature_rows=False), problem.task.separately.outputs
        trees = min(settings.rounds, 10 / settings.shrinkage) * (1 if outputs == 2 else outputs)
        tree = 5e-5 + settings.leaves * problem.inputs * 4e-7 + rows * (1e-7 + 1e-9 * problem.inputs)
        return problem.task.separately.heads * settings.members * trees * tree


def _options(settings: BoostingSettings, outputs: int, threads: int) -> dict[str, Any]:
    return {
        **({"objective": "binary"} if outputs == 2 else {"objective": "multiclass", "num_class": outputs}),
        "learning_rate": settings.shrinkage,
        "num_leaves": settings.leaves,
        "min_data_in_leaf": settings.min_leaf,
        "feature_fraction_bynode": 0.5 if settings.max_features == "auto" else settings.max_features,
        "extra_trees": settings.splits == "random",
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "lambda_l2": 1.0,
        "max_bin": 63,
        "num_threads": threads,
        "deterministic": True,
        "force_col_wise": True,  # Or it times both ways, and takes whichever happened to be quicker.
        "verbosity": -1,
    }


def _booster(training: Weighted, held: Weighted, options: dict[str, Any]) -> Any:
    from lightgbm import Booster, Dataset

    rows = Dataset(training.inputs, training.labels, weight=training.weights, params=options)
    booster = Booster(options, rows)
    return booster.add_valid(rows.create_valid(held.inputs, held.labels, held.weights, params=options), "held back")


LEARNERS: dict[str, Learner] = {"boosting": Boosting()}

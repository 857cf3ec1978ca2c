"""A random forest that resamples patients, and is tuned on the rows that each tree did not see."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from uqtrain.learner import AutoOrFloat, Learner, setting
from uqtrain.learners.rivals import HeadRows, Members, Rival, RivalSettings, Weighted
from uqtrain.problem import Problem

_MAX_GROUPS_IN_A_TREE = 10_000  # It bounds a tree's time and size.
_MAX_JUDGED_ROWS = 4000
_SMOOTHINGS = (0.1, 1, 3, 10, 30, 100, 300)
_LEAF = -1


@dataclass(frozen=True, kw_only=True)
class ForestSettings(RivalSettings):
    trees: int = setting(200, "Trees in a random forest.", ge=1, le=10_000)
    max_features: AutoOrFloat = setting("auto", "The share of features that a split chooses from.", gt=0, le=1)
    min_leaf: int = setting(1, "The fewest rows in a tree's leaf.", ge=1)


@dataclass(frozen=True)
class Trees(Members):
    """The nodes of all trees, one after another.

    Attributes:
        roots: `[trees]`.
        children: `[nodes, 2]`, for a value that is at most the threshold and for one above it. A leaf has -1.
        missing: Which of the two a missing value takes.
        values: `[nodes, outputs]`, probabilities.
    """

    roots: np.ndarray
    children: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    missing: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, trees: list[Any]) -> Self:
        """From scikit-learn's, which are kept as arrays so that no version of it is needed to predict."""
        sizes = np.array([tree.node_count for tree in trees])
        roots = sizes.cumsum() - sizes

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees])

        children = np.stack([joined("children_left"), joined("children_right")], 1)
        return cls(
            roots=roots,
            children=np.where(children == _LEAF, _LEAF, children + roots.repeat(sizes)[:, None]).astype(np.int32),
            features=joined("feature").astype(np.int32),
            thresholds=joined("threshold"),
            missing=joined("missing_go_to_left") == 0,
            values=joined("value")[:, 0],
        )

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        return self.values[self.leaves(inputs)]

    def arrays(self) -> dict[str, np.ndarray]:
        return vars(self)

    def leaves(self, inputs: np.ndarray) -> np.ndarray:
        """`[trees, rows]`."""
        nodes, children, cells = self.roots.repeat(len(inputs)), self.children.ravel(), inputs.ravel()
        is_split, has_missing = self.children[:, 0] != _LEAF, np.isnan(cells).any()
        moving = np.flatnonzero(is_split.take(nodes))
        at, row_starts = nodes[moving], moving % max(1, len(inputs)) * inputs.shape[1]
        while len(moving):
            values = cells.take(row_starts + self.features.take(at))
            is_above = values > self.thresholds.take(at)
            if has_missing:
                is_above |= np.isnan(values) & self.missing.take(at)
            nodes[moving] = at = children.take(2 * at + is_above)
            goes_on = np.flatnonzero(is_split.take(at))
            moving, at, row_starts = moving.take(goes_on), at.take(goes_on), row_starts.take(goes_on)
        return nodes.reshape(len(self.roots), -1)


class _Shrinkage:
    """Hierarchical shrinkage (Agarwal et al. 2022): a split of few rows moves the probabilities less."""

    def __init__(self, trees: Trees, sizes: np.ndarray) -> None:
        self._values, self._levels = trees.values, list[tuple[np.ndarray, ...]]()
        nodes = trees.roots
        while len(splits := nodes[trees.children[nodes, 0] != _LEAF]):
            nodes, parents = trees.children[splits].ravel(), splits.repeat(2)
            self._levels.append((nodes, parents, sizes[parents, None], trees.values[nodes] - trees.values[parents]))

    def values(self, smoothing: float) -> np.ndarray:
        values = self._values.copy()
        for nodes, parents, sizes, steps in self._levels:
            values[nodes] = values.take(parents, 0) + sizes / (sizes + smoothing) * steps
        return values


class Forest(Rival):
    settings = ForestSettings
    takes_missing = True

    def import_libraries(self) -> None:
        import sklearn.tree  # noqa: F401

    def fit_head(self, rows: HeadRows, settings: ForestSettings, rng: np.random.Generator, threads: int) -> Members:
        growth = _Growth(rows.to_train_on(), rows.outputs, settings.min_leaf, rng)
        if not isinstance(settings.max_features, str):
            return growth.best_smoothed(growth.grow(settings.trees, settings.max_features))[0]
        # A quarter of the trees try each share, and the better one grows the rest.
        shares = _shares(growth.rows.inputs.shape[1])
        trials = [growth.grow(math.ceil(settings.trees / 4), share) for share in shares]
        best = int(np.argmin([growth.best_smoothed(trial)[1] for trial in trials]))
        grown = trials[best] + growth.grow(settings.trees - len(trials[best]), shares[best])
        return growth.best_smoothed(grown)[0]

    def load_head(self, arrays: dict[str, np.ndarray], settings: ForestSettings, outputs: int) -> Members:
        trees = Trees(**arrays)
        if ((trees.children <= np.arange(len(trees.children))[:, None]) & (trees.children != _LEAF)).any():
            raise ValueError("a tree has a loop")
        return trees

    def seconds(self, problem: Problem, settings: ForestSettings) -> float:
        rows = problem.epoch_size(without_temperature_rows=False)
        share = np.mean(_shares(problem.inputs)) if isinstance(settings.max_features, str) else settings.max_features
        drawn = min(rows, _MAX_GROUPS_IN_A_TREE)
        tree = 7e-4 + 1e-7 * drawn * math.log2(drawn) * math.sqrt(1 + float(share) * problem.inputs) + 2e-7 * rows
        return problem.task.separately.heads * settings.trees * tree

    def memory(self, problem: Problem, settings: ForestSettings) -> float:
        nodes = min(problem.epoch_size(without_temperature_rows=False), _MAX_GROUPS_IN_A_TREE) / 4
        return super().memory(problem, settings) + settings.trees * nodes * (100 + 32 * problem.task.separately.outputs)


def _shares(inputs: int) -> tuple[float, float]:
    """The customary square root, and a larger share for data in which few features matter."""
    return inputs**-0.5, min(0.6, 4 * inputs**-0.5)


class _Growth:
    """Grows trees, each with a mask of the judged rows that it did not see."""

    def __init__(self, rows: Weighted, outputs: int, min_leaf: int, rng: np.random.Generator) -> None:
        self.rows, self._min_leaf, self._rng = rows, min_leaf, rng
        self._group_of_row = np.unique(rows.groups, return_inverse=True)[1]
        self._judged = rng.permutation(np.flatnonzero(rows.groups >= 0))[:_MAX_JUDGED_ROWS]
        self._truth = np.eye(outputs)[rows.labels[self._judged]]
        self._has_missing = bool(np.isnan(rows.inputs).any())

    def grow(self, count: int, max_features: float) -> list[tuple[Any, np.ndarray]]:
        from sklearn.tree import DecisionTreeClassifier

        rows, groups, grown = self.rows, self._group_of_row.max() + 1, []
        state, inputs = np.random.RandomState(self._rng.integers(1 << 32)), np.asfortranarray(rows.inputs)
        for _ in range(count):
            drawn = self._rng.integers(groups, size=min(groups, _MAX_GROUPS_IN_A_TREE))
            times = np.bincount(drawn, minlength=groups)[self._group_of_row]
            tree = DecisionTreeClassifier(
                criterion="entropy", max_features=max_features, min_samples_leaf=self._min_leaf, random_state=state
            )
            tree.fit(inputs, rows.labels, times * rows.weights, check_input=self._has_missing)
            grown.append((tree.tree_, times[self._judged] == 0))
        return grown

    def best_smoothed(self, grown: list[tuple[Any, np.ndarray]]) -> tuple[Trees, float]:
        """The trees with the smoothing of least out-of-bag Brier score, and that score."""
        trees, unseen = Trees.of([tree for tree, _ in grown]), np.array([mask for _, mask in grown])
        sizes = np.concatenate([tree.weighted_n_node_samples for tree, _ in grown])
        shrinkage, judged = _Shrinkage(trees, sizes), self.rows.inputs[self._judged]
        leaves = trees.roots[:, None] + [tree.apply(judged) for tree, _ in grown]
        shares, weights = unseen / np.maximum(unseen.sum(0), 1), self.rows.weights[self._judged] * unseen.any(0)

        def brier(smoothing: float) -> float:
            mean = np.einsum("tr,trc->rc", shares, shrinkage.values(smoothing).take(leaves, 0))
            return float(weights @ ((mean - self._truth) ** 2).sum(1) / max(weights.sum(), 1))

        score, smoothing = min((brier(each), each) for each in _SMOOTHINGS)
        return replace(trees, values=shrinkage.values(smoothing)), score


LEARNERS: dict[str, Learner] = {"random_forest": Forest()}

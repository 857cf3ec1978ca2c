"""Comparing a batch of outside rows with the training data: whether it differs, where, and what the two share."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from uqtrain.data.layout import MAX_CODES, Layout
from uqtrain.encoders import Encoder
from uqtrain.errors import InputError, a_few, counted

_PERMUTATIONS = 999
_MAX_PATIENTS = 2000  # On each side. More would find only differences too small to matter.
_ROUNDING = 1e-4  # Of the length of an image's features, which vary a little with the device and the batch.
_ROWS_AT_ONCE = 512


class Difference(NamedTuple):
    """A column that differs, and how, such as "mean 48 here against 54 in training"."""

    column: str
    phrase: str
    p_value: float


@dataclass(frozen=True)
class BatchTest:
    """The outcome of a permutation test.

    Attributes:
        differences: The columns, strongest first, with p-values that allow for testing all. Empty for images alone.
        patients: How many the batch has.
        summary: The outcome in a sentence.
    """

    differs: bool
    p_value: float
    differences: tuple[Difference, ...]
    patients: int
    summary: str


def compare_batch(
    training: np.ndarray,
    batch: np.ndarray,
    encoder: Encoder,
    *,
    training_groups: np.ndarray | None = None,
    batch_groups: np.ndarray | None = None,
    level: float = 0.05,
    seed: int = 0,
) -> BatchTest:
    """Test whether two sets of raw features come from one source. Of those that do, `level` are said to differ."""
    if training.shape[1] != batch.shape[1]:
        raise InputError(f"The training data has {training.shape[1]} features, and the batch has {batch.shape[1]}.")
    if not len(training) or not len(batch):
        raise InputError("Both the training data and the batch need rows, if they are to be compared.")
    rng = np.random.default_rng(seed)
    here, there = _one_row_each(len(batch), batch_groups, rng), _one_row_each(len(training), training_groups, rng)
    patients, here, there = len(here), here[:_MAX_PATIENTS], there[:_MAX_PATIENTS]
    pooled = np.concatenate([batch[here], training[there]])

    # Each part is tested by itself, and Bonferroni's correction allows for their number.
    parts, places, differences, p_value = encoder.parts(batch.shape[1]), [], [], 1.0
    for own, layout in parts:
        if layout is None:
            found = _compare_embeddings(pooled[:, own], len(here), rng)
        else:
            found = _compare_columns(
                pooled[:, own], len(here), rng, batch[:, own], training[:, own], layout, level / len(parts)
            )
        p_value = min(p_value, len(parts) * found.p_value)
        places += [found.where] if len(parts) * found.p_value <= level else []
        differences += [each._replace(p_value=len(parts) * each.p_value) for each in found.differences]

    differs, where = p_value <= level, ", and ".join(places)
    outcome = f"differs from the training data {where}" if differs else "shows no difference from the training data"
    size = counted(patients, "row" if batch_groups is None else "patient")
    summary = f"This batch of {size} {outcome} (p = {p_value:.3f})."
    return BatchTest(differs, p_value, tuple(differences), patients, summary)


def find_overlap(known: np.ndarray, batch: np.ndarray, encoder: Encoder) -> np.ndarray:
    """For each row of the batch, the position of a row of `known` with the same raw features, or -1."""
    own, layout = encoder.parts(batch.shape[1])[0]  # An image is the same whatever its columns say.
    known, batch = known[:, own], batch[:, own]
    if layout:
        # Adding 0 makes -0 into 0, and no feature is infinite, so equal rows have equal bytes.
        keys = [np.nan_to_num(rows.astype(np.float32) + 0, nan=np.inf) for rows in (known, batch)]
        first = {row.tobytes(): position for position, row in reversed(list(enumerate(keys[0])))}
        return np.array([first.get(row.tobytes(), -1) for row in keys[1]], np.int64)
    centre = known.mean(axis=0)  # float32 tells near images apart only once what all share is taken away.
    centred = known - centre
    half_squares = np.square(centred).sum(axis=1) / 2
    chunks = np.split(batch, range(_ROWS_AT_ONCE, len(batch), _ROWS_AT_ONCE))
    nearest = np.concatenate([(half_squares - (chunk - centre) @ centred.T).argmin(axis=1) for chunk in chunks])
    same = np.linalg.norm(batch - known[nearest], axis=1) <= _ROUNDING * np.linalg.norm(batch, axis=1)
    return np.where(same, nearest, -1)


class _Comparison(NamedTuple):
    p_value: float
    where: str
    differences: list[Difference]


def _compare_embeddings(pooled: np.ndarray, size: int, rng: np.random.Generator) -> _Comparison:
    """Another source moves many of a backbone's features a little, so they are summed. The batch's rows come first."""
    ranks = _ranks(pooled)
    p_value = _p_values(np.square(_permuted(ranks, size, rng)).sum(axis=1, keepdims=True)).item()
    gap = np.abs(ranks[:size].mean(axis=0) - ranks[size:].mean(axis=0)).mean()
    return _Comparison(p_value, f"in the backbone's features, by {gap:.2f} standard deviations on average", [])


def _compare_columns(
    pooled: np.ndarray,
    size: int,
    rng: np.random.Generator,
    batch: np.ndarray,
    training: np.ndarray,
    layout: Layout,
    level: float,
) -> _Comparison:
    """The test is of the `pooled` rows, one for each patient. All rows give the figures in the phrases."""
    aspects, values = zip(*_aspects(pooled, layout), strict=True)
    strengths = np.abs(_permuted(np.column_stack(values), size, rng))
    p_values, by_column = _p_values(strengths), {}
    for index in np.argsort(-strengths[0], kind="stable"):
        if p_values[index] <= level and (column := aspects[index].column) not in by_column:
            phrase = _phrase(aspects[index], batch, training, layout)
            by_column[column] = Difference(layout.names[column], phrase, float(p_values[index]))
    where = f"in {a_few(list(map(layout.phrase, by_column)), 5)}"
    return _Comparison(float(p_values.min()), where, list(by_column.values()))


class _Aspect(NamedTuple):
    """One way in which a column can differ. A `share` is that of the rows whose feature has `value`."""

    kind: str
    column: int
    feature: int
    value: float = 1


def _one_row_each(rows: int, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """A random row of each patient, in random order. A patient's rows are not independent evidence."""
    order = rng.permutation(rows)
    return order if groups is None else order[~pd.Index(groups[order]).duplicated()]


def _ranks(values: np.ndarray) -> np.ndarray:
    """Each column's ranks at unit variance, with 0 for a missing value. No outlier outweighs the rest."""
    ranks = pd.DataFrame(values).rank()
    return ((ranks - ranks.mean()) / ranks.std()).fillna(0).to_numpy()


def _aspects(pooled: np.ndarray, layout: Layout) -> Iterator[tuple[_Aspect, np.ndarray]]:
    """Each aspect, and a number for each row whose mean shows it."""
    missing, unseen = layout.missing(pooled), layout.unseen(pooled)
    for column, start in enumerate(layout.starts):
        yield _Aspect("missing", column, start), missing[:, column]
        if layout.is_number[column]:
            ranks = _ranks(pooled[:, start])[:, 0]
            yield _Aspect("level", column, start), ranks
            if len(values := np.unique(pooled[~missing[:, column], start])) <= MAX_CODES:
                for value in values.tolist():
                    yield _Aspect("share", column, start, value), pooled[:, start] == value
            else:
                yield _Aspect("spread", column, start), _ranks(np.where(missing[:, column], np.nan, abs(ranks)))[:, 0]
        else:
            yield _Aspect("unseen", column, start), unseen[:, column]
            for feature in np.flatnonzero(layout.owners == column).tolist():
                yield _Aspect("share", column, feature), pooled[:, feature] == 1


def _permuted(values: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """z-scores `[1 + permutations, aspects]` of the sum over the first `size` rows, and then over random ones."""
    centred = (values - values.mean(axis=0)).astype(np.float32)
    chosen = np.tile(np.arange(len(values)) < size, (1 + _PERMUTATIONS, 1))
    chosen[1:] = rng.permuted(chosen[1:], axis=1)
    variance = centred.var(axis=0) * size * (len(values) - size) / (len(values) - 1)
    return chosen.astype(np.float32) @ centred / np.sqrt(variance + 1)  # The 1 keeps a single rare value from leading.


def _p_values(strengths: np.ndarray) -> np.ndarray:
    """Westfall and Young's: how often any aspect is as strong by chance as each is in the first row."""
    by_chance = strengths.max(axis=1, keepdims=True)
    return (by_chance >= strengths[0] * (1 - 1e-4)).mean(axis=0)  # Ties must count, in spite of rounding.


def _phrase(aspect: _Aspect, batch: np.ndarray, training: np.ndarray, layout: Layout) -> str:
    def figure(rows: np.ndarray) -> str:
        values = rows[:, aspect.feature].astype(np.float64)
        if aspect.kind == "level":
            return _rounded(float(np.nanmean(values)))
        if aspect.kind == "spread":
            return " to ".join(map(_rounded, np.nanquantile(values, [0.1, 0.9])))
        if aspect.kind == "unseen":
            share = (rows[:, layout.owners == aspect.column].sum(axis=1) == 0).mean()
        else:
            share = (np.isnan(values) if aspect.kind == "missing" else values == aspect.value).mean()
        return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"

    category = layout.categories[aspect.feature]
    subject = {
        "level": "mean",
        "spread": "the middle 80% of values run from",
        "missing": "missing in",
        "unseen": "an unseen category in",
        "share": f"{category!r} in" if category else f"the value {aspect.value:g} in",
    }[aspect.kind]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # One side has no values.
        return f"{subject} {figure(batch)} here against {figure(training)} in training"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"

"""Simulated patients and models whose true metrics and risks are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri

from uqtrain.metrics import Predictions
from uqtrain.metrics.intervals import metric_values
from uqtrain.metrics.variance import Design

__all__ = ["Clinic", "Study"]

PREVALENCE = 0.35
HELD_OUT, TRAINING = 0.15, 0.7
MEAN_GROUP = 5
# A row's margin is the model's skill, plus the seed's, plus four normal terms whose variances sum to 1.
SEED_SD = 0.05
PATIENT, ROW, MODEL, LUCK = np.sqrt([0.45, 0.4, 0.05, 0.1])


@dataclass(frozen=True)
class Study:
    """Models of two classes that mostly err on the same rows, scored on about `rows` held-out rows in each seed.

    Attributes:
        grouped: Whether patients have several rows: a geometric number, with one label and a shared difficulty.
        sharpness: 1 for a model that is calibrated when the classes are equally common, and more if overconfident.
    """

    rows: int
    seeds: int
    grouped: bool = False
    redrawn: bool = False
    error_rate: float = 0.15
    sharpness: float = 1

    def draw(self, rng: np.random.Generator, handicaps: Sequence[float]) -> tuple[list[Predictions], Design]:
        """New patients and new seeds, for a model with each of these losses of skill."""
        held_out = self.rows // MEAN_GROUP if self.grouped else self.rows
        patients = round(held_out / HELD_OUT) if self.redrawn else held_out
        sizes = rng.geometric(1 / MEAN_GROUP, patients) if self.grouped else np.ones(patients, int)
        groups = np.arange(patients).repeat(sizes)
        # As in a stratified split, every class is there.
        labels = np.concatenate([[0, 1], rng.random(patients - 2) < PREVALENCE]).astype(int)[groups]
        ease = PATIENT * rng.normal(size=patients)[groups] + ROW * rng.normal(size=len(groups))
        rows, weights = self._splits(rng, groups, held_out)
        models = []
        for handicap in handicaps:
            margins = (ease + MODEL * rng.normal(size=len(groups)))[rows] + LUCK * rng.normal(size=rows.shape)
            margins += SEED_SD * rng.normal(size=(self.seeds, 1)) - handicap
            models.append(self._predictions(margins, labels[rows], weights))
        return models, Design(groups[rows], HELD_OUT / TRAINING) if self.redrawn else Design(groups)

    def truth(self, metrics: Sequence[str], handicap: float = 0) -> dict[str, float]:
        """The mean over all seeds of each metric on all patients, by quadrature."""
        points = 10_000
        nodes, shares = np.polynomial.hermite_e.hermegauss(7)
        margins = np.tile(ndtri((np.arange(points) + 0.5) / points), 2) + SEED_SD * nodes[:, None] - handicap
        labels = np.broadcast_to(np.arange(2).repeat(points), margins.shape)
        everyone = self._predictions(margins, labels, 10 * np.where(labels, PREVALENCE, 1 - PREVALENCE))
        return {name: float(np.average(v, weights=shares)) for name, v in metric_values(everyone, metrics).items()}

    def _splits(self, rng: np.random.Generator, groups: np.ndarray, held_out: int) -> tuple[np.ndarray, np.ndarray]:
        """Each seed's rows, and weights that are 0 where those are padding."""
        if not self.redrawn:
            return np.tile(np.arange(len(groups)), (self.seeds, 1)), np.ones((self.seeds, len(groups)))
        taken = rng.permuted(np.tile(np.arange(groups[-1] + 1) < held_out, (self.seeds, 1)), axis=1)[:, groups]
        rows = np.argsort(~taken, axis=1, kind="stable")[:, : taken.sum(1).max()]
        return rows, np.take_along_axis(taken, rows, 1).astype(float)

    def _predictions(self, margins: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Predictions:
        skill = -ndtri(self.error_rate)
        second = expit(2 * skill * self.sharpness * (skill + margins) * (2 * labels - 1))
        probabilities = np.stack([1 - second, second], 2)
        return Predictions(probabilities=probabilities, labels=labels, weights=weights, thresholds=np.array([0.6]))


@dataclass(frozen=True)
class Clinic:
    """Calibration patients whose rows have uniform entropy, and are wrong with probability `floor + slope * entropy`.

    One patient in ten has `large` rows and errs `worse` times as often; the others have `small`. All of a patient's
    rows share one draw of luck, so they tend to be wrong together.
    """

    patients: int
    floor: float
    slope: float
    small: int = 1
    large: int = 1
    worse: float = 1

    def draw(self, rng: np.random.Generator) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """Each row's entropy and wrongness, and its group."""
        is_large = rng.random(self.patients) < 0.1
        groups = np.arange(self.patients).repeat(np.where(is_large, self.large, self.small))
        entropy = rng.random(len(groups))
        chance = (self.floor + self.slope * entropy) * np.where(is_large, self.worse, 1)[groups]
        return (entropy, rng.random(self.patients)[groups] < chance), groups

    def patient_risk(self, threshold: float) -> float:
        return (self.floor + self.slope * threshold / 2) * (0.9 + 0.1 * self.worse)

    def row_risk(self, threshold: float) -> float:
        factor = np.average([1, self.worse], weights=[0.9 * self.small, 0.1 * self.large])
        return (self.floor + self.slope * threshold / 2) * float(factor)

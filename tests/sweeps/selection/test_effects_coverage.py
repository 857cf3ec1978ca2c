"""How often the intervals of effects cover the truth, in whole sweeps. `pytest -m slow -s` prints the figures."""

import shutil
import zlib
from collections import defaultdict
from typing import ClassVar

import numpy as np
import pytest
from scipy.special import expit

from sweeps.evaluation.estimates import differences
from sweeps.selection.candidates import assess
from sweeps.selection.criteria import Criteria
from sweeps.selection.effects import Effects
from tests.support import run_here
from uqtrain.data.dataset import Dataset
from uqtrain.fitting import Outcome, fit_seeds
from uqtrain.outputs import Outputs

PATIENTS, POPULATION = 400, 10_000
DESIGNS = {"folds": {"folds": 10}, "one split": {}}


def logits(features):
    return 1.5 * features[:, 0] - features[:, 1] + features[:, 2] * features[:, 3]


def patients(rows, rng):
    features = rng.normal(size=(rows, 6)).astype(np.float32)
    labels = (rng.random(rows) < expit(logits(features))).astype(np.int64)
    return Dataset(features, labels, ("well", "ill"), np.arange(rows).astype(str), np.arange(rows))


class EqualModels:
    """Nothing is trained, and no setting matters. Each configuration and each value has its own luck with a patient."""

    space: ClassVar = {"dropout": [0.1, 0.2, 0.3], "beta": [0.1, 0.3, 1], "epochs": [1, 2, 3], "weight_decay": [0, 0.1]}

    def __init__(self, draw):
        self.draw = draw

    def noise(self, *key):
        return np.random.default_rng([self.draw, zlib.crc32(repr(key).encode())]).normal(size=PATIENTS)

    def train(self, problem, settings, seeds):
        lasting = logits(problem.features) + 0.4 * self.noise(settings)
        lasting += 0.2 * sum(self.noise(name, getattr(settings, name)) for name in self.space)
        outcomes = {}
        for seed in seeds:
            split = problem.splits[seed]
            rows = split.predicted_rows.astype(np.int32)
            risks = expit(lasting + 0.2 * self.noise(settings, seed))[rows]
            outcomes[seed] = Outcome(rows, split.roles[rows], Outputs(np.float32([1 - risks, risks]).T.copy(), None))
        return outcomes

    def truth(self, params, metric):
        return 0


class Networks:
    """Real ones. The truth is what the same models do for a large population, by the best rule for that population."""

    space: ClassVar = {"hidden": [[8], [16]], "epochs": 15, "learning_rate": [0.003, 0.01, 0.03]}
    space |= {"dropout": [0, 0.1, 0.3], "beta": [0, 0.1, 1]}

    def __init__(self, draw):
        self.everyone, self.risks = patients(POPULATION, np.random.default_rng([draw, 1])), defaultdict(list)

    def train(self, problem, settings, seeds):
        outcomes = {}
        for seed, outcome, fitted in fit_seeds(problem, settings, seeds):
            outcomes[seed] = outcome
            outputs = fitted.predict_features(self.everyone.features, problem.splits[seed].preprocessor)
            self.risks[str(settings.params())].append(outputs.probabilities[:, 1])
        return outcomes

    def truth(self, params, metric):
        risks = np.array(self.risks[str(params)])
        chances = np.broadcast_to(expit(logits(self.everyone.features)), risks.shape)
        if metric == "brier":
            return np.mean((risks - chances) ** 2 + chances * (1 - chances))
        wrong = np.where(risks > 0.5, 1 - chances, chances).ravel()[np.abs(risks - 0.5).ravel().argsort()]
        usen, uacc = wrong.cumsum() / wrong.sum(), 1 - wrong.mean() + (2 * wrong - 1).cumsum() / len(wrong)
        return {"uacc": uacc, "usen": usen}[metric][np.where(usen >= 0.5, uacc, 0).argmax()]


def measured(world, split, objective, draws, folder):
    """Return the shares of intervals that cover, by metric, and the share of sweeps that name an untrue effect."""
    covers, plain, widths, false_findings = defaultdict(list), defaultdict(list), defaultdict(list), []
    for draw in range(draws):
        models = world(draw)
        keys = {"name": "s", "split": split, "seeds": 10, "space": models.space, "thresholds": "auto"}
        keys["search"] = {"trials": 16, "objective": objective, "effects": True, "seed": draw}
        results = run_here(keys, folder, patients(PATIENTS, np.random.default_rng(draw)), train=models.train)
        effects = Effects(results, criteria := Criteria.of_file(results))
        for metric in effects.metrics:
            untrue = False
            for effect in effects.on(metric):
                pair = effect.contrast.changed, effect.contrast.base
                truth = models.truth(pair[0].params, metric) - models.truth(pair[1].params, metric)
                usual = differences(*(assess(results.of(each), criteria) for each in pair), "validation", [metric])
                ours, theirs = effect.change.difference, usual[metric].difference
                covers[metric].append(ours.low <= truth <= ours.high)
                plain[metric].append(theirs.low <= truth <= theirs.high)
                widths[metric].append((ours.high - ours.low) / (theirs.high - theirs.low))
                untrue |= effect.is_clear and truth * effect.change.difference.mean <= 0
            false_findings += [untrue] if metric == objective else []
        shutil.rmtree(results.folder.path)
    print(f"\n{world.__name__} {split} {objective}, {len(covers[objective])} intervals of each metric")
    for metric in covers:
        beside = f"`compare` {np.mean(plain[metric]):.3f}, {np.median(widths[metric]):.2f} times as wide as that"
        print(f"{metric}: {np.mean(covers[metric]):.3f}, {beside}")
    print(f"Untrue findings in {sum(false_findings)} of {draws} sweeps")
    return {metric: np.mean(each) for metric, each in covers.items()}, np.mean(false_findings)


@pytest.mark.slow
@pytest.mark.parametrize("world", [EqualModels, Networks])
@pytest.mark.parametrize(("design", "objective"), [("folds", "brier"), ("folds", "uacc"), ("one split", "uacc")])
def test_the_intervals_cover_although_the_best_network_was_picked(tmp_path, world, design, objective):
    coverages, false_findings = measured(world, DESIGNS[design], objective, 50, tmp_path)
    assert min(coverages.values()) >= 0.92
    assert false_findings <= 0.1

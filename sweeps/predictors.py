"""What each column of a table does: the winner's permutation importances, and a logistic model's coefficients.

Both need models, which may have to be trained again. So the end of a run computes them, and the report only reads.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sweeps.definition.split_design import OUT_OF_FOLD_INFLATION
from sweeps.display import Display
from sweeps.evaluation.columns import table_layout
from sweeps.evaluation.estimates import paired_differences
from sweeps.evaluation.results import Evaluation, Results
from sweeps.replay import own_code, replays, stored_problem
from sweeps.selection.choice import choose
from sweeps.store.predictors import Predictors
from sweeps.store.records import Configuration
from sweeps.store.weights import KeptWeights
from uqtrain.data.layout import Layout
from uqtrain.data.splits import Role
from uqtrain.errors import InputError
from uqtrain.learner import Fitted, Hardware
from uqtrain.learners import get_learner, settings_of
from uqtrain.metrics import Predictions
from uqtrain.metrics.statistics import Estimate
from uqtrain.metrics.variance import Design
from uqtrain.outputs import Outputs
from uqtrain.problem import Problem

MAX_COLUMNS = 200  # With more, no column is shuffled.
_MAX_SEEDS, _SECONDS = 10, 10.0  # Fewer seeds are fitted if these would take longer, but at least one.
_SHUFFLED_ROWS, _FEWEST_ROWS = 30_000, 500  # Over all columns; and for each, if there are as many.
_MAX_SHUFFLES = 3
_LOGISTIC = {"method": "logistic"}
_METRICS = ("brier", "auroc")

Models = dict[tuple[str, int], Fitted]  # By configuration and seed.


def store_predictors(results: Results, display: Display) -> None:
    """Store them for the winner by the current rules, unless they are stored or the data is no table."""
    if (layout := table_layout(results)) is None or not results.trained():
        return
    winner = choose(results).leader.evaluation
    folds, logistic = results.manifest.design.folds, settings_of(_LOGISTIC)
    cost = winner.config.cost + get_learner(logistic.method).seconds(stored_problem(results, [0]), logistic)
    count = min(winner.seeds, _MAX_SEEDS, folds if folds > 1 else _MAX_SEEDS, max(1, int(_SECONDS / cost)))
    with suppress(InputError):  # A damaged file is made again.
        stored = results.folder.read_predictors()
        if stored and (stored.config_id, stored.seeds) == (winner.config.id, count):
            return
    display.step("Shuffling each predictor")
    seeds, problem = range(count), stored_problem(results, range(count))
    rows, importances, models = 0, dict[str, dict[str, Estimate]](), Models()
    if len(layout.names) <= MAX_COLUMNS:
        models = _models(results, winner.config, seeds)
        rows, importances = _importances(winner, problem, models, layout)
    coefficients = _coefficients(results, problem, models).tolist()
    found = Predictors(
        config_id=winner.config.id, seeds=count, rows=rows, importances=importances, coefficients=coefficients
    )
    results.folder.write_predictors(found)


def _models(results: Results, config: Configuration, seeds: Sequence[int]) -> Models:
    needed = [(part, seed) for seed in seeds for part, _ in results.parts(config, seed)]
    parts, models = {part.id: part for part, _ in needed}, Models()
    own_code(results, list(parts.values()))
    for part in parts.values():
        for replay in replays(results, part, [seed for each, seed in needed if each is part]):
            fits = replay.with_weights(results).run(stored_problem(results, replay.together), "cpu", threads=1)
            models |= {(part.id, seed): fitted for seed, _, fitted in fits}
    return models


def _importances(
    winner: Evaluation, problem: Problem, models: Models, layout: Layout
) -> tuple[int, dict[str, dict[str, Estimate]]]:
    """Each row is predicted by the model that held it out, and takes its shuffled values from other held-out rows."""
    sweep, rng = winner.sweep, np.random.default_rng(0)
    held_out = np.array([(seed, row) for seed, split in problem.splits.items() for row in split.rows(Role.VALIDATION)])
    room = max(_FEWEST_ROWS, _SHUFFLED_ROWS // len(layout.names))
    seeds, rows = held_out[np.sort(rng.permutation(len(held_out))[:room])].T
    # Every shuffle is a further set of rows of the same patients.
    donors = np.concatenate([rng.permutation(rows) for _ in range(min(_MAX_SHUFFLES, room // len(rows)))])
    seeds, rows = (np.resize(each, len(donors)) for each in (seeds, rows))
    seeds, rows, donors = (each[np.argsort(seeds, kind="stable")] for each in (seeds, rows, donors))

    def judged(features: np.ndarray) -> Predictions:
        by_seed = []
        for seed in np.unique(seeds).tolist():
            parts, weights = zip(*sweep.parts(winner.config, seed), strict=True)
            own = features[seeds == seed], problem.splits[seed].preprocessor
            by_seed.append(Outputs.mean([models[part.id, seed].predict_features(*own) for part in parts], weights))
        outputs = Outputs(Outputs.joined(by_seed).raw_probabilities[None], None)
        found = winner.judge(outputs, sweep.labels[rows][None], np.ones((1, len(rows))))
        return replace(found, thresholds=found.thresholds[:1])

    intact = judged(problem.features[rows])
    design = Design(sweep.groups[rows], inflation=OUT_OF_FOLD_INFLATION if len(problem.splits) > 1 else 1)
    importances = {}
    for column, name in enumerate(layout.names):
        shuffled = judged(np.where(layout.owners == column, problem.features[donors], problem.features[rows]))
        found = paired_differences(shuffled, intact, design, _METRICS)
        importances[name] = {metric: each.difference for metric, each in found.items()}
    return len(np.unique(rows)), importances


def _coefficients(results: Results, problem: Problem, models: Models) -> np.ndarray:
    """Of logistic regression at its defaults, which is the baseline if the sweep has that."""
    settings, by_seed = settings_of(_LOGISTIC), []
    baseline = next((config for config in results.configurations if config.params == settings.params()), None)
    key = baseline.id if baseline else ""
    kept = [seed for seed in problem.splits if (key, seed) not in models and KeptWeights(results).has(key, seed)]
    models = models | (_models(results, baseline, kept) if baseline else {})
    missing = [seed for seed in problem.splits if (key, seed) not in models]
    fitted = dict(zip(missing, get_learner(settings.method).fit(problem, settings, missing, Hardware()), strict=True))
    for seed, split in problem.splits.items():
        arrays, scaling = (fitted.get(seed) or models[key, seed]).arrays(), split.preprocessor
        heads = range(len(arrays["temperatures"]))
        terms = [np.vstack([arrays[f"{head}/weights"][0], arrays[f"{head}/biases"][0]]).T for head in heads]
        by_class = terms[0] if len(terms) == 1 else np.array([each[1] - each[0] for each in terms])
        weights = by_class[:, :-1] if scaling.projection is None else by_class[:, :-1] @ scaling.projection.T
        weights = weights * scaling.gain
        by_seed.append(np.column_stack([weights, by_class[:, -1] - weights @ scaling.mean]))
    return np.mean(by_seed, 0)

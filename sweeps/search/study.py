"""Optuna's proposals. Its study is rebuilt from the folder each time, so the two cannot disagree."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from sweeps.definition.dimensions import Choices, Dimension
from sweeps.definition.space import Params, Space
from sweeps.definition.spec import MAX_CONFIGURATIONS, Search
from sweeps.evaluation.results import Results
from sweeps.selection.candidates import Candidate, assess
from sweeps.selection.choice import ranked
from sweeps.selection.criteria import Criteria
from sweeps.store.records import Configuration

_REPEATS_BEFORE_RANDOM, _REPEATS_BEFORE_LISTING = 10, 200


def propose(results: Results, space: Space, count: int, wave: int) -> list[Params]:
    """Up to `count` configurations that the sweep has not had; fewer if the space is exhausted.

    They follow from the stored results and the wave's number alone, so a resumed sweep proposes what an
    unbroken one would have, on any number of workers.
    """
    search = results.spec.search
    seen = {config.id for config in results.configurations}
    if search.sampler == "grid":
        return [params for params in space.grid() if space.id_of(params) not in seen]

    seed = int(np.random.SeedSequence([search.seed, wave]).generate_state(1)[0])
    samplers: list[BaseSampler] = [optuna.samplers.RandomSampler(seed)] * _REPEATS_BEFORE_LISTING
    if search.sampler == "tpe":
        tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup_trials(search))
        samplers[:_REPEATS_BEFORE_RANDOM] = [tpe] * _REPEATS_BEFORE_RANDOM
    proposals: list[Params] = []
    with quiet():
        study = build_study(results, space)
        while len(proposals) < count and (params := _ask_for_new(study, samplers, space, seen)):
            proposals.append(params)
            seen.add(space.id_of(params))
    if len(proposals) < count and space.size <= MAX_CONFIGURATIONS:
        proposals += [params for params in space.grid() if space.id_of(params) not in seen]
    return proposals[:count]


def startup_trials(search: Search) -> int:
    """Return how many results the Parzen estimator needs. Until then it draws at random."""
    return min(10, max(5, search.wave))


def build_study(results: Results, space: Space) -> optuna.Study:
    """A trial for each settled configuration in the space, with unmet requirements as its constraint."""
    criteria = Criteria.of_file(results)
    settled = [
        config
        for config in results.configurations
        if results.state(config) != "waiting" and space.branch_of(config.params) is not None
    ]
    assessed = [assess(results.of(c), criteria) for c in settled if not c.failed and results.seeds(c)]
    judged = {c.config.id: c for c in ranked(assessed, criteria)} if assessed else {}
    with quiet():
        study = optuna.create_study(directions=["maximize"] * len(criteria.objectives))
        study.add_trials([_trial(config, judged.get(config.id), space, criteria) for config in settled])
    return study


def _trial(
    config: Configuration, candidate: Candidate | None, space: Space, criteria: Criteria
) -> optuna.trial.FrozenTrial:
    index = space.branch_of(config.params) or 0
    params: dict[str, Any] = {"branch": index} if len(space.branches) > 1 else {}
    distributions: dict[str, BaseDistribution] = dict.fromkeys(params, _branches(space))
    dimensions = space.branches[index].dimensions[config.params["method"]]
    for name, value in config.params.items():
        if (dimension := dimensions[name]).size > 1:
            key = _key(space, index, name)
            params[key], distributions[key] = _primitive(value), _distribution(dimension)
    # A failure is told as the worst of results, since TPE would learn nothing from a failed trial.
    return optuna.trial.create_trial(
        params=params,
        distributions=distributions,
        values=candidate.objective_values if candidate else [-math.inf] * len(criteria.objectives),
        constraints={"shortfall": candidate.shortfall if candidate else math.inf},
        user_attrs={"config_id": config.id, "failed": candidate is None},
    )


def _ask_for_new(study: optuna.Study, samplers: Sequence[BaseSampler], space: Space, seen: set[str]) -> Params | None:
    for sampler in samplers:
        study.sampler = sampler
        trial = study.ask({"branch": _branches(space)} if len(space.branches) > 1 else None)
        index = trial.params.get("branch", 0)
        params = space.branches[index].draw(partial(_suggest, trial, space, index))
        if space.id_of(params) not in seen:
            return params  # The trial stays running, which steers TPE's next proposal away from it.
        study.tell(trial, state=TrialState.FAIL)
    return None


def _suggest(trial: optuna.Trial, space: Space, branch: int, name: str, dimension: Dimension) -> Any:
    key, distribution = _key(space, branch, name), _distribution(dimension)
    if isinstance(dimension, Choices):
        options = {_primitive(value): value for value in dimension.values}
        return options[trial.suggest_categorical(key, list(options))]
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    suggest: Any = trial.suggest_int if dimension.whole else trial.suggest_float
    low, high = distribution.low, distribution.high
    return dimension.tidy(suggest(key, low, high, step=distribution.step, log=distribution.log))


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choices):
        return CategoricalDistribution([_primitive(value) for value in dimension.values])
    span = dimension.range
    if dimension.whole:
        return IntDistribution(int(span.low), int(span.high), log=span.log, step=int(span.step or 1))
    return FloatDistribution(span.low, span.high, log=span.log, step=span.step)


def _branches(space: Space) -> BaseDistribution:
    return CategoricalDistribution(range(len(space.branches)))


def _key(space: Space, branch: int, name: str) -> str:
    return name if len(space.branches) == 1 else f"{branch}.{name}"


def _primitive(value: Any) -> Any:
    """Optuna's categories are numbers and text."""
    return str(list(value)) if isinstance(value, list | tuple) else value


@contextmanager
def quiet() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as a step that does not divide its range.
            yield
    finally:
        optuna.logging.set_verbosity(before)

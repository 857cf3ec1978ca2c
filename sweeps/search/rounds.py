"""The course of a sweep, as rounds of seeds to be trained."""

from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from sweeps.definition.space import Params, Space
from sweeps.evaluation.results import Results
from sweeps.search.blending import add_blend
from sweeps.search.racing import rungs, survivors
from sweeps.search.study import propose
from sweeps.search.variants import plan_variants
from sweeps.store.records import NO_WAVE, Configuration
from uqtrain.learners import get_learner


class Round(NamedTuple):
    """Configurations that must have so many seeds, or have failed, before the sweep can go on.

    Attributes:
        ahead: Others, each with the seeds that a later round is certain to ask of it.
    """

    configs: list[Configuration]
    seeds: int
    ahead: Sequence[tuple[Configuration, int]] = ()


def rounds(results: Results, space: Space, cost: Callable[[Params], float]) -> Iterator[Round]:
    """Every run starts from the first wave.

    Rounds whose seeds are stored pass at once and lead to the decisions that they led to before, which is all there
    is to resuming and extending.
    """
    _reconcile(results, space, cost)
    search, seeds, folds = results.spec.search, results.spec.seeds, results.manifest.design.folds
    # They are no rivals in the races, so that the search's best gets all seeds to be compared and blended with them.
    baselines = Round([config for config in results.configurations if config.baseline], seeds)
    if any(space.branch_of(config.params) is not None for config in baselines.configs):
        yield baselines  # The sampler learns from these. Otherwise nothing waits for them before the blend.
    finalists: list[Configuration] = []
    for wave in _waves(results, space, cost):
        # The cheap ones finish first, so that the costly ones have a mark to beat and a time budget leaves an answer.
        cheap = [config for config in wave if not get_learner(config.params["method"]).is_costly]
        costly = [config for config in wave if get_learner(config.params["method"]).is_costly]
        costly_ladder = rungs(seeds, race=search.races, is_costly=True, folds=folds)
        ahead = [(config, costly_ladder[0]) for config in costly]
        finalists += yield from _climb(results, cheap, finalists, rungs(seeds, race=search.races, folds=folds), ahead)
        finalists += yield from _climb(results, costly, finalists, costly_ladder)
    yield baselines
    if search.blend:
        add_blend(results)
    if search.effects:
        variants = plan_variants(results, space, cost)
        for wanted in sorted({config.variant_seeds for config in variants}):
            yield Round([config for config in variants if config.variant_seeds == wanted], wanted)


def _climb(
    results: Results,
    field: list[Configuration],
    finalists: list[Configuration],
    ladder: list[int],
    ahead: Sequence[tuple[Configuration, int]] = (),
) -> Generator[Round, None, list[Configuration]]:
    """Returns those that reach the last rung."""
    while True:
        runners = starters = [config for config in field if not config.failed]
        for seeds in ladder if len(field) + len(finalists) > 1 else ladder[-1:]:
            yield Round(runners, seeds, ahead)
            runners = [config for config in runners if not config.failed]
            if runners and seeds < results.spec.seeds:
                runners = _race(results, runners, finalists, seeds)
        # Those that were stopped lost to a leader that may have failed since, so the race is run without it.
        if not (any(c.failed for c in starters) and any(c.stopped == "raced_out" for c in starters)):
            return runners


def _reconcile(results: Results, space: Space, cost: Callable[[Params], float]) -> None:
    """Bring the stored configurations in line with the sweep file as it is now."""
    baselines = {space.id_of(params): params for params in space.baselines(results.spec)}
    known = {config.id for config in results.configurations}
    added = [
        Configuration(id=key, label=params["method"], params=params, wave=NO_WAVE, cost=cost(params))
        for key, params in baselines.items()
        if key not in known
    ]
    _admit(results, added)
    for config in results.configurations:
        config.baseline = config.id in baselines
        config.retired = not config.baseline and space.branch_of(config.params) is None
    for config in results.wanted():
        config.params = space.complete(config.params)  # With any setting that is newer than the folder.
        config.label = space.label_of(config.params)
        may_stop = results.spec.search.races and not config.baseline
        if config.stopped == "crashed" or (config.stopped == "raced_out" and not may_stop):
            config.stopped = config.cause = None
    results.save_configurations()


def _waves(results: Results, space: Space, cost: Callable[[Params], float]) -> Iterator[list[Configuration]]:
    search, wanted = results.spec.search, results.wanted()
    searched = [config for config in wanted if not (config.baseline and config.wave == NO_WAVE)]
    for wave in sorted({config.wave for config in searched}):
        yield [config for config in searched if config.wave == wave]

    for wave in count(max((config.wave for config in results.configurations), default=-1) + 1):
        room = results.manifest.trials - len(wanted)
        learns_or_races = search.sampler == "tpe" or search.races
        proposals = propose(results, space, min(room, search.wave) if learns_or_races else room, wave)
        if room <= 0 or not proposals:
            return
        added = [
            Configuration(id=space.id_of(p), label=space.label_of(p), params=p, wave=wave, cost=cost(p))
            for p in proposals
        ]
        wanted += added
        _admit(results, added)
        results.save_configurations()
        yield added


def _admit(results: Results, configs: list[Configuration]) -> None:
    """One that was a variant until now competes like any other, with the seeds that it has."""
    results.configurations += configs
    ids = {config.id for config in configs}
    results.variants = [variant for variant in results.variants if variant.id not in ids]


def _race(
    results: Results, runners: list[Configuration], finalists: list[Configuration], seeds: int
) -> list[Configuration]:
    going_on = {config.id for config in survivors([*map(results.of, runners)], [*map(results.of, finalists)], seeds)}
    for config in runners:
        stops = config.id not in going_on and results.seeds(config) < results.spec.seeds
        config.stopped = "raced_out" if stops else None
    results.save_configurations()
    return [config for config in runners if not config.stopped]

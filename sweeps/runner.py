"""A sweep from start to end: read, prepare, train, and bring MLflow in line."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from sweeps.definition.description import describe_data
from sweeps.definition.inputs import Inputs
from sweeps.definition.needs import Needs
from sweeps.definition.reading import read_dataset
from sweeps.definition.sweep_file import Sweep
from sweeps.display import Display
from sweeps.environment import machine_memory
from sweeps.errors import UnfinishedError
from sweeps.evaluation.results import Results
from sweeps.predictors import store_predictors
from sweeps.report import freshness
from sweeps.representations import check_backbones
from sweeps.scheduling.preparation import prepare_problem, read_images
from sweeps.scheduling.session import Session
from sweeps.search.planner import Planner
from sweeps.search.progress import ProgressMeter, describe_progress
from sweeps.selection.choice import choose
from sweeps.selection.criteria import Criteria
from sweeps.selection.effects import Effects
from sweeps.store.folder import SweepFolder
from sweeps.store.opening import open_for_run
from sweeps.store.readings import with_stored_reading
from sweeps.store.state import SweepState
from sweeps.tracking.address import TrackingAddress
from sweeps.tracking.follower import Follower
from uqtrain import plugins
from uqtrain.data.dataset import Dataset
from uqtrain.files import folder_name
from uqtrain.learner import Representation

_log = logging.getLogger(__name__)

_SECONDS_BETWEEN_READINGS = 1.0


def run_sweep(
    sweep: Sweep, runs: Path, display: Display, *, address: str | None = None, dataset: Dataset | None = None
) -> Results:
    """Run, resume or extend. `dataset` stands in for the one that the sweep's `data` keys would name."""
    sweep = with_stored_reading(sweep, runs)
    spec, folder = sweep.spec, SweepFolder(runs / folder_name(sweep.spec.name))
    deadline = time.monotonic() + (spec.search.time_budget or math.inf)
    tracking = TrackingAddress.choose(runs, spec.tracking.uri)
    folder.require_usable()
    if sweep.is_backbone_implied and folder.exists() and folder.has_predictions():
        # The first backbone identifies the data, so it stays the first however the space is changed.
        sweep = sweep.with_implied_backbone(folder.read_manifest().encoder.backbone or sweep.space.own_backbone)
        spec = sweep.spec
    check_backbones(name for name in sweep.space.backbones if not folder.of_backbone(name).path.exists())
    try:
        with ExitStack() as stack:
            stack.enter_context(_logging_to(folder.log))
            session = stack.enter_context(
                Session(spec.resources, address, sweep.import_paths, display=display, deadline=deadline)
            )
            follower = stack.enter_context(Follower(folder, tracking))  # Its imports overlap the reading.
            display.step("Reading the data")
            inputs = Inputs(spec, dataset or read_dataset(spec, partial(read_images, session)))
            trial_memory = spec.resources.memory or (machine_memory() if session.is_local else None)
            warnings = Needs.of(sweep, inputs).require(folder.path, trial_memory)
            stack.enter_context(folder.locked())
            open_for_run(folder, sweep, inputs)
            if (saved := folder.read_rules()) and saved.over != spec.rules:
                folder.write_rules(None)
                display.note("The sweep file's rules have changed, so they replace those of `best --save`.")
            for note in [describe_data(inputs), *inputs.notes, *warnings]:
                display.note(note)
            follower.begin()
            results = _train(sweep, inputs, folder, session, follower)
            _conclude(results, session, follower, has_time=time.monotonic() < deadline)
            display.step("Writing to MLflow")
            failure = follower.wait()
            if any(name.startswith("__main__:") for name in spec.scores):
                failure = _sync_here(folder, tracking)  # A notebook's function exists in this process alone.
            if failure:
                display.note(f"MLflow is not up to date: {failure}")
    except OSError as error:
        raise UnfinishedError(
            f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}. "
            "What was stored is safe. Put that right and run the same command to resume."
        ) from error
    return results


def require_finished(results: SweepState) -> None:
    """A configuration that diverged is a result, and so is a time budget that let any finish."""
    states = [results.state(config) for config in results.configurations]
    variants = [config for config in results.variants if not config.retired and results.spec.search.effects]
    if crashed := [config for config in [*results.wanted(), *variants] if config.stopped == "crashed"]:
        raise UnfinishedError(
            f"{len(crashed)} of {len(states) + len(variants)} configurations crashed, the first with: "
            f"{crashed[0].cause}\nThe details are in {results.folder.log}. The same command tries them again."
        )
    if "finished" not in states:
        causes = [config.cause for config in results.configurations if config.cause]
        raise UnfinishedError(
            "The time budget ran out before any configuration had all its seeds. The same command goes on."
            if "waiting" in states
            else f"Every configuration failed, the first with: {next(iter(causes), None)}"
        )


def _train(sweep: Sweep, inputs: Inputs, folder: SweepFolder, session: Session, follower: Follower) -> Results:
    results, display = Results(folder), session.display
    for path in results.damaged:
        display.note(f"{path} is damaged, so its seeds are trained again.")
        path.unlink()
    results.damaged.clear()
    prepare = cache(partial(prepare_problem, session, inputs, results))
    for backbone in {"", *(results.representation(config).backbone for config in results.trained())}:
        prepare(Representation(backbone))  # It restores what is damaged, and gives further seeds their folds.
    planner = Planner(results, sweep.space, prepare(Representation()))
    if planner.finished:
        return results

    display.step("Starting the workers")
    _log.info("Ray can run %d trials at once.", session.capacity.slots())
    from sweeps.scheduling.tuning import run_blocks

    meter, last_reading = ProgressMeter(results, planner.running), -math.inf

    def on_block() -> None:
        nonlocal last_reading
        if time.monotonic() - last_reading > _SECONDS_BETWEEN_READINGS:
            last_reading, progress = time.monotonic(), meter.read()
            folder.write_progress(progress)
            display.step(
                describe_progress(progress), progress.fraction, progress.best and f"Best so far: {progress.best}"
            )
            follower.catch_up(progress.settled)

    on_block()
    provided = {path: plugins.resolve(path) for path in sweep.training_code}
    run_blocks(session, planner, prepare, provided, on_block)
    folder.write_progress(meter.read())
    for note in results.provenance_notes():
        display.note(note)
    if overran := {block.config_id for block in planner.running}:
        names = "; ".join(results.name(c) for c in [*results.configurations, *results.variants] if c.id in overran)
        display.note(f"These were still running well after the time budget, and were stopped: {names}.")
    if not planner.finished:
        display.note("The time budget is spent. The same command goes on from here.")
    return results


def _conclude(results: Results, session: Session, follower: Follower, *, has_time: bool) -> None:
    """Compute what later commands read, and have MLflow written meanwhile."""
    has_effects = results.spec.search.effects and has_time
    if has_time and results.trained():
        session.display.step("Judging the choice")
        choose(results).keep()
    if has_effects:
        Effects(results, Criteria.current(results)).keep()
    if not (has_page := freshness.has_page(results)):  # A report shows the predictors, and MLflow shows the report.
        follower.wind_up()
    if has_effects:
        store_predictors(results, session.display)
    if has_page:
        freshness.refresh(results)
        follower.wind_up()
    session.close()


def _sync_here(folder: SweepFolder, tracking: TrackingAddress) -> str | None:
    from sweeps.tracking.sync import sync

    try:
        sync(folder, tracking)
    except UnfinishedError as error:
        return str(error)
    return None


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    """Records go to the run's log, once its folder exists."""
    handler = logging.FileHandler(path, delay=True, encoding="utf-8")
    handler.addFilter(lambda _: path.parent.is_dir())
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    handler.handleError = lambda record: None  # type: ignore[method-assign]  # A full disk is reported once, by the store.
    logger = logging.getLogger("sweeps")
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        with suppress(OSError):
            handler.close()

"""Running the planner's blocks as Ray Tune trials."""

import io
import logging
import time
import warnings
from collections.abc import Callable, Set
from contextlib import redirect_stdout
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from sweeps.environment import environment
from sweeps.errors import UnfinishedError
from sweeps.scheduling.ray_internals import NO_LIMIT, ActorKeeper, dead_local_process
from sweeps.scheduling.session import Session
from sweeps.scheduling.sharing import share_problem
from sweeps.scheduling.worker import BlockTrainer
from sweeps.search.blocks import Block, Trained
from sweeps.search.planner import Planner
from sweeps.stopping import scratch_folder
from uqtrain.learner import Form
from uqtrain.problem import Problem

__all__ = ["run_blocks"]

_log = logging.getLogger(__name__)

_FIRST_GUESS_OF_GPU_SPEED = 30.0  # In CPU cores. Each finished block corrects it.
LEAST_OVERTIME, OVERTIME_SHARE = 30.0, 0.1  # For running blocks, past the time budget: seconds, and a share of it.

_TUNE_SETTINGS = {
    "TUNE_MAX_PENDING_TRIALS_PG": str(NO_LIMIT),  # The searcher has its own limit, which follows the nodes.
    # The sweep folder is the record, so Tune need keep none.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # With it, Tune returns from a Ctrl-C as if all were well.
}


def run_blocks(
    session: Session,
    planner: Planner,
    prepare: Callable[[Form], Problem],
    provided: dict[str, Any],
    on_block: Callable[[], None],
) -> None:
    """Until the planner is finished or the time budget is spent. Blocks that overran it stay in `planner.running`."""
    capacity, results = session.capacity, planner.results
    problems: dict[Form, Any] = {}
    while True:
        # Tune's actors hold every CPU, so data in a new form is prepared between its runs, for a whole wave.
        waiting = {results.form(config) for config in results.wanted() if results.state(config) == "waiting"}
        try:
            for form in sorted((planner.forms | waiting) - problems.keys()):
                problems[form] = share_problem(prepare(form))
        except UnfinishedError:
            if time.monotonic() > session.deadline and results.trained():
                return
            raise
        _tune(
            tune.with_parameters(BlockTrainer, problems=dict(problems), provided=provided),
            _PlannerSearcher(session, planner, set(problems), on_block),
            tune.PlacementGroupFactory([capacity.request.bundle]),
        )
        if planner.finished or time.monotonic() > session.deadline:
            return
        if capacity.has_unused_gpus:
            capacity.move_to_gpus()


def _tune(trainable: Any, searcher: "_PlannerSearcher", resources: tune.PlacementGroupFactory) -> None:
    with (
        environment(_TUNE_SETTINGS),
        scratch_folder() as scratch,
        redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        tuner = tune.Tuner(
            tune.with_resources(trainable, resources),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=searcher.actors,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="uqsweep",
                storage_path=str(scratch),
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except _Abandoned:
            pass
        finally:
            if not dead_local_process():
                searcher.actors.end_all()
    if searcher.error is not None:
        raise searcher.error


class _Abandoned(BaseException):
    """Leaves Tune's loop at once. After an ordinary exception, Tune would wait for the running trials."""


class _PlannerSearcher(Searcher):
    """Tune calls `suggest` in each turn of its loop, which makes that the place to watch the cluster and the clock."""

    def __init__(self, session: Session, planner: Planner, forms: Set[Form], on_block: Callable[[], None]) -> None:
        super().__init__()
        self._planner, self._forms, self._on_block = planner, forms, on_block
        self._capacity, self._display, self._deadline = session.capacity, session.display, session.deadline
        self._overtime = max(LEAST_OVERTIME, OVERTIME_SHARE * (planner.results.spec.search.time_budget or 0))
        self._blocks: dict[str, Block] = {}
        self._speed = _FIRST_GUESS_OF_GPU_SPEED if self._capacity.request.gpus else 1.0
        self.actors = ActorKeeper()
        self.error: Exception | None = None
        self._show_demand()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher in order to restore it, but a sweep resumes from its folder."""
        return {}

    def suggest(self, trial_id: str) -> Any:
        capacity = self._capacity
        if self._planner.finished:
            return Searcher.FINISHED
        try:
            capacity.watch()
        except Exception as failure:
            self.error = self.error or failure
        if self.error is not None or time.monotonic() > self._deadline + self._overtime:
            for waiting in self.actors.not_begun() & self._blocks.keys():
                self._planner.lose(self._blocks.pop(waiting), begun=False)
            raise _Abandoned
        if time.monotonic() > self._deadline or capacity.has_unused_gpus or not self._planner.forms <= self._forms:
            capacity.want(0)
            return None if self._blocks else Searcher.FINISHED
        if len(self._blocks) >= capacity.in_flight():
            return None
        if (block := self._planner.next_block(max(1, capacity.slots()), self._speed)) is None:
            return None
        self._blocks[trial_id] = block
        return {"block": block, "request": capacity.request}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if not result["done"]:
            self._planner.running[self._blocks[trial_id]] = result["share"]
            try:
                self._on_block()
            except Exception as failure:
                self.error = self.error or failure

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        block = self._blocks.pop(trial_id)
        try:
            if error or result is None:
                _log.warning("A worker was lost with seeds %s of %s.", block.seeds, block.config_id)
                is_suspect = not self.actors.was_given_a_dead_actor(trial_id) and not dead_local_process()
                self._planner.lose(block, begun=is_suspect)
                return
            self._display.note_once(result["note"])
            report = result["result"].take()
            if isinstance(report, Trained):
                self._display.note_once(report.note)
                self._speed = (self._speed * self._planner.cost_of(block) / report.provenance.seconds) ** 0.5
            self._planner.finish(block, report)
            self._show_demand()
            self._on_block()
        except Exception as failure:  # Such as a full disk. Tune would take it for the trial's, and go on.
            self.error = self.error or failure

    def _show_demand(self) -> None:
        if time.monotonic() < self._deadline:
            self._capacity.want(self._planner.useful_workers(self._speed))

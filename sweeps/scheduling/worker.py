"""What runs on the workers. A Tune trial is one block of seeds, trained by an actor that is kept for the next."""

import os
import time
import traceback
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import ray
from ray import tune

from sweeps.lasting import lasting_objects
from sweeps.replay import Replay, RowSets, fit_guard, load_kept
from sweeps.scheduling.demand import Request
from sweeps.search.blocks import Block, Failure, Trained
from sweeps.store.records import Provenance, installed_versions
from uqtrain import plugins
from uqtrain.fitting import fit_seeds
from uqtrain.learner import DivergedError, Form, Hardware, Params
from uqtrain.learners import get_learner, settings_of
from uqtrain.outputs import Outputs
from uqtrain.problem import Fold, Problem

if TYPE_CHECKING:
    from uqtrain.images import Batch, Extracted, Extractor

__all__ = ["BlockTrainer", "OneTimeResult", "apply_guard", "apply_kept", "apply_models", "extract", "fit_fold"]

_SECONDS_BETWEEN_REPORTS = 2.0

_Applied = tuple[Mapping[int, tuple[Outputs | None, Outputs]], str | None]

_versions = cache(installed_versions)
_extractors: dict[str, "Extractor"] = {}  # So that a worker builds its network once.


class OneTimeResult:
    """A result that can be taken once. Tune keeps every trial's last result, and these are large."""

    def __init__(self, result: Trained | Failure) -> None:
        self._contents = [result]

    def __deepcopy__(self, _: object) -> Self:
        return self

    def take(self) -> Trained | Failure:
        return self._contents.pop()


class BlockTrainer(tune.Trainable):
    def setup(self, config: dict[str, Any], problems: dict[Form, ray.ObjectRef], provided: dict[str, Any]) -> None:  # type: ignore[override]
        self._problem_of = cache(lambda form: ray.get(problems[form]))
        self._thread = ThreadPoolExecutor(1)
        self._running: Future[dict[str, Any]] | None = None
        self._share = 0.0
        plugins.provide(provided)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        """A costly block trains in a thread, so that steps can tell meanwhile what share of it is done."""
        if not get_learner(self.config["block"].params["method"]).is_costly:
            return self._result()
        if self._running is None:
            self._running, self._share = self._thread.submit(self._result), 0.0
        try:
            result, self._running = self._running.result(_SECONDS_BETWEEN_REPORTS), None
        except TimeoutError:
            return {"done": False, "share": self._share}
        return result

    def _report(self, share: float) -> None:
        self._share = share

    def _result(self) -> dict[str, Any]:
        """An error comes back as data, so that it costs neither the actor nor a retry."""
        request: Request = self.config["request"]
        device, note = _device(request)
        result: Trained | Failure
        try:
            result = self._train(self.config["block"], request, device)
        except DivergedError as error:
            result = Failure("diverged", str(error))
        except Exception as error:
            result = Failure("crashed", f"{type(error).__name__}: {error}", traceback.format_exc())
        return {"done": True, "result": OneTimeResult(result), "note": note}

    def _train(self, block: Block, request: Request, device: str) -> Trained:
        hardware = Hardware(
            device,
            request.gpus,
            request.memory or None,
            threads=max(1, int(request.cpus)),
            halvings=block.halvings,
            report=self._report,
        )
        problem, settings = self._problem_of(block.form), settings_of(block.params)
        learner = get_learner(settings.method)
        if not learner.uses_kernel(problem, settings, hardware):
            _import_libraries(settings.method)
        started = time.perf_counter()
        outcomes, weights, note = {}, {}, None
        for seed, outcome, fitted in fit_seeds(problem, settings, block.seeds, hardware):
            outcomes[seed], note = outcome, note or fitted.note
            if learner.is_costly:
                weights[seed] = fitted.arrays()
        provenance = Provenance(
            device=_gpu_name() if device == "cuda" else "cpu",
            gpus=request.gpus,
            node=ray.util.get_node_ip_address(),
            process=os.getpid(),
            finished=time.time(),
            seconds=time.perf_counter() - started,
            versions=_versions(),
        )
        return Trained(outcomes, provenance, weights, note)


def fit_fold(features: np.ndarray, seed: int, roles: np.ndarray, pca: int | None) -> tuple[int, Fold]:
    return seed, Fold.fit(features, roles, pca)


def apply_models(
    problem: Problem, row_sets: RowSets, provided: dict[str, Any], replay: Replay, request: Request
) -> tuple[str, _Applied]:
    """By seed, the outputs for its own held-out rows and for the new ones; and the replay's obstacle here."""
    plugins.provide(provided)
    fits = replay.run(problem, _device(request)[0], max(1, int(request.cpus)))
    by_seed = {
        seed: (outcome.outputs, fitted.predict_features(row_sets.of(seed), problem.folds[seed].preprocessor))
        for seed, outcome, fitted in fits
    }
    return replay.config_id, (by_seed, replay.obstacle())


def apply_kept(
    problem: Problem,
    row_sets: RowSets,
    provided: dict[str, Any],
    kept: tuple[str, Params, int, dict[str, np.ndarray]],
    request: Request,
) -> tuple[str, _Applied]:
    """As `apply_models`, from a configuration's id and params, a seed and its weights. Nothing is trained."""
    plugins.provide(provided)
    config_id, params, seed, arrays = kept
    fitted = load_kept(params, arrays, problem, seed).on(_device(request)[0])
    outputs = fitted.predict_features(row_sets.of(seed), problem.folds[seed].preprocessor)
    return config_id, ({seed: (None, outputs)}, None)


def apply_guard(
    problem: Problem, row_sets: RowSets, seed: int, encoding: dict[str, Any], false_alarms: float
) -> tuple[int, np.ndarray]:
    return seed, fit_guard(problem, seed, encoding, false_alarms)(np.asarray(row_sets.of(seed))).unfamiliar


def extract(shared: list[Any], batch: "Batch", request: Request) -> tuple["Extracted", str | None]:
    """A batch's features, and what the user should know of the device. `shared` holds the extractor's reference."""
    if (key := shared[0].hex()) not in _extractors:
        _extractors.clear()
        _extractors[key] = ray.get(shared[0])
    device, note = _device(request)
    return _extractors[key](batch, device=device, threads=_decoding_threads(request)), note


@cache
def _device(request: Request) -> tuple[str, str | None]:
    """The device for torch, and what to tell the user of it. Ray does not hide GPUs from a task that has none."""
    if not request.gpus:
        return "cpu", None
    from uqtrain.devices import gpu_fault

    node = ray.util.get_node_ip_address()
    if fault := gpu_fault():
        return "cpu", f"Warning: node {node} offered a GPU that torch cannot use, so it works on the CPU: {fault}."
    return "cuda", f"The GPU is {_gpu_name()}."


def _gpu_name() -> str:
    import torch

    return torch.cuda.get_device_name()


@cache
def _import_libraries(method: str) -> None:
    with lasting_objects():
        get_learner(method).import_libraries()


@cache
def _decoding_threads(request: Request) -> int:
    """One core cannot feed a card, so a task with a GPU decodes on as large a share of its node's cores."""
    if not request.gpus:
        return 1
    here = ray.get_runtime_context().get_node_id()
    node = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == here)
    return max(1, int(node["CPU"] / request.slots_on(node)))

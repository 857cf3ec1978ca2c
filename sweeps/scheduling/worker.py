"""What runs on the workers, and how data reaches them. A Tune trial is one block, trained by an actor that is kept."""

import os
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import ray
from ray import tune

from sweeps.environment import without_gc
from sweeps.replay import RowSets
from sweeps.scheduling.demand import Request, live_nodes
from sweeps.scheduling.health import Greeting, Place
from sweeps.search.blocks import Block, Failure, Trained, fit_block
from sweeps.store.records import Provenance, installed_versions
from uqtrain import plugins
from uqtrain.learner import DivergedError, Hardware, Representation
from uqtrain.learners import get_learner, settings_of
from uqtrain.problem import Problem, SeedSplit

if TYPE_CHECKING:
    from uqtrain.images import Batch, Extracted, Extractor

_SECONDS_BETWEEN_REPORTS = 2.0

_versions = cache(installed_versions)
_extractors: dict[str, "Extractor"] = {}  # So that a worker builds its network once.


class OneTimeResult:
    """A result that can be taken once. Tune keeps every trial's last result, and these are large."""

    def __init__(self, result: Greeting | Trained | Failure) -> None:
        self._contents = [result]

    def __deepcopy__(self, _: object) -> Self:
        return self

    def take(self) -> Greeting | Trained | Failure:
        return self._contents.pop()


class BlockTrainer(tune.Trainable):
    def setup(  # type: ignore[override]
        self, config: dict[str, Any], problems: dict[Representation, ray.ObjectRef], provided: dict[str, Any]
    ) -> None:
        self._problem_of = cache(lambda representation: ray.get(problems[representation]))
        self._thread = ThreadPoolExecutor(1)
        self._running: Future[Trained | Failure] | None = None
        self._share = 0.0
        plugins.provide(provided)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        """A costly block trains in a thread, so that steps can tell meanwhile what share of it is done."""
        block, request = self.config["block"], self.config["request"]
        answer: Greeting | Trained | Failure
        if block is None:
            answer = _greeting(request)
        elif not get_learner(block.params["method"]).is_costly:
            answer = self._attempt(block, request)
        else:
            if self._running is None:
                self._running, self._share = self._thread.submit(self._attempt, block, request), 0.0
            if not wait([self._running], _SECONDS_BETWEEN_REPORTS).done:
                return {"done": False, "share": self._share}
            answer, self._running = self._running.result(), None
        return {"done": True, "answer": OneTimeResult(answer)}

    def _report(self, share: float) -> None:
        self._share = share

    def _attempt(self, block: Block, request: Request) -> Trained | Failure:
        """An error comes back as data, so that the driver decides what becomes of the actor and of the block."""
        try:
            return self._train(block, request if block.on_gpu else replace(request, gpus=0))
        except DivergedError as error:
            return Failure("diverged", str(error))
        except Exception as error:
            return Failure("crashed", f"{type(error).__name__}: {error}", traceback.format_exc())

    def _train(self, block: Block, request: Request) -> Trained:
        hardware = replace(_hardware(request), halvings=block.halvings, report=self._report)
        problem, settings = self._problem_of(block.representation), settings_of(block.params)
        if not get_learner(settings.method).uses_kernel(problem, settings, hardware):
            _import_libraries(settings.method)
        started = time.perf_counter()
        outcomes, weights, note = fit_block(problem, settings, block.seeds, hardware, block.exported)
        provenance = Provenance(
            device=_greeting(request).gpu_name or "cpu",
            gpus=request.gpus,
            node=ray.util.get_node_ip_address(),
            process=os.getpid(),
            finished=time.time(),
            seconds=time.perf_counter() - started,
            versions=_versions(),
        )
        return Trained(outcomes, provenance, weights, note)


class CardHolder:
    """The actor that runs a card's tasks."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def greet(self) -> Greeting:
        return _greeting(self._request)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(_hardware(self._request), *arguments)


def run_on_cpu(request: Request, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_hardware(replace(request, gpus=0)), *arguments)


def fit_split(
    _: Hardware, features: np.ndarray, seed: int, roles: np.ndarray, pca: int | None, columns: int
) -> tuple[int, SeedSplit]:
    return seed, SeedSplit.fit(features, roles, pca, columns)


def extract(hardware: Hardware, shared: list[Any], batch: "Batch") -> "Extracted":
    """A batch's features. `shared` holds the extractor's reference."""
    if (key := shared[0].hex()) not in _extractors:
        _extractors.clear()
        _extractors[key] = ray.get(shared[0])
    threads = 1 if hardware.device == "cpu" else _cores_beside(hardware.device_share)
    return _extractors[key](batch, device=hardware.device, threads=threads)


def _hardware(request: Request) -> Hardware:
    """Ray does not hide GPUs from a process that asked for none, so the device is always named."""
    device = "cuda" if _greeting(request).gpu_name else "cpu"
    return Hardware(device, request.gpus, request.memory or None, threads=max(1, int(request.cpus)))


@cache
def _greeting(request: Request) -> Greeting:
    context = ray.get_runtime_context()
    place = Place(context.get_node_id(), ray.util.get_node_ip_address(), card=None)
    if not request.gpus:
        return Greeting(place)
    with without_gc():
        from uqtrain.devices import gpu_fault, gpu_name

    place = place._replace(card=context.get_accelerator_ids()["GPU"][0])
    if fault := gpu_fault():
        return Greeting(place, gpu_fault=fault)
    return Greeting(place, gpu_name=gpu_name())


@cache
def _import_libraries(method: str) -> None:
    with without_gc():
        get_learner(method).import_libraries()


@cache
def _cores_beside(share_of_a_card: float) -> int:
    """One core cannot feed a card, so images are decoded on as large a share of the node's cores."""
    node = live_nodes()[ray.get_runtime_context().get_node_id()]
    return max(1, int(node["CPU"] * share_of_a_card / node["GPU"]))


class _StoredShards:
    """A node's workers map one copy of each. What exceeds its store's memory, Ray backs with files on its disk."""

    def __init__(self, shards: Any) -> None:
        self._references = [ray.put(np.asarray(shards[position])) for position in range(len(shards))]
        self._held: dict[int, np.ndarray] = {}  # Or Ray might drop a shard, and fetch it again for the next batch.

    def __getitem__(self, position: int) -> np.ndarray:
        if position not in self._held:
            self._held[position] = ray.get(self._references[position])
        return self._held[position]


def share_problem(problem: Problem) -> ray.ObjectRef:
    if (fine_tuning := problem.fine_tuning) is not None:
        pixels = replace(fine_tuning.pixels, shards=_StoredShards(fine_tuning.pixels.shards))
        problem = replace(problem, fine_tuning=fine_tuning._replace(pixels=pixels))
    return ray.put(problem)


def share_rows(rows: RowSets) -> ray.ObjectRef:
    if not isinstance(rows.inputs, np.ndarray):
        rows = replace(rows, inputs=replace(rows.inputs, shards=_StoredShards(rows.inputs.shards)))
    return ray.put(rows)

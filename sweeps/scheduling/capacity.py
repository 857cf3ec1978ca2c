"""Which device the trials get, how many of them the cluster can hold, and waiting while that is none."""

import math
import time

from sweeps.definition.spec import Resources
from sweeps.display import Display, duration
from sweeps.errors import UnfinishedError
from sweeps.scheduling.demand import Demand, Node, Request, autoscaler_will_give, live_nodes
from sweeps.scheduling.ray_internals import AutoscalerReport, autoscaler_report, dead_local_process
from uqtrain.errors import InputError

__all__ = ["Capacity", "local_rays_death"]

_SECONDS_FOR_NODES_TO_JOIN = 12.0
_SECONDS_BETWEEN_COUNTS = 1.0


class Capacity:
    """Whoever waits for workers calls `watch` several times a second.

    Args:
        deadline: When the time budget ends, by `time.monotonic()`.
        is_cluster: Whether nodes may be about to join, as they do in the first seconds of a cluster.
    """

    def __init__(self, resources: Resources, display: Display, deadline: float, *, is_cluster: bool) -> None:
        self._resources, self._display, self._deadline = resources, display, deadline
        gpus = [1.0, 0.0] if resources.gpus == "auto" else [resources.gpus]
        self._options = [Request(resources.cpus, share, resources.memory or 0) for share in gpus]
        self._waiting_since: float | None = None
        self._counted, self._wanted = -math.inf, 0
        self._began = time.monotonic()
        self._use(self._choose(self._began + _SECONDS_FOR_NODES_TO_JOIN * is_cluster))

    def slots(self) -> int:
        """Trials that the live nodes can run at once."""
        return self._slots

    def in_flight(self) -> int:
        """Trials to keep submitted: more than fit, so that no worker waits for its next."""
        return self._slots + max(1, self._slots // 2)

    @property
    def has_unused_gpus(self) -> bool:
        """Whether `gpus: auto` took the CPU, and a node with a GPU has joined since."""
        return self.request != self._options[0] and self._options[0].fits(self._nodes)

    def move_to_gpus(self) -> None:
        self.want(0)
        self._use(self._options[0])

    def want(self, trials: int) -> None:
        """Tell the autoscaler how many trials could run at once."""
        lacking = trials - self.in_flight()
        self._demand.lower_to(lacking)
        # Only when the need grows, or each placeholder would take the room that the last one gave up.
        if trials > self._wanted and lacking > 0 and self._can_grow:
            self._demand.raise_to(lacking)
        self._wanted = trials

    def close(self) -> None:
        """Withdraw the demand, which in the user's own Ray would outlast the sweep."""
        self._demand.lower_to(0)

    def watch(self) -> None:
        """Count the nodes. Raises `UnfinishedError` if there is no use in waiting any longer."""
        if death := local_rays_death():
            raise UnfinishedError(death)
        if time.monotonic() - self._counted > _SECONDS_BETWEEN_COUNTS:
            self._count()
            self.want(self._wanted)
            if self._slots:
                self._waiting_since = None
            else:
                self._go_on_waiting(self.request, autoscaler_report())

    def _choose(self, last_call: float) -> Request:
        while True:
            for request in self._options:
                if request.fits(live_nodes()) or autoscaler_will_give(request, self._await_answer):
                    return request
            if time.monotonic() >= last_call:
                raise self._refusal()
            time.sleep(0.5)

    def _use(self, request: Request) -> None:
        self.request, self._demand = request, Demand(request)
        self._can_grow = autoscaler_report() is not None
        self._count()
        if request.gpus:
            self._display.note(f"Device: GPU ({request.gpus:g} for each trial).")
        else:
            self._display.note(
                f"Device: CPU ({'no GPU is on offer' if self._options[0].gpus else 'resources.gpus is 0'})."
            )

    def _count(self) -> None:
        self._counted, self._nodes = time.monotonic(), live_nodes()
        self._slots = sum(map(self.request.slots_on, self._nodes))

    def _await_answer(self) -> None:
        self._display.step("Asking the autoscaler what it can start")
        if time.monotonic() > min(self._deadline, self._began + max(self._resources.wait, _SECONDS_FOR_NODES_TO_JOIN)):
            raise UnfinishedError(
                "The time ran out before the autoscaler said what it can start. Run the same command again."
            )

    def _go_on_waiting(self, request: Request, report: AutoscalerReport | None) -> None:
        now, awaited = time.monotonic(), f"a node with {request}"
        if self._waiting_since is None:
            self._waiting_since = now
            limit = duration(max(0, min(self._resources.wait, self._deadline - now)))
            self._display.note(
                f"Waiting up to {limit} for {awaited}.{' A cloud node takes minutes.' if report else ''}"
            )
        news = f"The autoscaler is starting {report.starting or 'none'}." if report else "No autoscaler runs."
        if report and report.has_failed:
            news += " Its last try failed: monitor.log on the head says why."
        waited = now - self._waiting_since
        self._display.step(f"Waiting for {awaited}: {duration(waited)} so far", detail=news)
        if waited > self._resources.wait or now > self._deadline:
            key = "resources.wait" if waited > self._resources.wait else "search.time_budget"
            raise UnfinishedError(
                f"After {duration(waited)}, the cluster still lacks {awaited}. {news} "
                f"The same command goes on from here, and waits longer if you raise {key}."
            )

    def _refusal(self) -> InputError:
        request = self._options[-1]
        kinds = "; ".join(sorted({_describe_node(node, with_memory=bool(request.memory)) for node in live_nodes()}))
        autoscaler = "and the autoscaler will start none that can" if autoscaler_report() else "and no autoscaler runs"
        keys = (
            "resources.cpus, resources.gpus or resources.memory"
            if request.memory
            else "resources.cpus or resources.gpus"
        )
        return InputError(
            f"resources: a trial asks for {request}, which no node can give. "
            f"The nodes have {kinds}, {autoscaler}. Lower {keys}, or add a node."
        )


def local_rays_death() -> str | None:
    """What to tell the user, if a Ray that this process started has died."""
    return (process := dead_local_process()) and (
        f"The local Ray has died: its {process} ended, perhaps for lack of memory. "
        "What was finished is stored: run the same command to resume."
    )


def _describe_node(node: Node, *, with_memory: bool) -> str:
    return str(Request(node.get("CPU", 0), node.get("GPU", 0), int(node.get("memory", 0)) if with_memory else 0))

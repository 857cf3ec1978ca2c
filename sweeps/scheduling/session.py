"""A connection to Ray, made only once there is work for it."""

import logging
import math
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import psutil

import sweeps
import uqtrain
from sweeps.definition.needs import WORKERS_LIBRARIES
from sweeps.definition.spec import Resources
from sweeps.display import Display
from sweeps.environment import (
    NO_TELEMETRY,
    environment,
    machine_cores,
    machine_memory,
    overriding,
    own_packages,
    require_unix,
)
from sweeps.errors import UnfinishedError
from sweeps.scheduling.reaching import cluster_address, ray_client_error, require_listener
from sweeps.stopping import ending_if, scratch_folder
from uqtrain.errors import InputError

if TYPE_CHECKING:
    from sweeps.scheduling.capacity import Capacity
    from sweeps.scheduling.tasks import Tasks

_QUIET: dict[str, Any] = {"configure_logging": False, "log_to_driver": False}
# Ray would start a worker for every core, however small the sweep, and nobody reads a private Ray's metrics.
_LEAN = {
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
}
_NICENESS = "RAY_worker_niceness"  # At Ray's 15, a worker gets a thirtieth of a core that other work wants too.
_ABOUT_TUNES_OWN_RECORDS = ("ray.tune.analysis.experiment_analysis", "ray.tune.search.searcher")
_OBJECT_STORE_SHARE, _MIN_OBJECT_STORE = 0.3, 80 << 20  # As in Ray.
_LONGEST_TEMPORARY_FOLDER = 28  # Ray's socket paths add 80 characters, and a socket's may have 107.


class Session(ExitStack):
    """The Ray that the caller has started, or the cluster at `address`, or else a private one on loopback.

    Args:
        import_paths: The user's own code, which is sent to workers since they may not be able to import it.
        deadline: When the time budget ends, by `time.monotonic()`.
    """

    def __init__(
        self,
        resources: Resources,
        address: str | None = None,
        import_paths: Sequence[str] = (),
        *,
        display: Display | None = None,
        deadline: float = math.inf,
    ) -> None:
        super().__init__()
        require_unix()
        self.display, self.deadline = display or Display(quiet=True), deadline
        self._resources, self._import_paths = resources, import_paths
        self._is_borrowed = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if self._is_borrowed and sys.modules["ray"].util.client.ray.is_connected():
            raise ray_client_error("This process is connected to Ray by Ray Client")
        self._address = cluster_address(address) if address and not self._is_borrowed else None
        if self._address:
            require_listener(self._address)

    @property
    def is_local(self) -> bool:
        """Whether the trials will certainly run on this machine."""
        return not self._is_borrowed and self._address is None

    @property
    def has_address(self) -> bool:
        """Whether the user asked for a cluster."""
        return self._address is not None

    @cached_property
    def capacity(self) -> "Capacity":
        """Connects, the first time."""
        self.enter_context(environment(NO_TELEMETRY))
        from sweeps.scheduling.capacity import Capacity
        from sweeps.scheduling.ray_internals import in_the_background

        self.enter_context(_logging_with_ours("ray", "ray.tune"))
        self.enter_context(_sent_by_value(self._import_paths))
        if not self._is_borrowed:
            self.enter_context(in_the_background())
            with warnings.catch_warnings(action="ignore"):
                self._join(self._address) if self._address else self._start_local()
        capacity = Capacity(self._resources, self.display, self.deadline, is_cluster=self._address is not None)
        self.callback(capacity.withdraw)
        return capacity

    def tasks(self) -> "Tasks":
        capacity = self.capacity  # Ray is imported only once its telemetry is off.
        from sweeps.scheduling.tasks import Tasks

        return Tasks(capacity, self.deadline)

    def _join(self, address: str) -> None:
        import ray

        in_a_job_that_has_them = "py_modules" in os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "")
        code: dict[str, Any] = {} if in_a_job_that_has_them else {"py_modules": own_packages()}
        self.enter_context(environment({"RAY_ADDRESS": address}))  # Parts of Ray prefer this to their argument.
        self.callback(ray.shutdown)
        try:
            ray.init(address=address, runtime_env=code, **_QUIET)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error

    def _start_local(self) -> None:
        import ray

        from sweeps.scheduling.capacity import local_rays_death
        from sweeps.scheduling.ray_internals import on_loopback

        parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
        fits = len(parent) <= _LONGEST_TEMPORARY_FOLDER - len("/uq12345678")
        folder = self.enter_context(scratch_folder(parent if fits else "/tmp"))
        self.enter_context(on_loopback())
        self.enter_context(environment(_LEAN | {_NICENESS: os.environ.get(_NICENESS, "0")}))
        self.callback(ray.shutdown)
        try:
            ray.init(address="local", include_dashboard=False, _temp_dir=str(folder), **self._own_share(), **_QUIET)
        except Exception as error:  # Ray raises a bare one if its processes die as they start.
            raise UnfinishedError(f"The local Ray did not start: {error}") from error
        self.enter_context(ending_if(local_rays_death))

    def _own_share(self) -> dict[str, Any]:
        """Ray itself would count every core and all the memory of a machine that a job has only a part of."""
        memory, cores = machine_memory(), machine_cores()
        for_workers = int(memory * (1 - _OBJECT_STORE_SHARE))
        most_workers = max(1, for_workers // WORKERS_LIBRARIES)
        share: dict[str, Any] = {"num_cpus": min(cores, math.ceil(most_workers * self._resources.cpus))}
        if memory < psutil.virtual_memory().total:
            store = memory - for_workers
            if sys.platform == "linux":  # Ray refuses a store that does not fit there, as in a container it may not.
                store = min(store, int(0.9 * shutil.disk_usage("/dev/shm").free))
            share |= {"_memory": for_workers, "object_store_memory": max(store, _MIN_OBJECT_STORE)}
        if sys.platform == "darwin" and self._resources.gpus == "auto":
            share["num_gpus"] = 0  # Ray counts Apple's, which has no CUDA.
        return share


@contextmanager
def _logging_with_ours(*names: str) -> Iterator[None]:
    """Hand these loggers' records to uqsweep's own, and so to the run's log, and not to the terminal."""
    import ray.tune  # noqa: F401  # It adds its handler when first imported.

    with ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            handlers = logging.getLogger("sweeps").handlers or [logging.NullHandler()]
            stack.enter_context(overriding(logger, handlers=list(handlers), propagate=False))
        for name in _ABOUT_TUNES_OWN_RECORDS:
            stack.enter_context(overriding(logging.getLogger(name), disabled=True))
        yield


@contextmanager
def _sent_by_value(import_paths: Sequence[str]) -> Iterator[None]:
    from ray import cloudpickle

    modules: set[ModuleType] = set()
    for name in {path.partition(":")[0].partition(".")[0] for path in import_paths}:
        module = sys.modules.get(name)
        # An installed library may hold compiled code, and must be on the workers like any other.
        if module and not {"site-packages", "dist-packages"} & set(Path(str(vars(module).get("__file__"))).parts):
            modules.add(module)
    modules -= {uqtrain, sweeps}
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)

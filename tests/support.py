"""What many tests need: small problems, sweeps without Ray, and the command line."""

import contextlib
import io
import os
import shutil
import signal
import subprocess
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit

from sweeps import cli
from sweeps.definition.inputs import Inputs
from sweeps.definition.reading import read_dataset
from sweeps.definition.sweep_file import load_sweep
from sweeps.environment import feature_cache
from sweeps.evaluation.results import Results
from sweeps.search.blocks import Failure, Trained
from sweeps.search.planner import Planner
from sweeps.store.folder import SweepFolder
from sweeps.store.opening import open_for_run
from sweeps.store.readings import with_stored_reading
from sweeps.store.records import Provenance
from uqtrain.data.dataset import Dataset
from uqtrain.data.splits import Splitter
from uqtrain.files import folder_name
from uqtrain.fitting import train_block
from uqtrain.images import load_images
from uqtrain.learner import DivergedError
from uqtrain.learners import settings_of
from uqtrain.problem import Problem, SeedSplit

ROOT = Path(__file__).parents[1]
UQSWEEP = [sys.executable, "-m", "sweeps"]
ODD_CLASSES = ["<b>x</b>", "=1+1", "a_b & c (%)"]
NO_MLFLOW = {"uri": "http://127.0.0.1:9"}  # Nothing listens there, which spares a test MLflow's time.
HERE = Provenance(device="cpu", gpus=0, node="here", process=0, finished=0, seconds=1, versions={})


def problem_of(dataset, seeds, pca=None, **options):
    splitter = Splitter(dataset)
    folds = {seed: SeedSplit.fit(dataset.features, splitter.roles(seed), pca) for seed in seeds}
    return Problem.of(dataset, splitter, folds, **options)


def open_here(keys, runs, dataset=None):
    """A sweep's folder with its folds, ready to be trained."""
    sweep = with_stored_reading(load_sweep(keys, from_arrays=dataset is not None), runs)
    spec, folder = sweep.spec, SweepFolder(runs / folder_name(sweep.spec.name))
    inputs = Inputs(spec, dataset or read_dataset(spec, lambda source: load_images(source, cache=feature_cache())))
    open_for_run(folder, sweep, inputs)
    folds = {}
    for seed in range(spec.seeds):
        roles = inputs.splitter.roles(seed)
        folds[seed] = SeedSplit.fit(inputs.dataset.features, roles, spec.data.pca, inputs.column_features)
        folder.write_split(seed, folds[seed])
    results = Results(folder)
    problem = replace(inputs.problem(folds), engine_version=results.manifest.engine_version)
    return Planner(results, sweep.space, problem), problem


def run_here(keys, runs, dataset=None, *, workers=1, most_blocks=None, train=train_block):
    """The real planner, Optuna and engine in this process, for tests that are not about Ray or MLflow."""
    planner, problem = open_here(keys, runs, dataset)
    blocks = 0
    while blocks != most_blocks and (block := planner.next_block(workers)):
        try:
            planner.finish(block, Trained(train(problem, settings_of(block.params), block.seeds), HERE))
        except DivergedError as error:
            planner.finish(block, Failure("diverged", str(error)))
        blocks += 1
    return planner.results


def visits(rows, seed=0):
    """The risk of illness has a smooth part and a step, so that a line and trees each see what the other does not."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 5)).round(3), columns=list("abcde"))
    risk = expit(table["a"] + table["b"] - table["c"] + 2.5 * (table["d"].abs() > 1.2) - 3.5)
    table.loc[rng.random(rows) < 0.1, "b"] = np.nan
    label = np.where(rng.random(rows) < risk, "ill", "healthy")
    return table.assign(
        site=rng.choice(["north", "south"], rows), patient=rng.integers(rows // 2, size=rows), label=label
    )


def films_with_findings(rows, prevalences, seed=0):
    """Each finding shifts a feature of its own. A tenth of the labels are unknown."""
    rng = np.random.default_rng(seed)
    labels = (rng.random((rows, len(prevalences))) < prevalences).astype(np.int64)
    features = rng.normal(size=(rows, 6)).astype(np.float32)
    features[:, : len(prevalences)] += 2 * labels
    labels[rng.random(labels.shape) < 0.1] = -1
    names = ("effusion", "mass (<3 cm)", "nodule", "hernia")[: len(prevalences)]
    return Dataset(features, labels, names, np.arange(rows).astype(str), rng.integers(rows // 2, size=rows))


def clinic_keys(table, **search):
    space = {"method": ["plain", "emc_dropout"], "hidden": [16], "dropout": 0.1, "members": 2, "passes": 5}
    return {
        "name": "clinic",
        "data": {"table": table, "group": "patient"},
        "split": {"calibration": 0.15},
        "seeds": 5,
        "baselines": ["logistic", "boosting"],
        "space": space | {"epochs": 20, "patience": 3, "learning_rate": 0.02},
        "scores": ["entropy", "margin", "mutual_information"],
        "thresholds": "auto",
        "search": {"blend": True, **search},
    }


class Finished(NamedTuple):
    status: int
    out: str
    err: str


def command(*arguments):
    """The command line, in this process."""
    out, err, handler = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
    with (
        patch.object(sys, "argv", ["uqsweep", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        warnings.catch_warnings(action="always", category=UserWarning),
        pytest.raises(SystemExit) as ending,
    ):
        cli.main()
    signal.signal(signal.SIGTERM, handler)
    return Finished(ending.value.code or 0, out.getvalue(), err.getvalue())


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


def living(session):
    """The processes of a session that a test began with `start_new_session`."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, its_session = stat.read_text().rpartition(")")[2].split()[:4]
            if int(its_session) == session and state != "Z":
                found.append(int(stat.parent.name))
    return found


def kill(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def started(arguments, log, **options):
    """A process whose output goes to a file, and of which nothing outlives the block."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            list(map(str, arguments)),
            stdout=output,
            stderr=output,
            start_new_session=True,
            # The tests themselves ignore Ctrl-C if a script started them in the background.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **options,
        )
    try:
        yield process
    finally:
        kill(living(process.pid))
        process.wait()


def require_namespaces():
    if sys.platform == "linux" and not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("unshare or iproute2 is not installed")
    probe = ["unshare", "--net", "--mount", "ip", "link"]
    if sys.platform != "linux" or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("it needs Linux and root, to make networks of its own")


def mlflow_runs(uri, experiment):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    return client, client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def stored_blocks(folder):
    """Each block's file and when it was written."""
    return {path: path.stat().st_mtime_ns for path in folder.glob("predictions/*/*.safetensors")}


def sources(folder):
    """Where and how each stored block was trained."""
    if not (folder / "sweep.json").exists():
        return []
    results = Results.open(folder)
    return [block.provenance for config in results.configurations for block in results.blocks(config)]


def write_images(folder, count):
    """Class folders of small pictures, which their brightness tells apart with a few errors."""
    rng = np.random.default_rng(0)
    for number in range(count):
        (home := folder / ["dark", "light"][number % 2]).mkdir(parents=True, exist_ok=True)
        brightest = int(np.clip(rng.normal(140 + 50 * (number % 2), 20), 20, 255))
        Image.fromarray(rng.integers(brightest, size=(16, 16), dtype=np.uint8)).save(home / f"{number}.png")
    return folder

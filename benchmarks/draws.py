"""One draw of a real data set: its sweep in this process, and the truth about a model from the remainder."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from scipy.stats import rankdata

from benchmarks.real_data import cut
from sweeps.definition.inputs import Inputs
from sweeps.definition.reading import read_dataset
from sweeps.definition.starter import starter_file
from sweeps.definition.sweep_file import load_sweep
from sweeps.environment import feature_cache
from sweeps.evaluation.results import Results
from sweeps.search.blocks import Failure, Trained
from sweeps.search.planner import Planner
from sweeps.store.folder import SweepFolder
from sweeps.store.opening import open_for_run
from sweeps.store.records import Provenance
from uqtrain.data.dataset import Dataset
from uqtrain.encoders import load_encoder
from uqtrain.fitting import train_block
from uqtrain.images import load_images
from uqtrain.learner import DivergedError
from uqtrain.learners import settings_of
from uqtrain.problem import Problem, SeedSplit

BACKBONE = "timm:densenet121.ra_in1k"
_RESAMPLES = 200
_cached_images = partial(load_images, cache=feature_cache())


@dataclass(frozen=True)
class Draw:
    """The files of one cut, and the sweep file that `init` writes for the user's part."""

    folder: Path

    @classmethod
    def of(cls, name: str, number: int, data: Path, runs: Path) -> "Draw":
        draw = cls((runs / f"{name}-{number}").resolve())
        if not (draw.folder / "sweep.yaml").exists():
            draw.folder.mkdir(parents=True, exist_ok=True)
            for part, table in cut(name, data, number)._asdict().items():
                table.to_csv(draw.folder / f"{part}.csv", index=False)
            (draw.folder / "sweep.yaml").write_text(starter_file(draw.folder / "user.csv", draw.folder, "label")[0])
        return draw

    @cached_property
    def remainder(self) -> pd.DataFrame:
        return pd.read_csv(self.folder / "remainder.csv", dtype=str, keep_default_na=False)

    @property
    def is_of_images(self) -> bool:
        return "path" in self.remainder

    @cached_property
    def dataset(self) -> Dataset:
        """The user's part, as the sweep reads it."""
        return read_dataset(load_sweep(self.folder / "sweep.yaml", changes=self.changes).spec, _cached_images)

    @cached_property
    def new_features(self) -> np.ndarray:
        """The remainder's, encoded as the user's are."""
        if self.is_of_images:
            changes = [*self.changes, f"data.images={self.folder / 'remainder.csv'}"]
            return read_dataset(load_sweep(self.folder / "sweep.yaml", changes=changes).spec, _cached_images).features
        encoder = load_encoder(self.dataset.encoding)
        return encoder.transform(encoder.read(self.folder / "remainder.csv"), self.dataset.features.shape[1]).features

    @cached_property
    def new_labels(self) -> np.ndarray:
        return np.array([self.dataset.classes.index(label) for label in self.remainder["label"]])

    @property
    def new_groups(self) -> np.ndarray:
        return pd.factorize(self.remainder.get("patient", self.remainder.index))[0]

    @property
    def changes(self) -> list[str]:
        return [f"data.backbone={BACKBONE}"] if self.is_of_images else []

    def sweep(
        self, name: str, seeds: int, keys: Mapping[str, Any], train: Callable = train_block
    ) -> tuple[Results, Problem]:
        """Run or resume the sweep with the product's planner and engines, but without Ray and MLflow.

        Each of `keys` replaces that whole section of the file.
        """
        keys, text = {**keys, "name": name, "seeds": seeds}, (self.folder / "sweep.yaml").read_text()
        kept = [section for section in re.split(r"(?m)^(?=\w+:)", text) if section.partition(":")[0] not in keys]
        (file := self.folder / f"{name}.yaml").write_text("".join(kept) + yaml.safe_dump(keys, sort_keys=False))
        sweep = load_sweep(file, changes=self.changes)
        spec, folder = sweep.spec, SweepFolder(self.folder / name)
        inputs, splits = Inputs(spec, self.dataset), {}
        open_for_run(folder, sweep, inputs)
        for seed in range(spec.seeds):
            splits[seed] = SeedSplit.fit(self.dataset.features, inputs.splitter.roles(seed), spec.data.pca)
            folder.write_split(seed, splits[seed])
        results = Results(folder)
        problem = replace(inputs.problem(splits), engine_version=results.manifest.engine_version)
        planner = Planner(results, sweep.space, problem)
        while block := planner.next_block(1):
            started = time.process_time()
            try:
                outcomes = train(problem, settings_of(block.params), block.seeds)
            except DivergedError as error:
                planner.finish(block, Failure("diverged", str(error)))
                continue
            times = {"finished": time.time(), "seconds": time.process_time() - started}
            here = Provenance(device="cpu", gpus=0, node="here", process=0, versions={}, **times)
            planner.finish(block, Trained(outcomes, here))
        return results, problem


def augrc(is_wrong: np.ndarray, scores: np.ndarray) -> float:
    """Return the mean, over all coverages, of the share of rows that are wrong and not flagged."""
    return float((is_wrong * (1 - (rankdata(scores) - 0.5) / len(scores))).mean())


def truth(
    draw: Draw, probabilities: np.ndarray, scores: np.ndarray | None = None, flagged: np.ndarray | None = None
) -> dict[str, dict[str, float]]:
    """Return a model's figures on the remainder, each with its standard error over resamples of the patients.

    None of this uses the product's metrics. Without `scores`, the top probability ranks the rows.
    """
    labels, groups = draw.new_labels, draw.new_groups
    is_wrong, ranking = probabilities.argmax(1) != labels, -probabilities.max(1) if scores is None else scores

    def figures(rows: np.ndarray) -> dict[str, float]:
        wrong = is_wrong[rows]
        areas = [_auroc(labels[rows] == label, own) for label, own in enumerate(probabilities[rows].T)]
        found = {"accuracy": 1 - wrong.mean(), "auroc": np.nanmean(areas), "augrc": augrc(wrong, ranking[rows])}
        if flagged is not None:
            own = flagged[rows]
            found |= {"uacc": (own == wrong).mean(), "missed": (wrong & ~own).mean(), "coverage": 1 - own.mean()}
        return found

    rng, everyone, patients = np.random.default_rng(0), np.arange(len(labels)), groups.max() + 1
    counts = rng.multinomial(patients, np.full(patients, 1 / patients), _RESAMPLES)
    errors = pd.DataFrame([figures(everyone.repeat(each[groups])) for each in counts]).std()
    return {name: {"value": float(value), "error": float(errors[name])} for name, value in figures(everyone).items()}


def _auroc(is_positive: np.ndarray, risks: np.ndarray) -> float:
    positives, negatives = is_positive.sum(), (~is_positive).sum()
    return (rankdata(risks)[is_positive].mean() - (positives + 1) / 2) / negatives if positives * negatives else np.nan

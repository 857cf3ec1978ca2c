"""What the MLflow run of a configuration should hold."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sweeps.evaluation.estimates import Setup, estimates
from sweeps.evaluation.results import Results, SplitName
from sweeps.evaluation.tables import summary_table
from sweeps.report import charts
from sweeps.report.drawing import rendered
from sweeps.report.spreadsheets import write_csv
from sweeps.selection.criteria import Criteria, assess
from sweeps.store.records import Configuration
from uqtrain.metrics import METRICS

__all__ = ["RunContents", "Series"]

Series = dict[str, list[float]]  # Each metric's values, by step.

_MOST_CURVE_POINTS = 1000
_CHARTS = {
    "uncertainty_confusion_matrix": charts.uncertainty_confusion,
    "thresholds": charts.against_threshold,
    "entropy": charts.entropy_densities,
}


@dataclass(frozen=True)
class RunContents:
    results: Results
    config: Configuration
    is_winner: bool

    @property
    def has_figures(self) -> bool:
        return not self.config.failed and self.results.seeds(self.config) > 0

    @property
    def shows_test(self) -> bool:
        return self.has_figures and (self.is_winner or self.results.manifest.fixed_comparison)

    @property
    def training_seconds(self) -> float:
        return sum(block.provenance.seconds for block in self.results.blocks(self.config))

    @property
    def digest(self) -> str:
        """Changes whenever the validation figures or the files would."""
        spec = self.results.spec
        criteria = spec.search.objective, spec.search.require, self.results.manifest.positive
        state = self.results.seeds(self.config), self.has_figures, spec.thresholds, spec.entropy, criteria
        return hashlib.sha256(json.dumps(state).encode()).hexdigest()[:12]

    def params(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.config.params.items()}

    def tags(self) -> dict[str, str]:
        results, manifest = self.results, self.results.manifest
        sources = [block.provenance for block in results.blocks(self.config)]
        versions = manifest.versions | (sources[0].versions if sources else {})
        tags = {
            "mlflow.runName": results.name(self.config)[:250],
            "config_id": self.config.id,
            "label": self.config.label,
            "state": results.state(self.config),
            "winner": "true" if self.is_winner else None,
            "cause": self.config.cause and self.config.cause[:2000],
            "data.fingerprint": manifest.fingerprint,
            "data.positive": results.classes[manifest.positive] if len(results.classes) == 2 else None,
            "data.backbone": manifest.encoding.get("backbone"),
            "data.weights_sha256": manifest.encoding.get("weights_sha256"),
            "device": ", ".join(sorted({source.device for source in sources})),
            **{f"version.{package}": version for package, version in versions.items()},
        }
        return {key: value for key, value in tags.items() if value}

    def validation_series(self) -> Series:
        if not self.has_figures:
            return {}
        results, setup = self.results, self._setup()
        series: Series = {
            "threshold": [results.thresholds[setup.position]],
            "seeds": [results.seeds(self.config)],
        }
        series |= self._summary(setup, "validation", "val")
        series |= {f"seed.{m}": results.values(self.config, m)[:, setup.position].tolist() for m in METRICS}
        for name, curves in results.loss_curves(self.config).items():
            series[f"loss.{name}"] = curves.mean(0)[:_MOST_CURVE_POINTS].tolist()
        return series

    def test_series(self) -> Series:
        return self._summary(self._setup(), "test", "test") if self.shows_test else {}

    def write_files(self, folder: Path) -> None:
        if self.has_figures:
            setup = self._setup()
            write_csv([summary_table(self.results, self.config)], folder / "summary.csv")
            for name, chart in _CHARTS.items():
                (folder / f"{name}.png").write_bytes(rendered(chart(self.results, setup, "validation"), "png"))

    def _setup(self) -> Setup:
        return assess(self.results, self.config, Criteria.of(self.results.spec.search))

    def _summary(self, setup: Setup, split: SplitName, prefix: str) -> Series:
        series: Series = {}
        for metric, estimate in estimates(self.results, setup, split).items():
            key = f"{prefix}.{metric}"
            series |= {key: [estimate.mean]} | {f"{key}.{p}": [getattr(estimate, p)] for p in ("std", "low", "high")}
            if estimate.seeds < self.results.seeds(self.config):
                series[f"{key}.seeds"] = [estimate.seeds]
        return {key: np.array(values, float).tolist() for key, values in series.items()}

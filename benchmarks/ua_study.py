"""Tabarisaadi et al.'s Table II beside ours, and a search over their loss: `python -m benchmarks.ua_study`."""

import argparse
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

import sweeps
from sweeps import presets
from sweeps.evaluation.estimates import differences, estimates
from sweeps.evaluation.results import Results, Setup
from sweeps.report.formats import Table, cell_text
from sweeps.selection.choice import choose
from uqtrain.metrics import METRICS

LABELS = ("proposed", "bp", "mc_dropout", "be", "bbb")
# Accuracy / UAcc in percent, in the order of LABELS. A ? is unreadable in our copy of the paper.
TABLE_II = {
    "ua-breast-cancer": ("94 / 93", "92 / 88", "85 / 85", "93 / 88", "87 / 82"),
    "ua-moons-low": ("100 / 99.6", "100 / 99", "90 / 87", "90 / 90", "99 / 99"),
    "ua-moons-medium": ("93 / 92", "90 / 72", "86 / 84", "85 / 84", "89 / 87"),
    "ua-moons-high": ("82 / 80", "80 / 72", "83 / 70", "83 / 78", "77 / 78"),
    "ua-two-class-low": ("95 / 95", "93 / ?", "96 / 93", "92 / 92", "96 / 96"),
    "ua-two-class-medium": ("84 / 83", "77 / 73", "82 / 79", "82 / ?", "84 / 84"),
    "ua-two-class-high": ("78 / 77", "67 / 67", "77 / 29", "73 / ?", "77 / ?"),
}
SHOWN = ("accuracy", "uacc", "usen")


def beside_the_paper(data: str, results: Results, paper: tuple[str, ...]) -> list[dict[str, Any]]:
    return [
        {"data": data, "method": label, "paper": figures}
        | {METRICS[m].title: e for m, e in estimates(_setup(results, label), "test", metrics=SHOWN).items()}
        for label, figures in zip(LABELS, paper, strict=True)
    ]


def effect_of_the_loss(data: str, results: Results) -> dict[str, Any]:
    found = differences(_setup(results, "proposed"), _setup(results, "bp"), "test", (*SHOWN, "uauroc"))
    marked = {METRICS[m].title: cell_text(d.difference) + " †" * (d.p_holm < 0.05) for m, d in found.items()}
    return {"data": data, **marked}


def tuned(preset: str, runs: Path) -> list[dict[str, Any]]:
    """The best of the loss's settings and ordinary training, each with its threshold chosen on validation."""
    keys = YAML(typ="safe").load(presets.path(preset))
    network = {key: value for key, value in keys["space"][1].items() if key != "label"}
    axes = {"alpha": [0.5, 2], "beta": [0.1, 0.3, 1], "ua_term": ["kl", "kl_as_printed", "soft_ua"]}
    space = [network | {"label": "ordinary"}, network | axes | {"label": "aware"}]
    sweep = {"name": f"{preset}-tuned", "data": keys["data"], "space": space, "search": {"sampler": "grid"}}
    results = Results.open(sweeps.run(sweep, runs=runs).folder)
    ranking = choose(results).ranking
    ordinary, aware = (next(c for c in ranking if c.config.label == label) for label in ("ordinary", "aware"))
    gain = differences(aware, ordinary, "test", ["uacc"])["uacc"].difference
    return [
        {"data": preset.removeprefix("ua-"), "training": results.name(chosen.config).removeprefix("aware ")}
        | {"threshold": f"{chosen.threshold:g}{' (falls short)' * (chosen.shortfall > 0)}"}
        | {METRICS[m].title: e.mean for m, e in estimates(chosen, "test", metrics=SHOWN).items()}
        | {"gain in UAcc": gain if chosen is aware else None}
        for chosen in (ordinary, aware)
    ]


def _setup(results: Results, label: str) -> Setup:
    return Setup(results.of(results.find(label)), 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    runs = parser.parse_args().runs
    stored = {preset: Results.open(sweeps.run(preset, runs=runs).folder) for preset in TABLE_II}
    tables = [
        [row for p, paper in TABLE_II.items() for row in beside_the_paper(p.removeprefix("ua-"), stored[p], paper)],
        [effect_of_the_loss(preset.removeprefix("ua-"), results) for preset, results in stored.items()],
        [row for preset in TABLE_II for row in tuned(preset, runs)],
    ]
    print(*(Table("", "", rows).markdown() for rows in tables), sep="\n")


if __name__ == "__main__":
    main()

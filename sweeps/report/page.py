"""The report: one page that needs no other file, with its tables and figures also as files beside it."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from sweeps.report import (
    case_tables,
    charts,
    choice_tables,
    finding_charts,
    overview_charts,
    robustness_tables,
    wording,
)
from sweeps.report.drawing import rendered
from sweeps.report.formats import Table
from sweeps.report.imported import imported_facts
from sweeps.report.spreadsheets import write_csv
from sweeps.report.thumbnails import thumbnails
from sweeps.search.importance import importances
from sweeps.selection.choice import Choice
from sweeps.selection.verdict import verdict
from sweeps.store.state import SweepState
from uqtrain.files import write_atomically

__all__ = ["write_report"]

_WINNER_CHARTS = {
    "uncertainty_confusion_matrix": charts.uncertainty_confusion,
    "confusion_matrix": charts.confusion,
    "entropy": charts.entropy_densities,
    "thresholds": charts.against_threshold,
    "risk_coverage": charts.risk_coverage,
    "reliability": charts.reliability,
    "loss": charts.loss_curves,
}
_CHARTS_OF_FINDINGS = {
    "findings": finding_charts.rates,
    "outcomes": finding_charts.outcomes,
    "uncertainty_confusion_matrix": charts.uncertainty_confusion,
    "loss": charts.loss_curves,
}


def write_report(sweep: SweepState, choice: Choice, *, columns: Sequence[str] = (), pdf: bool = False) -> Path:
    """`columns` of the source each get a breakdown, as do those that chose the test rows."""
    found, folder = verdict(sweep, choice), sweep.folder.report
    tables = _tables(sweep, choice, found, [*columns, *sweep.spec.split.test_where])
    figures, checks = _figures(choice), _checks(sweep, choice)
    for check in checks:
        tables |= {f"{check['key']}_{number}": table for number, table in enumerate(check["tables"], 1)}
    if stressed := sweep.folder.read_checks().get("stress"):
        figures["stress"] = overview_charts.stress_chart(stressed)
    drawings = {name: rendered(figure, "svg") for name, figure in figures.items()}
    wrong = [row["id"] for row in tables["confidently_wrong"].rows] if "confidently_wrong" in tables else []
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    page = templates.get_template("page.html.jinja").render(
        name=sweep.spec.name,
        answer=wording.answer(found),
        remarks=wording.remarks(found),
        verdict=found,
        headline=choice_tables.figures(found, choice_tables.headline(found)),
        tables=tables,
        drawings=drawings,
        titles={name: figure.axes[0].get_title("left") for name, figure in figures.items()}
        | {"stress": "Errors missed as the damage grows"},
        checks=checks,
        winner_charts=[name for name in figures if name in _WINNER_CHARTS | _CHARTS_OF_FINDINGS],
        pictures=thumbnails(sweep.spec.data, wrong),
        facts=_facts(sweep, choice),
        score=choice.winner.rule.score.title,
        notes=sweep.manifest.notes,
        oversampled=sweep.spec.data.oversample != "none",
    )

    for outdated in [*folder.glob("tables/*"), *folder.glob("figures/*")]:
        if outdated.stem in {*_WINNER_CHARTS, "importances"} or outdated.stem.startswith(
            ("breakdown_", "outside_", "stress")
        ):
            outdated.unlink()
    for name, table in tables.items():
        write_csv([table.frame()], folder / "tables" / f"{name}.csv")
        write_atomically(folder / "tables" / f"{name}.md", table.markdown().encode())
        write_atomically(folder / "tables" / f"{name}.tex", table.latex().encode())
    for name, figure in figures.items():
        write_atomically(folder / "figures" / f"{name}.svg", drawings[name])
        if pdf:
            write_atomically(folder / "figures" / f"{name}.pdf", rendered(figure, "pdf"))
    write_atomically(folder / "index.html", page.encode())
    return folder / "index.html"


def _tables(sweep: SweepState, choice: Choice, found: dict[str, Any], columns: Sequence[str]) -> dict[str, Table]:
    winner, side_by_side = choice.winner, sweep.manifest.fixed_comparison and len(choice.ranking) > 1
    on_test = choice.in_order_of_proposal if side_by_side else [winner]
    tables = {
        "findings": choice_tables.findings(found, with_intervals=True),
        "baselines": choice_tables.baselines(found, with_intervals=True),
        "prediction_sets": choice_tables.prediction_sets(found),
        "leaderboard": choice_tables.leaderboard(found),
        "pareto_front": choice_tables.front(found),
        **({"methods": choice_tables.methods_on_test(choice)} if side_by_side else {}),
        "runners_up": choice_tables.runners_up(choice),
        "figures": choice_tables.figures(found),
        "by_class": case_tables.breakdown(winner, None),
        **{f"breakdown_{n}": case_tables.breakdown(winner, c) for n, c in enumerate(dict.fromkeys(columns), 1)},
        "per_class": case_tables.per_class(on_test, case_tables.ORDINARY, "Per class: ordinary metrics"),
        "per_class_uncertainty": case_tables.per_class(
            on_test, case_tables.UNCERTAINTY, "Per class: uncertainty metrics"
        ),
        "percentage_uncertainty": case_tables.percentage_uncertainty(on_test),
        "confidently_wrong": case_tables.confidently_wrong(winner),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _checks(sweep: SweepState, choice: Choice) -> list[dict[str, Any]]:
    """The sections for what `validate` and `stress` have stored."""
    sections = []
    for key, record in sweep.folder.read_checks().items():
        is_stress = key == "stress"
        tables = robustness_tables.stress_tables if is_stress else robustness_tables.outside_tables
        sections.append(
            {
                "key": key.replace("/", "_"),
                "command": "stress" if is_stress else "validate",
                "is_current": robustness_tables.is_of(record, choice.winner.as_json()),
                "tables": tables(record),
                "remarks": [] if is_stress else robustness_tables.outside_remarks(record),
            }
        )
    return sections


def _figures(choice: Choice) -> dict[str, Figure]:
    objective = choice.criteria.objectives[0]
    wanted = _CHARTS_OF_FINDINGS if choice.winner.evaluation.has_findings else _WINNER_CHARTS
    has_epochs = bool(choice.winner.evaluation.loss_curves())
    figures = {name: chart(choice.winner, "test") for name, chart in wanted.items() if name != "loss" or has_epochs}
    figures["spread"] = overview_charts.spread_over_seeds(choice.ranking, objective)
    figures["accuracy_uacc"] = overview_charts.accuracy_against_uacc(choice.ranking, choice.behind)
    if weights := importances([*choice.ranking, *choice.behind]):
        figures["importances"] = overview_charts.importance_bars(weights, objective)
    return figures


def _facts(sweep: SweepState, choice: Choice) -> dict[str, str]:
    spec, manifest, sizes = sweep.spec, sweep.manifest, sweep.manifest.role_sizes
    source = getattr(spec.data, spec.data.source or "", "arrays")
    sources = [block.provenance for config in sweep.configurations for block in sweep.blocks(config)]
    counts = manifest.target.indicators(sweep.labels).sum(0)
    classes = ", ".join(f"{name} ({rows:,})" for name, rows in zip(sweep.classes, counts, strict=False))
    options = spec.data.model_dump(exclude_defaults=True, exclude={spec.data.source or "", "weights", "backbone"})
    test = "redrawn for each seed" if spec.split.test_per_seed else "the same for all seeds"
    groups = len(set(sweep.groups))
    facts = {
        "Data": f"{getattr(source, 'name', source)}: {len(sweep.labels):,} rows in {groups:,} groups",
        "Findings" if manifest.has_findings else "Classes": classes,
        "Options": "; ".join(f"{key}: {value}" for key, value in (options | {"task": spec.task}).items()),
        "Backbone": manifest.encoding.get("backbone"),
        "Weights (SHA-256)": manifest.encoding.get("weights_sha256"),
        "Fingerprint": manifest.fingerprint,
        "Split": f"{sizes['train'] + sizes['temperature']:,.0f} training, {sizes['validation']:,.0f} validation, "
        f"{sizes['test']:,.0f} test and {sizes['calibration']:,.0f} calibration rows. The test rows are {test}.",
        "Test rows": "; ".join(f"{key} is {' or '.join(values)}" for key, values in spec.split.test_where.items()),
        "Search": f"{len(sweep.configurations)} configurations by {spec.search.sampler}, {spec.seeds} seeds, "
        f"{len(choice.criteria.thresholds or ()) or 'automatic'} thresholds on {', '.join(choice.criteria.scores)}",
        "Training": f"{sum(s.seconds for s in sources):,.0f} worker-seconds on "
        + ", ".join(sorted({source.device for source in sources})),
        "Versions": ", ".join(f"{package} {version}" for package, version in manifest.versions.items()),
    }
    return {name: text for name, text in (facts | imported_facts(sweep)).items() if text}

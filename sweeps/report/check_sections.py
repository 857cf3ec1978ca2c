"""What a report shows of `validate` and `stress`: one section for each site, and one for the stress test."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sweeps.report import robustness_tables
from sweeps.report.drawing import Chart
from sweeps.report.files import file_name
from sweeps.report.formats import Table
from sweeps.report.privacy import without_cases
from sweeps.report.risks import outside_charts
from sweeps.report.site_texts import site_text
from sweeps.report.stress_chart import stress_chart
from sweeps.selection.verdict import Verdict

_OUTCOMES = {"inconclusive": "not shown to hold"}
_STRESS = "Held-out rows, damaged on purpose. The guard also refers cases unlike the training rows."


class Section(NamedTuple):
    """Its tables and charts go by the names of their files."""

    title: str
    remarks: list[str]
    tables: dict[str, Table]
    charts: dict[str, Chart]


def site_sections(verdict: Verdict, *, cases: bool = True) -> list[Section]:
    """Return one for each site that has judged this model. Without `cases`, its notes name no file or id."""
    sections: list[Section] = []
    for transfer in verdict.transfers:
        name, record = transfer.check.name, transfer.check.record
        told = record if cases else record | {"notes": without_cases(verdict.sweep, record["notes"])}
        first, *others = robustness_tables.outside_tables(record)
        key = file_name(f"outside {name}", [next(iter(each.tables)) for each in sections])
        topics = [each.title.removesuffix(f" on {name}").lower().removeprefix("the ") for each in others]
        tables = {key: first} | {f"{key}_{file_name(topic)}": each for topic, each in zip(topics, others, strict=True)}
        charts = {f"{key}_{kind}": chart for kind, chart in outside_charts(record).items()}
        sections.append(Section(name, [site_text(transfer), *robustness_tables.outside_remarks(told)], tables, charts))
    return sections


def stress_section(verdict: Verdict) -> Section | None:
    if (check := verdict.stress) is None:
        return None
    caption = _STRESS + (" Lines are 95% intervals." if "intervals" in check.record["shifts"][0] else "")
    caption += " Each finding of a case counts." if verdict.winner.findings else ""
    tables = dict(zip(["stress", "stress_runners_up"], robustness_tables.stress_tables(check.record), strict=False))
    charts = {"stress": Chart(partial(stress_chart, check.record), caption)}
    return Section("Stress test", [robustness_tables.stress_sentence(check)], tables, charts)


def outside_sites(verdict: Verdict) -> Table:
    """Return a row for each outside site that has labels, and whether the model held there."""
    table = robustness_tables.outside_summary(verdict.outside)
    outcomes = {
        each.check.name: _OUTCOMES.get(each.outcome, each.outcome)
        + ("" if each.check.is_current else ", under an earlier rule")
        for each in verdict.transfers
    }
    return replace(table, rows=[{"site": row["site"], "outcome": outcomes[row["site"]]} | row for row in table.rows])

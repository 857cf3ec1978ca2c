"""The report: one page that needs no other file, with its tables and figures also as files beside it."""

import base64
import hashlib
import re
import warnings
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from sweeps.evaluation.columns import Columns
from sweeps.evaluation.results import Results
from sweeps.report import choice_tables, contents, facts, glossary, summary, trade_off, trade_off_chart, wording
from sweeps.report.case_tables import are_numbered
from sweeps.report.drawing import rendered
from sweeps.report.formats import Table, in_thousands
from sweeps.report.inputs_alone import inputs_alone
from sweeps.report.methods import methods
from sweeps.report.options import Options
from sweeps.report.risks import RisksOnTest
from sweeps.report.subgroups import forest_plot, in_two, subgroups
from sweeps.report.thumbnails import thumbnails
from sweeps.report.vocabulary import vocabulary_of
from sweeps.selection.choice import Choice
from sweeps.selection.trade_off import trade_off as choices_by_share
from sweeps.selection.verdict import Verdict
from uqtrain.data.spreadsheets import write_csv
from uqtrain.errors import InputError, counted, option
from uqtrain.files import write_atomically
from uqtrain.metrics import METRICS

_MAX_LISTED_CASES, _MAX_PICTURES = 500, 120  # The table's file has all.
_SOMETIMES_WRITTEN = re.compile(
    r"(breakdown|outside|stress|subgroups)(_.*)?|confidently_wrong|findings|importances|loss|methods|mistakes|"
    r"pareto_front|percentage_uncertainty|prediction_sets|rules|runners_up|sites|triage"
)


def write_report(
    sweep: Results,
    choice: Choice,
    *,
    columns: Sequence[str] | None = None,
    pdf: bool | None = None,
    cases: bool | None = None,
) -> Path:
    """An option that is None stays as it was when the report was last written.

    `columns` get subgroups, as do those that chose the test rows and those named like sex, age or site.
    """
    folder, source, last = sweep.folder.report, Columns(sweep), Options.read(sweep.folder.report)
    options = Options(
        columns=[c for c in last.columns if c in source.names] if columns is None else list(map(source.find, columns)),
        pdf=last.pdf if pdf is None else pdf,
        cases=last.cases if cases is None else cases,
    )
    by_column = _subgroups(choice, source, options.columns)
    verdict, steps = Verdict.of(choice), choices_by_share(sweep, choice)
    # A whole path works from anywhere, but tells whose machine it is.
    named = str(sweep.folder.path if options.cases else Path(".", *sweep.folder.path.parts[-2:]))
    sliders = trade_off.for_the_page(steps, choice.winner, named)
    checks, paper = contents.checks(sweep, choice, cases=options.cases), methods(verdict)

    risks = RisksOnTest(choice.winner)
    tables = contents.tables(verdict, list(by_column), cases=options.cases) | risks.tables()
    tables |= {f"subgroups_{number}": table for number, table in enumerate(by_column.values(), 1)}
    tables |= {f"{check['key']}_{n}": table for check in checks for n, table in enumerate(check["tables"], 1)}
    if alone := inputs_alone(choice.winner):
        tables["inputs_alone"] = alone.table
    tables["trade_off"] = trade_off.table(steps, named)
    figures = {name: draw() for name, draw in (contents.charts_of(choice) | risks.charts()).items()}
    figures["trade_off"] = trade_off_chart.printed(sliders["steps"])
    if by_column:
        figures["subgroups"] = forest_plot(by_column)
    drawings = {name: rendered(figure, "svg") for name, figure in figures.items()}
    wrong = tables["confidently_wrong"].rows[:_MAX_LISTED_CASES] if "confidently_wrong" in tables else []
    pictures = thumbnails(sweep.spec.data, list(dict.fromkeys(row["id"] for row in wrong))[:_MAX_PICTURES])
    disclosed = _disclosed(sweep, wrong, pictures) if options.cases else None

    page = _template().render(
        name=sweep.spec.name,
        written=facts.moment(datetime.now()),
        source=facts.source_and_size(sweep),
        verdict=verdict,
        words=vocabulary_of(sweep),
        imported=sweep.manifest.imported,
        design=sweep.manifest.design,
        evidence=wording.evidence(verdict),
        opening=wording.opening(verdict),
        plainly=summary.in_plain_words(verdict),
        tiles=summary.tiles(verdict),
        remarks=wording.remarks(verdict, with_causes=options.cases),
        headline=choice_tables.figures(verdict, headline := choice_tables.headline(verdict)),
        others=choice_tables.figures(verdict, [name for name in METRICS if name not in headline]),
        sliders=sliders,
        curve=trade_off_chart.interactive(sliders["steps"]),
        tables=tables,
        by_group=[part for table in by_column.values() for part in in_two(table)],
        drawings=drawings,
        inches={name: figure.get_figwidth() for name, figure in figures.items()},
        titles={name: figure.get_suptitle() or figure.axes[0].get_title("left") for name, figure in figures.items()},
        checks=checks,
        alone=alone,
        wrong=wrong,
        pictures=pictures,
        cases=options.cases,
        disclosed=disclosed,
        paper=paper,
        facts=facts.facts(sweep, choice),
        notes=sweep.manifest.notes,
        oversampled=sweep.spec.data.oversample != "none",
    )

    options.write(folder)
    for outdated in [*folder.glob("tables/*"), *folder.glob("figures/*")]:
        if _SOMETIMES_WRITTEN.fullmatch(outdated.stem) or (outdated.suffix == ".pdf" and outdated.stem in figures):
            outdated.unlink()
    for name, table in tables.items():
        write_csv([table.frame()], folder / "tables" / f"{name}.csv")
        write_atomically(folder / "tables" / f"{name}.md", table.markdown().encode())
        write_atomically(folder / "tables" / f"{name}.tex", table.latex().encode())
    for name, figure in figures.items():
        write_atomically(folder / "figures" / f"{name}.svg", drawings[name])
        if options.pdf:
            write_atomically(folder / "figures" / f"{name}.pdf", rendered(figure, "pdf"))
    write_atomically(folder / "methods.txt", paper.text().encode())
    write_atomically(folder / "index.html", page.encode())
    if disclosed:
        cure = f"To share it without them, write the report with {option('cases=False', '--no-cases')}."
        warnings.warn(f"{folder / 'index.html'} holds {disclosed}. {cure}", stacklevel=3)
    return folder / "index.html"


def figure(sweep: Results, choice: Choice, name: str, columns: Sequence[str]) -> Figure:
    """Return one of the report's charts. `columns` are as in `write_report`."""
    source, charts = Columns(sweep), contents.charts_of(choice) | RisksOnTest(choice.winner).charts()
    charts["trade_off"] = lambda: trade_off_chart.printed(
        trade_off.for_the_page(choices_by_share(sweep, choice), choice.winner, "")["steps"]
    )
    if columns or source.reported():
        charts["subgroups"] = lambda: forest_plot(_subgroups(choice, source, columns))
    if name not in charts:
        raise InputError(f"This sweep has no figure {name!r}. It has {', '.join(charts)}.")
    return charts[name]()


def _subgroups(choice: Choice, source: Columns, named: Sequence[str]) -> dict[str, Table]:
    return {column: subgroups(choice.winner, column, source.groups(column)) for column in source.reported(named)}


def _disclosed(sweep: Results, wrong: Sequence[Mapping[str, Any]], pictures: Mapping[str, bytes]) -> str | None:
    """What the page tells of single patients. A row's number tells nothing to those who lack the table."""
    if not (cases := len({row["id"] for row in wrong})) or are_numbered(sweep):
        return None
    if not sweep.manifest.encoder.backbone:
        return f"the ids of {counted(cases, 'case')}"
    return f"{counted(len(pictures), 'image')} of patients, and {counted(cases, 'file path')}"


@cache
def _template() -> jinja2.Template:
    here = Path(__file__).parent
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(here), autoescape=True, undefined=jinja2.StrictUndefined
    )
    scripts = [trade_off_chart.library(), (here / "page.js").read_text(encoding="utf-8")]
    templates.policies["json.dumps_kwargs"] = {}  # Not sorted: Bokeh defines an object before it refers to it.
    templates.filters |= {"base64": _base64, "in_thousands": in_thousands}
    templates.globals |= {"terms": glossary.TERMS, "definitions": glossary.FIGURES, "counted": counted}
    hashes = [_base64(hashlib.sha256(script.encode()).digest()) for script in scripts]
    return templates.get_template("page.html.jinja", globals={"scripts": scripts, "hashes": hashes})


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()

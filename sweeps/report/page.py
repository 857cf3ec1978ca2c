"""The report: one page that needs no other file, with its tables and figures also as files beside it."""

import base64
import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from sweeps import __version__
from sweeps.evaluation.columns import Columns
from sweeps.evaluation.results import Results
from sweeps.report import choice_tables, facts, glossary, privacy, trade_off_chart, wording
from sweeps.report.brief import Brief, Notice
from sweeps.report.contents import Contents
from sweeps.report.drawing import Drawing
from sweeps.report.effect_texts import effects_paragraph
from sweeps.report.files import write_files
from sweeps.report.formats import Table, cell_text, in_thousands
from sweeps.report.methods import methods
from sweeps.report.options import Options
from sweeps.report.subgroups import in_two
from sweeps.report.thumbnails import thumbnails
from sweeps.report.trade_off import HERE
from sweeps.report.vocabulary import vocabulary_of
from sweeps.selection.choice import Choice
from sweeps.selection.commands import command
from sweeps.selection.memo import Memo
from sweeps.selection.verdict import Verdict
from uqtrain.errors import InputError, counted, option
from uqtrain.files import write_atomically
from uqtrain.metrics import METRICS

_MAX_LISTED_CASES, _MAX_PICTURES = 500, 120  # The table's file has all.


def write_report(
    sweep: Results,
    choice: Choice,
    *,
    columns: Sequence[str] | None = None,
    pdf: bool | None = None,
    cases: bool | None = None,
    redraw: bool = True,
) -> Path:
    """An option that is None stays as it was when the report was last written.

    `columns` get subgroups, as do those that chose the test rows and those named like sex, age or site.
    Without `redraw`, only the charts that may have changed are drawn.
    """
    folder, options = sweep.folder.report, _options(sweep, columns, pdf, cases)
    grouped = Columns(sweep).reported(options.columns)
    hidden = [] if options.cases else privacy.identifying(sweep, grouped)
    verdict, this_page = Verdict.of(choice), command("report", choice).on(HERE)
    contents = Contents(verdict, [column for column in grouped if column not in hidden], cases=options.cases)
    tables, paper = contents.tables(), methods(verdict)
    drawings = _drawings(contents, pdf=options.pdf, redraw=redraw)
    wrong = tables["confidently_wrong"].rows[:_MAX_LISTED_CASES] if "confidently_wrong" in tables else []
    ids = list(dict.fromkeys(row["id"] for row in wrong))
    pictures = thumbnails(sweep.spec.data, ids[:_MAX_PICTURES])
    disclosed, notes = privacy.disclosed(sweep, ids, pictures), sweep.manifest.notes

    page = _template().render(
        name=sweep.spec.name,
        written=facts.moment(datetime.now()),
        source=facts.source_and_size(sweep),
        verdict=verdict,
        brief=_brief(verdict, this_page, cases=options.cases),
        this_page=this_page,
        words=vocabulary_of(sweep),
        imported=sweep.manifest.imported,
        design=sweep.manifest.design,
        remarks=wording.remarks(verdict, with_causes=options.cases),
        baselines=choice_tables.baselines_in_short(verdict),
        headline=choice_tables.figures(verdict, headline := choice_tables.headline(verdict)),
        others=choice_tables.figures(verdict, [name for name in METRICS if name not in headline]),
        contents=contents,
        mattered=effects_paragraph(choice),
        sliders=contents.sliders,
        curve=trade_off_chart.interactive(contents.sliders),
        tables=tables,
        by_group=[part for table in contents.subgroups.values() for part in in_two(table)],
        drawings=drawings,
        wrong=wrong,
        pictures=pictures,
        cases=options.cases,
        disclosed=disclosed,
        paper=paper,
        facts=facts.facts(sweep, choice),
        notes=notes if options.cases else privacy.without_cases(sweep, notes),
        oversampled=sweep.spec.data.oversample != "none",
    )

    options.write(folder)
    write_files(folder, tables, drawings)
    write_atomically(folder / "methods.txt", paper.text().encode())
    write_atomically(folder / "index.html", page.encode())
    if disclosed:
        cure = f"To share it without them, write the report with {option('cases=False', '--no-cases')}."
        warnings.warn(f"{folder / 'index.html'} holds {disclosed}. {cure}", stacklevel=3)
    return folder / "index.html"


def figure(sweep: Results, choice: Choice, name: str, columns: Sequence[str]) -> Figure:
    """Return one of the report's charts. `columns` are as in `write_report`."""
    charts = Contents(Verdict.of(choice), Columns(sweep).reported(columns)).charts()
    if name not in charts:
        raise InputError(f"This sweep has no figure {name!r}. It has {', '.join(charts)}.")
    return charts[name].draw()


def _drawings(contents: Contents, *, pdf: bool, redraw: bool) -> dict[str, Drawing]:
    sweep, choice = contents.verdict.sweep, contents.verdict.choice
    shown = choice.winner.config.id, choice.is_named, contents.columns, contents.cases
    records = sweep.manifest, sweep.configurations, sweep.variants, sweep.folder.read_predictors()
    memo = Memo("drawings", sweep, choice.criteria, (__version__, shown, records))
    kept = {} if pdf or redraw else memo.read() or {}
    drawings = {
        name: Drawing(*kept[name]) if name in kept else Drawing.of(chart, pdf=pdf)
        for name, chart in contents.charts().items()
    }
    if not kept:
        memo.write({name: drawings[name]._replace(pdf=None) for name in drawings.keys() - contents.charts_of_checks()})
    return drawings


def _options(sweep: Results, columns: Sequence[str] | None, pdf: bool | None, cases: bool | None) -> Options:
    source, last = Columns(sweep), Options.read(sweep.folder.report)
    if cases is False:  # Whoever asks to share the report means the one that is there.
        columns, pdf = columns or None, pdf or None
    options = Options(
        columns=[c for c in last.columns if c in source.names] if columns is None else list(map(source.find, columns)),
        pdf=last.pdf if pdf is None else pdf,
        cases=last.cases if cases is None else cases,
    )
    if columns and not options.cases:
        privacy.require_anonymous(sweep, options.columns)
    return options


def _brief(verdict: Verdict, this_page: str, *, cases: bool) -> Brief:
    """Return it without the command that only leads to this page, and without `cases` any that names a path."""
    brief = Brief.of(verdict, folder=HERE)

    def shown(notice: Notice) -> Notice:
        is_private = not cases and privacy.names_a_path(notice.command or "")
        return notice._replace(command=None) if is_private or notice.command == this_page else notice

    return replace(brief, warnings=[*map(shown, brief.warnings)], more_warnings=[*map(shown, brief.more_warnings)])


def _for_the_page(table: Table, decisions: str) -> Table:
    """Return it in the page's units, with the columns that name a row first, where they can stay in sight."""
    table = in_thousands(choice_tables.in_risks(table), "per 1,000" if decisions == "cases" else "per 1,000 decisions")
    order = dict.fromkeys([*table.naming_columns(), *table.columns])
    return replace(table, rows=[{column: row[column] for column in order} for row in table.rows])


def _defined_as(name: str) -> str | None:
    """Return the entry of the glossary that explains a column's name."""
    name = name.replace(" decisions", "")
    return next((each for each in (name, name.replace(" per 1,000", "")) if each in glossary.FIGURES), None)


@cache
def _template() -> jinja2.Template:
    here = Path(__file__).parent
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(here), autoescape=True, undefined=jinja2.StrictUndefined
    )
    scripts = [trade_off_chart.library(), (here / "page.js").read_text(encoding="utf-8")]
    templates.policies["json.dumps_kwargs"] = {}  # Not sorted: Bokeh defines an object before it refers to it.
    templates.filters |= {"base64": _base64, "cell_text": cell_text}
    templates.filters |= {"for_the_page": _for_the_page, "defined_as": _defined_as}
    templates.globals |= {"terms": glossary.TERMS, "definitions": glossary.FIGURES, "counted": counted}
    hashes = [_base64(hashlib.sha256(script.encode()).digest()) for script in scripts]
    return templates.get_template("page.html.jinja", globals={"scripts": scripts, "hashes": hashes})


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()

"""Results on standard output."""

import io
import json
import math
import sys
import textwrap
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from sweeps.display import plain_console
from sweeps.report import choice_tables, wording
from sweeps.report.brief import SETTINGS, Brief
from sweeps.report.formats import Table, in_thousands
from sweeps.selection.commands import command
from sweeps.selection.verdict import Verdict
from uqtrain.errors import counted

SCREEN_LINES = 24  # One more may say how to save the rules.
_WIDEST, _INDENT = 120, 9
_MAX_ROWS = 6
_NAME, _NOTE = "configuration", "note"


def print_json(value: Any) -> None:
    print(json.dumps(_with_nulls(value), indent=2, allow_nan=False))


def print_table(table: Table, most: int | None = None) -> None:
    console, table = plain_console(), in_thousands(choice_tables.in_risks(table))
    console.print(f"\n{table.title}", style="bold")
    console.print(table.caption, style="dim")
    unbounded = console.options.update_width(10_000)

    def fits(columns: list[str]) -> bool:
        return console.measure(_grid(table, most, columns), options=unbounded).maximum <= console.width

    # In a narrow terminal, a name and its note read better under their row than folded into columns.
    below = (_NAME, _NOTE) if {_NAME, "id"} <= set(table.columns) and not fits(table.columns) else ()
    columns = [column for column in table.columns if column not in below]
    for number, part in enumerate(_in_parts(columns, fits)):
        if below and not number:
            lines = console.render_lines(_grid(table, most, part), unbounded, pad=False)
            names = [row[_NAME] + (f" ({row[_NOTE]})" if row.get(_NOTE) else "") for row in table.rows]
            for line, name in zip(lines, ["", "", *names], strict=False):
                console.print("".join(segment.text for segment in line).rstrip())
                if name:
                    console.print(f"      {name}", style="dim")
        else:
            console.print(*[""] * bool(number), _grid(table, most, part))
    if most and len(table.rows) > most:
        console.print(f"... and {len(table.rows) - most} more.", style="dim")


def _in_parts(columns: list[str], fits: Callable[[list[str]], bool]) -> list[list[str]]:
    """Return the columns as tables that each fit, and each begin with those that name the rows."""
    names = columns[:2] if columns[1:] and columns[1] in {"id", "level", "true class"} else columns[:1]
    parts = [list(names)]
    for column in columns[len(names) :]:
        if parts[-1] != names and not fits([*parts[-1], column]):
            parts.append(list(names))
        parts[-1].append(column)
    return parts


def _grid(table: Table, most: int | None, columns: list[str]) -> RichTable:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        justify: Any = "right" if table.is_numeric(column) else "left"
        grid.add_column(column, justify=justify, overflow="fold", no_wrap=column == "id" or justify == "right")
    for row in table.texts()[:most]:
        grid.add_row(*(row[table.columns.index(column)] for column in columns))
    return grid


def print_verdict(verdict: Verdict, *, verbose: bool = False) -> None:
    """Print the verdict on one screen, and with `verbose` all its evidence after it."""
    console, brief = plain_console(), Brief.of(verdict)
    words = ["--max-risk", f"{verdict.certificate.max_risk:g}"] if verdict.certificate else []
    if verdict.seed is not None and verdict.seed != verdict.sweep.manifest.design.default_seed:
        words += ["--seed", str(verdict.sweep.manifest.seed_number(verdict.seed))]
    more = command("best", verdict.choice, *words, "--verbose").on(verdict.sweep.folder.shown)
    if verbose:
        _print_brief(console, replace(brief, warnings=brief.warnings + brief.more_warnings, more_warnings=[]))
        _print_evidence(verdict)
    else:
        _print_brief(console, _fitted(brief, console.width, more), more)


def _fitted(brief: Brief, width: int, more: str) -> Brief:
    """Return as much of it as fits the screen. The later warnings go first, and then the line on settings."""

    def fits(brief: Brief) -> bool:
        _print_brief(Console(file=(text := io.StringIO()), width=width, markup=False, color_system=None), brief, more)
        return sum(math.ceil(len(line) / width) for line in text.getvalue().splitlines()) <= SCREEN_LINES

    while len(brief.warnings) > 1 and not fits(brief):
        brief = replace(brief, warnings=brief.warnings[:-1], more_warnings=[brief.warnings[-1], *brief.more_warnings])
    return brief if fits(brief) else replace(brief, lines=[line for line in brief.lines if line.label != SETTINGS])


def _print_brief(console: Console, brief: Brief, more: str | None = None) -> None:
    def labelled(label: str, text: str, style: str = "bold") -> None:
        # Text that goes to a file is not folded, so that it can be searched.
        width = min(console.width, _WIDEST) if not console.soft_wrap else sys.maxsize
        label = f"{label} ".ljust(_INDENT)
        lines = textwrap.fill(
            text, width, initial_indent=label, subsequent_indent=" " * _INDENT, break_on_hyphens=False
        )
        console.print(Text.assemble((label, style), lines[len(label) :]), soft_wrap=True)

    console.print(brief.headline, style="bold" if brief.is_sound else "bold red")
    for line in brief.lines:
        labelled(*line)
    console.print(wording.sentence(f"{brief.evidence} (95% intervals)")[:-1] + ":")
    cells = [f"{each.title} {each.value}" + f" ({each.interval})" * bool(each.interval) for each in brief.figures]
    for row in _in_columns(cells, min(console.width, _WIDEST) - 2):
        console.print(f"  {row}", soft_wrap=True)
    for warning in brief.warnings:
        labelled("Warning:", warning.text, "bold yellow")
        if warning.command:  # A command is never folded, so that it can be pasted.
            console.print(" " * _INDENT + warning.command, style="cyan", soft_wrap=True)
    if more:
        kind = "more warning" if brief.warnings else "minor warning"
        hidden = f"{counted(len(brief.more_warnings), kind)}, and all" if brief.more_warnings else "All"
        console.print(f"{hidden} figures: {more}", style="dim", soft_wrap=True)


def _in_columns(cells: list[str], width: int) -> list[str]:
    """Return the cells row by row, in as many columns as fit."""
    for columns in range(len(cells), 0, -1):
        widths = [max(map(len, cells[column::columns])) + 2 for column in range(columns)]
        if sum(widths) - 2 <= width:
            break
    rows = (cells[start : start + columns] for start in range(0, len(cells), columns))
    return ["".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _print_evidence(verdict: Verdict) -> None:
    print_table(choice_tables.leaderboard(verdict), _MAX_ROWS)
    if len((tested := choice_tables.side_by_side(verdict)).rows) > 1:
        print_table(tested)
    if verdict.choice.front:
        print_table(choice_tables.front(verdict), 4 * _MAX_ROWS)
    if verdict.findings:
        print_table((choice_tables.triage if verdict.criteria.aims else choice_tables.findings)(verdict))
    else:
        print_table(choice_tables.figures(verdict, choice_tables.headline(verdict)))
    if verdict.sites:
        print_table(choice_tables.sites(verdict))
    if verdict.baselines:
        print_table(choice_tables.baselines(verdict))
    if verdict.sets:
        print_table(choice_tables.prediction_sets(verdict))
    print("", *(f"- {remark}" for remark in wording.remarks(verdict)), sep="\n")


def _with_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_nulls, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value

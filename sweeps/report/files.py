"""A report's tables and figures as files, with a list that says what each one is."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from sweeps.report.drawing import Drawing
from sweeps.report.formats import Table, markdown_text
from uqtrain.data.spreadsheets import write_csv
from uqtrain.files import write_atomically

_LIST = "README.md"
_LISTED = re.compile(r"^- \[((?:tables|figures)/[\w-]+)\.\w+\]", re.MULTILINE)
_SUFFIXES = (".csv", ".md", ".tex", ".svg", ".pdf")
_MAX_NAME = 60
# A report of an earlier release has no list, and these of its files may be outdated.
_UNLISTED = re.compile(
    r"(breakdown|outside|stress|subgroups)(_.*)?|confidently_wrong|findings|importances|loss|methods|mistakes|"
    r"pareto_front|percentage_uncertainty|prediction_sets|rules|runners_up"
)


def file_name(words: str, taken: Collection[str] = ()) -> str:
    """Return a name for a file, from words of which some are the user's. Some disks ignore case.

    >>> file_name("subgroups ../Age (years)"), file_name("subgroups sex", ["subgroups_Sex"])
    ('subgroups_Age_years', 'subgroups_sex_2')
    """
    name = base = re.sub(r"[^\w-]+", "_", words)[:_MAX_NAME].strip("_")
    number = 1
    while name.casefold() in {each.casefold() for each in taken}:
        number += 1
        name = f"{base}_{number}"
    return name


def write_files(folder: Path, tables: Mapping[str, Table], drawings: Mapping[str, Drawing]) -> None:
    """Write them in place of the last report's. Files that the user has put beside those stay."""
    _remove_earlier(folder, drawings)
    write_atomically(folder / _LIST, _listing(tables, drawings).encode())  # First, in case this is cut off.
    for name, table in tables.items():
        caption = " ".join(f"{table.title}. {table.caption}".split())
        write_csv([table.frame()], folder / "tables" / f"{name}.csv")
        write_atomically(folder / "tables" / f"{name}.md", f"{table.markdown()}\n{markdown_text(caption)}\n".encode())
        write_atomically(folder / "tables" / f"{name}.tex", f"% {caption}\n{table.latex()}".encode())
    for name, drawing in drawings.items():
        write_atomically(folder / "figures" / f"{name}.svg", drawing.svg.encode())
        if drawing.pdf:
            write_atomically(folder / "figures" / f"{name}.pdf", drawing.pdf)


def _remove_earlier(folder: Path, charts: Collection[str]) -> None:
    listing = folder / _LIST
    listed = set(_LISTED.findall(listing.read_text(encoding="utf-8"))) if listing.is_file() else None
    for file in [*folder.glob("tables/*"), *folder.glob("figures/*")]:
        if listed is None:
            is_ours = bool(_UNLISTED.fullmatch(file.stem)) or (file.suffix == ".pdf" and file.stem in charts)
        else:
            is_ours = f"{file.parent.name}/{file.stem}" in listed
        if is_ours and file.suffix in _SUFFIXES:
            file.unlink()


def _listing(tables: Mapping[str, Table], drawings: Mapping[str, Drawing]) -> str:
    def line(path: str, shown: Table | Drawing) -> str:
        return f"- [{path}]({path}): **{markdown_text(shown.title)}.** {markdown_text(shown.caption)}"

    lines = [
        "# The files of this report",
        "",
        "index.html is the report, and methods.txt its methods paragraph. Each table is also there as .md, and as .tex "
        "for LaTeX's booktabs. Where the page counts cases per 1,000, a table's file has a share.",
        "",
        *(line(f"tables/{name}.csv", table) for name, table in sorted(tables.items())),
        *(line(f"figures/{name}.svg", drawing) for name, drawing in sorted(drawings.items())),
    ]
    return "\n".join(lines) + "\n"

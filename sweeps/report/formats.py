"""A table of evidence, and its forms as text. Whatever a user named stays text in each."""

import math
import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from uqtrain.metrics import Counts
from uqtrain.metrics.statistics import Estimate
from uqtrain.uncertainty.scores import SCORES

_GREEK = {letter: unicodedata.name(letter).split()[-1].lower() for letter in "αβγδεζηθικμνξπρστυφχψω"} | {"λ": "lambda"}
_GREEK |= {letter.upper(): _GREEK[letter].capitalize() for letter in "γδθλξπσφψω"}
_MATHS = _GREEK | {"≤": "le", "≥": "ge", "≠": "ne", "≈": "approx"}
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    **{character: f"$\\{name}$" for character, name in _MATHS.items()},
    "−": "$-$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After the end of a row, these two would be taken for options.
    "*": "{*}",
}
_MAX_DECIMALS = 6
_OF_ERRORS = {"Missed", "Overlooked", "False alarms"}
_OF_CASES = {"Referred", "Ruled out", "Ruled in", "Unfamiliar", "Coverage"}
_SYNONYMS = {
    "missed": "Missed",
    "as a share": "Missed",
    "referred": "Referred",
    "missed with guard": "Missed, with the guard",
    "referred with guard": "Referred, with the guard",
}


class Amount(float):
    """Rows or percentage points, which are shown to one decimal."""


class Whole(float):
    """A number of cases that is shown without decimals."""


class Small(float):
    """A figure that is often below 0.01, and so is shown to four decimals."""


def shown(metric: str, figure: Any) -> Any:
    """A metric's mean, or its estimate, perhaps as JSON, ready for a cell."""
    is_small = metric in {"missed", "missed_with_guard", "overlooked", "false_alarms", "augrc", "aurc"}
    kind = Small if is_small else Amount if metric in Counts._fields else float
    figure = Estimate(**figure) if isinstance(figure, dict) else figure
    return replace(figure, mean=kind(figure.mean)) if isinstance(figure, Estimate) else kind(figure)


def per_thousand(share: Any, kind: type[float] = Amount) -> Any:
    """A share, or its estimate, as so many cases in 1,000.

    >>> cell_text(per_thousand(Estimate(0.0123, 0, 0.004, 0.02, 5)))
    '12.3 (4.0 to 20.0)'
    """
    if isinstance(share, Estimate):
        return Estimate(kind(1000 * share.mean), 1000 * share.std, 1000 * share.low, 1000 * share.high, share.seeds)
    return None if share is None else kind(1000 * share)


def complement(share: Estimate) -> Estimate:
    """One less it, as the share referred is of the coverage."""
    return _subtracted(share, 1)


def cell_text(value: Any) -> str:
    """
    >>> cell_text(Estimate(0.9512, 0.01, 0.94, 0.96, 100)), cell_text(math.nan), cell_text(12.345)
    ('0.951 (0.940 to 0.960)', 'n/a', '12.3')
    """
    if isinstance(value, Estimate):
        kind = type(value.mean)
        interval = "" if math.isnan(value.low) else f" ({cell_text(kind(value.low))} to {cell_text(kind(value.high))})"
        return cell_text(value.mean) + interval
    if isinstance(value, Whole) and not math.isnan(value):
        return f"{value:z,.0f}"
    if isinstance(value, float):
        decimals = 1 if isinstance(value, Amount) or abs(value) >= 10 else 4 if isinstance(value, Small) else 3
        return "n/a" if math.isnan(value) else f"{value:z.{decimals}f}"
    return " ".join(str("" if value is None else value).split())


def exact_text(value: float) -> str:
    """A threshold or a cut, with all the digits that it has. Several findings have none in common.

    >>> exact_text(0.5), exact_text(0.9999973)
    ('0.5', '0.9999973')
    """
    return "by finding" if math.isnan(value) else f"{value:.12g}"


def risk_texts(*risks: float) -> list[str]:
    """Return them as percentages, with the digits that it takes to tell them from each other and from the ends.

    >>> risk_texts(0.07912, 0.0968), risk_texts(0.00041, 0.5, 0.99977), risk_texts(0.30001, 0.30014)
    (['7.9%', '9.7%'], ['0.041%', '50%', '99.977%'], ['30%', '30.01%'])
    """

    def text(risk: float, more: int) -> str:
        to_an_end = 100 * min(risk, 1 - risk)
        decimals = max(1, 1 - math.floor(math.log10(to_an_end))) if to_an_end else 0
        return f"{100 * risk:.{decimals + more + (not decimals)}f}".rstrip("0").removesuffix(".") + "%"

    written = ([text(risk, more) for risk in risks] for more in range(_MAX_DECIMALS))
    return next((each for each in written if len(set(each)) == len(set(risks))), [text(risk, 0) for risk in risks])


def score_text(name: str) -> str:
    """Return what a threshold on this score is a threshold on.

    >>> score_text("max_probability"), score_text("mutual_information"), score_text("mine:doubt")
    ('1 − top probability', 'mutual information', 'mine:doubt')
    """
    return SCORES[name].title.partition(" (")[0] if name in SCORES else name


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


@dataclass(frozen=True)
class Table:
    """Rows that map the same columns to text, numbers or `Estimate`s."""

    title: str
    caption: str
    rows: list[dict[str, Any]]

    @property
    def columns(self) -> list[str]:
        return list(self.rows[0]) if self.rows else []

    def is_numeric(self, column: str) -> bool:
        return not any(isinstance(row[column], str) for row in self.rows)

    def naming_columns(self) -> list[str]:
        """Return the one or two columns that tell a reader which row is which."""
        texts = [column for column in self.columns if not self.is_numeric(column)]
        varying = [column for column in texts if len({row[column] for row in self.rows}) > 1] or texts
        names = ["configuration"] if {"id", "configuration"} <= set(texts) else varying or self.columns
        for tried in [names[:1], *([names[0], other] for other in names[1:])]:
            if len({tuple(row[name] for name in tried) for row in self.rows}) == len(self.rows):
                return tried
        return names[:2]

    def texts(self) -> list[list[str]]:
        return [[cell_text(value) for value in row.values()] for row in self.rows]

    def frame(self) -> pd.DataFrame:
        """An estimate becomes three columns of numbers."""

        def spread(column: str, value: Any) -> dict[str, Any]:
            if isinstance(value, Estimate):
                return {column: value.mean, f"{column} low": value.low, f"{column} high": value.high}
            return {column: value}

        return pd.DataFrame([{k: v for c in row for k, v in spread(c, row[c]).items()} for row in self.rows])

    def markdown(self) -> str:
        header, *body = ([markdown_text(text) for text in row] for row in [self.columns, *self.texts()])
        rule = ["---:" if self.is_numeric(column) else "---" for column in self.columns]
        return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *body])

    def latex(self) -> str:
        """A `tabular` for the booktabs package."""
        header, *body = (
            " & ".join(text.translate(str.maketrans(_LATEX)).replace("--", "-{}-") for text in row) + r" \\"
            for row in [self.columns, *self.texts()]
        )
        alignment = "".join("r" if self.is_numeric(column) else "l" for column in self.columns)
        lines = [
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            header,
            r"\midrule",
            *body,
            r"\bottomrule",
        ]
        return "\n".join([*lines, r"\end{tabular}", ""])


def in_thousands(table: Table, unit: str = "per 1,000") -> Table:
    """Return it as people are shown it: what counts cases is per 1,000, and a score has its true name.

    Its files keep shares and keys.

    >>> shown = in_thousands(Table("", "", [{"score": "margin", "Coverage": 0.8, "lead: Coverage": 0.05}]))
    >>> shown.columns, shown.texts()
    (['score', 'Referred per 1,000', 'lead: Referred per 1,000'], [['1 − margin', '200', '-50']])
    """

    def cell(column: str, value: Any, *, is_spread: bool = False) -> tuple[str, Any]:
        lead, colon, title = column.rpartition(": ")
        name, comma, rest = _SYNONYMS.get(title, title).partition(",")
        if name not in _OF_ERRORS | _OF_CASES or not isinstance(value, float | Estimate | None):
            return column, score_text(value) if column == "score" and isinstance(value, str) else value
        if name == "Coverage":
            name, value = "Referred", value if is_spread else _subtracted(value, 0 if lead else 1)
        return f"{lead}{colon}{name} {unit}{comma}{rest}", per_thousand(value, Whole if name in _OF_CASES else Amount)

    def row(cells: dict[str, Any]) -> dict[str, Any]:
        if next(iter(cells)) != "metric":
            return dict(cell(*each) for each in cells.items())
        figures = {name: cell(cells["metric"], own, is_spread=name.endswith("SD"))[1] for name, own in cells.items()}
        return figures | {"metric": cell(cells["metric"], None)[0]}

    return replace(table, rows=[row(cells) for cells in table.rows])


def _subtracted(figure: Any, whole: float) -> Any:
    if isinstance(figure, Estimate):
        return replace(figure, mean=whole - figure.mean, low=whole - figure.high, high=whole - figure.low)
    return None if figure is None else whole - figure

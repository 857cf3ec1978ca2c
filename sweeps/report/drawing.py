"""The look that all charts share. Nothing here touches pyplot, and so a notebook's own figures."""

import io
import textwrap
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31"]
BLUE, ORANGE, GREY = PALETTE[0], PALETTE[1], "#666666"

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A class may be named $x$.
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titley": 1.02,  # Given, it need not be worked out, which is slow.
    "grid.color": "#e8e8e8",
    "legend.fontsize": 8,
    "legend.edgecolor": "none",
    "svg.fonttype": "none",
    "svg.hashsalt": "uqsweep",
    "pdf.fonttype": 42,
}

# A chart that is no wider, in inches, can be read on a phone. One with many panels grows downwards.
WIDTH = 4.6

Arguments = ParamSpec("Arguments")


class Chart(NamedTuple):
    """What draws a chart, and a sentence or two on how to read it."""

    draw: Callable[[], Figure]
    caption: str


class Drawing(NamedTuple):
    """A chart that has been drawn. Its width and height are in inches."""

    title: str
    caption: str
    width: float
    height: float
    svg: str
    pdf: bytes | None = None

    @classmethod
    def of(cls, chart: Chart, *, pdf: bool) -> "Drawing":
        figure = chart.draw()
        title, (width, height) = figure.get_suptitle() or figure.axes[0].get_title("left"), figure.get_size_inches()
        svg = rendered(figure, "svg").decode()
        return cls(title, chart.caption, float(width), float(height), svg, rendered(figure, "pdf") if pdf else None)


def chart(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    @wraps(draw)
    def styled(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Figure:
        with matplotlib.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return styled


def new_axes(
    title: str, *, grid: bool = True, left: float = 0.15, legend_below: bool = False, fitted: bool = False
) -> tuple[Figure, Axes]:
    """`fitted` margins make room for users' own names, at twice the time."""
    figure = Figure(figsize=(WIDTH, 3.5), layout="constrained" if fitted else None)
    if not fitted:
        figure.subplots_adjust(left=left, right=0.96, top=0.9, bottom=0.27 if legend_below else 0.14)
    axes = figure.add_subplot(title=title)
    axes.grid(grid)
    return figure, axes


def rendered(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    with (
        matplotlib.rc_context(_STYLE),
        warnings.catch_warnings(action="ignore"),
    ):  # Of letters the font lacks.
        figure.savefig(buffer, format=kind, dpi=130)
    return buffer.getvalue()


def wrapped(name: str, width: int) -> str:
    """On several lines and never cut, since two names may differ only at their ends."""
    return textwrap.fill(name, width)

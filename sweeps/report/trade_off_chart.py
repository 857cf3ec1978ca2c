"""The trade-off's curve: drawn by Bokeh in the browser, and by matplotlib for print."""

from typing import Any

from bokeh import models
from bokeh.embed import json_item
from bokeh.models.annotations.legends import Legend, LegendItem
from bokeh.resources import Resources
from matplotlib.figure import Figure

from sweeps.report.drawing import BLUE, ORANGE, chart, new_axes
from sweeps.report.trade_off import Sliders

_LINE, _CHOICE = "the best for each aim", "the choice on this page"


def library() -> str:
    """BokehJS, with its licence, from the installed package. Only its core, which is a third of the whole."""
    return Resources(mode="inline", components=["bokeh"]).js_raw[0]


def interactive(sliders: Sliders) -> dict[str, Any]:
    """For `Bokeh.embed.embed_item`. The page's script finds the sources `steps` and `current` by name."""
    (along, own), (x, y) = _points(sliders), _labels(sliders)
    steps, chosen, current = (models.ColumnDataSource(each) for each in (along, own, own))
    steps.name, current.name = "steps", "current"
    plot = models.Plot(height=300, sizing_mode="stretch_width", toolbar_location=None, outline_line_color=None)
    plot.x_range, plot.y_range = models.DataRange1d(start=0), models.DataRange1d(start=0)
    line = models.Line(x="x", y="y", line_color=BLUE, line_width=2)
    plot.add_glyph(steps, line, nonselection_glyph=None)
    dots = plot.add_glyph(steps, _marker(size=6, fill_color=BLUE, line_color=None), nonselection_glyph=None)
    ring = plot.add_glyph(current, _marker(size=18, fill_color=None, line_color="black", line_width=2))
    mark = plot.add_glyph(chosen, _marker(size=14, marker="diamond", fill_color=ORANGE, line_color="white"))
    font: dict[str, Any] = {"axis_label_text_font_style": "normal", "major_label_text_font_size": "12px"}
    across, up = models.LinearAxis(axis_label=x, **font), models.LinearAxis(axis_label=y, **font)
    plot.add_layout(across, "below")
    plot.add_layout(up, "left")
    plot.add_layout(models.Grid(dimension=0, axis=across))
    plot.add_layout(models.Grid(dimension=1, axis=up))
    named: dict[str, Any] = {_LINE: dots, _CHOICE: mark, "where the sliders are": ring}
    items = [LegendItem(label=label, renderers=[drawn]) for label, drawn in named.items()]
    points = zip(along["x"] + own["x"], along["y"] + own["y"], strict=True)
    would_hide = any(x > max(along["x"]) / 2 and y > max(along["y"]) / 2 for x, y in points)
    corner: Any = "bottom_left" if would_hide else "top_right"
    plot.add_layout(Legend(items=items, location=corner, background_fill_alpha=0.6, spacing=0))
    tips = [(x, "@x{0}"), (y, "@y{0.0}")]
    plot.add_tools(models.HoverTool(tooltips=tips, renderers=[dots], limit=1), models.TapTool(renderers=[dots]))
    return dict(json_item(plot))


@chart
def printed(sliders: Sliders) -> Figure:
    figure, axes = new_axes("Referrals against errors, validation")
    (along, own), (x, y) = _points(sliders), _labels(sliders)
    axes.plot(along["x"], along["y"], ".-", color=BLUE, label=_LINE)
    axes.plot(own["x"], own["y"], "D", color=ORANGE, label=_CHOICE)
    axes.set(xlabel=x, ylabel=y, xlim=(0, None), ylim=(0, None))
    axes.legend(loc="best")
    return figure


def _points(sliders: Sliders) -> list[dict[str, Any]]:
    """Return the columns `x` and `y` of the first slider's positions, and those of the page's choice."""
    first = [point.figures for point in next(iter(sliders.points.values()))]
    keys = dict(zip("xy", sliders.axes, strict=True))
    return [{axis: [1000 * each[key] for each in own] for axis, key in keys.items()} for own in (first, [sliders.own])]


def _labels(sliders: Sliders) -> list[str]:
    return [sliders.titles[key].lower() for key in sliders.axes]


def _marker(**look: Any) -> models.Scatter:
    return models.Scatter(x="x", y="y", **look)

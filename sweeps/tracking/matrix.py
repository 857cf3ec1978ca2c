"""The picture of a run's uncertainty confusion matrix. Every run has one, and matplotlib would be too slow for that."""

from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from sweeps.evaluation.results import Setup
from sweeps.report.vocabulary import unit_of, vocabulary_of

MATRIX_FILE = "uncertainty_confusion_matrix.png"

_SIZE, _LEFT, _TOP, _WIDTH, _HEIGHT = (600, 440), 120, 50, 230, 155  # The picture, the grid's corner, and a cell.
_RIGHT, _NEEDLESS, _MISSED = "#d6e8f5", "#fdf0d5", "#f6c9b0"
_CELLS = {  # The row, the column, the name and the colour.
    "tc": (0, 0, "right (TC)", _RIGHT),
    "fc": (0, 1, "missed (FC)", _MISSED),
    "fu": (1, 0, "needless (FU)", _NEEDLESS),
    "tu": (1, 1, "caught (TU)", _RIGHT),
}


def write_matrix(setup: Setup, folder: Path) -> None:
    """Write it for the validation rows."""
    sweep, counts = setup.evaluation.sweep, {cell: float(setup.values(cell).mean()) for cell in _CELLS}
    picture = _frame(f"mean {vocabulary_of(sweep).decisions} in a {unit_of(sweep, 'validation')}").copy()
    for cell, (row, column, _, _) in _CELLS.items():
        _write(picture, row + 0.62, column + 0.5, f"{counts[cell]:,.1f}\n{counts[cell] / sum(counts.values()):.1%}", 20)
    picture.save(folder / MATRIX_FILE, compress_level=1)


@cache
def _frame(unit: str) -> Image.Image:
    """Return all but the figures."""
    picture = Image.new("RGB", _SIZE, "white")
    for row, column, name, colour in _CELLS.values():
        ImageDraw.Draw(picture).rectangle([_point(row, column), _point(row + 1, column + 1)], colour)
        _write(picture, row + 0.33, column + 0.5, name, 20)
    for position, (answer, flag) in enumerate([("correct", "certain:\nkept"), ("incorrect", "uncertain:\nreferred")]):
        _write(picture, 2.12, position + 0.5, answer, 17)
        _write(picture, position + 0.5, -0.25, flag, 17)
    _write(picture, -0.16, 1, "Uncertainty confusion matrix, validation", 20)
    _write(picture, 2.34, 1, f"{unit}, under this run's rule", 17)
    return picture


def _write(picture: Image.Image, row: float, column: float, text: str, size: int) -> None:
    ImageDraw.Draw(picture).text(_point(row, column), text, "black", _font(size), anchor="mm", align="center")


def _point(row: float, column: float) -> tuple[int, int]:
    return round(_LEFT + column * _WIDTH), round(_TOP + row * _HEIGHT)


_font = cache(ImageFont.load_default)

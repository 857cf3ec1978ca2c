"""What a model takes as input, for its card. No figure here is a single patient's."""

from typing import Any

import numpy as np

from sweeps.report.formats import Table, markdown_text
from sweeps.store.state import SweepState
from uqtrain.data.layout import MAX_CODES, Layout
from uqtrain.errors import a_few, counted
from uqtrain.model import Model

_MAX_COLUMNS, _MAX_VALUES = 100, 12
_FEWEST_ROWS = 5  # A value that fewer rows have, or exceed, might point to a patient.
_TAIL = 0.01


def inputs_text(sweep: SweepState, model: Model) -> str:
    """Return Markdown that says what to give the model, and which values it has learnt from."""
    encoder, parts = model.encoder, []
    if encoder.backbone:
        encoders = [encoder, *(part.encoder for part in model.predictor.parts)]
        backbones = dict.fromkeys(f"{each.backbone} (SHA-256 {each.weights_sha256})" for each in encoders)
        parts.append(
            "A case is one two-dimensional image, as DICOM, PNG, JPEG or the like. It must show the same part of the "
            f"body as the study's images, taken in the same way. Backbone: {markdown_text('; '.join(backbones))}."
        )
    if encoder.column_features:
        parts.append("Images alone are not enough. Give it a table that lists their files beside the columns below.")
    if encoder.columns:
        features = sweep.folder.read_features(sweep.manifest)[0]
        table = _columns_table(encoder.columns, features)
        rest = len(encoder.columns) - len(table.rows)
        parts += [
            "A case has these columns, in the study's units and codes. A value may be missing. A range leaves out the "
            "most extreme 1% of the study's rows at each end, and at least five.",
            table.markdown().rstrip(),
            *([f"`model.json` names the other {counted(rest, 'column')}."] if rest else []),
        ]
    return "\n\n".join(parts) or f"A case is {model.n_features:,} numbers, made in the same way as the study's."


def _columns_table(columns: list[dict[str, Any]], features: np.ndarray) -> Table:
    # Beside an image's features, those of the columns come first.
    width = sum(len(column.get("categories", [""])) for column in columns)
    layout, features = Layout.of(columns, width), features[:, :width]
    rows = []
    for column, start in zip(columns[:_MAX_COLUMNS], layout.starts, strict=False):
        own = features[:, start]
        values = a_few(column["categories"], _MAX_VALUES) if "categories" in column else usual_values(own)
        kind = "category" if "categories" in column else "number"
        rows.append(
            {"column": column["name"], "kind": kind, "values": values, "missing": f"{np.isnan(own).mean():.0%}"}
        )
    return Table("Inputs", "", rows)


def usual_values(numbers: np.ndarray) -> str:
    """Return the codes that a column of numbers commonly has, or else its range without the extremes.

    >>> usual_values(np.arange(1000.0)), usual_values(np.array([0, 1] * 10 + [7, np.nan]))
    ('10 to 989', '0, 1')
    """
    known = np.sort(numbers[~np.isnan(numbers)])
    distinct, counts = np.unique(known, return_counts=True)
    if len(distinct) <= MAX_CODES and (counts >= _FEWEST_ROWS).any():
        return ", ".join(map(_rounded, distinct[counts >= _FEWEST_ROWS]))
    left_out = max(_FEWEST_ROWS, int(_TAIL * len(known)))
    if len(known) <= 2 * left_out:
        return "too few to tell"
    return f"{_rounded(known[left_out])} to {_rounded(known[-1 - left_out])}"


def _rounded(value: float) -> str:
    return np.format_float_positional(value, 4, fractional=False, trim="-")

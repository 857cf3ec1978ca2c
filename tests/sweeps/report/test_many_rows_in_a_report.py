"""With many rows, a report is made from a few seeds at a time. That changes no table and no chart."""

import re

import pytest

from sweeps.evaluation.results import Results
from sweeps.report.brief import Brief
from sweeps.report.contents import Contents
from sweeps.report.drawing import rendered
from sweeps.selection.choice import choose
from sweeps.selection.verdict import Verdict
from uqtrain.metrics import predictions

_RANDOM_IDS_AND_DATE = re.compile(rb"[pm][0-9a-f]{10}|image[0-9a-f]{10}|<dc:date>.*")


@pytest.mark.parametrize("has_findings", [False, True])
def test_batches_change_nothing_that_is_shown(has_findings, clinic, with_findings, monkeypatch):
    folder, columns = (with_findings.folder, []) if has_findings else (clinic.folder.path, ["site"])

    def shown():
        results = Results.open(folder)
        contents = Contents(verdict := Verdict.of(choose(results)), columns)
        charts = contents.charts().items()
        return (
            Brief.of(verdict),
            {name: table.markdown() for name, table in contents.tables().items()},
            {name: _RANDOM_IDS_AND_DATE.sub(b"", rendered(chart.draw(), "svg")) for name, chart in charts},
        )

    at_once = shown()
    monkeypatch.setattr(predictions, "_ROWS_AT_ONCE", 1)
    assert shown() == at_once

"""A report that follows a change draws only the charts that the change touches."""

import pytest

import sweeps
from sweeps.report import drawing
from tests.support import NO_MLFLOW, run_here, visits

pytestmark = pytest.mark.filterwarnings("ignore:This is stored", "ignore:.*index.html holds")


@pytest.fixture
def sweep(tmp_path):
    visits(300).drop(columns="patient").to_csv(tmp_path / "visits.csv", index=False)
    keys = {"name": "s", "data": {"table": tmp_path / "visits.csv", "target": "label"}, "seeds": 2}
    keys |= {"space": {"method": "logistic"}, "tracking": NO_MLFLOW}
    sweep = sweeps.load(run_here(keys, tmp_path).folder.path)
    sweep.report()
    return sweep


def figures(sweep):
    return {file.stem: file.read_bytes() for file in sweep.folder.glob("report/figures/*.svg")}


def test_validate_draws_its_own_charts_alone(sweep, monkeypatch):
    before, drawn, rendered = figures(sweep), [], drawing.rendered
    monkeypatch.setattr(drawing, "rendered", lambda figure, kind: drawn.append(kind) or rendered(figure, kind))
    sweep.validate(visits(200, seed=1), name="elsewhere", quiet=True)
    after = figures(sweep)
    assert before.items() < after.items()
    assert len(drawn) == len(after) - len(before)


def test_new_rules_draw_the_charts_again(sweep):
    before = figures(sweep)
    sweep.best(refer=0.02, reset=True, save=True)
    assert figures(sweep)["uncertainty_confusion_matrix"] != before["uncertainty_confusion_matrix"]

"""What chooses, what is shown, and what the intervals cover, for splits that no sweep would draw."""

import numpy as np
import pandas as pd
import pytest

from sweeps.evaluation.results import Results
from tests.sweeps.imported.tables import five_folds, imported, predictions


def width(estimate):
    return estimate["high"] - estimate["low"]


def test_test_rows_choose_nothing_and_only_the_winner_and_baselines_show_theirs(tmp_path):
    table = predictions()
    is_perfect = (table["model"] == "vit") & (table["split"] == "test")
    ill = table["p_ill"].mask(is_perfect, 1.0 * (table["label"] == "ill"))
    honest = imported(table, tmp_path).best()
    tempted = imported(table.assign(p_ill=ill, p_well=1 - ill), tmp_path, name="tempted", baselines="tiny").best()
    assert (tempted["name"], tempted["threshold"]) == (honest["name"], honest["threshold"])
    assert tempted["leaderboard"] == honest["leaderboard"]
    assert not any("test" in row for row in tempted["leaderboard"])
    assert [each["method"] for each in tempted["baselines"]] == ["tiny"]


def test_seeds_that_repeat_one_validation_set_do_not_narrow_its_interval_or_prove_a_tie(tmp_path):
    once = predictions(seeds=[0], skills={"resnet": 2.2})
    first_wrong = once.query("split == 'validation' and (p_ill > 0.5) != (label == 'ill')").index[:2]
    first_right = once.query("split == 'validation' and (p_ill > 0.5) == (label == 'ill')").index[-2:]
    ill = once["p_ill"].mask(once.index.isin([*first_wrong, *first_right]), once["p_well"])
    once = pd.concat([once, once.assign(model="other", p_ill=ill, p_well=1 - ill)])
    one = imported(once, tmp_path, name="one").best(by="accuracy")
    many = imported(pd.concat(once.assign(seed=seed) for seed in range(12)), tmp_path).best(by="accuracy")
    assert width(many["validation"]["accuracy"]) == pytest.approx(width(one["validation"]["accuracy"]))
    assert [row["validation"]["accuracy"] for row in many["leaderboard"]] == [
        many["validation"]["accuracy"]["mean"]
    ] * 2
    assert many["tied"] == []


def test_cross_validation_needs_no_training_rows_in_the_file(tmp_path):
    table = predictions(five_folds, seeds=range(5), skills={"resnet": 2})
    listed = imported(table, tmp_path).best()
    sweep = imported(table[table["split"] != "train"], tmp_path, name="assumed")
    assert sweep.best()["test"]["accuracy"] == listed["test"]["accuracy"]
    assert listed["test_optimistic"]
    assert "taken to be 144" in " ".join(Results.open(sweep.folder).manifest.notes)
    few = imported(table, tmp_path, name="few", training_rows=40).best()
    assert width(few["test"]["accuracy"]) > 1.4 * width(listed["test"]["accuracy"])


def test_test_sets_that_hardly_differ_are_not_taken_for_new_rows(tmp_path):
    table = predictions(seeds=range(10), skills={"resnet": 2})
    fixed = imported(table, tmp_path).best()
    one_dropped = table[table["id"] != "film" + (4 * table["seed"]).astype(str) + ".png"]
    nearly = imported(one_dropped, tmp_path, name="nearly", training_rows=100_000).best()
    assert width(nearly["test"]["brier"]) == pytest.approx(width(fixed["test"]["brier"]), rel=0.15)
    assert not nearly["test_optimistic"]


def test_calibration_rows_serve_only_if_no_seed_chooses_on_them(tmp_path):
    def held_out_once(patients, _):
        return np.array(["test", "val", "calib"])[patients % 3]

    def rotating(patients, position):
        return held_out_once(patients + position, None)

    best = imported(predictions(held_out_once), tmp_path).best(max_risk=0.3, seed=123)
    assert (best["certificate"]["groups"], best["certificate"]["seed"], len(best["sets"])) == (40, 123, 2)
    best = imported(predictions(rotating), tmp_path, name="rotating").best(max_risk=0.3)
    assert (best["certificate"]["groups"], best["sets"]) == (0, [])
    assert best["certificate"]["message"].endswith("Import more calibration rows.")

"""What is kept from one question to the next gives the figures of a fresh reading."""

from dataclasses import replace

import numpy as np

from sweeps.evaluation.results import Results
from sweeps.selection.choice import choose
from tests.support import run_here
from uqtrain.uncertainty.calibration import Recalibration

KEYS = {"name": "s", "data": {"builtin": "moons"}, "seeds": 3, "space": {"hidden": [[4], [8]], "epochs": [1, 2]}}


def standings(results):
    choice = choose(results)
    return [(each.config, each.evaluation.seeds, each.objective_values) for each in [*choice.ranking, *choice.behind]]


def test_catching_up_judges_only_what_is_new(tmp_path):
    folder = run_here(KEYS, tmp_path, most_blocks=2).folder
    following = Results(folder)
    before = standings(following)
    run_here(KEYS, tmp_path)
    following.catch_up()
    assert standings(following) == standings(Results(folder)) != before

    unchanged, stopped = following.evaluations()[:2]
    driver = Results(folder)
    driver.find(stopped.config.id).retired = True
    driver.save_configurations()
    following.catch_up()
    assert following.evaluations()[0] is unchanged
    assert following.evaluations()[1].config.retired


def test_each_recalibration_of_the_same_seeds_has_its_own_probabilities(clinic):
    plain = clinic.evaluations()[0]
    stored = plain.predictions("validation").probabilities
    for odds in (2, 3):
        shifted = replace(plain, recalibrations=(Recalibration(1.0, (0.0, np.log(odds))),))
        expected = odds * stored[..., 1] / (stored[..., 0] + odds * stored[..., 1])
        np.testing.assert_allclose(shifted.predictions("validation").probabilities[..., 1], expected, atol=1e-5)

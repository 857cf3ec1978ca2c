"""Varying one setting at a time: what is trained, what it leaves alone, and what is found."""

import json
from dataclasses import replace

import numpy as np
import pytest

import sweeps
from sweeps.api import StoredSweep
from sweeps.errors import UnfinishedError
from sweeps.evaluation.estimates import differences
from sweeps.evaluation.results import Results
from sweeps.report.effect_texts import effects_of, effects_paragraph, effects_sentence
from sweeps.runner import require_finished
from sweeps.search.progress import ProgressMeter
from sweeps.selection.candidates import assess
from sweeps.selection.choice import choose
from sweeps.selection.contrasts import standing
from sweeps.selection.effects import Effects, _influence, winners_luck
from sweeps.selection.verdict import Verdict
from tests.support import films_with_findings, open_here, run_here, stored_blocks, visits, write_images
from tests.sweeps.selection.test_effects_coverage import PATIENTS, EqualModels, patients
from tests.uqtrain.images.samples import TINY
from uqtrain.fitting import train_block
from uqtrain.learner import DivergedError

NETWORK = {"hidden": [8], "epochs": 8, "learning_rate": 0.03, "dropout": 0.1, "passes": 4, "members": 2}
SPACE = NETWORK | {"method": ["plain", "mc_dropout", "ensemble"], "members": [2, 3], "beta": [0, 1]}
SPACE |= {"dropout": {"low": 0.1, "high": 0.5, "step": 0.1}, "ua_term": ["kl", "soft_ua"]}


def keys_for(space=SPACE, seeds=5, split=None, **search):
    keys = {"name": "s", "data": {"builtin": "moons"}, "split": split or {"folds": 5}, "seeds": seeds, "space": space}
    return keys | {"search": {"trials": 4, "objective": "brier", "effects": True} | search}


def course(results):
    return [(c.id, results.seeds(c), c.stopped, c.retired) for c in [*results.configurations, *results.variants]]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A network with so small a learning rate learns nothing, and so small a weight decay does nothing."""
    space = NETWORK | {"learning_rate": [1e-5, 0.03], "weight_decay": [0, 1e-6], "method": ["plain", "ensemble"]}
    return run_here(keys_for(space, seeds=10, split={"folds": 10}), tmp_path_factory.mktemp("planted"))


def test_a_planted_effect_is_found_and_a_null_one_is_not(planted):
    found = StoredSweep(planted).effects().set_index("setting")
    assert list(found.reset_index())[:5] == ["setting", "value", "difference", "low", "high"]
    assert found["clear"][["learning_rate", "weight_decay"]].tolist() == [True, False]
    assert 0.05 < found["low"]["learning_rate"] < found["difference"]["learning_rate"] < found["high"]["learning_rate"]
    assert found["low"]["weight_decay"] <= 0 <= found["high"]["weight_decay"]
    assert found["uacc high"]["learning_rate"] < 0

    sentence = effects_sentence(choose(planted))
    assert sentence.startswith("Around the best network, learning_rate = 1e-05 raised Brier by 0.")
    assert sentence.endswith("weight_decay made no difference that can be seen.")
    assert len(sentence) <= 200


def test_a_difference_is_that_of_the_two_own_figures_and_its_interval_is_wider_than_a_plain_one(planted):
    choice = choose(planted)
    for effect in effects_of(choice).on("brier"):
        pair = [assess(planted.of(each), choice.criteria) for each in (effect.contrast.changed, effect.contrast.base)]
        ours, plain = effect.change.difference, differences(*pair, "validation", ["brier"])["brier"].difference
        assert ours.mean == pytest.approx(pair[0].values("brier").mean() - pair[1].values("brier").mean())
        assert ours.low <= plain.low <= plain.high <= ours.high


def test_other_rules_judge_the_same_changes(planted):
    sweep = StoredSweep(planted)
    usual, budgeted = sweep.effects(), sweep.effects(refer=0.2)
    assert set(budgeted["metric"]) == {"missed"}
    assert budgeted["config_id"].tolist() == usual["config_id"].tolist()


def test_kept_effects_serve_only_their_own_rules_and_damage_loses_nothing(planted, monkeypatch):
    def fresh(**rules):
        return sweeps.load(planted.folder.path).effects(**rules)

    computed = fresh()
    effects_of(choose(planted)).keep()
    with monkeypatch.context() as patched:
        patched.setattr(Effects, "_change", None)
        assert fresh().equals(computed)
    assert not fresh(require="usen>=0.9")["uacc"].equals(computed["uacc"])
    (planted.folder.path / "effects.json").write_text("{")
    assert fresh().equals(computed)


def test_the_luck_of_the_best_of_equals_is_that_of_the_greatest_of_normal_numbers(tmp_path):
    keys = keys_for({"epochs": list(range(1, 11))}, sampler="grid", effects=False, require=[], accuracy_margin=1)
    del keys["data"]
    results = run_here(keys, tmp_path, patients(PATIENTS, np.random.default_rng(0)), train=EqualModels(0).train)
    field = standing(results)
    tied = [replace(each, objective_values=(0.0,)) for each in field]
    leads = np.array([_influence(each, "brier") - _influence(field[0], "brier") for each in field[1:]])
    errors = np.linalg.norm(leads, axis=1)
    # The greatest of ten is 1.54 above 0 and 1.71 above each other, and a difference has a deviation of √2.
    assert np.mean(leads @ winners_luck(tied, "brier", PATIENTS) / errors) == pytest.approx(1.21, abs=0.15)
    far_ahead = [replace(field[0], objective_values=(1.0,)), *tied[1:]]
    assert np.abs(leads @ winners_luck(far_ahead, "brier", PATIENTS) / errors).max() < 0.05

    choice = choose(results)
    for effect in effects_of(choice).on("brier"):  # Each change may be less harmful than it seems.
        change = effect.change.difference
        assert change.mean - change.low > 1.1 * (change.high - change.mean)
    assert effects_paragraph(choice).startswith("This sweep is too small to tell which settings matter")


def test_every_setting_of_the_space_is_varied_alone_even_if_no_trained_method_has_it(tmp_path):
    results = run_here(keys_for(trials=1), tmp_path)
    (best,), effects = results.configurations, effects_of(choose(results))
    assert {each.setting for each in effects.contrasts} == {"method", "dropout", "members", "beta", "ua_term"}
    for setting, base, changed in effects.contrasts:
        shared = base.params.keys() & changed.params.keys()
        assert [name for name in shared if base.params[name] != changed.params[name]] == [setting]
        assert base is best or setting not in best.params
    assert {each.value for each in effects.contrasts if each.setting == "dropout"} == {0.1, 0.5} - {
        best.params["dropout"]
    }
    assert len(effects.contrasts) == len(results.variants)


def test_variants_get_the_first_rounds_seeds_and_change_nothing_of_the_choice(tmp_path):
    keys = keys_for(seeds=20, blend=True) | {"baselines": ["logistic"]}
    without = run_here(keys | {"search": keys["search"] | {"effects": False}}, tmp_path)
    before, blocks = json.dumps(Verdict.of(choose(without)).as_json()), stored_blocks(without.folder.path)
    assert effects_sentence(choose(without)) is None
    results = Results.open(run_here(keys, tmp_path).folder.path)
    assert json.dumps(Verdict.of(choose(results)).as_json()) == before
    assert blocks.items() < stored_blocks(results.folder.path).items()
    assert {results.seeds(each) for each in results.variants} == {10}
    assert {each.seeds for each in effects_of(choose(results)).on("brier")} <= {10, 20}


def test_a_broken_run_ends_as_an_unbroken_one_and_is_not_called_finished_before(tmp_path):
    whole = run_here(keys_for(), tmp_path / "whole")
    for _ in range(3):
        broken = run_here(keys_for(), tmp_path / "broken", most_blocks=2)
    progress = ProgressMeter(broken).read()
    assert 4 < progress.settled < progress.trials
    assert 0.5 < progress.fraction < 1
    assert len(effects_of(choose(broken)).contrasts) < len(effects_of(choose(whole)).contrasts)
    resumed = run_here(keys_for(), tmp_path / "broken")
    assert course(resumed) == course(whole)
    assert StoredSweep(resumed).effects().equals(StoredSweep(whole).effects())
    assert ProgressMeter(resumed).read().fraction == 1
    assert open_here(keys_for(), tmp_path / "broken")[0].finished


def test_a_longer_search_takes_its_usual_course_and_trains_no_seed_twice(tmp_path):
    space = NETWORK | {"dropout": [0, 0.2], "beta": [0, 1], "learning_rate": [0.003, 0.03]}
    first = run_here(keys_for(space, trials=1, wave=1), tmp_path / "with")
    run_here(keys_for(space, trials=1, wave=1, effects=False), tmp_path / "without")
    longer = run_here(keys_for(space, trials=8), tmp_path / "with")
    usual = run_here(keys_for(space, trials=8, effects=False), tmp_path / "without")
    assert (len(first.variants), longer.variants) == (3, [])
    assert course(longer) == course(usual)
    assert sum(len(block.seeds) for config in longer.configurations for block in longer.blocks(config)) == 8 * 5


def test_a_value_that_leaves_the_space_is_no_longer_shown(tmp_path):
    first = run_here(keys_for(NETWORK | {"dropout": [0.1, 0.3]}, trials=1), tmp_path)
    kept = first.configurations[0].params["dropout"]
    results = run_here(keys_for(NETWORK | {"dropout": [kept, 0.6]}, trials=1), tmp_path)
    assert StoredSweep(results).effects()["value"].tolist() == ["0.6"]


def test_a_variant_that_diverges_is_a_finding_and_one_that_crashes_is_tried_again(tmp_path):
    keys = keys_for(NETWORK | {"dropout": [0.1, 0.3], "beta": [0, 1]}, trials=1)
    best = run_here(keys | {"search": keys["search"] | {"effects": False}}, tmp_path).configurations[0].params

    def train(problem, settings, seeds):
        if settings.dropout != best["dropout"]:
            raise DivergedError("Training diverged")
        return train_block(problem, settings, seeds)

    run_here(keys, tmp_path, most_blocks=1, train=train)
    planner, _ = open_here(keys, tmp_path)
    while block := planner.next_block(1):
        planner.lose(block)
    with pytest.raises(UnfinishedError, match="1 of 3 configurations crashed"):
        require_finished(planner.results)
    require_finished(results := run_here(keys, tmp_path))
    assert StoredSweep(results).effects()["setting"].tolist() == ["beta"]
    assert "Training failed with dropout = " in effects_paragraph(choose(results))


@pytest.mark.parametrize("kind", ["sites", "one split", "one seed", "findings", "triage", "images", "no network"])
def test_a_planted_effect_has_its_direction_in_every_kind_of_sweep(tmp_path, kind):
    keys, dataset = keys_for(NETWORK | {"learning_rate": [1e-5, 0.03]}, trials=1), None
    if kind == "sites":
        visits(600).to_csv(table := tmp_path / "visits.csv", index=False)
        keys |= {"data": {"table": table, "drop": ["patient"]}, "split": {"by": "site"}, "seeds": 6}
    elif kind in {"one split", "one seed"}:
        keys |= {"split": {}, "seeds": 1 if kind == "one seed" else 5}
    elif kind == "findings":
        keys, dataset = keys | {"data": {}, "task": "multilabel"}, films_with_findings(400, [0.3, 0.2])
    elif kind == "triage":
        keys["search"] |= {"rule_out": "sensitivity>=0.95", "rule_in": "specificity>=0.9"}
    elif kind == "images":
        keys["data"] = {"images": write_images(tmp_path / "images", 100), "backbone": TINY}
    else:
        keys["space"] = {"method": "logistic", "penalty": [0.1, 1e6]}
    results = run_here(keys, tmp_path, dataset)
    (row,) = StoredSweep(results).effects().to_dict("records")
    is_harmful = row["value"] in {"1e-05", "1e+06"}
    worsening = row["difference"] * (-1 if kind == "triage" else 1)
    assert (worsening > 0) == is_harmful
    assert np.isfinite([row["low"], row["high"], row["uacc low"], row["usen high"]]).all()
    assert 0 < len(effects_sentence(choose(results))) <= 200

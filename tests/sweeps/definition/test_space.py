from dataclasses import dataclass
from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from sweeps.definition.space import Space, config_id
from tests.support import run_here, stored_blocks
from uqtrain.learner import setting
from uqtrain.learners.networks import Networks
from uqtrain.methods import METHODS
from uqtrain.settings import UA_TERMS, Settings

OPTIONS = {
    "method": list(METHODS),
    "dropout": [0, 0.25, 0.5],
    "members": [2, 3],
    "beta": [0, 0.1, 1],
    "ua_term": list(UA_TERMS),
    "prior_sigma": [0.5, 1],
}
branches = st.fixed_dictionaries(
    {}, optional={name: st.lists(st.sampled_from(values), min_size=1, max_size=3) for name, values in OPTIONS.items()}
)


@given(st.lists(branches, min_size=1, max_size=3))
def test_the_grid_is_the_plain_product_without_its_repeats(written):
    naive = {
        config_id(Settings(**dict(zip(branch, values, strict=True))).params())
        for branch in written
        for values in product(*branch.values())
    }
    space = Space(written)
    assert sorted(map(config_id, space.grid())) == sorted(naive)
    assert space.size == len(naive) if len(written) == 1 else space.size >= len(naive)
    assert all(space.branch_of(params) is not None for params in space.grid())
    assert {config_id(params) for params in space.sample(10)} <= naive


def test_settings_that_a_method_ignores_make_no_new_configuration():
    assert (
        len(Space([{"method": "plain", "members": [3, 5], "passes": [10, 20], "ua_term": list(UA_TERMS)}]).grid()) == 1
    )


def test_a_number_is_the_same_however_it_is_written():
    assert len(Space([{"beta": [1, 1.0], "hidden": [8]}, {"beta": 1e0, "hidden": [[8]]}]).grid()) == 1


def test_a_range_with_a_step_has_tidy_values_and_both_ends():
    assert [p["dropout"] for p in Space([{"dropout": {"low": 0.1, "high": 0.4, "step": 0.1}}]).grid()] == [
        0.1,
        0.2,
        0.3,
        0.4,
    ]


def test_ids_and_defaults_are_those_of_the_first_release():
    assert {p["method"]: config_id(p) for p in Space([{"method": list(METHODS), "beta": 1}]).grid()} == {
        "plain": "c26b2f2162",
        "mc_dropout": "cf43797ff3",
        "ensemble": "ca9fd0a40c",
        "emc_dropout": "cb3aaeaff8",
        "bayes_by_backprop": "c1d2b76969",
        "flipout": "c6ea8fb705",
        "bnn_ensemble": "c2363fbd68",
        "anchored_ensemble": "c3d6e332eb",
    }


def test_a_setting_that_is_added_later_orphans_no_stored_sweep(tmp_path, monkeypatch):
    keys = {"name": "s", "data": {"builtin": "moons"}, "seeds": 2, "space": {"hidden": [4], "epochs": [1, 2]}}
    before = run_here(keys, tmp_path)
    blocks = stored_blocks(before.folder.path)

    @dataclass(frozen=True, kw_only=True)
    class Later(Settings):
        patience: int = setting(0, "A setting of a later release.")

    monkeypatch.setattr(Networks, "settings", Later)
    after = run_here(keys | {"space": keys["space"] | {"patience": [0, 3]}}, tmp_path)
    assert [(c.id, c.retired) for c in after.configurations[:2]] == [(c.id, False) for c in before.configurations]
    assert sorted(after.name(c)[-10:] for c in after.configurations) == ["patience=0"] * 2 + ["patience=3"] * 2
    assert blocks.items() < stored_blocks(before.folder.path).items()
    assert len(stored_blocks(before.folder.path)) == 2 * len(blocks)

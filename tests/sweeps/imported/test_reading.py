"""Tables as people write them give the clean table's result, or a message that names the cause."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import sweeps
from sweeps.evaluation.results import Results
from tests.sweeps.imported.tables import CASES, SEEDS, SKILLS, five_folds, imported, predictions
from uqtrain import metrics

CLEAN = predictions()
VIT, FIRST_RUN = CLEAN["model"] == "vit", (CLEAN["model"] == "resnet") & (CLEAN["seed"] == 42)


def contents(sweep):
    """All that a figure can depend on."""
    manifest = Results.open(sweep.folder).manifest
    identity = manifest.identity | {"columns": None}
    return identity, manifest.imported, manifest.role_sizes, manifest.classes, manifest.positive


def changed(where, **values):
    return CLEAN.assign(**{name: CLEAN[name].mask(where, value) for name, value in values.items()})


def test_the_figures_are_those_of_the_tables_own_numbers(tmp_path):
    best = imported(CLEAN, tmp_path).best()
    own = CLEAN.query("model == 'resnet' and split == 'test'")
    by_seed = [
        metrics.evaluate(rows[["p_well", "p_ill"]], 1 * (rows["label"] == "ill"), best["threshold"])
        for _, rows in own.groupby("seed")
    ]
    assert (best["name"], best["positive"]) == ("resnet", "ill")
    for metric in ("uacc", "sensitivity", "augrc"):
        assert best["test"][metric]["mean"] == pytest.approx(np.mean([each[metric] for each in by_seed]))


def test_files_as_people_write_them_give_the_same(tmp_path):
    untidy = CLEAN.sample(frac=1, random_state=0)[CLEAN.columns[::-1]].assign(loss=np.arange(len(CLEAN)))
    untidy["split"] = (
        untidy["split"].map({"test": "Test", "validation": "val"}).mask(VIT & (CLEAN.index % 4 > 1), "dev")
    )
    untidy = untidy.rename(columns={"model": "Model", "group": "Patient ID", "label": "y_true"})
    untidy.to_csv(tmp_path / "european.csv", sep=";", decimal=",", encoding="utf-8-sig")
    untidy.set_index("id").astype({"Model": "category", "seed": float}).to_parquet(tmp_path / "indexed.parquet")
    (tmp_path / "joined.csv").write_text(
        "".join(part.to_csv(index=False) for _, part in untidy.astype({"seed": float}).groupby("seed"))
    )
    clean = contents(imported(CLEAN, tmp_path))
    for file in ("european.csv", "indexed.parquet", "joined.csv"):
        sweep = imported(tmp_path / file, tmp_path / "runs", name=file, columns={"label": "y_true"})
        assert contents(sweep) == clean, file
    notes = " ".join(Results.open(sweep.folder).manifest.notes)
    assert "'Patient ID' names the patients" in notes
    assert "are not used: loss" in notes


def test_arrays_give_what_their_table_gives(tmp_path):
    table, cases = CLEAN.assign(seed=CLEAN["seed"].map(SEEDS.index)), CLEAN[FIRST_RUN]
    arrays = dict(zip(SKILLS, CLEAN[["p_well", "p_ill"]].to_numpy().reshape(3, 3, CASES, 2), strict=True))
    given = {"ids": cases["id"], "groups": cases["group"], "classes": ["well", "ill"]}
    sweep = imported(arrays, tmp_path, 1 * (cases["label"] == "ill"), cases["split"], **given)
    assert contents(sweep) == contents(imported(table, tmp_path, name="table"))
    with pytest.raises(sweeps.InputError, match=r"shape \(3, 240\).* \(240, 2\) or \(seeds, 240, 2\)"):
        imported({"resnet": arrays["resnet"][..., 1]}, tmp_path, cases["label"], cases["split"], name="flat")


def test_one_probability_of_two_rounded_ones_and_a_single_run_will_do(tmp_path):
    whole = imported(CLEAN[FIRST_RUN], tmp_path).best()
    bare = imported(CLEAN[FIRST_RUN].drop(columns=["model", "seed", "p_well"]), tmp_path, name="bare").best()
    assert bare["test"]["sensitivity"] == pytest.approx(whole["test"]["sensitivity"], nan_ok=True)
    assert (bare["positive"], bare["positive_guessed"], whole["positive_guessed"]) == ("ill", False, True)
    rounded = imported(changed(VIT, p_ill=0.33, p_well=0.66), tmp_path, name="rounded")
    assert "probabilities of vit have three decimals or fewer" in " ".join(Results.open(rounded.folder).manifest.notes)


def test_members_are_averaged_and_give_mutual_information(tmp_path):
    members = CLEAN[CLEAN["model"] == "resnet"].rename(columns={"seed": "member"})
    best = imported(members, tmp_path).best(score="mutual_information")
    test = members[members["split"] == "test"]
    labels = 1 * (test["label"][: CASES // 2] == "ill")
    arrays = test[["p_well", "p_ill"]].to_numpy().reshape(3, -1, 2)
    wanted = metrics.evaluate(arrays, labels, best["threshold"], score="mutual_information")
    assert best["score"] == "mutual_information"
    assert [best["test"][m]["mean"] for m in ("uacc", "uauroc")] == pytest.approx([wanted["uacc"], wanted["uauroc"]])


def test_each_fold_of_each_seed_is_a_seed(tmp_path):
    table = predictions(five_folds, seeds=range(10), skills={"resnet": 2})
    sweep = imported(table.assign(fold=table["seed"] % 5, seed=table["seed"] // 5), tmp_path)
    assert contents(sweep) == contents(imported(table, tmp_path, name="plain"))


ROW = CLEAN.index == CLEAN.index[VIT][0]  # A test row of seed 42.
FAULTS = {
    "a row is missing": (CLEAN[~ROW], "models 'resnet' and 'vit' have different test rows: 120 and 119.*'film0.png'"),
    "models split differently": (
        changed(VIT, split=CLEAN["split"].map({"test": "val", "validation": "test"})),
        "different test rows: 120 and 120, of which they share 0",
    ),
    "a label differs": (changed(ROW, label="ill"), r"label of id 'film0.png' is 'well' in row 1 \(resnet.*'ill'.*vit"),
    "a patient differs": (changed(ROW, group="P2"), "group of id 'film0.png' is 'P0'.*'P2'"),
    "a patient is on both sides": (
        changed(CLEAN["group"] == "P1", group="p0"),
        "seed 42, group 'P0' has both a test row .* and a validation row",
    ),
    "ids restart": (
        CLEAN.assign(id=CLEAN.groupby(["model", "seed", "split"]).cumcount()),
        "id '0' has both a test row .* not a place in one split",
    ),
    "a test row trained": (
        pd.concat([CLEAN, CLEAN[ROW].assign(split="train")]),
        "id 'film0.png' has both a test row .* and a training row",
    ),
    "a seed is missing": (CLEAN[~(VIT & (CLEAN["seed"] == 123))], "'vit' lacks seed 123.*`uneven_seeds=True`"),
    "no seed is shared": (changed(VIT, seed=CLEAN["seed"] + 1), "No model has them all"),
    "a row is repeated": (pd.concat([CLEAN, CLEAN[ROW]]), "Rows 721 and 2161 are both .*'vit'.* They are alike"),
    "every epoch is there": (pd.concat([CLEAN.assign(epoch=1), CLEAN.assign(epoch=2)]), "They differ in epoch"),
    "logits": (changed(VIT, p_ill=logit(CLEAN["p_ill"]), p_well=0), "'vit' seems to give logits: apply a softmax"),
    "logarithms": (changed(VIT, p_ill=np.log(CLEAN["p_ill"]), p_well=np.log(CLEAN["p_well"])), "logarithms"),
    "percentages": (changed(VIT, p_ill=100 * CLEAN["p_ill"], p_well=100 * CLEAN["p_well"]), "give percentages"),
    "a model diverged": (changed(VIT, p_ill=np.nan), "Row 721 has nothing in column 'p_ill'.*'vit' has 720 such"),
    "sigmoids": (changed(ROW, p_ill=0.9, p_well=0.8), "sum to 1.7 .*`one_vs_all=True`"),
    "no validation": (CLEAN[CLEAN["split"] == "test"], "no validation rows, only test"),
    "no test and no folds": (CLEAN[CLEAN["split"] != "test"], "no test rows for each seed, and no folds"),
    "one run has no test": (
        CLEAN[~(FIRST_RUN & (CLEAN["split"] == "test"))],
        "no test rows of model 'resnet' in seed 42",
    ),
    "an unknown split": (changed(ROW, split="holdout"), "Row 721 has 'holdout' in column 'split'"),
    "no split column": (
        CLEAN.rename(columns={"split": "part"}),
        "no column 'split', but 'part'.*`columns={'split': COLUMN}`",
    ),
    "positions as labels": (CLEAN.assign(label=1 * (CLEAN["label"] == "ill")), "not as their positions"),
    "no ill test row": (CLEAN.query("split != 'test' or label != 'ill'"), "No test row is one of the class 'ill'"),
    "one finding": (CLEAN.drop(columns=["label", "p_well"]).assign(label_ill=1), "Name its columns label and p_1"),
    "no id": (changed(ROW, id=None), "Row 721 has nothing in column 'id'"),
}


@pytest.mark.parametrize(("table", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_and_nothing_is_written(table, message, tmp_path):
    with pytest.raises(sweeps.InputError, match=message):
        imported(table, tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "../up"}, "cannot name a folder"),
        ({"baselines": "tinny"}, "Did you mean 'tiny'"),
        ({"positive": "sick"}, "`positive`: there is no class 'sick'"),
        ({"keys": {"seeds": 3}}, "seeds cannot be set for imported predictions"),
        ({"keys": {"search": {"require": "usen[sick]>=0.5"}}}, "sick"),
    ],
)
def test_a_wrong_option_is_named(options, message, tmp_path):
    with pytest.raises(sweeps.InputError, match=message):
        imported(CLEAN, tmp_path, **options)


def test_both_spellings_of_an_accent_are_one_name(tmp_path):
    def apart(text):
        return unicodedata.normalize("NFD", text) if isinstance(text, str) else text

    table = CLEAN.replace({"resnet": "réseau", "ill": "fièvre", "A": "Zürich"}).rename(columns={"p_ill": "p_fièvre"})
    table["id"] = "é" + table["id"]
    joined = pd.concat([table[table["seed"] == 42].map(apart).rename(columns=apart), table[table["seed"] != 42]])
    clean = imported(table, tmp_path, name="clean", baselines=["réseau"], positive="fièvre")
    mixed = imported(joined, tmp_path, baselines=[apart("réseau")], positive=apart("fièvre"))
    assert contents(mixed) == contents(clean)
    assert set(Results.open(mixed.folder).folder.read_rows()[1]["site"]) == {"Zürich", "B"}

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load, save
from sklearn.covariance import ShrunkCovariance, shrunk_covariance
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from tests.uqtrain.clinic import as_dataset, clinic, encoded
from tests.uqtrain.new_cases import encode_table
from uqtrain.data.table import TableSource, read_table
from uqtrain.encoders import load_encoder
from uqtrain.errors import InputError
from uqtrain.uncertainty.guard import IMAGE_SHRINKAGE, TABLE_SHRINKAGE, Guard, Mahalanobis

IMAGES, FEATURES = {"kind": "images"}, {"kind": "features"}
ORDINARY = {"height": 170.0, "weight": 70.0, "age": 50.0, "stage": 2, "ward": "north", "lactate": 2.0}


def fit(features, encoding, **options):
    held_out = np.arange(len(features)) >= 0.82 * len(features)
    return Guard.fit(features, load_encoder(encoding), ~held_out, held_out, **options)


@pytest.fixture(scope="module")
def table():
    return as_dataset(clinic(400))


@pytest.fixture(scope="module")
def guard(table):
    return fit(table.features, table.encoding)


def test_distances_agree_with_scikit_learn():
    rng, width = np.random.default_rng(0), 12
    features = (rng.normal(size=(100, width)) @ rng.normal(size=(width, width))).astype(np.float32)
    values = features.astype(np.float64)
    powers = np.sign(values) * np.abs(values) ** (2 / 3)
    standardised = (values - values[:82].mean(axis=0)) / values[:82].std(axis=0)
    for encoding, points, shrinkage in [(IMAGES, powers, IMAGE_SHRINKAGE), (FEATURES, standardised, TABLE_SHRINKAGE)]:
        expected = ShrunkCovariance(shrinkage=shrinkage).fit(points[:82]).mahalanobis(points) ** 0.5
        assert_allclose(fit(features, encoding)(features).distance, expected, rtol=1e-6)


@pytest.mark.parametrize("width", [30, 150], ids=["tall", "wide"])
def test_distances_along_the_main_axes_are_those_of_probabilistic_pca(width):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(100, width)) @ rng.normal(size=(width, width))
    known, offsets = points[:80], points - points[:80].mean(axis=0)
    pca = PCA(6, svd_solver="full").fit(known)
    across = (known.var(axis=0, ddof=1).sum() - pca.explained_variance_.sum()) / (width - 6)
    covariance = pca.components_.T * (pca.explained_variance_ - across) @ pca.components_ + across * np.eye(width)
    precision = np.linalg.inv(shrunk_covariance(covariance * 79 / 80, 0.3))
    assert_allclose(Mahalanobis.fit(known, 0.3, 6)(points) ** 2, (offsets @ precision * offsets).sum(axis=1))
    every_axis = ShrunkCovariance(shrinkage=0.3).fit(known).mahalanobis(points)
    assert_allclose(Mahalanobis.fit(known, 0.3, width)(points) ** 2, every_axis)


def like_a_backbones(rows, seed=0):
    """Three hundred features, of which a few directions hold most of the variance."""
    directions = np.random.default_rng(1).normal(size=(300, 300)) / np.arange(1, 301)[:, None]
    return (np.random.default_rng([2, seed]).normal(size=(rows, 300)) @ directions).astype(np.float32)


def test_the_axes_do_not_span_the_training_rows():
    features, is_member = like_a_backbones(400), np.arange(400) < 150
    stored = Guard.fit(features, load_encoder(IMAGES), is_member, ~is_member).arrays()
    points = np.sign(features) * np.abs(features.astype(np.float64)) ** (2 / 3)

    def told_apart(axes):
        offsets = (points - stored["centre"]).T
        across = np.linalg.norm(offsets - axes @ np.linalg.lstsq(axes, offsets, rcond=1e-6)[0], axis=0)
        return roc_auc_score(is_member, -across)

    assert told_apart(Mahalanobis.fit(points[is_member], IMAGE_SHRINKAGE, 300).axes) == 1
    assert stored["axes"].shape == (300, 10) and told_apart(stored["axes"]) < 0.75


@pytest.mark.parametrize("encoding", [IMAGES, FEATURES], ids=["images", "table"])
def test_with_few_axes_it_keeps_its_rate_and_finds_noise(encoding):
    guards, new = [fit(like_a_backbones(200, seed), encoding) for seed in range(6)], like_a_backbones(1000, 99)
    noisy = new + np.random.default_rng(0).normal(0, 0.5, new.shape).astype(np.float32)
    assert 0.005 < np.mean([guard(new).unfamiliar for guard in guards]) < 0.03
    assert guards[0](noisy).unfamiliar.mean() > 0.95


def test_a_wide_tables_ranges_are_no_patients_values():
    features = like_a_backbones(100)
    guard = fit(features, FEATURES)
    assert not np.isin([guard.arrays()[end].astype(np.float32) for end in ("low", "high")], features).any()
    features[0, 7] = 50
    assert guard(features[:1]).cause.tolist() == ["far outside the range: feature 7"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, ""),
        ({"lactate": None}, ""),
        ({"age": None}, "missing: age"),
        ({"ward": "west"}, "unseen category: ward"),
        ({"age": 500}, "far outside the range: age"),
        ({"height": 1.7, "stage": None}, "missing: stage; far outside the range: height"),
        ({"height": 185, "weight": 55}, "unusual: (height|weight).*"),
        (dict.fromkeys(ORDINARY), "every value is missing"),
    ],
)
def test_the_cause_names_the_columns(table, guard, change, cause):
    found = guard(encoded(pd.DataFrame([ORDINARY | change]), table))
    assert pd.Series(found.cause).str.fullmatch(cause).all(), found.cause
    assert found.unfamiliar.tolist() == [bool(cause)] == [found.distance[0] > guard.threshold]


def test_a_category_that_only_other_rows_have_is_unseen():
    table = as_dataset(pd.concat([clinic(300), pd.DataFrame([ORDINARY | {"ward": "west"}])]))
    guard = Guard.fit(table.features, load_encoder(table.encoding), np.arange(250), np.arange(250, 300))
    assert guard(table.features[300:]).cause.tolist() == ["unseen category: ward"]


def test_an_empty_row_is_flagged_even_if_training_had_many(table):
    features = table.features.copy()
    features[::5] = np.nan
    for encoding in (table.encoding, FEATURES, IMAGES):
        flags = fit(features, encoding)(features).unfamiliar
        assert flags[::5].all() and flags.mean() < 0.25


@pytest.mark.parametrize("asked", [0.02, 0.1])
def test_false_alarms_are_as_stated_with_few_held_out_rows_and_rare_events(asked):
    def messy(rows, seed):
        frame, rng = clinic(rows, seed), np.random.default_rng([1, seed])
        frame.loc[rng.random(rows) < 0.01, "age"] = np.nan
        return frame.assign(code=[f"c{code}" for code in rng.geometric(0.4, rows)], crp=rng.lognormal(0, 1.2, rows))

    new, shares = messy(2000, 99), []
    for seed in range(20):
        table = as_dataset(messy(250, seed))
        shares.append(fit(table.features, table.encoding, false_alarms=asked)(encoded(new, table)).unfamiliar.mean())
    assert 0.6 * asked < np.mean(shares) < 1.25 * asked


def test_a_patients_other_images_do_not_lower_the_threshold():
    rng = np.random.default_rng(0)
    patients = np.arange(600) // 4
    features = (rng.random((150, 60))[patients] + rng.normal(0, 0.01, (600, 60))).astype(np.float32)
    new = rng.random((2000, 60), np.float32)
    by_patient, by_row = (
        Guard.fit(features, load_encoder(IMAGES), patients > 0, patients == 0, groups=groups)(new).unfamiliar.mean()
        for groups in (patients, None)
    )
    assert by_patient < 0.04 and by_row > 0.1


def test_too_few_rows_give_a_higher_rate_which_is_stated():
    assert fit(np.random.default_rng(0).random((19, 3), np.float32), FEATURES).false_alarms == 1 / 20


def test_a_row_is_judged_alone_and_the_same_after_saving(table, guard):
    rows = np.concatenate([table.features, encoded(clinic(20, 1).assign(ward="west"), table)])
    together = guard(rows)
    loaded = Guard.from_arrays(load(save(guard.arrays())), load_encoder(table.encoding), table.features.shape[1])
    distance, unfamiliar, cause = map(np.concatenate, zip(*(loaded(row[None]) for row in rows), strict=True))
    assert_allclose(distance, together.distance)
    assert_array_equal(unfamiliar, together.unfamiliar)
    assert_array_equal(cause, together.cause)
    assert unfamiliar[-20:].all()


def test_a_guard_of_images_is_the_same_after_saving():
    features = np.random.default_rng(0).random((60, 80), np.float32)
    guard, new = fit(features, IMAGES), np.concatenate([features[:3], np.zeros((1, 80))])
    found = Guard.from_arrays(load(save(guard.arrays())), load_encoder(IMAGES), new.shape[1])(new)
    assert_array_equal(found.distance, guard(new).distance)
    assert found.cause.tolist() == ["", "", "", "unlike the training images"]


@pytest.mark.filterwarnings("error")
def test_constant_and_empty_columns():
    guard = fit(np.tile(np.float32([0, np.nan]), (30, 1)), FEATURES)
    assert guard(np.float32([[0, np.nan], [1, np.nan]])).cause.tolist() == ["", "far outside the range: feature 0"]


def test_bad_input_is_named(table, guard):
    with pytest.raises(InputError, match="between 0 and 1"):
        fit(table.features, table.encoding, false_alarms=2)
    with pytest.raises(InputError, match="two patients"):
        fit(table.features, table.encoding, groups=np.zeros(len(table), int))
    with pytest.raises(InputError, match="rows of 8 features"):
        guard(np.ones((2, 3)))


def test_other_hospitals_are_unfamiliar_to_cleveland(shared_data):
    cleveland = read_table(TableSource(shared_data / "tables/processed.cleveland.data", "14", header=False))
    guard = fit(cleveland.features, cleveland.encoding)
    for name in ("hungarian", "switzerland"):
        features, _ = encode_table(shared_data / f"heart/processed.{name}.data", cleveland.encoding)
        assert guard(features).unfamiliar.mean() > 0.8

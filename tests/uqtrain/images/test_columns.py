"""Columns of a labels file beside the images: reading, preprocessing, the guard and the batch test."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load, save
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from tests.uqtrain.images.samples import TINY, film, write
from uqtrain.data.preprocessing import Preprocessor
from uqtrain.encoders import load_encoder
from uqtrain.errors import InputError
from uqtrain.images import ImageSource, load_images
from uqtrain.uncertainty.guard import Guard
from uqtrain.uncertainty.shift import compare_batch, find_overlap

FILMS = "path,label,who,age,view\n0.png,a,p,31,AP\n1.png,a,q,,PA\n2.png,b,r,58,PA\n3.png,b,s,70,AP\n"
AGE_AND_VIEW = [[31, 1, 0], [np.nan, 0, 1], [58, 0, 1], [70, 1, 0]]
COLUMNS = [{"name": "age", "type": "number"}, {"name": "view", "type": "category", "categories": ["AP", "PA"]}]
BOTH = load_encoder({"kind": "images_with_columns", "columns": COLUMNS, "column_features": 3})


@pytest.fixture
def read(tmp_path):
    for number in range(4):
        write(tmp_path / f"{number}.png", film(number))

    def read(text=FILMS, **keys):
        keys = {"columns": ("Age", "view"), "backbone": TINY} | keys
        return load_images(ImageSource(write(tmp_path / "films.csv", text.encode()), **keys), cache=tmp_path / "cache")

    return read


def again(dataset, source):
    encoder = load_encoder(dataset.encoding)
    return encoder.transform(encoder.read(source), dataset.features.shape[1])


def test_the_columns_come_before_the_features_of_each_image_and_each_view(read):
    both, images = read(augment=2), read(augment=2, columns=())
    assert_array_equal(both.features, np.hstack([AGE_AND_VIEW, images.features]))
    for view in range(2):
        assert_array_equal(both.views[:, view], np.hstack([AGE_AND_VIEW, images.views[:, view]]))


def test_each_image_keeps_its_own_row_when_others_are_left_out(read, tmp_path):
    write(tmp_path / "bad.png", b"no image")
    others = "\n._0.png,a,t,1,AP\ngone.png,a,u,2,AP\nbad.png,a,v,3,AP\n0.png,c,w,4,AP\n"
    found = read(FILMS.replace("\n", others, 1), skip_unreadable=True, recode={"c": None})
    assert_array_equal(found.features[:, :3], AGE_AND_VIEW)
    new = again(found, tmp_path / "films.csv")
    assert np.isnan(new.features[:2]).all() and list(new.unreadable) == [0, 1]
    assert_allclose(new.features[3:], found.features, atol=1e-5)


def test_the_rows_of_one_image_must_agree(read):
    assert_array_equal(read(FILMS + "0.png,b,p,31,AP\n", multilabel=True).features[:, :3], AGE_AND_VIEW)
    with pytest.raises(InputError, match=r"Line 6 has '32' in column 'age', but an earlier row .* '31'"):
        read(FILMS + "0.png,b,p,32,AP\n", multilabel=True)


def test_a_tables_keys_read_the_columns_then_and_later(read, tmp_path):
    text = "path;label;age;view\n0.png;a;31,5;1\n1.png;a;-9;2\n2.png;b;58;2\n3.png;b;70;1\n"
    found = read(text, missing=("-9",), categorical=("view",), decimal=",")
    assert_array_equal(found.features[:, :3], [[31.5, 1, 0], *AGE_AND_VIEW[1:]])
    assert_allclose(again(found, tmp_path / "films.csv").features, found.features, atol=1e-5)


def test_a_model_of_images_remembers_its_labels_files_encoding(read, tmp_path):
    file = write(tmp_path / "old.csv", FILMS.replace("who", "qui a été vu").encode("cp1252"))
    found = load_images(ImageSource(file, backbone=TINY, encoding="cp1252"), cache=tmp_path / "cache")
    assert_allclose(again(found, file).features, found.features, atol=1e-5)


def test_a_file_without_a_header(read, tmp_path):
    found = read(FILMS.partition("\n")[2], header=False, path_column="1", target="2", columns=("4", "5"))
    assert_array_equal(found.features[:, :3], AGE_AND_VIEW)
    assert_allclose(again(found, tmp_path / "films.csv").features, found.features, atol=1e-5)


def test_new_cases_are_the_same_in_every_form_and_order_of_columns(read, tmp_path):
    found, table = read(), pd.read_csv(tmp_path / "films.csv")[["view", "age", "path"]]
    table.to_parquet(tmp_path / "new.parquet")
    table.to_excel(tmp_path / "new.xlsx", index=False)
    frame = table.assign(path=[tmp_path / name for name in table["path"]]).set_axis([7, 7, 2, 1])
    for source in (tmp_path / "new.parquet", tmp_path / "new.xlsx", frame):
        assert_allclose(again(found, source).features, found.features, atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"columns": ("agee",)}, "data.columns: there is no column 'agee'. Did you mean 'age'"),
        ({"columns": ("label",)}, "'label', which holds the labels"),
        ({"columns": ("path",)}, "'path', which holds the images' files"),
        ({"columns": ("who",), "group": "who"}, "'who', which holds the patients"),
    ],
)
def test_what_can_be_no_feature_is_refused_before_any_extraction(read, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        read(**keys)
    assert not (tmp_path / "cache").exists()


def test_class_folders_have_no_columns(tmp_path):
    for name in "ab":
        write(tmp_path / name / "0.png", film(0))
    with pytest.raises(InputError, match=r"data\.images is a folder"):
        load_images(ImageSource(tmp_path, backbone=TINY, columns=("age",)), cache=tmp_path / "cache")


def test_bare_images_and_absent_columns_are_told_what_is_needed(read, tmp_path):
    found = read()
    for bare in (tmp_path, tmp_path / "0.png", [tmp_path / "0.png"], pd.Series(["0.png"])):
        with pytest.raises(InputError, match=r"together with 'age', 'view', so images alone .* files in 'path'"):
            again(found, bare)
    with pytest.raises(InputError, match="lacks: 'view'"):
        again(found, write(tmp_path / "new.csv", b"path,age\n0.png,31\n"))
    with pytest.raises(InputError, match="Line 3 has 'old' in column 'age'"):
        again(found, write(tmp_path / "new.csv", b"path,age,view\n0.png,31,AP\n1.png,old,AP\n"))


def cases(rows, seed=0, width=100):
    """An age that is often missing, a view, and the features of an image, which are correlated."""
    rng, mixing = np.random.default_rng([1, seed]), np.random.default_rng(0).normal(size=(10, width))
    age, is_ap = np.where(rng.random(rows) < 0.2, np.nan, rng.normal(55, 10, rows)), rng.random(rows) < 0.5
    images = rng.normal(size=(rows, 10)) @ mixing + rng.normal(size=(rows, width))
    return np.column_stack([age, is_ap, ~is_ap, images]).astype(np.float32)


@pytest.mark.parametrize("pca", [None, 10])
def test_one_column_is_heard_among_a_thousand_features(pca):
    features = cases(700, width=1000)
    labels = (features[:, 1] == 1) ^ (np.random.default_rng(5).random(700) < 0.1)

    def auroc(columns):
        inputs = Preprocessor.fit(features[:300], pca, columns).transform(features)
        model = LogisticRegression(C=0.001).fit(inputs[:300], labels[:300])
        return roc_auc_score(labels[300:], model.decision_function(inputs[300:]))

    assert auroc(columns=3) > 0.87 > 0.84 > auroc(columns=0)  # With a tenth mislabelled, about 0.9 is the most.


def test_the_components_are_those_of_the_images_alone():
    features = cases(200)
    both, images = Preprocessor.fit(features, 5, columns=3), Preprocessor.fit(features[:, 3:], 5)
    assert both.inputs == 8 and both.transform(features).dtype == np.float32
    assert_allclose(both.transform(features)[:, 3:], images.transform(features[:, 3:]), atol=1e-4)
    assert both.transform(features)[:, 1].var() * 3 == pytest.approx(100 / 4)


def test_the_guard_watches_both_parts_within_one_rate():
    guards = [Guard.fit(cases(400, seed), BOTH, np.arange(340), np.arange(340, 400)) for seed in range(8)]
    assert 0.01 < np.mean([guard(cases(2000, 99)).unfamiliar for guard in guards]) < 0.025

    rows = np.tile(cases(1, 7), (7, 1))
    rows[:, 0] = [55, np.nan, 412, 55, 55, 412, 55]
    rows[3, 1:3], rows[4:6, 3:], rows[6] = 0, 9, np.nan
    guard = Guard.from_arrays(load(save(guards[0].arrays())), BOTH, 103)
    found = guard(rows)
    assert found.cause.tolist() == [
        *("", "", "far outside the range: age", "unseen category: view", "unlike the training images"),
        *("unlike the training images; far outside the range: age", "every value is missing"),
    ]
    assert_array_equal(found.unfamiliar, found.cause != "")
    assert_array_equal(found.unfamiliar, found.distance > guard.threshold)


def test_an_image_whose_only_column_is_often_missing_is_familiar_without_it():
    encoder = load_encoder(BOTH.encoding | {"columns": COLUMNS[:1], "column_features": 1})
    known, new = (np.delete(cases(400, seed), [1, 2], axis=1) for seed in range(2))
    guard = Guard.fit(known, encoder, np.arange(340), np.arange(340, 400))
    assert guard(new[np.isnan(new[:, 0])]).unfamiliar.mean() < 0.1


def test_a_batch_is_told_which_part_differs():
    known, older, brighter = cases(300), cases(150, 1), cases(150, 1)
    assert not compare_batch(known, older, BOTH).differs
    older[:, 0] += 10
    brighter[:, 3:] += 2
    by_age, by_image = (compare_batch(known, batch, BOTH) for batch in (older, brighter))
    assert [each.column for each in by_age.differences] == ["age"] and "backbone" not in by_age.summary
    assert by_image.differs and not by_image.differences and "in the backbone's features" in by_image.summary


def test_a_known_image_is_found_whatever_its_columns_say():
    known, batch = cases(50), cases(3, 1)
    batch[1, 3:] = known[20, 3:]
    assert find_overlap(known, batch, BOTH).tolist() == [-1, 20, -1]

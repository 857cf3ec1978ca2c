import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.sequences import write_sequences
from tests.uqtrain.images.samples import TINY, film, write
from tests.uqtrain.new_cases import read_new_rows
from uqtrain.data.table import TableSource, read_table
from uqtrain.encoders import get_encoder, load_encoder
from uqtrain.errors import InputError
from uqtrain.images import ImageSource, load_images

VISITS = b"chart,who,size,remark,finding\n007,a,1.5,x,ill\n008,a,,x,well\n009,b,3,y,ill\n"


def test_a_table_gives_raw_features_and_its_own_label_and_ids(tmp_path):
    file = write(tmp_path / "visits.csv", VISITS)
    encoding = read_table(TableSource(file, "finding", drop=("chart", "remark"), group="who")).encoding
    cases = read_new_rows(file, encoding, 1)
    assert_allclose(cases.features, [[1.5], [np.nan], [3]])
    assert list(cases.columns) == ["chart", "who", "finding"]
    assert cases.columns.iloc[0].tolist() == ["007", "a", "ill"]
    assert read_new_rows(pd.DataFrame({"size": [1, 2]}), encoding, 1).columns.shape == (2, 0)


def test_without_recorded_names_the_customary_ones_are_kept():
    encoding = {"kind": "table", "columns": [{"name": "result", "type": "number"}]}
    frame = pd.DataFrame({"PatientID": [7.0], "result": [1], "other": [2], "Diagnosis": ["ill"]}, index=[5])
    assert read_new_rows(frame, encoding, 1).columns.to_dict("index") == {0: {"PatientID": "7", "Diagnosis": "ill"}}


def test_an_npz_keeps_its_labels_if_they_can_be_read(tmp_path):
    for labels, kept in [([0.0, 1.0], {"label": ["0", "1"]}), (np.array(["a", None]), {})]:
        np.savez(tmp_path / "x.npz", X=np.ones((2, 3)), y=labels, ids=["p", "q"])
        cases = read_new_rows(tmp_path / "x.npz", {"kind": "features"}, 3)
        assert (cases.ids.tolist(), cases.columns.to_dict("list")) == (["p", "q"], kept)
    with pytest.raises(InputError, match="takes 4 features"):
        read_new_rows(tmp_path / "x.npz", {"kind": "features"}, 4)


def test_a_bad_image_gets_a_cause_and_the_others_their_features(tmp_path):
    for number in range(2):
        write(tmp_path / "films" / "ab"[number] / "0.png", film(number))
    trained, told = load_images(ImageSource(tmp_path / "films", backbone=TINY), cache=tmp_path / "cache"), []
    width, bad = trained.features.shape[1], write(tmp_path / "bad.png", b"")
    listed = write(tmp_path / "new.csv", b"path,label\nbad.png,a\nfilms/b/0.png,b\ngone.png,a\n")
    cases = read_new_rows(listed, trained.encoding, width, progress=lambda *counts: told.append(counts))
    assert cases.unreadable == {0: "the file is empty", 2: "No such file or directory"}
    assert np.isnan(cases.features[[0, 2]]).all()
    assert_allclose(cases.features[1], trained.features[1], atol=1e-5)
    assert (cases.columns["label"].tolist(), told[-1]) == (["a", "b", "a"], (2, 2))
    assert read_new_rows([bad], trained.encoding, width).features.shape == (1, width)
    with pytest.raises(InputError, match="do not exist"):
        read_new_rows(write(tmp_path / "new.csv", b"path\ngone.png\n"), trained.encoding, width)


@pytest.fixture(params=["features", "table", "images", "images_with_columns", "tests.sequences:Sequences"])
def fitted(request, tmp_path):
    """An encoder of each kind, with the source that it was fitted on and the data set that this gave."""
    kind, source, keys = request.param, tmp_path / "source", {}
    if kind == "features":
        np.savez(source := tmp_path / "x.npz", X=np.random.default_rng(0).normal(size=(4, 3)), y=[0, 0, 1, 1])
    elif kind == "table":
        source = write(tmp_path / "x.csv", b"size,ward,label\n1.5,a,ill\n,b,well\n3,a,ill\n7,b,well\n")
    elif kind == "images":
        keys = {"backbone": TINY, "cache": tmp_path / "cache"}
        for number in range(4):
            write(source / "ab"[number // 2] / f"{number}.png", film(number))
    elif kind == "images_with_columns":
        keys = {"backbone": TINY, "cache": tmp_path / "cache", "columns": ("age", "view")}
        for number in range(4):
            write(tmp_path / f"{number}.png", film(number))
        rows = b"path,age,view,label\n0.png,31,AP,a\n1.png,,PA,a\n2.png,58,PA,b\n3.png,70,AP,b\n"
        source = write(tmp_path / "x.csv", rows)
    else:
        write_sequences(source, 4)
    dataset = get_encoder(kind).fit(source, **keys)
    return load_encoder(json.loads(json.dumps(dataset.encoding | {"kind": kind}))), source, dataset


def test_every_encoder_gives_its_training_features_again_whatever_the_other_cases(fitted):
    encoder, source, dataset = fitted
    cases, width = encoder.read(source), dataset.features.shape[1]
    assert_allclose(encoder.transform(cases, width).features, dataset.features, atol=1e-5)
    assert_allclose(
        encoder.transform(cases.take(np.array([3, 1])), width).features, dataset.features[[3, 1]], atol=1e-5
    )
    assert encoder.transform(encoder.read(dataset.features[:1]), width).features.shape == (1, width)
    with pytest.raises(InputError, match=f"takes {width + 1} features"):
        encoder.transform(cases, width + 1)


def test_every_encoder_corrupts_its_cases_by_degrees(fitted):
    encoder, source, dataset = fitted
    found = list(encoder.corrupt(replace(encoder.read(source), features=dataset.features), dataset.features))
    assert [each.severity for each in found] == [1, 2, 3] * (len(found) // 3)
    assert {each.features.shape for each in found} == {dataset.features.shape}
    assert not np.allclose(found[2].features, dataset.features, equal_nan=True)

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.uqtrain.images.samples import TINY, film, write
from uqtrain.data.table import TableSource, read_table
from uqtrain.errors import InputError
from uqtrain.images import ImageSource, load_images
from uqtrain.new_rows import read_new_rows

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
    assert cases.unreadable.tolist() == ["the file is empty", "", "No such file or directory"]
    assert np.isnan(cases.features[[0, 2]]).all()
    assert_allclose(cases.features[1], trained.features[1], atol=1e-5)
    assert (cases.columns["label"].tolist(), told[-1]) == (["a", "b", "a"], (2, 2))
    assert "2 of the 3 images" in cases.notes[0]
    assert read_new_rows([bad], trained.encoding, width).features.shape == (1, width)
    with pytest.raises(InputError, match="do not exist"):
        read_new_rows(write(tmp_path / "new.csv", b"path\ngone.png\n"), trained.encoding, width)

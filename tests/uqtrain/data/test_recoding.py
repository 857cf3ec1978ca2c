import pytest

from tests.uqtrain.images.samples import TINY, film, write
from uqtrain.data.table import TableSource, read_table
from uqtrain.errors import InputError
from uqtrain.images import ImageSource, list_images

GRADES = b"size,ward,label\n1,a,0\n2,b,1.0\n3,c,-1\n4,a,2\n5,b,\n6,b,0\n"
KNOWN = {"-1": None, "": None}


@pytest.fixture
def read(tmp_path):
    return lambda **keys: read_table(TableSource(write(tmp_path / "grades.csv", GRADES), None, **keys))


def test_values_merge_and_unknown_rows_are_left_out(read):
    dataset = read(recode={"1": "ill", "2.0": "Ill", "-1": None, "": "0"})
    assert (dataset.classes, dataset.labels.tolist()) == (("0", "ill"), [0, 1, 1, 0, 0])
    assert (dataset.ids.tolist(), dataset.features[:, 0].tolist()) == (list("01345"), [1, 2, 4, 5, 6])
    assert dataset.encoding["columns"][1]["categories"] == ["a", "b"]
    assert "Left out 1 row that data.recode marks as unknown: '-1'." in dataset.notes


def test_classes_are_kept_after_recoding(read):
    dataset = read(recode=KNOWN | {"2": "3"}, classes=("3", "0"))
    assert (dataset.classes, dataset.ids.tolist()) == (("0", "3"), ["0", "3", "5"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, r"Line 6 has nothing.*data\.recode"),
        ({"recode": KNOWN | {"7": "ill"}}, "data.recode: no row has the value '7'"),
        ({"recode": {"1": "a", "1.0": "b"}}, "different classes"),
        ({"recode": {"1": ""}}, "empty class"),
        ({"recode": KNOWN | {"1": "ill"}, "classes": ("0", "1")}, "no row has the class '1' after data.recode"),
        ({"classes": ("0",)}, "keeps only '0'"),
        ({"recode": KNOWN | dict.fromkeys("012")}, "No row is left"),
    ],
)
def test_mistakes_are_named(read, keys, message):
    with pytest.raises(InputError, match=message):
        read(**keys)


def test_images_are_recoded_and_their_listing_can_be_read_again(tmp_path):
    labels = ["normal", "viral", "", "covid", "bacterial"]
    for number in range(5):
        write(tmp_path / f"{number}.png", film(number))
    rows = "".join(f"{number}.png,{label},p{number}\n" for number, label in enumerate(labels))
    file = write(tmp_path / "labels.csv", f"path,label,patient\n{rows}".encode())
    keys = {"recode": {"viral": "ill", "bacterial": "ill", "": None}, "classes": ("normal", "ill"), "group": "patient"}
    for _ in range(2):  # As when a listing is sent to a cluster.
        listing = list_images(ImageSource(file, backbone=TINY, **keys))
        assert (listing.labels.tolist(), listing.groups.tolist()) == (["normal", "ill", "ill"], ["p0", "p1", "p4"])
        assert [path.name for path in listing.paths] == listing.ids.tolist() == ["0.png", "1.png", "4.png"]
        listing.columns.to_csv(file, index=False)

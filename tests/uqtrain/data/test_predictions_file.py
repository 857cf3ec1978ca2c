import pytest
from numpy.testing import assert_allclose

from uqtrain.data.predictions_file import read_predictions
from uqtrain.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "predictions.csv"
        path.write_text(text, encoding="utf-8")
        return read_predictions(path)[:3]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "id,label,p_well,p_sick\n7,sick,0.25,0.75\n8,well,1,0\n",
        "Results\n\nP_well;P_sick;Label\n0,250;0,750; SICK\n1,000;0;well\n",
    ],
)
def test_classes_come_in_column_order(read, text):
    probabilities, labels, classes = read(text)
    assert probabilities.tolist() == [[0.25, 0.75], [1, 0]]
    assert (labels.tolist(), classes) == ([1, 0], ("well", "sick"))


def test_rounding_is_renormalised_and_a_float_label_is_its_integer(read):
    probabilities, labels, _ = read("label,p_0,p_1,p_2\n2.0,0.33,0.33,0.33\n")
    assert_allclose(probabilities, [[1 / 3] * 3])
    assert labels.tolist() == [2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,p_a,p_b\nc,0.5,0.5\n", "Line 2 has 'c'.*classes a, b"),
        ("label,p_a,p_b\n,0.5,0.5\n", "Line 2 has nothing in column 'label'"),
        ("label,p_a,p_b\na,,0.5\n", "Line 2 has nothing in column 'p_a'"),
        ("label,p_a,p_b\na,40,60\n", "Line 2 has '40'.*from 0 to 1"),
        ("label,p_a,p_b\na,0.5,0.4\n", r"line 2 sum to 0\.9,"),
        ("label,p_a,p_b\na,0.4951,0.5001\n", r"line 2 sum to 0\.9952,"),
        ("label,p_a\na,1\n", "two or more classes"),
        ("a,0.5,0.5\nb,0.1,0.9\n", "needs a header"),
    ],
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)

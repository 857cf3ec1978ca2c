import pytest

from sweeps.report.formats import markdown_text
from sweeps.tracking.descriptions import described, for_mlflow


def test_our_text_is_replaced_and_removed_and_an_emptied_description_gets_it_back():
    first = described(None, "Choose A.")
    assert described(first, "Choose A.") == first == described(" ", "Choose A.")
    assert described(first, "Choose B.") == described(None, "Choose B.")
    assert described(first, "") is None


@pytest.mark.parametrize("markdown", ["Choose B.", ""])
def test_a_description_that_a_user_wrote_or_reworded_is_theirs(markdown):
    for theirs in "Our pilot", described(None, "Choose A.").replace("Choose", "Reject"):
        assert described(theirs, markdown) == theirs


@pytest.mark.parametrize("length", [10, 4900, 7000])
def test_a_note_beside_our_text_stays_whole_and_ours_gives_way(length):
    note, ours = "n" * length, "A line of the verdict.\n" * 400
    shared = described(described(f"{described(None, 'Choose A.')}\n{note}", ""), ours)
    assert shared.endswith(f"\n{note}")
    assert len(shared) <= max(5000, length + 40)
    assert shared.startswith("A line of the verdict.\n") == (length < 5000)


def test_users_text_is_escaped_and_commands_are_left_as_they_run():
    command = r"    uqsweep best 'runs/a\b'"
    text = for_mlflow(f"{markdown_text('<b>`x`</b>')} `a\\b`\n\n{command}")
    assert text == f"&#60;b&#62;&#96;x&#96;&#60;/b&#62; `a\\b`\n\n{command}"

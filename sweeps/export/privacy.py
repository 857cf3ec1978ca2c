"""What a model that is handed over says of the patients that it was made from, and what it must leave out."""

import re

from sweeps.store.state import SweepState
from uqtrain.data.categories import listed_values
from uqtrain.data.spelling import match_name
from uqtrain.errors import a_few, counted
from uqtrain.learners.boosting import Boosters
from uqtrain.learners.estimators import FittedEstimators
from uqtrain.learners.forest import Trees
from uqtrain.model import Model

# The parts of a note that list cases, with what takes their place. Notes are stored as text, by every release.
_EXAMPLES = {
    r":\n.*": ".",
    r" \(the first has the id .*\)(?=\. Copies)": "",
    r"(?<=appear more than once), such as .*(?=\. Copies)": "",
    r"^(Ignored \d+ file\(s\) that are not images|Left out \d+ image\(s\) outside [^:]*): .*": r"\1.",
    r"(?<=count towards the class above them): .*(?=\. Move away)": "",
}
_ONE_CELL = re.compile(r"\b(Line|Row) \d+ has ")
_SHORTEST_NUMBER = 5  # An id of fewer digits cannot be told from a count, unless it is quoted.


def notes_without_cases(sweep: SweepState) -> list[str]:
    """Return the sweep's notes on its data without their examples. One that still names a case is only counted."""
    notes = sweep.manifest.notes
    for pattern, replacement in _EXAMPLES.items():
        notes = [re.sub(pattern, replacement, note, flags=re.DOTALL) for note in notes]
    named = _cases_named(sweep, "\n".join(notes)) if notes else []
    kept = [note for note in notes if not any(pattern.search(note) for pattern in [_ONE_CELL, *named])]
    if withheld := len(notes) - len(kept):
        kept.append(f"The sweep's report has {counted(withheld, 'more note')} on single cases.")
    return kept


def _cases_named(sweep: SweepState, text: str) -> list[re.Pattern[str]]:
    """Return a pattern for each id of a row or a patient that may be in the text."""
    ids, columns = sweep.folder.read_rows()
    names = [sweep.spec.data.group, *sweep.manifest.encoding.get("id_columns", ())]
    found = {match_name(columns.columns, str(name)) for name in names if name is not None} - {None}
    values = {str(value) for each in [ids, *(columns[name] for name in found)] for value in each} - {""}
    return [
        re.compile(rf"(?<!\w){re.escape(value)}(?!\w)" if _is_distinctive(value) else re.escape(repr(value)))
        for value in values - set(sweep.classes)
        if value in text
    ]


def _is_distinctive(value: str) -> bool:
    return len(value) >= _SHORTEST_NUMBER or not (value.isdigit() or value.isalpha())


def what_it_reveals(model: Model) -> list[str]:
    """Return the sentences on what the model's folder still holds of the rows that it was made from."""
    heads = [head for part in model.predictor.parts for head in getattr(part.fitted, "heads", ())]
    own = [head for head in heads if isinstance(head, FittedEstimators)]
    sentences = []
    if keepers := sorted({name for head in own for name in head.keepers_of_rows()}):
        sentences.append(
            f"It stores the features of training rows as they are, in {a_few(keepers)}. Guard it as you do the data."
        )
    elif own:
        sentences.append("Your own classifier is stored whole, with whatever it keeps of its training rows.")
    if any(isinstance(head, Trees | Boosters) for head in heads):
        sentences.append("Its trees split between values of training rows, and a leaf may stand for very few patients.")
    sentences += listed_values(model.encoder.columns)
    if model.guard and any(name.endswith("low") for name in model.guard.arrays()):
        rows = "the cases that it was adapted on" if "adapted" in model.origin else "the training rows"
        sentences.append(
            f"Its guard holds the range of each column among {rows}, whose ends come from single patients."
        )
    sentences.append(
        "Its weights, its averages and any principal components come from patients' rows. Someone who has a patient's "
        "data may be able to tell whether it was among them, almost surely with under a hundred patients and many "
        "features."
    )
    return sentences

"""What a model that is handed over says of the patients that it was made from, and what it must leave out."""

from sweeps.report.privacy import without_cases
from sweeps.store.state import SweepState
from uqtrain.data.categories import listed_values
from uqtrain.errors import a_few, counted
from uqtrain.learners.boosting import Boosters
from uqtrain.learners.estimators import FittedEstimators
from uqtrain.learners.forest import Trees
from uqtrain.model import Model


def notes_without_cases(sweep: SweepState) -> list[str]:
    """Return the sweep's notes on its data without their examples. One that still names a case is only counted."""
    kept = without_cases(sweep, sweep.manifest.notes)
    if withheld := len(sweep.manifest.notes) - len(kept):
        kept.append(f"The sweep's report has {counted(withheld, 'more note')} on single cases.")
    return kept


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

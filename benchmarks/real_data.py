"""The real data sets of the quality benchmark, each as a file that `init` can be given."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
from sklearn import datasets

__all__ = ["IMAGES", "TABLES", "readmissions"]

_READMISSIONS_PATIENTS = 7000  # A tenth of them, so that the benchmark ends within the hour.


def readmissions(data: Path) -> pd.DataFrame:
    """Hospital stays, labelled by whether the patient came back within 30 days."""
    stays = pd.read_csv(data / "tables" / "diabetic_data.csv.gz", na_values="?", keep_default_na=False, dtype=str)
    label = stays.pop("readmitted").eq("<30").map({True: "yes", False: "no"})
    return stays.drop(columns=["encounter_id", "diag_1", "diag_2", "diag_3"]).assign(label=label)


def _some_readmissions(data: Path) -> pd.DataFrame:
    stays = readmissions(data)
    patients = stays["patient_nbr"].drop_duplicates().sample(_READMISSIONS_PATIENTS, random_state=0)
    return stays[stays["patient_nbr"].isin(patients)]


def _published(name: str, target: str | int, **options: object) -> Callable[[Path], pd.DataFrame]:
    """Without repeated rows, since a tree that has seen a test row's copy has an unfair lead."""

    def read(data: Path) -> pd.DataFrame:
        table = pd.read_csv(data / "tables" / name, keep_default_na=False, na_values=["", "?"], **options)
        return table.dropna(axis=1, how="all").rename(columns={target: "label"}).drop_duplicates()

    return read


def _heart(data: Path) -> pd.DataFrame:
    table = _published("processed.cleveland.data", 13, header=None)(data)
    return _named(table.assign(label=(table["label"] > 0).map({True: "disease", False: "healthy"})))


def _thyroid(data: Path) -> pd.DataFrame:
    table = _published("allhypo.data", 29, header=None)(data)
    table["label"] = table["label"].str.partition(".")[0]
    return _named(table[table["label"] != "secondary hypothyroid"].drop_duplicates())  # A class of two rows.


def _named(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=lambda name: name if name == "label" else f"x{name}")


def _bundled(load: Callable[..., tuple[pd.DataFrame, pd.Series]]) -> Callable[[Path], pd.DataFrame]:
    def read(_: Path) -> pd.DataFrame:
        features, labels = load(return_X_y=True, as_frame=True)
        return features.assign(label=labels)

    return read


def _images(folder: str, classes: list[str]) -> Callable[[Path], pd.DataFrame]:
    def read(data: Path) -> pd.DataFrame:
        listed = pd.read_csv(data / folder / "labels.csv")
        listed["path"] = [str((data / folder / path).resolve()) for path in listed["path"]]
        return listed.loc[listed["label"].isin(classes), ["path", "label", "patient"]]

    return read


TABLES = {
    "breast cancer": _published("wdbc-kaggle-data.csv", "diagnosis"),
    "heart": _heart,
    "credit": _published("credit.csv", "default"),
    "fetal health": _published("fetal_health.csv", "fetal_health"),
    "thyroid": _thyroid,
    "red wine": _published("winequality-red.csv", "quality", sep=";"),
    "readmission": _some_readmissions,
    "digits": _bundled(datasets.load_digits),
    "wine cultivars": _bundled(datasets.load_wine),
}
IMAGES = {"X-rays": _images("cxr", ["normal", "pneumonia"]), "CT": _images("ct", ["covid", "non_covid"])}

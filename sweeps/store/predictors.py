"""`predictors.json`: what each column of a table does for a model. It takes models to find, so a run stores it."""

from typing import Self

from pydantic import BaseModel, ValidationError

from sweeps.store.folder import SweepFolder
from uqtrain.errors import InputError
from uqtrain.files import write_atomically
from uqtrain.metrics.statistics import Estimate

_FILE = "predictors.json"


class Predictors(BaseModel, ser_json_inf_nan="constants"):
    """Both parts are of the models of the first `seeds` seeds.

    Attributes:
        config_id: The model whose columns were shuffled, in so many validation `rows`.
        importances: By column and metric, the figure with that column shuffled less the figure without.
        coefficients: A logistic model's mean log odds, as `[classes, features + 1]`. They are for each unit of a
            feature, and the last is the intercept.
    """

    config_id: str
    seeds: int
    rows: int
    importances: dict[str, dict[str, Estimate]]
    coefficients: list[list[float]]

    @classmethod
    def read(cls, folder: SweepFolder) -> Self | None:
        try:
            return cls.model_validate_json((folder.path / _FILE).read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise InputError(f"{folder.path / _FILE} is damaged. Delete it, and `run` makes it again.") from None

    def write(self, folder: SweepFolder) -> None:
        write_atomically(folder.path / _FILE, self.model_dump_json().encode())

"""`predictors.json`: what each column of a table does for a model. It takes models to find, so a run stores it."""

from pydantic import BaseModel

from uqtrain.metrics.statistics import Estimate


class Predictors(BaseModel):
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

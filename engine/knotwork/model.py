"""A fitted model, whatever the method."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator
from scipy.special import ndtri, stdtrit

from knotwork.data import Data, Table
from knotwork.errors import SpecError, explain
from knotwork.loess import Loess
from knotwork.prediction import Prediction, PredictOptions, read_rows
from knotwork.records import Notice, Record
from knotwork.results import Input, Metrics, Summary
from knotwork.smoothing_spline import SmoothingSpline
from knotwork.spec import Spec
from knotwork.tree import Tree
from knotwork.variables import Variable


class Model(Record):
    """Immutable plain data: `model_dump()` stores it and `Model.load` brings it back."""

    format: Literal[1] = 1
    spec: Spec
    """With every automatic choice filled in."""
    inputs: tuple[Input, ...]
    response: Variable
    variables: tuple[Variable, ...]
    estimator: Annotated[SmoothingSpline | Loess | Tree, Field(discriminator="kind")]
    metrics: Metrics
    warnings: tuple[Notice, ...] = ()

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        self.estimator.check(self.variables)
        return self

    @classmethod
    def load(cls, stored: Any) -> "Model":
        """From `model_dump()`, in either mode. The content is checked as strictly as any input."""
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            raise SpecError(f"This is not a valid model: {explain(error)}") from None

    def summary(self) -> Summary:
        return self.estimator.summary(self.variables)

    def predict(self, data: Data, options: PredictOptions | None = None, /, **fields: Any) -> Prediction:
        """`fields` are those of PredictOptions, as in `predict(rows, interval="confidence")`."""
        options = options or PredictOptions(**fields)
        rows = read_rows(self.variables, Table.of(data), options.extrapolation)
        fit, variance = self.estimator.estimate(rows.columns, rows.count, options.interval is not None)
        if variance is None:
            return Prediction(rows.spread(fit), rows.extrapolated)
        scale, df = self.estimator.scale, self.estimator.residual_df
        scale = np.nan if scale is None else scale
        tail = (1 + options.level) / 2
        reach = (ndtri(tail) if df is None else stdtrit(df, tail)) * np.sqrt(
            scale * (variance + (options.interval == "prediction"))
        )
        return Prediction(
            rows.spread(fit),
            rows.extrapolated,
            *map(rows.spread, (np.sqrt(scale * variance), fit - reach, fit + reach)),
        )

"""Everything that a prediction may be asked to hold, for the rows that can be predicted."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from scipy.special import expit

from knotwork.expressions.syntax import Node
from knotwork.families.distribution import Distribution
from knotwork.frames.variables import Variable
from knotwork.methods.distributional.estimator import Distributional
from knotwork.methods.estimator import Estimator
from knotwork.models.distributions import described, on_link_scale
from knotwork.models.intervals import NO_STANDARD_ERRORS, bounds, critical_value
from knotwork.models.prediction import NewRows, Prediction, PredictOptions, read_weights
from knotwork.models.unseen import LevelAverage
from knotwork.support.errors import SpecError
from knotwork.support.records import Notice, Vector
from knotwork.tables.table import Table


@dataclass(slots=True)
class Answers:
    estimator: Estimator
    average: LevelAverage | None
    """Stands in for the estimator where some levels are unseen."""
    response: Variable
    weights: Node | None
    table: Table
    rows: NewRows
    options: PredictOptions

    def prediction(self, doubts: tuple[Notice, ...], warnings: tuple[Notice, ...]) -> Prediction:
        """`doubts` are the model's own, which may also be why an interval is undefined."""
        source, rows, options = self.average or self.estimator, self.rows, self.options
        eta, variance = source.estimate(rows.columns, rows.count, options.interval is not None)
        fit = eta if options.scale == "link" else self.estimator.family.link.mean(eta)
        found: dict[str, Any] = {"prediction": fit}
        if quantiles := source.quantiles(rows.columns, rows.count):
            found |= self._fitted_quantiles(quantiles)
        is_of_classes = self.estimator.family.has_classes and options.scale == "response"
        if has_ends := options.interval and not (is_of_classes and self._critical):
            found["se"], found["lower"], found["upper"] = self._interval(eta, variance)
            doubts += self._why_no_interval(variance)
        if options.times:
            *curves, notices = source.survival(rows.columns, rows.count, options.times, self._critical)
            found["survival"], found["survival_lower"], found["survival_upper"] = curves
            warnings += notices
        if options.quantiles or options.z_scores or isinstance(self.estimator.family, Distribution):
            found |= self._distribution()
        if is_of_classes and (critical := self._critical):
            found |= self._chance_bands(found["probabilities"], critical)
        if options.terms:
            found["terms"] = source.contributions(rows.columns, rows.count)
        # An undefined fit has an undefined interval, which needs a reason of its own only if no warning gives one.
        results = (found["lower"], found["upper"]) if has_ends and not doubts else (fit,)
        found = rows.spread_each(found)
        if (likeliest := found.pop("likeliest", None)) is not None and options.scale == "response":
            codes = np.nan_to_num(likeliest, nan=-1).astype(np.intp)
            found["prediction"] = np.array([*self.response.levels, None], object)[codes]
        warnings, reasons = (
            doubts + warnings + rows.warnings(results),
            rows.reasons(results) if options.reason else None,
        )
        return Prediction(**found, extrapolated=rows.extrapolated, warnings=warnings, reason=reasons)

    @property
    def _critical(self) -> float | None:
        """For confidence bands that rest on a normal approximation."""
        return critical_value(self.options.level, None) if self.options.interval == "confidence" else None

    def _interval(self, eta: Vector, variance: Vector | None) -> tuple[Vector, Vector, Vector]:
        weights = read_weights(self.weights, self.table, self.rows) if self.options.interval == "prediction" else None
        columns = self.average.at_known_levels(self.rows.columns) if self.average else self.rows.columns
        return bounds(self.estimator, eta, variance, weights, self.options, columns)

    def _why_no_interval(self, variance: Vector | None) -> tuple[Notice, ...]:
        own = self.estimator.why_no_confidence_interval if self.options.interval == "confidence" else None
        if (withheld := self.estimator.why_variance_is_nan) and variance is not None and np.isnan(variance).any():
            own = withheld
        return (NO_STANDARD_ERRORS,) * (variance is None or self.estimator.scale is None) + ((own,) if own else ())

    def _fitted_quantiles(self, quantiles: dict[str, Vector]) -> dict[str, Any]:
        if self.options.quantiles:
            raise SpecError("The model was fitted with quantiles, and always gives those. Leave quantiles out.")
        source, critical = self.average or self.estimator, self._critical
        if not (critical and (errors := source.quantile_errors(self.rows.columns, self.rows.count))):
            return {"quantiles": quantiles}
        lower, upper = ({p: quantiles[p] + side * se for p, se in errors.items()} for side in (-critical, critical))
        return {"quantiles": quantiles, "quantiles_se": errors, "quantiles_lower": lower, "quantiles_upper": upper}

    def _chance_bands(self, named: dict[str, Vector], critical: float) -> dict[str, Any]:
        """They are made on each chance's logit, and so stay between 0 and 1."""
        if self.average:
            raise SpecError("Chances that are averaged over levels have no bands. Set unseen to 'null'.")
        errors = cast(Distributional, self.estimator).chance_errors(self.rows.columns, self.rows.count)
        chances = np.array(list(named.values()))
        others = (1 - np.eye(len(chances))) @ chances  # 1 - chance would lose its digits
        logits, reach = np.log(chances / others), critical * errors / others
        lower, upper = (np.where(chances * others > 0, expit(logits + side), chances) for side in (-reach, reach))
        bands = {"se": chances * errors, "lower": lower, "upper": upper}
        return {f"probabilities_{end}": dict(zip(named, each, strict=True)) for end, each in bands.items()}

    def _distribution(self) -> dict[str, Any]:
        rows, options = self.rows, self.options
        etas = (self.average or self.estimator).linear_predictors(rows.columns, rows.count)
        y = rows.within(self.response.read(self.table)) if options.z_scores else None
        weights = read_weights(self.weights, self.table, rows)
        whole = described(self.estimator, self.response, etas, weights, options.quantiles, y)
        whole = whole._replace(parameters=on_link_scale(self.estimator, etas)) if options.scale == "link" else whole
        return {name: values for name, values in whole._asdict().items() if values is not None}

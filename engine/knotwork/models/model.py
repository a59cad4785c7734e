"""A fitted model, whatever the method."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from textwrap import shorten
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from knotwork.expressions.evaluation import subject_of
from knotwork.frames.history import TimeStep, with_history
from knotwork.frames.needs import Needs
from knotwork.frames.variables import Variable, step_in
from knotwork.methods.additive.estimator import Additive
from knotwork.methods.cox.estimator import Cox
from knotwork.methods.distributional.estimator import Distributional
from knotwork.methods.estimator import Estimator
from knotwork.methods.loess.estimator import Loess
from knotwork.methods.results import Choice, Input, LeftOut, Metrics, Summary
from knotwork.methods.smoothing_spline.curve import SmoothingSpline
from knotwork.methods.tree.nodes import Tree
from knotwork.models.answers import Answers
from knotwork.models.coefficients import with_intervals
from knotwork.models.coverage import Coverage
from knotwork.models.kept import kept_columns
from knotwork.models.migrations import upgraded
from knotwork.models.prediction import Prediction, PredictOptions, read_rows
from knotwork.models.provenance import Provenance
from knotwork.models.unseen import LevelAverage
from knotwork.specs.base import needs_of
from knotwork.specs.methods import Spec
from knotwork.support.display import Shown
from knotwork.support.errors import SpecError
from knotwork.support.parallel import one_blas_thread
from knotwork.support.records import Notice, Record, require
from knotwork.support.supervision import reserve
from knotwork.tables.remembered import remember
from knotwork.tables.table import Data, Table

_PLAIN = PredictOptions()


class Model(Shown, Record):
    """Immutable plain data. `save` and `knotwork.load` keep it in a file; `model_dump` and `Model.load` in a dict."""

    format: Literal[2] = 2
    spec: Spec
    """With every automatic choice filled in."""
    inputs: tuple[Input, ...]
    response: Variable
    variables: tuple[Variable, ...]
    estimator: Annotated[Additive | Cox | Distributional | SmoothingSpline | Loess | Tree, Field(discriminator="kind")]
    metrics: Metrics
    warnings: tuple[Notice, ...] = ()
    selection: tuple[Choice, ...] = ()
    """What cross-validation chose: a size, a strength, or one and then the other."""
    importance: dict[str, float] = Field(default_factory=dict)
    """Of an automatic model: each term's share of its effects, largest first."""
    left_out: tuple[LeftOut, ...] = ()
    coverage: tuple[Coverage, ...] = ()
    """Of each surface. Models of early releases have none."""
    provenance: Provenance = Provenance()
    level_shares: tuple[tuple[Annotated[float, Field(ge=0, le=1)], ...], ...] = ()
    """Of the training rows' weight, for each variable's levels. Models of early releases have none."""

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        require(self.spec.method != "auto", "its spec must be the gam that the search ended in")
        self.estimator.check(self.variables)
        require(self.spec.probabilities == getattr(self.estimator, "probabilities", ()), "the spec has other quantiles")
        require(all(max(each.variables) < len(self.variables) for each in self.coverage), "a surface lacks a variable")
        sizes = [len(variable.levels) * (variable.role != "random") for variable in self.variables]
        require(list(map(len, self.level_shares)) in ([], sizes), "needs a share for each level")
        return self

    @classmethod
    def load(cls, stored: Any) -> "Model":
        """From `model_dump()`, in either mode and of any release. The content is checked as strictly as any input."""
        try:
            return cls.from_user(upgraded(stored))
        except SpecError as error:
            raise SpecError(f"This is not a valid model: {error}") from None

    def save(self, path: str | PathLike[str]) -> None:
        """As JSON, for `knotwork.load`, the command line or the service's `POST /models`."""
        Path(path).write_text(self.model_dump_json(), "utf-8")

    def __eq__(self, other: object) -> bool:
        """By what would be saved. Field by field, the arrays would have no single truth value."""
        return isinstance(other, Model) and self.model_dump_json() == other.model_dump_json()

    def __repr__(self) -> str:
        spec, columns = self.spec, f"{self.response.name} ~ {' + '.join(each.name for each in self.inputs)}"
        formula = shorten(getattr(spec, "formula", columns), 80, placeholder=" ...")
        return f"<Model {formula!r}: {spec.method}, {spec.distribution.name}, {self.metrics.n:,} rows>"

    @one_blas_thread()
    def summary(self, level: float = 0.95) -> Summary:
        """`level` is that of the coefficients' intervals."""
        summary = self.estimator.summary(self.variables)
        own = {"event": getattr(self.spec, "event", None), "importance": self.importance, "left_out": self.left_out}
        own["coefficients"] = with_intervals(summary.coefficients, self.estimator, level)
        return summary.model_copy(update={k: v for k, v in own.items() if v})

    @one_blas_thread()
    def without_rows(self) -> "Model":
        """An exact LOESS and a smoothing spline hold training rows. This is the model with a curve in their place."""
        return remember(self.model_copy(update={"estimator": self.estimator.without_rows()}), None)

    def of_parameter(self, name: str | None) -> "Model":
        """The same model with one of its distribution's parameters, such as `sigma`, in place of the mean."""
        return self if name is None else self.model_copy(update={"estimator": self.estimator.of_parameter(name)})

    def labelled(self, **fields: Any) -> "Model":
        """A copy with another `file` or other `tags` in its provenance."""
        return self.model_copy(update={"provenance": Provenance.from_user(dict(self.provenance) | fields)})

    @cached_property
    def needs(self) -> Needs:
        return needs_of(self.spec)

    @cached_property
    def step(self) -> TimeStep | None:
        """Of its lags. A model that has any must see a whole series at once."""
        return step_in(self.variables)

    @cached_property
    def outcome(self) -> str:
        """For people: the response, with its event if it is one of two labels."""
        if self.spec.is_survival:
            return f"relative hazard of {self.response.name}"
        levels = self.response.levels
        return self.response.name + (f" = {levels[-1]}" if levels and not self.needs.has_classes else "")

    @cached_property
    def doubts(self) -> tuple[Notice, ...]:
        """The warnings that belong with everything said about the model."""
        return tuple(
            warning for warning in self.warnings if warning.code in ("not_converged", "separation", "boundary")
        )

    @np.errstate(all="ignore")  # far outside the data a curve may overflow, and is then reported as null
    def predict(
        self, data: Data, options: PredictOptions | None = None, /, *, keep: str | Sequence[str] = (), **fields: Any
    ) -> Prediction:
        """`fields` are those of PredictOptions, as in `predict(rows, interval="confidence")`.

        `keep` names columns, such as ids, to copy beside the predictions.
        """
        if options is not None and not isinstance(options, PredictOptions):
            raise SpecError('Give options by name, as in predict(rows, interval="confidence").')
        options, table = options or (PredictOptions.from_user(fields) if fields else _PLAIN), Table.of(data)
        table = with_history(self.needs, table, self.step) if self.step else table
        estimator = self.estimator.of_parameter(options.parameter) if options.parameter else self.estimator
        reserve("predictions", 8 * len(table) * (len(self.variables) * (1 + options.terms) + options.width))
        rows = read_rows(self.variables, table, options, self.coverage)
        average, warnings = self._average_over(estimator, rows.averaged) if rows.averaged else (None, ())
        answers = Answers(estimator, average, self.response, self.needs.weights, table, rows, options)
        prediction = answers.prediction(self.doubts, warnings)
        return (prediction.beside(kept_columns(data, keep)) if keep else prediction).indexed_like(data, "predictions")

    def _average_over(self, estimator: Estimator, indices: Sequence[int]) -> tuple[LevelAverage, tuple[Notice, ...]]:
        if not self.level_shares:
            raise SpecError("This model did not record its levels' shares. Fit it again, or set unseen to 'null'.")
        subjects = (subject_of(self.variables[index].node) for index in indices)
        messages = (f"{each} holds levels that the model never saw, which got the average effect." for each in subjects)
        warnings = tuple(Notice(code="unseen_level", message=message) for message in messages)
        return LevelAverage(estimator, {index: self.level_shares[index] for index in indices}), warnings

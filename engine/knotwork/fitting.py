"""From a spec and rows to a model."""

from collections.abc import Mapping
from typing import Any

from knotwork.data import Data, Table
from knotwork.errors import DataError, LimitError
from knotwork.estimator import Fitted
from knotwork.formula.expressions import describe
from knotwork.formula.syntax import Node
from knotwork.formula.terms import Formula, Use, formula_of
from knotwork.frame import Frame, learn, prepare
from knotwork.loess import fit_loess
from knotwork.model import Model
from knotwork.parallel import one_blas_thread
from knotwork.results import Input
from knotwork.run import Limits, Progress, Run
from knotwork.smoothing_spline import fit_smoothing_spline
from knotwork.spec import GamSpec, LoessSpec, SmoothingSplineSpec, Spec, TreeSpec, read_spec
from knotwork.tree import fit_tree


def fit(
    spec: Spec | Mapping[str, Any],
    data: Data,
    *,
    progress: Progress | None = None,
    limits: Limits | None = None,
) -> Model:
    """Fit `spec` to `data`."""
    with one_blas_thread():
        return fit_as_given(read_spec(spec), Table.of(data), Run(progress, limits or Limits()))


def fit_as_given(spec: Spec, table: Table, run: Run) -> Model:
    """Fit a spec that leaves nothing to cross-validation."""
    if isinstance(spec, GamSpec) and len(spec.formula) > run.limits.formula_length:
        raise LimitError(f"The formula is longer than the limit of {run.limits.formula_length} characters.")
    formula = formula_of(spec)
    frame = training_frame(spec, table)
    _refuse_constants(frame)
    run.report(0)
    fitted = _fit_method(spec, formula, frame, run)
    return Model(
        spec=fitted.spec,
        inputs=_inputs(formula, frame),
        response=frame.response,
        variables=frame.variables,
        estimator=fitted.estimator,
        metrics=fitted.metrics,
        warnings=frame.warnings + fitted.warnings,
    )


def training_frame(spec: Spec, table: Table) -> Frame:
    """The rows that a fit of `spec` uses."""
    return prepare(formula_of(spec), spec.weights, table, getattr(spec, "family", None) == "binomial")


def _fit_method(spec: Spec, formula: Formula, frame: Frame, run: Run) -> Fitted[Any]:
    match spec:
        case SmoothingSplineSpec():
            return fit_smoothing_spline(spec, frame, run)
        case LoessSpec():
            return fit_loess(spec, frame, run)
        case TreeSpec():
            return fit_tree(spec, frame, run)
    raise NotImplementedError


def _refuse_constants(frame: Frame) -> None:
    predictors = [variable for variable in frame.variables if variable.role != "offset"]
    if len(frame) < 2:
        raise DataError("Only one row can be used, and a fit needs at least two.")
    if predictors and all(variable.low == variable.high for variable in predictors):
        raise DataError(
            f"{describe(predictors[0].node)} has the same value in every row, so it cannot predict."
        )


def _inputs(formula: Formula, frame: Frame) -> tuple[Input, ...]:
    plain = {
        use.node.word: v
        for use, v in zip(formula.uses, frame.variables, strict=True)
        if use.node.kind == "name"
    }
    wrapped = {
        use.node.args[0].word: v
        for use, v in zip(formula.uses, frame.variables, strict=True)
        if use.node.word == "factor" and use.node.args
    }
    inputs = []
    for name in formula.predictors:
        kind = frame.table[name].kind
        role = "random" if kind == "category" else "any"
        variable = (
            plain.get(name) or wrapped.get(name) or learn(Use(Node("name", name), role), frame.table)[0]
        )
        extent = None if variable.levels else (variable.show(variable.low), variable.show(variable.high))
        kind = kind if variable.levels else variable.kind
        inputs.append(Input(name=name, type=kind, range=extent, levels=variable.levels or None))
    return tuple(inputs)

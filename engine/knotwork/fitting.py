"""From a spec and rows to a model."""

from typing import Any

from knotwork.additive import fit_additive
from knotwork.data import Table
from knotwork.errors import DataError, SpecError
from knotwork.estimator import Fitted
from knotwork.formula.expressions import describe
from knotwork.formula.syntax import Node
from knotwork.formula.terms import Formula, Use, formula_of, used_columns
from knotwork.frame import Frame, learn, prepare
from knotwork.loess import fit_loess
from knotwork.model import Model
from knotwork.results import Input
from knotwork.run import Run
from knotwork.smoothing_spline import fit_smoothing_spline
from knotwork.spec import AdditiveSpec, GamSpec, LoessSpec, SmoothingSplineSpec, Spec, TreeSpec
from knotwork.streaming import Source, Stream
from knotwork.streaming.rows import StreamedRows, with_recurrences
from knotwork.streaming.sample import Description, describe_stream
from knotwork.tree import fit_tree


def fit_as_given(spec: Spec, source: Source, run: Run) -> Model:
    """Fit a spec that leaves nothing to cross-validation."""
    if isinstance(spec, GamSpec):
        run.limits.check_formula(spec.formula)
    formula = formula_of(spec)
    frame, rows = _training_rows(spec, suited(spec, source, run), run)
    _refuse_constants(frame)
    _refuse_extreme_sizes(frame)
    run.report(0)
    fitted = _fit_method(spec, formula, frame, rows, run)
    return Model(
        spec=fitted.spec,
        inputs=_inputs(formula, frame),
        response=frame.response,
        variables=frame.variables,
        estimator=fitted.estimator,
        metrics=fitted.metrics,
        warnings=frame.warnings + fitted.warnings,
    )


def suited(spec: Spec, source: Source, run: Run) -> Source:
    """The rows as the method can take them: only a sum of terms streams."""
    if isinstance(source, Table) or isinstance(spec, AdditiveSpec):
        return source
    if isinstance(spec, SmoothingSplineSpec):
        y, x = (Node("name", name).text for name in (spec.y, spec.x))
        raise SpecError(
            "smoothing_spline has a knot at every distinct x, so it cannot take rows in parts. "
            f'Use the method gam with the formula "{y} ~ s({x})".'
        )
    return source.collect(used_columns(spec), f"The method {spec.method}", run)


def training_frame(spec: Spec, table: Table) -> Frame:
    """The rows that a fit of `spec` uses."""
    return prepare(formula_of(spec), spec.weights, table, _takes_labels(spec))


def description_of(spec: Spec, stream: Stream, run: Run) -> Description:
    """A sample of the rows that a fit of `spec` uses."""
    return describe_stream(formula_of(spec), spec.weights, stream, _takes_labels(spec), run.part(0, 4))


def _takes_labels(spec: Spec) -> bool:
    return getattr(spec, "family", None) == "binomial"


def _training_rows(spec: Spec, source: Source, run: Run) -> tuple[Frame, StreamedRows | None]:
    if isinstance(source, Table):
        return training_frame(spec, source), None
    description = description_of(spec, source, run)
    rows = StreamedRows(description, spec.weights, run)
    return with_recurrences(formula_of(spec), description.frame, rows), rows


def _fit_method(spec: Spec, formula: Formula, frame: Frame, rows: StreamedRows | None, run: Run) -> Fitted[Any]:
    match spec:
        case SmoothingSplineSpec():
            return fit_smoothing_spline(spec, frame, run)
        case LoessSpec():
            return fit_loess(spec, frame, run)
        case TreeSpec():
            return fit_tree(spec, frame, run)
    return fit_additive(spec, formula, frame, run, rows)


def _refuse_constants(frame: Frame) -> None:
    predictors = [variable for variable in frame.variables if variable.role != "offset"]
    if len(frame) < 2:
        raise DataError("Only one row can be used, and a fit needs at least two.")
    if predictors and all(variable.low == variable.high for variable in predictors):
        raise DataError(f"{describe(predictors[0].node)} has the same value in every row, so it cannot predict.")


def _refuse_extreme_sizes(frame: Frame) -> None:
    response, weight = frame.response, len(frame) if frame.weights is None else float(frame.weights.sum())
    size, spread = max(-response.low, response.high), response.high - response.low
    if weight * size * size > 1e290 or (spread and min(weight, 1) * spread * spread < 1e-280):
        raise DataError(f"{describe(response.node)} is too large or too small to square. Rescale it or the weights.")


def _inputs(formula: Formula, frame: Frame) -> tuple[Input, ...]:
    known = {variable.expression: variable for variable in frame.variables}
    inputs = []
    for name in formula.predictors:
        node, kind = Node("name", name), frame.table[name].kind
        variable = known.get(node.text) or known.get(f"factor({node.text})")
        if variable is None:  # it appears only inside expressions
            variable, _ = learn(Use(node, "random" if kind == "category" else "number"), frame.table)
        if variable.levels:
            inputs.append(Input(name=name, type=kind, levels=variable.levels))
        else:
            extent = variable.show(variable.low), variable.show(variable.high)
            inputs.append(Input(name=name, type=variable.kind, range=extent))
    return tuple(inputs)

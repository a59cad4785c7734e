"""From a spec and rows to a model."""

from typing import Any

import numpy as np

from knotwork.expressions.evaluation import subject_of, unordered
from knotwork.expressions.syntax import Node
from knotwork.families.distribution import Distribution
from knotwork.families.family import Family
from knotwork.frames.description import Description, describe_stream
from knotwork.frames.frame import Frame
from knotwork.frames.learning import event_of, learn_observed, refuse_identifiers
from knotwork.frames.needs import Needs, Use
from knotwork.methods.additive.fitting import fit_additive
from knotwork.methods.cox.fitting import fit_cox
from knotwork.methods.distributional.fitting import fit_distributional
from knotwork.methods.estimator import Fitted
from knotwork.methods.loess.fitting import fit_loess
from knotwork.methods.results import Input
from knotwork.methods.smoothing_spline.fitting import fit_smoothing_spline
from knotwork.methods.tree.growing import fit_tree
from knotwork.models.autocorrelation import autocorrelation
from knotwork.models.coverage import coverage_of
from knotwork.models.gaps import with_gap_terms
from knotwork.models.model import Model
from knotwork.models.provenance import Provenance
from knotwork.specs.base import AdditiveSpec, needs_of
from knotwork.specs.methods import GamSpec, LoessSpec, SmoothingSplineSpec, Spec, TreeSpec
from knotwork.support.errors import DataError, SpecError
from knotwork.support.run import Run
from knotwork.tables.stream import Stream


def fit_as_given(spec: Spec, stream: Stream, run: Run) -> Model:
    """Fit a spec that leaves nothing to cross-validation."""
    spec.check_limits(run.limits)
    spec = with_gap_terms(spec, stream, run)
    description = checked_description(spec, suited(spec, stream, run), run)
    frame = description.frame
    _refuse_constants(frame)
    run.report(0)
    fitted = _fit_method(spec, description, run)
    event = {"event": event_of(frame.response, frame.y)} if spec.distribution.is_chance else None
    return Model.model_construct(  # its parts have just been validated, and defaults would be slow to copy
        importance={},
        provenance=Provenance(fingerprint=(census := description.census).fingerprint, tags={}),
        level_shares=census.shares(frame.variables),
        spec=fitted.spec.model_copy(update=event) if event else fitted.spec,
        inputs=_inputs(description.needs, frame),
        response=frame.response,
        variables=frame.variables,
        estimator=fitted.estimator,
        metrics=fitted.metrics,
        coverage=tuple(coverage_of(spec, frame)),
        warnings=frame.warnings + fitted.warnings + autocorrelation(fitted, frame),
    )


def suited(spec: Spec, stream: Stream, run: Run) -> Stream:
    """The rows as the method can take them."""
    if stream.table is not None or (spec.streams and not spec.has_correlated_errors):
        return stream
    if isinstance(spec, SmoothingSplineSpec):
        y, x = (Node("name", name).text for name in (spec.y, spec.x))
        raise SpecError(
            "smoothing_spline has a knot at every distinct x, so it cannot take rows in parts. "
            f'Use the method gam with the formula "{y} ~ s({x})".'
        )
    purpose = "A fit with correlated errors" if spec.streams else f"The method {spec.method}"
    return stream.collected(needs_of(spec).columns, purpose, run)


def checked_description(spec: Spec, stream: Stream, run: Run) -> Description:
    """Of the rows that a fit of `spec` uses, or an error if no sample of them could be fitted."""
    description = describe_stream(needs_of(spec), stream, run.part(0, 4))
    refuse_identifiers(description.frame.variables, description.count)
    _check_response(spec.distribution, description.frame)
    _refuse_extreme_sizes(description.frame)
    return description


def _fit_method(spec: Spec, description: Description, run: Run) -> Fitted[Any]:
    match spec:
        case SmoothingSplineSpec():
            return fit_smoothing_spline(spec, description.frame, run)
        case LoessSpec():
            return fit_loess(spec, description.frame, run)
        case TreeSpec():
            return fit_tree(spec, description.frame, run)
    assert isinstance(spec, AdditiveSpec)
    if isinstance(spec, GamSpec) and spec.is_survival:
        return fit_cox(spec, description, run)
    fit = fit_distributional if isinstance(spec.distribution, Distribution) else fit_additive
    return fit(spec, description, run)


def _check_response(family: Family, frame: Frame) -> None:
    response = frame.response
    if len(response.levels) > 2 and not family.has_classes:
        shown = ", ".join(map(repr, response.levels[:5]))
        raise DataError(
            f"{subject_of(response.node)} must hold two labels for family {family.name!r}, but has {shown}."
        )
    if family.unsupported(np.array([response.low, response.high])).any():
        row = int(np.argmax(family.unsupported(frame.y)))
        raise DataError(
            f"{subject_of(response.node)} must be {family.support} for family {family.name!r}, "
            f"but row {frame.table.row_number(row)} has {frame.y[row]:g}."
        )


def _refuse_constants(frame: Frame) -> None:
    predictors = [variable for variable in frame.variables if variable.role != "offset"]
    if len(frame) < 2:
        raise DataError("Only one row can be used, and a fit needs at least two.")
    if predictors and all(variable.low == variable.high for variable in predictors):
        raise DataError(f"{subject_of(predictors[0].node)} has the same value in every row, so it cannot predict.")


def _refuse_extreme_sizes(frame: Frame) -> None:
    response, weight = frame.response, len(frame) if frame.weights is None else float(frame.weights.sum())
    if not 1e-60 < weight / len(frame) < 1e60:
        raise DataError(f"The weights average {weight / len(frame):.2g}. Rescale them to lie within 1e-60 to 1e60.")
    size, spread = max(-response.low, response.high), response.high - response.low
    if weight * size * size > 1e290 or (spread and min(weight, 1) * spread * spread < 1e-280):
        raise DataError(f"{subject_of(response.node)} is too large or too small to square. Rescale it or the weights.")


def _inputs(needs: Needs, frame: Frame) -> tuple[Input, ...]:
    known = {unordered(v.node): v for v in frame.variables} | {v.node: v for v in frame.variables}
    inputs = []
    for name in needs.predictors:
        node, column = Node("name", name), frame.table[name]
        # A column may appear only inside expressions.
        variable = known.get(node) or learn_observed(Use(node, "random" if column.levels else "number"), frame.table)[0]
        kind = "category" if column.text and column.kind == "number" else column.kind
        if variable.levels:
            inputs.append(Input(name=name, type=kind, levels=variable.levels))
        else:
            extent = variable.show(variable.low), variable.show(variable.high)
            inputs.append(Input(name=name, type=variable.kind, range=extent))
    return tuple(inputs)

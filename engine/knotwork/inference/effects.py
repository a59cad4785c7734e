"""What a model says about each column: curves, levels and surfaces, and their slopes, differences and ratios."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self, TypeVar

import numpy as np
import scipy
from pydantic import Field, ValidationError, model_validator

from knotwork.additive import Additive
from knotwork.additive.design.bands import PADDING, Design
from knotwork.additive.design.margins import Polynomials, Spline
from knotwork.additive.design.terms import Term
from knotwork.data import Data, parse_number
from knotwork.errors import DataError, SpecError, did_you_mean, explain
from knotwork.families.family import Binomial, Gaussian
from knotwork.frame import Frame
from knotwork.inference import grids
from knotwork.inference.contrasts import Linear, Sparse
from knotwork.inference.grids import Setting
from knotwork.inference.residuals import rows_of, sampled
from knotwork.inference.results import Effect, EffectAxis, Effects, Quantity
from knotwork.intervals import NO_STANDARD_ERRORS, critical_value
from knotwork.loess import Loess
from knotwork.model import Model
from knotwork.parallel import one_blas_thread
from knotwork.records import Record, Vector, read_only, require
from knotwork.smoothing_spline import SmoothingSpline
from knotwork.tree import Tree
from knotwork.variables import LARGEST, Variable

_Value = TypeVar("_Value")
_Parts = list[tuple[Vector, Setting]]
"""A contrast: the sum of the fit at some cells, each with its weights."""
_NEARBY_ROWS = 20_000  # enough to show where the data lie
_MOST_POINTS = 1_000


class EffectChoices(Record):
    term: str | None = None
    """Only this term, or only the terms of this column."""
    slope: str | None = None
    """Give the whole fit's slope in this column instead."""
    ratio: bool = False
    """With `against`: a ratio of odds (binomial) or of means (log link), rather than a difference."""
    points: Annotated[int, Field(ge=2, le=_MOST_POINTS)] | None = None
    """Evenly spaced values per numeric axis. By default there are enough to draw every detail."""
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95
    seed: Annotated[int, Field(ge=0)] = 0
    """For the simulation behind simultaneous bands."""


class EffectOptions(EffectChoices):
    at: dict[str, Annotated[tuple[float | str, ...], Field(min_length=1, max_length=_MOST_POINTS)]] = {}
    """The values to use on an axis."""
    against: dict[str, float | str] = {}
    """Give the whole fit's difference from these reference values instead."""

    @model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        require(self.against or not self.ratio, "ratio needs against, the reference to divide by")
        require(
            self.term is None or not (self.against or self.slope), "slope and against take in every term; drop term"
        )
        return self


@dataclass(frozen=True)
class _View:
    """One effect to work out."""

    label: str
    axes: list[Variable]
    terms: Sequence[int] = ()
    """Of an additive model."""
    multiplier: int | None = None
    """A numeric `by`, which is held at 1."""


def needs_rows(model: Model) -> bool:
    """Whether its effects are averages over the training rows."""
    return isinstance(model.estimator, Loess | Tree) and len(model.variables) > 1


def effects(model: Model, data: Data = None, options: EffectOptions | Mapping[str, Any] | None = None) -> Effects:
    """`data` are the training rows. Only LOESS and trees in several columns need them."""
    try:
        options = EffectOptions.model_validate(options or {})
    except ValidationError as error:
        raise SpecError(explain(error)) from None
    if data is None and needs_rows(model):
        raise DataError("Partial dependence is an average over the training rows. Pass them as data.")
    estimator = model.estimator
    if options.ratio and isinstance(estimator.family, Gaussian):
        raise SpecError("ratio needs a family with a log or logit link. Leave it out to get the difference.")
    if options.slope is not None and isinstance(estimator, Tree):
        raise SpecError("A tree is level between its splits, so it has no slope. Ask for a difference with against.")
    columns = grids.input_columns(model)
    views = list(_term_views(model, columns, options))
    names = columns | {axis.name: axis for view in views for axis in view.axes}
    at = dict(_values(names, name, values) for name, values in options.at.items())
    against = dict(_values(columns, name, [value]) for name, value in options.against.items())
    slope = None if options.slope is None else _find(columns, options.slope, "column")
    if slope and slope.levels:
        raise SpecError(f"{slope.name!r} is a category, so it has no slope. Compare its levels with against.")
    if against or slope:
        views = [_whole_view(model, columns, [slope] if slope else list(against), [*against, *at])]
    elif options.term is not None:
        by_name = {name: [view for view in views if axis in view.axes] for name, axis in names.items()}
        views = _find(by_name | {view.label: [view] for view in views}, options.term, "term or column")
    wants_rows = data is not None and (needs_rows(model) or any(len(view.axes) > 1 for view in views))
    frame = rows_of(model, data) if wants_rows else None
    with one_blas_thread(), np.errstate(all="ignore"):
        found = tuple(_effect(model, view, at, against, slope, frame, options) for view in views)
    no_errors = estimator.scale is None or (isinstance(estimator, Additive) and estimator.covariance is None)
    return Effects(
        link={Gaussian: "identity", Binomial: "logit"}.get(type(estimator.family), "log"),
        level=options.level,
        effects=found,
        warnings=model.doubts + (NO_STANDARD_ERRORS,) * no_errors,
    )


def _find(choices: Mapping[str, _Value], name: str, what: str) -> _Value:
    if name not in choices:
        raise SpecError(f"The model has no {what} {name!r}. {did_you_mean(name, choices)}")
    return choices[name]


def _values(axes: Mapping[str, Variable], name: str, shown: Sequence[float | str]) -> tuple[Variable, Vector]:
    axis = _find(axes, name, "column")

    def typed(value: float | str) -> float | str:  # a query holds only text
        if not isinstance(value, str) or value in axis.levels:
            return value
        number = parse_number(value)
        return (value.upper() if axis.kind == "boolean" else value) if number is None else number

    return axis, np.clip([axis.value_of(typed(value)) for value in shown], -LARGEST, LARGEST)


def _term_views(model: Model, columns: Mapping[str, Variable], options: EffectOptions) -> Iterator[_View]:
    estimator, axes = model.estimator, [grids.axis_of(variable, columns) for variable in model.variables]
    if not isinstance(estimator, Additive):
        yield from (_View(axis.name, [axis]) for axis in axes)
        if isinstance(estimator, Loess) and len(axes) == 2:
            yield _View(":".join(axis.name for axis in axes), axes)
        return
    smooth_starts = {block.start for block in estimator.smooths}
    for index, term in enumerate(estimator.terms[1:], 1):
        shown, by = list(term.variables), None
        is_smooth = estimator.layout.places[index].start in smooth_starts
        if is_smooth and isinstance(term.margins[0], Polynomials) and axes[shown[0]].name not in options.at:
            by = shown.pop(0)
        yield _View(term.label, _categories_first([axes[i] for i in shown]), [index], by)


def _whole_view(model: Model, columns: Mapping[str, Variable], moved: list[Variable], named: list[Variable]) -> _View:
    """Terms without the columns that move cancel out. The other columns of the terms that remain become axes."""
    label, names = ":".join(axis.name for axis in moved), {axis.name for axis in moved}
    if not isinstance(model.estimator, Additive):
        return _View(label, _categories_first([*moved, *named]))
    reads = [[n for i in term.variables for n in model.variables[i].node.columns] for term in model.estimator.terms]
    terms = [index for index, own in enumerate(reads) if names & set(own)]
    if not terms:
        raise SpecError(f"{label!r} is only in an offset, whose effect is fixed. Choose another column.")
    partners = [columns[name] for index in terms for name in reads[index]]
    return _View(label, _categories_first([*moved, *partners, *(a for a in named if a.name in columns)]), terms)


def _categories_first(axes: list[Variable]) -> list[Variable]:
    return sorted(dict.fromkeys(axes), key=lambda axis: not axis.levels)


def _effect(
    model: Model,
    view: _View,
    at: Setting,
    against: Setting,
    slope: Variable | None,
    frame: Frame | None,
    options: EffectOptions,
) -> Effect:
    estimator, marks = model.estimator, _marks(model, view, with_jumps=slope is None)
    grid = grids.lay_out(view.axes, at, options.points, marks)
    cells = grids.cells_of(grid)
    parts = [(np.ones(len(cells[view.axes[0]])), cells)]
    quantity: Quantity = "partial_dependence" if isinstance(estimator, Loess | Tree) else "effect"
    if against:
        reference = cells | {axis: np.full_like(cells[axis], value[0]) for axis, value in against.items()}
        parts, quantity = [*parts, (-parts[0][0], reference)], "ratio" if options.ratio else "difference"
    if slope:
        parts = _differentiated(parts, slope, marks)
        quantity = quantity if options.ratio else "slope"
    stacked = {axis: np.concatenate([setting[axis] for _, setting in parts]) for axis in cells}
    linear, defined = _evaluate(model, view, stacked, frame, 3 if slope else 1)
    defined = defined.reshape(len(parts), -1).all(axis=0)
    linear = linear.contrast([weights * defined for weights, _ in parts])
    estimate, se = np.where(defined, linear.estimate(), np.nan), linear.standard_errors()
    reaches = {"": critical_value(options.level, estimator.residual_df)}
    if se is not None:
        reaches["simultaneous_"] = linear.simultaneous_reach(se, options.level, estimator.residual_df, options.seed)
    elif quantity == "partial_dependence" and len(cells) == len(model.variables) and estimator.scale is not None:
        columns, _ = grids.read(model.variables, cells, range(len(cells)))
        se = np.sqrt(estimator.scale * np.asarray(estimator.estimate(columns, len(estimate), True)[1]))
    numbers = {"estimate": estimate}
    if se is not None:
        for band, reach in reaches.items():
            numbers |= {f"{band}lower": estimate - reach * se, f"{band}upper": estimate + reach * se}
    if options.ratio:
        numbers = {name: np.exp(values) for name, values in numbers.items()}
    if se is not None:
        numbers["se"] = se * numbers["estimate"] if options.ratio else np.where(defined, se, np.nan)
    fixed = [axis for axis in [a for a in grid if not a.levels and a not in at][4:]]
    held = {axis.name: axis.show(grid[axis][0]) for axis in fixed}
    shown = {axis: values for axis, values in cells.items() if axis not in fixed}
    return Effect(
        term=view.label,
        quantity=quantity,
        axes=tuple(_axis(axis, grid[axis]) for axis in shown),
        held=held | ({} if view.multiplier is None else {model.variables[view.multiplier].name: 1.0}),
        far=grids.far_from_data(shown, sampled(frame, _NEARBY_ROWS).table).tolist()
        if frame and shown.keys() - view.axes[:1]
        else None,
        **numbers,
    )


def _axis(axis: Variable, values: Vector) -> EffectAxis:
    kind = "category" if axis.levels else "date" if axis.kind == "date" else "number"
    return EffectAxis(name=axis.name, type=kind, values=[axis.show(value) for value in values.tolist()])


def _marks(model: Model, view: _View, with_jumps: bool) -> Setting:
    """The values that a drawing of each variable must visit: several per piece, and both sides of each jump."""
    estimator, variables, marks = model.estimator, model.variables, {}
    if isinstance(estimator, SmoothingSpline):
        return {variables[0]: _spread(estimator.knots, min(4 * round(model.metrics.edf), 300))}
    if isinstance(estimator, Tree):
        splits = [(estimator.column == index) & (estimator.left > 0) for index in range(len(variables))]
        return {v: _both_sides(v, estimator.threshold[own][:200]) for v, own in zip(variables, splits, strict=True)}
    if not isinstance(estimator, Additive):
        return {}
    for margin in (margin for index in view.terms for margin in estimator.terms[index].margins):
        for variable in (variables[index] for index in margin.variables if not variables[index].levels):
            own = [marks.get(variable, np.linspace(variable.low, variable.high, 100 * (variable.node.kind != "name")))]
            if isinstance(margin, Spline):
                own.append(_spread(margin.breaks, 4 * len(margin.breaks) - 3))
                own += [_both_sides(variable, margin.breaks[1:-1])] * (with_jumps and margin.repeats > margin.degree)
            marks[variable] = np.concatenate(own)
    return marks


def _spread(knots: Vector, count: int) -> Vector:
    return np.interp(np.linspace(0, len(knots) - 1, count), np.arange(len(knots)), knots)


def _both_sides(variable: Variable, jumps: Vector) -> Vector:
    return np.append(jumps, jumps - 1e-6 * (variable.high - variable.low))


def _differentiated(parts: _Parts, axis: Variable, marks: Setting) -> _Parts:
    """Differences of second order, taken forwards because a knot belongs to the piece on its right."""
    x = parts[0][1][axis]
    detail = np.unique(np.append(np.linspace(axis.low, axis.high, 100), grids.passing(axis, marks)))
    gaps = np.interp(x, detail[2:-2], detail[4:] - detail[:-4]) if len(detail) > 4 else 1.0
    step = (x + np.maximum(3e-4 * gaps, 1e-13 * np.abs(x))) - x  # as floats can take it
    shares = enumerate((-1.5, 2, -0.5))
    return [(w * share / step, cells | {axis: cells[axis] + k * step}) for k, share in shares for w, cells in parts]


def _evaluate(model: Model, view: _View, cells: Setting, frame: Frame | None, nudges: int) -> tuple[Linear, Any]:
    """The fit at the cells, and where it is defined."""
    estimator, variables = model.estimator, model.variables
    if isinstance(estimator, Additive):
        used = {index for term in view.terms for index in estimator.terms[term].variables} - {view.multiplier}
        columns, defined = grids.read(variables, cells, [index for index in used if index is not None])
        if view.multiplier is not None:
            columns[view.multiplier] = read_only(np.ones(len(defined)))
        for index in (index for index, variable in enumerate(variables) if variable.levels):
            # A nudge for a slope must not tip I(x > 3) over.
            columns[index] = read_only(np.tile(columns[index][: len(defined) // nudges], nudges))
        return _terms_at(estimator, view.terms, columns), defined
    names = [axis.expression for axis in cells]
    moved = [index for index, variable in enumerate(variables) if variable.expression in names]
    columns, defined = grids.read(variables, cells, moved)
    if isinstance(estimator, SmoothingSpline):
        weights, scale = estimator.weights, estimator.scale
        x, places = np.unique(columns[0], return_inverse=True)
        # A constant is unpenalised, so the mean's covariance with any value is the mean's own variance.
        covariance = None if scale is None else scale * (estimator.covariance(x) - 1 / weights.sum())
        linear = Linear.of(estimator.at(read_only(x))[0] - np.average(estimator.values, weights=weights), covariance)
        return replace(linear, matrix=linear.matrix[places]), defined
    if frame is None or len(moved) == len(variables):
        return Linear.of(estimator.estimate(columns, len(defined), False)[0]), defined
    others = sampled(frame, max((2_000_000 if isinstance(estimator, Tree) else 20_000) // len(defined), 20))
    crossed = [
        read_only(columns[index].repeat(len(others)) if index in moved else np.tile(own, len(defined)))
        for index, own in enumerate(others.columns)
    ]
    fits = estimator.estimate(crossed, len(crossed[0]), False)[0].reshape(len(defined), -1)
    return Linear.of(np.average(fits, axis=1, weights=others.weights_or_ones)), defined


def _terms_at(estimator: Additive, terms: Sequence[int], columns: list[Vector]) -> Linear:
    places = [estimator.layout.places[index] for index in terms]
    own = np.concatenate([np.arange(place.start, place.stop) for place in places])
    matrix = scipy.sparse.hstack([_sparse_columns(estimator.terms[index], columns) for index in terms], format="csr")
    ones = scipy.sparse.csr_array(np.ones((len(columns[0]), 1)))
    covariance = None
    if estimator.covariance is not None and estimator.scale is not None:
        covariance = estimator.scale * estimator.covariance[np.ix_(own, own)]
    centred = matrix - ones @ scipy.sparse.csr_array(estimator.centring[None, own])
    return Linear(centred, estimator.coefficients[own], covariance)


def _sparse_columns(term: Term, columns: list[Vector]) -> Sparse:
    design, count = Design([term.margins]), len(columns[0])
    values, starts, _ = design.bands(columns, count)
    places = np.broadcast_arrays(np.arange(count)[:, None], starts[..., None] + np.arange(values.shape[-1]))
    banded = scipy.sparse.csr_array((values.ravel(), [each.ravel() for each in places]), (count, design.size + PADDING))
    return banded[:, :-PADDING] @ scipy.sparse.kron(scipy.sparse.eye_array(term.copies), term.constraint, "csr")

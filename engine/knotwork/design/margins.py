"""The bases that terms are made of. Each is plain data that can fill in its bands for any rows."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from knotwork.design import kernels, lag_kernels
from knotwork.design.axes import Asinh, along, form_along
from knotwork.design.kernels import Starts, Values
from knotwork.support.closed_form import Apply, ByLevel, Chain, Form, Pieces, Value
from knotwork.support.errors import SpecError
from knotwork.support.parallel import kernel
from knotwork.support.records import (
    Matrix,
    Record,
    StoredIndices,
    StoredMatrix,
    StoredVector,
    Vector,
    read_only,
    require,
)
from knotwork.support.simd import LANES

VariableIndex = Annotated[int, Field(ge=0)]


def _widths(non_zeros: int) -> tuple[int, ...]:
    return tuple(min(LANES, non_zeros - done) for done in range(0, non_zeros, LANES))


class Levels(Record):
    """One indicator per level. An unseen level has none."""

    kind: Literal["levels"] = "levels"
    variable: VariableIndex
    count: Annotated[int, Field(ge=1)]
    skipped: Literal[0, 1] = 0
    """1 if the first level is the reference, and so has no column."""

    @model_validator(mode="after")
    def _has_a_column(self) -> Self:
        require(self.size > 0, "needs a level beside the reference")
        return self

    @property
    def variables(self) -> tuple[int, ...]:
        return (self.variable,)

    @property
    def size(self) -> int:
        return self.count - self.skipped

    @property
    def widths(self) -> tuple[int, ...]:
        return (1,)

    def fill(self, columns: Sequence[Vector], first: int, values: Values, starts: Starts) -> None:
        kernels.level_band(columns[self.variable], self.skipped, first, values, starts)

    def closed_form(self, coefficients: Iterable[Form] | Vector) -> Form:
        """The sum of each column times its coefficient, which may itself be a form."""
        return ByLevel(self.variable, self.skipped, coefficients)


class Recurrence(Record):
    """Polynomials in u = x - centre: p[0] = 1, and norm[d] p[d+1] = (u - shift[d]) p[d] - norm[d-1] p[d-1]."""

    variable: VariableIndex
    centre: float
    shifts_and_norms: StoredMatrix
    degrees: StoredIndices
    """The degree in this variable of each of the basis' columns."""
    is_category: bool = False
    """Whether x is a level's code. The highest degree is then the last code."""

    @model_validator(mode="after")
    def _degrees_are_defined(self) -> Self:
        rows, top = self.shifts_and_norms.shape
        require(rows == 2 and top <= 30 and self.degrees.size, "needs shifts, norms and degrees")
        require(0 <= self.degrees.min() <= self.degrees.max() <= top, "has a degree out of range")
        return self

    @classmethod
    def line(cls, variable: int, centre: float, unit: float) -> Self:
        """(x - centre) / unit"""
        return cls(variable=variable, centre=centre, shifts_and_norms=np.array([[0], [unit]]), degrees=np.ones(1, int))

    def over_roots(self, column: int) -> Iterator[Form]:
        """A column as factors, which stay accurate where powers of x would cancel (Golub and Welsch 1969)."""
        shifts, norms = self.shifts_and_norms[:, : self.degrees[column]]
        roots = np.linalg.eigvalsh(np.diag(shifts) + np.diag(norms[:-1], -1)) if len(norms) else norms
        if self.is_category and len(norms):
            codes = np.arange(self.degrees.max() + 1)[:, None]
            yield ByLevel(self.variable, 0, ((codes - self.centre - roots) / norms).prod(axis=1))
            return
        x = Apply("-", [Value(self.variable), self.centre])
        for root, norm in zip(roots.tolist(), norms.tolist(), strict=True):
            yield Apply("/", [Apply("-", [x, root]) if root else x, norm])

    def powers(self) -> Matrix:
        """Column d holds p[d]'s coefficients of 1, x, x², ..."""
        shifts, norms = self.shifts_and_norms
        powers = np.eye(len(norms) + 1)
        for d, (shift, norm) in enumerate(zip(shifts, norms, strict=True)):
            raised = np.append(0, powers[:-1, d]) - (self.centre + shift) * powers[:, d]
            powers[:, d + 1] = (raised - (norms[d - 1] * powers[:, d - 1] if d else 0)) / norm
        return powers


class Polynomials(Record):
    """Each column is a product of one polynomial in each variable."""

    kind: Literal["polynomials"] = "polynomials"
    factors: Annotated[tuple[Recurrence, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _factors_agree(self) -> Self:
        require(all(len(factor.degrees) == self.size for factor in self.factors), "factors differ in size")
        return self

    @property
    def variables(self) -> tuple[int, ...]:
        return tuple(factor.variable for factor in self.factors)

    @property
    def size(self) -> int:
        return len(self.factors[0].degrees)

    @property
    def widths(self) -> tuple[int, ...]:
        return _widths(self.size)

    def fill(self, columns: Sequence[Vector], first: int, values: Values, starts: Starts) -> None:
        for index, own in enumerate(self.factors):
            x = columns[own.variable]
            kernels.polynomial_bands(x, own.centre, own.shifts_and_norms, own.degrees, not index, first, values, starts)

    def closed_form(self, coefficients: Iterable[Form] | Vector) -> Form:
        columns = ([form for each in self.factors for form in each.over_roots(column)] for column in range(self.size))
        return Chain("+", (Chain("*", [own, *roots]) for own, roots in zip(coefficients, columns, strict=True)))


class Spline(Record):
    """B-splines. Degree 0 gives steps, and repeated knots let neighbouring pieces share less."""

    kind: Literal["spline"] = "spline"
    variable: VariableIndex
    breaks: StoredVector
    """The lower boundary, the inner knots and the upper boundary."""
    degree: Annotated[int, Field(ge=0, le=10)] = 3
    repeats: Annotated[int, Field(ge=1, le=11)] = 1
    ends: Literal["continued", "straight", "flat", "periodic"] = "continued"
    asinh: Asinh | None = None
    """The axis on which it is a spline, and on which its breaks lie."""

    @model_validator(mode="after")
    def _breaks_increase(self) -> Self:
        gaps = self.breaks[1:] - self.breaks[:-1]
        # The last step may hold a single value.
        require(gaps.size and gaps[: -1 if self.degree == 0 else None].min(initial=1) > 0, "breaks must increase")
        require(self.repeats <= self.degree + 1, "knots repeat too often")
        require(self.degree > 0 or self.ends != "straight", "steps have no slope to continue")
        return self

    @property
    def variables(self) -> tuple[int, ...]:
        return (self.variable,)

    @property
    def size(self) -> int:
        return self.degree + 1 + self.repeats * (len(self.breaks) - 2)

    @property
    def widths(self) -> tuple[int, ...]:
        return _widths(self.degree + 1)

    @cached_property
    def tables(self) -> tuple[Matrix, Values]:
        """Where the pieces lie, and the polynomials on each, as `kernels.spline_bands` reads them."""
        return _tabulate(self.breaks, self.degree, self.repeats, self.ends == "straight")

    def fill(self, columns: Sequence[Vector], first: int, values: Values, starts: Starts) -> None:
        kernels.spline_bands(self.wrap(columns[self.variable]), *self.tables, first, values, starts)

    def closed_form(self, coefficients: Iterable[Form] | Vector) -> Form:
        if not isinstance(coefficients, np.ndarray):
            pairs = zip(coefficients, np.eye(self.size), strict=True)
            return Chain("+", (Chain("*", [own, self.closed_form(unit)]) for own, unit in pairs))
        x = form_along(self.asinh, Value(self.variable))
        if self.ends == "periodic":
            low, period = float(self.breaks[0]), float(self.breaks[-1] - self.breaks[0])
            x = Apply("-", [x, Chain("*", [period, Apply("floor", [Apply("/", [Apply("-", [x, low]), period])])])])
        (places, table), order = self.tables, self.degree + 1
        edges, origins, stretches, firsts = places[:, : len(table)]
        own = coefficients[firsts.astype(int)[:, None] + np.arange(order)]
        powers = np.einsum("ipj,ij->ip", table.swapaxes(1, 2).reshape(len(table), order, -1)[..., :order], own)
        if self.ends == "flat":  # a constant piece on each side
            levels = np.outer([powers[0, 0], powers[-1].sum()], np.eye(order)[0])
            return Pieces(
                x, self.breaks, np.pad(origins, 1), np.pad(stretches, 1), np.r_[levels[:1], powers, levels[1:]]
            )
        return Pieces(x, edges[1:], origins, stretches, powers)

    def wrap(self, x: Vector) -> Vector:
        """x on the spline's axis: in the first period if there is one, and within flat ends."""
        x = along(self.asinh, x)
        if self.ends != "periodic":
            return read_only(x.clip(self.breaks[0], self.breaks[-1])) if self.ends == "flat" else x
        return read_only(self.breaks[0] + (x - self.breaks[0]) % (self.breaks[-1] - self.breaks[0]))

    def greville(self) -> Vector:
        """The coefficients of the line that rises from 0 to 1 between the boundaries. They are also the places, on that
        line, at which the B-splines are centred. Steps have none."""
        return _greville(self.breaks, self.degree, self.repeats, self.size)

    def derivatives(self) -> tuple[Values, Values]:
        """Each [order, piece, column], at the pieces' lower and upper edges, with the boundaries one unit apart."""
        straight = self.ends == "straight"
        polynomials = self.tables[1][straight : len(self.breaks) - 1 + straight]
        return _edge_derivatives(self.breaks, polynomials, self.repeats, self.size)


class CrossBasis(Record):
    """Column (i, j) is Σ over lags l of b[i](x l steps ago) × lags[l, j] (Gasparrini, Armstrong and Kenward 2010)."""

    kind: Literal["cross_basis"] = "cross_basis"
    variables: tuple[VariableIndex, ...]
    """x at each lag, from 0."""
    exposure: Annotated[Polynomials | Spline, Field(discriminator="kind")]
    """In variable 0, which stands for each in turn."""
    constraint: StoredMatrix
    """The functions b are the exposure's columns times this."""
    lags: StoredMatrix

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        require(set(self.exposure.variables) == {0}, "the exposure must be in variable 0")
        require(len(self.constraint) == self.exposure.size, "the constraint has the wrong size")
        require(len(self.lags) == len(self.variables) and self.lags.size and self.size, "needs a row for each lag")
        return self

    @property
    def size(self) -> int:
        return int(self.constraint.shape[1] * self.lags.shape[1])

    @property
    def widths(self) -> tuple[int, ...]:
        return _widths(self.size)

    def fill(self, columns: Sequence[Vector], first: int, values: Values, starts: Starts) -> None:
        x, places = lag_kernels.shared(np.array([columns[index] for index in self.variables]))
        shape = len(self.exposure.widths), len(x)
        own, own_starts = np.zeros((*shape, LANES)), np.empty(shape, np.uint32)
        self.exposure.fill([read_only(x)], 0, own, own_starts)
        functions = np.zeros((self.constraint.shape[1], len(x)))
        for function, coefficients in zip(functions, self.constraint.T, strict=True):
            kernels.add_times(own, own_starts, np.append(coefficients, np.zeros(LANES)), function)
        lag_kernels.sum_over_lags(functions, places, self.lags, values)
        starts[:] = first + LANES * np.arange(len(starts))[:, None]

    def closed_form(self, coefficients: Iterable[Form] | Vector) -> Form:
        raise SpecError("A lagged() term reads earlier rows, and an expression sees only one. Use predict instead.")


Margin = Annotated[Levels | Polynomials | Spline | CrossBasis, Field(discriminator="kind")]


@kernel
def _tabulate(breaks: Vector, degree: int, repeats: int, straight_ends: bool) -> tuple[Matrix, Values]:
    inner, outer = len(breaks) - 1, int(straight_ends)
    count, padded = inner + 2 * outer, 1
    while padded < count:
        padded *= 2
    pieces, table = np.full((4, padded), np.nan), np.zeros((count, degree // LANES + 1, degree + 1, LANES))
    for piece in range(count):
        span = min(max(piece - outer, 0), inner - 1)
        origin, length = breaks[span], breaks[span + 1] - breaks[span]
        # The Cox-de Boor recursion, on polynomials in (x - origin) / length instead of numbers.
        splines = np.zeros((degree + 2, degree + 2))
        splines[0, 0] = 1
        for level in range(1, degree + 1):
            for j in range(level - 1, -1, -1):
                upper = breaks[min(span + 1 + j // repeats, inner)]
                lower = breaks[max(span - (level - 1 - j) // repeats, 0)]
                for power in range(level, -1, -1):
                    raised = length * splines[j, power - 1] if power else 0.0
                    splines[j + 1, power] += ((origin - lower) * splines[j, power] + raised) / (upper - lower)
                    splines[j, power] = ((upper - origin) * splines[j, power] - raised) / (upper - lower)
        above = piece - outer == inner
        for j in range(degree + 1):
            for power in range(degree + 1):
                if above:  # the tangent at the upper boundary
                    table[piece, j // LANES, 0, j % LANES] += splines[j, power]
                    table[piece, j // LANES, 1, j % LANES] += power * splines[j, power]
                elif piece >= outer or power < 2:
                    table[piece, j // LANES, power, j % LANES] = splines[j, power]
        pieces[0, piece] = pieces[1, piece] = breaks[inner] if above else origin
        pieces[2, piece], pieces[3, piece] = 1 / length if degree else 0.0, span * repeats
    return pieces, table


@kernel
def _edge_derivatives(breaks: Vector, table: Values, repeats: int, size: int) -> tuple[Values, Values]:
    count, _, orders, _ = table.shape
    lower, upper = np.zeros((orders, count, size)), np.zeros((orders, count, size))
    for piece in range(count):
        stretch = (breaks[-1] - breaks[0]) / (breaks[piece + 1] - breaks[piece])
        for j in range(orders):
            for power in range(orders):
                term = table[piece, j // LANES, power, j % LANES]
                for order in range(power + 1):
                    upper[order, piece, piece * repeats + j] += term
                    if order == power:
                        lower[order, piece, piece * repeats + j] = term
                    term *= (power - order) * stretch
    return lower, upper


@kernel
def _greville(breaks: Vector, degree: int, repeats: int, size: int) -> Vector:
    """Each is the mean of `degree` neighbouring knots."""
    line = np.zeros(size)
    for column in range(size):
        for knot in range(column - degree, column):
            at = min(max(knot // repeats + 1, 0), len(breaks) - 1)
            line[column] += (breaks[at] - breaks[0]) / (breaks[-1] - breaks[0])
    return line / degree


def orthonormal_recurrence(x: Vector, centre: float, unit: float, degree: int) -> Matrix:
    """Shifts and norms of the polynomials that have mean square 1 and are uncorrelated on x."""
    return _stieltjes(x, centre, unit, degree) * unit


@kernel
def _stieltjes(x: Vector, centre: float, unit: float, degree: int) -> Matrix:
    recurrence = np.zeros((2, degree + 1))
    earlier, latest, earlier_norm, norm = np.zeros(len(x)), np.ones(len(x)), 1.0, 1.0
    for d in range(degree):
        shift, keep, remove = recurrence[0, d], 1 / norm, norm / earlier_norm
        squares, moments = np.zeros(256), np.zeros(256)  # one running total would make each row wait for the last
        for start in range(0, len(x), 256):
            own, old, last = x[start : start + 256], earlier[start:], latest[start:]
            for row in range(len(own)):  # the vectors are normalised as they are read, which saves a pass
                u = (own[row] - centre) * (1 / unit)
                value = old[row] = (u - shift) * keep * last[row] - remove * old[row]
                squares[row] += value * value
                moments[row] += u * value * value
        earlier, latest, earlier_norm, norm = latest, earlier, norm, np.sqrt(squares.sum() / len(x))
        recurrence[0, d + 1], recurrence[1, d] = moments.sum() / squares.sum(), norm
    return recurrence[:, :degree]

"""`s(x, z)`: mgcv's thin plate regression spline, which is as smooth in one direction as in any other (Wood 2003).

Each of its functions is a sum over the places in the data. They are interpolated on a fine grid of cubic
B-splines, so that a row costs what a tensor's does, however many places and functions there are.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import scipy
from pydantic import Field

from knotwork.design.bands import BandedBasis
from knotwork.design.margins import Margin, Spline
from knotwork.frames.frame import thinned
from knotwork.support.algebra import complement
from knotwork.support.errors import DataError, SpecError
from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Matrix, Vector, read_only
from knotwork.support.supervision import reserve
from knotwork.terms.knots import blended_quantiles, sorted_distinct
from knotwork.terms.smooths import SmoothBasis, SmoothSpec
from knotwork.terms.spec import Site

_MOST_PLACES = 2000
_FIRST_SAMPLE = 10_000  # rows
_PLACES_PER_FUNCTION = 4  # where there are too many to use them all


class _Space(NamedTuple):
    """What the number of columns decides. The order of the derivatives and the default k are mgcv's."""

    order: int
    radial: Callable[[Matrix], Matrix]
    """Of squared distances."""
    default_k: int
    side: Callable[[int], float]
    """B-splines along each column, for a k."""

    def polynomials(self, points: Matrix) -> Matrix:
        """Those that go unpenalised. The constant is the first."""
        factors = combinations_with_replacement([np.ones(len(points)), *points.T], self.order - 1)
        return np.column_stack([np.prod(each, axis=0) for each in factors])


_SPACES = {
    2: _Space(2, lambda squares: squares * np.log(np.maximum(squares, 1e-300)), 30, lambda k: min(12 + 3 * k**0.5, 44)),
    3: _Space(3, lambda squares: squares * np.sqrt(squares), 110, lambda k: min(5 + 1.5 * k ** (1 / 3), 13)),
}


class _Grid(list[Spline]):
    """The margins, with the functions on them."""

    basis: SmoothBasis


class ThinPlate(SmoothSpec):
    function = "s"
    most_variables = 3
    if_more_variables = " For four the nearest is te(), which has a smoothness for each column."
    largest = 300

    k: Annotated[int, Field(ge=4, le=largest)] | None = None
    bs: Literal["tp", "ts"] = "tp"
    """`ts` can shrink to zero: its polynomials cost a tenth of its gentlest bend (Marra and Wood 2011)."""

    @classmethod
    def from_call(cls, options: dict[str, Any], variables: int) -> Self:
        if (spec := cls.from_user(options)).k and spec.k < _least_k(variables):
            raise SpecError(f"k must be at least {_least_k(variables)}")
        return spec

    @property
    def may_grow(self) -> bool:
        return self.k is None

    def margins(self, site: Site) -> Sequence[Margin]:
        places, space = _distinct_places(site), _SPACES[len(site.indices)]
        k = self.k or max(min(space.default_k, len(places)), _least_k(len(site.indices)))
        _check_places(places, k, space, site.label)
        side = round(space.side(k))
        grid = _Grid(_margin(site, index, x, side) for index, x in zip(site.indices, places.T, strict=True))
        if len(places) > _MOST_PLACES:
            places = places[_spread_out(places, _PLACES_PER_FUNCTION * k + 100)]
        reserve("thin plate", 32 * len(places) * max(len(places), side ** len(grid)))
        grid.basis = _interpolated(places, k, space, grid)
        return grid

    def penalise(self, margins: Sequence[Any], means: Vector) -> SmoothBasis:
        assert isinstance(margins, _Grid)
        weights = margins.basis.weights
        free = weights[weights > 0].min() / 10 if self.bs == "ts" else 0
        return replace(margins.basis, weights=np.where(weights > 0, weights, free))

    def cardinal(self, margins: Sequence[Any]) -> Matrix:
        return self.penalise(margins, np.empty(0)).columns

    def sizes(self, margins: Sequence[Any]) -> tuple[int, ...]:
        """One for all of its columns."""
        return (self.cardinal(margins).shape[1],)


def _least_k(columns: int) -> int:
    return math.comb(_SPACES[columns].order - 1 + columns, columns) + 1


def _distinct_places(site: Site) -> Matrix:
    """In order. Of a sample of the rows, if that already holds too many."""
    for frame in thinned(site.frame, _FIRST_SAMPLE, len(site.rows)), site.frame:
        places = np.column_stack([frame.columns[index] for index in site.indices])
        places = places[np.lexsort(places.T[::-1])]
        if len(places := places[np.append(True, (places[1:] != places[:-1]).any(axis=1))]) > _MOST_PLACES:
            break
    return places


def _check_places(places: Matrix, k: int, space: _Space, label: str) -> None:
    if len(places) < k:
        raise DataError(f"The rows have {len(places)} distinct places, but {label} needs {k}. Lower k.")
    *_, least = sizes = np.linalg.svd(places - places[0], compute_uv=False)
    if least <= 1e-7 * sizes[0]:
        flat = "a line" if len(sizes) == 2 else "a plane"
        raise DataError(f"The places of {label} lie on {flat}, or one column's unit dwarfs another's. Write te().")
    polynomials = space.polynomials((places - places.mean(axis=0)) / np.ptp(places, axis=0))
    if np.linalg.matrix_rank(polynomials) < polynomials.shape[1]:
        raise DataError(f"The places of {label} are too few along some direction to fix a quadratic. Write te().")


@kernel
def _spread_out(places: Matrix, count: int) -> Indices:
    """So many of the places. Each is drawn with a chance that grows as its squared distance from those before."""
    chosen, squares = np.zeros(count, np.intp), np.full(len(places), np.inf)
    for step in range(1, count):
        for row in range(len(places)):
            square = 0.0
            for column in range(places.shape[1]):
                square += (places[row, column] - places[chosen[step - 1], column]) ** 2
            squares[row] = min(squares[row], square)
        totals = np.cumsum(squares)
        chosen[step] = np.searchsorted(totals, step * 0.6180339887498949 % 1 * totals[-1])  # the golden ratio's draws
    return chosen


def _margin(site: Site, index: int, x: Vector, size: int) -> Spline:
    """Finer where the places are many. With few distinct values, it is even."""
    ends = site.frame.variables[index].low, site.frame.variables[index].high
    breaks = (blended_quantiles(sorted_distinct(np.append(x, ends)), size - 2) + np.linspace(*ends, size - 2)) / 2
    return Spline(variable=index, breaks=breaks, ends="straight")


def _interpolated(places: Matrix, k: int, space: _Space, splines: Sequence[Spline]) -> SmoothBasis:
    """The polynomials, and sums of radial functions whose weights are orthogonal to them: k in all."""
    centre, unit = places.mean(axis=0), float(np.ptp(places, axis=0).max())
    scaled = (places - centre) / unit
    squares, free = _squared_distances(scaled, scaled), space.polynomials(scaled)
    radial = space.radial(squares)
    # mgcv truncates in the columns' own unit. In a plane that adds a multiple of r², which the weights then cancel.
    leading = _leading(radial + 2 * math.log(unit) * squares if len(splines) == 2 else radial, k)
    weights = leading @ complement(leading.T @ free)
    roughness, rotation = np.linalg.eigh(weights.T @ radial @ weights)
    axes, inverses = zip(*map(_interpolation, splines), strict=True)
    points = (np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes)) - centre) / unit
    bends = space.radial(_squared_distances(points, scaled)) @ (weights @ rotation)
    values = np.hstack([space.polynomials(points), bends])
    sizes = np.abs(values).max(axis=0)
    columns = (values / sizes).reshape(*map(len, axes), k)
    for axis, inverse in enumerate(inverses):
        columns = np.moveaxis(np.tensordot(inverse, columns, (1, axis)), 0, axis)
    return SmoothBasis(columns.reshape(-1, k), (np.append(np.zeros(free.shape[1]), np.abs(roughness)) / sizes**2)[None])


def _squared_distances(points: Matrix, places: Matrix) -> Matrix:
    return np.asarray(scipy.spatial.distance.cdist(points, places, "sqeuclidean"))


def _leading(matrix: Matrix, count: int) -> Matrix:
    """The eigenvectors whose eigenvalues are largest in size."""
    if len(matrix) > 8 * count:
        start = np.random.default_rng(0).random(len(matrix))
        return np.asarray(scipy.sparse.linalg.eigsh(matrix, count, v0=start)[1])
    values, vectors = np.linalg.eigh(matrix)
    return vectors[:, np.argsort(np.abs(values))[-count:]]


def _interpolation(spline: Spline) -> tuple[Vector, Matrix]:
    """The Greville points, and the matrix from values there to coefficients."""
    points = spline.breaks[0] + np.ptp(spline.breaks) * spline.greville()
    basis = BandedBasis([[spline.model_copy(update={"variable": 0})]]).dense([read_only(points)], len(points))
    return points, np.asarray(np.linalg.inv(basis))

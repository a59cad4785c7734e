"""Cubic regression splines, and the eigenfunctions of their penalty ∫f''² (Wood 2017, section 5.3.1)."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from knotwork.design.axes import Asinh, along
from knotwork.design.margins import Spline
from knotwork.expressions.evaluation import subject_of
from knotwork.frames.variables import Variable
from knotwork.support.algebra import complement, eigenvectors, kronecker
from knotwork.support.errors import DataError
from knotwork.support.parallel import kernel
from knotwork.support.records import Matrix, Vector
from knotwork.terms.knots import blended_quantiles, even_quantiles, sorted_distinct, too_few_values
from knotwork.terms.smooths import SmoothSpec
from knotwork.terms.spec import Site

_LEAST_GAP = 1e-70  # between knots, as a share of their range; much less, and the penalty overflows


class CubicSpec(SmoothSpec):
    """k counts knots, as in mgcv."""

    def sizes(self, margins: Sequence[Spline]) -> tuple[int, ...]:
        return tuple(len(spline.breaks) for spline in margins)

    def cardinal(self, margins: Sequence[Spline]) -> Matrix:
        """As mgcv has them before centring: each is 1 at its own knot and 0 at the others."""
        return kronecker(cardinal_basis(spline)[0] for spline in margins)


def default_knots(site: Site, asinh: Asinh | None = None) -> int:
    """Of a curve. An asinh axis spans long tails, and ten knots leave a bias there that the bands do not show."""
    return 10 * max(site.detail, 2 if asinh else 1)


def cubic_spline(
    site: Site,
    index: int,
    k: int | None,
    default: int,
    period: float | None = None,
    blended: bool = False,
    asinh: Asinh | None = None,
) -> Spline:
    variable, distinct = site.frame.variables[index], along(asinh, sorted_distinct(site.frame.columns[index]))
    k = k or max(min(default, len(distinct)), 4 if period else 3)
    if len(distinct) < k - bool(period):
        raise too_few_values(variable, len(distinct), k - bool(period), site.label, "k")
    place = blended_quantiles if blended else even_quantiles
    breaks = variable.low + np.linspace(0, period, k) if period else place(distinct, k)
    if not (breaks[1:] > breaks[:-1]).all():
        raise DataError(f"The knots of {site.label} are too close together to tell apart.")
    require_comparable_gaps(breaks, variable, site.label)
    return Spline(variable=index, breaks=breaks, ends="periodic" if period else "straight", asinh=asinh)


def require_comparable_gaps(knots: Vector, variable: Variable, label: str, least: float = _LEAST_GAP) -> None:
    if (knots[1:] - knots[:-1]).min() / (knots[-1] - knots[0]) < least:
        raise DataError(
            f"{subject_of(variable.node)} spans too many orders of magnitude for {label}. Take its logarithm."
        )


def cardinal_basis(spline: Spline) -> tuple[Matrix, Matrix]:
    """From a function's values at the knots: its B-spline coefficients, and a root of the integral of f''²."""
    system, roughness = _interpolation(spline.breaks, *spline.derivatives(), spline.ends == "periodic")
    values = np.eye(len(system), len(spline.breaks))
    if spline.ends == "periodic":  # the last knot is the first again
        values = values[:, :-1]
        values[-3, 0] = 1
    coefficients = lapack.dgesv(system, values)[2]
    return coefficients, roughness @ coefficients


def values_at_knots(spline: Spline) -> Matrix:
    """From B-spline coefficients. The last knot of a cycle is its first again, and is left out."""
    system, _ = _interpolation(spline.breaks, *spline.derivatives(), spline.ends == "periodic")
    return system[: len(spline.breaks) - (spline.ends == "periodic")]


@kernel
def _interpolation(breaks: Vector, lower: Matrix, upper: Matrix, periodic: bool) -> tuple[Matrix, Matrix]:
    """From B-spline coefficients: the values at the knots with the two end conditions, and the root."""
    _, pieces, size = lower.shape
    system, root = np.zeros((size, size)), np.zeros((pieces + 1, size))
    span = breaks[-1] - breaks[0]
    first, last = (breaks[1] - breaks[0]) / span, (breaks[-1] - breaks[-2]) / span
    for column in range(size):
        for piece in range(pieces):
            system[piece, column] = lower[0, piece, column]
        system[-3, column] = upper[0, -1, column]
        system[-2, column] = (lower[2, 0, column] - periodic * upper[2, -1, column]) * first**2
        system[-1, column] = (
            (lower[1, 0, column] - upper[1, -1, column]) * last if periodic else upper[2, -1, column] * last**2
        )
    # f'' is straight between knots, so its square integrates to a tridiagonal form; this is its Cholesky factor.
    carried = 0.0
    for knot in range(pieces + 1):
        length = (breaks[knot + 1] - breaks[knot]) / span if knot < pieces else 0.0
        pivot = np.sqrt(carried + length / 3)
        for column in range(size):
            if knot < pieces:
                root[knot, column] = pivot * lower[2, knot, column] + length / 6 / pivot * upper[2, knot, column]
            else:
                root[knot, column] = pivot * upper[2, -1, column]
        carried = length / 3 - (length / 6 / pivot) ** 2
    return system, root


def curve_modes(spline: Spline) -> tuple[Matrix, Vector]:
    """The penalty's eigenfunctions and eigenvalues, smoothest first: the constant, then any line.

    They are orthonormal in their B-spline coefficients, and so of one size however uneven the knots are.
    """
    system, root = _interpolation(spline.breaks, *spline.derivatives(), spline.ends == "periodic")
    ends = system[-2:] if spline.ends != "periodic" else np.vstack([system[0] - system[-3], system[-2:]])
    free = _constant_and_line(spline.greville(), spline.ends == "periodic")
    rough = complement(np.concatenate([free, ends.T], axis=1))
    vectors, values = eigenvectors(root @ rough, rough.shape[1])
    return np.concatenate([free, rough @ vectors], axis=1), np.concatenate([np.zeros(free.shape[1]), values])


def margin_modes(spline: Spline) -> tuple[Matrix, Vector]:
    """Orthonormal in their values at the knots instead, since a tensor's penalties sum over those, as mgcv's do."""
    coefficients, root = cardinal_basis(spline)
    free = _constant_and_line(spline.breaks[: root.shape[1]] - spline.breaks[0], spline.ends == "periodic")
    vectors, values = eigenvectors(root, root.shape[1] - free.shape[1])
    return coefficients @ np.hstack([free, vectors]), np.append(np.zeros(free.shape[1]), values)


def _constant_and_line(line: Vector, is_cycle: bool) -> Matrix:
    """Orthonormal. A cycle has no line."""
    free, line = np.empty((len(line), 2)), line / line[-1]
    line -= line.sum() / len(line)
    free[:, 0], free[:, 1] = len(line) ** -0.5, line / math.sqrt(line @ line)
    return free[:, : 2 - is_cycle]


def centred_modes(spline: Spline, means: Vector) -> tuple[Matrix, Vector]:
    """The same among functions of mean zero. A tensor's penalties depend on this being a rotation."""
    modes, values = margin_modes(spline)
    centred = complement((means @ modes)[:, None])
    root = np.sqrt(values)[:, None] * centred
    if spline.ends == "periodic":  # it has no line, so centring leaves nothing unpenalised
        vectors, values = eigenvectors(root, centred.shape[1])
        return modes @ centred @ vectors, values
    line = np.linalg.svd(centred[2:]).Vh[-1:].T
    vectors, values = eigenvectors(root, len(line) - 1)
    return modes @ centred @ np.hstack([line, vectors]), np.append(0, values)

"""`s(x, bs="ps")`: B-splines on even knots, whose coefficients' differences are penalised (Eilers and Marx 1996)."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
import scipy
from pydantic import Field, model_validator

from knotwork.design.margins import Margin, Spline
from knotwork.support.records import Matrix, Vector, require
from knotwork.terms.knots import require_distinct
from knotwork.terms.smooths import BasisSize, SmoothBasis, SmoothSpec
from knotwork.terms.spec import Site


class PSpline(SmoothSpec):
    function = "s"
    if_more_variables = " For a surface write te(x, z)."

    bs: Literal["ps"] = "ps"
    k: BasisSize = 10
    m: tuple[Annotated[int, Field(ge=0, le=4)], Annotated[int, Field(ge=1, le=4)]] = (2, 2)
    """As in mgcv: the degree less one, and the order of the differences."""

    @classmethod
    def from_call(cls, options: dict[str, Any], variables: int) -> Self:
        return cls.from_user(options | {"m": (m, m)} if isinstance(m := options.get("m"), float) else options)

    @model_validator(mode="after")
    def _is_large_enough(self) -> Self:
        least = max(self.m[0] + 2, self.m[1] + 1)
        require(self.k >= least, f"k must be at least {least}")
        return self

    def margins(self, site: Site) -> Sequence[Margin]:
        return [even_spline(site, self.k, self.m[0] + 1)]

    def penalise(self, margins: Sequence[Spline], means: Vector) -> SmoothBasis:
        return difference_basis(margins[0], self.m[1])

    def cardinal(self, margins: Sequence[Spline]) -> Matrix:
        return uniform_basis(margins[0])


def even_spline(site: Site, k: int, degree: int) -> Spline:
    """Over the range widened by 0.1% at each end, as in mgcv."""
    require_distinct(site.x, site.variable, 3, site.label, "k")
    low, high = site.variable.low, site.variable.high
    breaks = np.linspace(low - (high - low) / 1000, high + (high - low) / 1000, k - degree + 1)
    return Spline(variable=site.indices[0], breaks=breaks, degree=degree, ends="straight")


def difference_basis(spline: Spline, order: int) -> SmoothBasis:
    basis = SmoothBasis.from_roots(np.diff(np.eye(spline.size), order, axis=0))
    return SmoothBasis(uniform_basis(spline) @ basis.columns, basis.weights)


def uniform_splines(places: Vector, size: int, degree: int) -> Matrix:
    """B-splines that are shifts of one shape, at places from 0 to 1. Their knots go on evenly beyond both ends."""
    return _at(places, np.arange(-degree, size + 1) / (size - degree), degree)


def uniform_basis(spline: Spline) -> Matrix:
    """Those, in terms of the spline's own, whose knots pile up at the ends. Both span the same curves."""
    degree, greville = spline.degree, spline.greville()
    knots = np.pad(np.linspace(0, 1, len(spline.breaks)), degree, "edge")
    return np.asarray(np.linalg.solve(_at(greville, knots, degree), uniform_splines(greville, spline.size, degree)))


def _at(places: Vector, knots: Vector, degree: int) -> Matrix:
    return np.asarray(scipy.interpolate.BSpline.design_matrix(places, knots, degree).toarray())

"""`te(x, z)`, a surface with a smoothness in each direction, and `ti(x, z)`, its interaction alone (Wood 2006)."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field
from scipy.linalg import block_diag

from knotwork.design.axes import Asinh
from knotwork.design.margins import Margin, Spline
from knotwork.design.term import Term
from knotwork.expressions.syntax import Node
from knotwork.frames.needs import Use
from knotwork.frames.variables import Variable
from knotwork.support.algebra import kronecker
from knotwork.support.errors import SpecError
from knotwork.support.records import Matrix, Vector
from knotwork.terms.cubic import CubicSpec, centred_modes, cubic_spline, curve_modes, margin_modes, values_at_knots
from knotwork.terms.smooths import BasisSize, SmoothBasis
from knotwork.terms.spec import Site

_DEFAULT_K, _ON_ASINH_K = 5, 8
_WIDEST_SWING = 100


class Tensor(CubicSpec):
    function = "te"
    positional = "k"
    most_variables = 4
    largest = 500

    k: tuple[BasisSize, ...] | None = None
    bs: tuple[Literal["cr", "cc"], ...] | None = None
    """`cc` makes a margin a cycle."""
    period: tuple[Annotated[float, Field(gt=0)], ...] | None = None
    """Of each cycle. Left out, it is the column's range."""
    asinh: tuple[float, ...] | None = None
    """A centre and a width for each column in turn. A width of 0 leaves the column on its own axis."""

    @classmethod
    def from_call(cls, options: dict[str, Any], variables: int) -> Self:
        options = _for_each(_for_each(options, "k", variables, "columns"), "bs", variables, "columns")
        if "period" in options and "cc" not in options.get("bs", ()):
            raise SpecError('say which column has the period, as in bs=c("cc", "cr")')
        spec = cls.from_user(_for_each(options, "period", options.get("bs", ()).count("cc"), "cycles"))
        if ("cc", 3) in zip(spec.bs or (), spec.k or (), strict=False):
            raise SpecError("a cycle needs k of at least 4")
        if spec.asinh and (len(spec.asinh) != 2 * variables or min(spec.asinh[1::2]) < 0):
            raise SpecError("asinh takes a centre and a width for each column, or 0, 0 to leave one as it is")
        if any(basis == "cc" and axis for basis, axis in zip(spec.bs or (), spec._axes(), strict=False)):
            raise SpecError("a cycle cannot have an asinh axis; give it 0, 0")
        return spec

    @property
    def may_grow(self) -> bool:
        return self.k is None

    @property
    def may_choose_axes(self) -> bool:
        return self.asinh is None

    def resized(self, k: tuple[int, ...], site: Site) -> Self:
        return self.model_copy(update={"k": k})

    def on_axes(self, axes: Sequence[Asinh | None]) -> Self:
        return self.model_copy(update={"asinh": tuple(number for axis in axes for number in axis or (0, 0))})

    def _axes(self) -> list[Asinh | None]:
        numbers = iter(self.asinh or ())
        return [(centre, width) if width else None for centre, width in zip(numbers, numbers, strict=True)]

    def uses(self, columns: Sequence[Node]) -> tuple[Use, ...]:
        pairs = zip_longest(columns, self.bs or ())
        return tuple(Use(node, "cyclic" if basis == "cc" else "number") for node, basis in pairs)

    def margins(self, site: Site) -> Sequence[Margin]:
        periods, margins = iter(self.period or ()), []
        for index, k, axis in zip_longest(site.indices, self.k or (), self._axes()):
            variable = site.frame.variables[index]
            period = next(periods, variable.high - variable.low) if variable.role == "cyclic" else None
            margins.append(cubic_spline(site, index, k, _ON_ASINH_K if axis else _DEFAULT_K, period, asinh=axis))
        return margins

    def penalise(self, margins: Sequence[Spline], means: Vector) -> SmoothBasis:
        if not margins[1:]:
            return SmoothBasis(*_product([curve_modes(margins[0])]))
        own = list(map(margin_modes, margins))
        return SmoothBasis(*_product(own) if _are_tame(own) else _overlapping(margins, list(map(curve_modes, margins))))

    def chosen(self, term: Term, variables: Sequence[Variable]) -> dict[str, Any]:
        return {} if self.k else {"k": term.k}


class TensorInteraction(Tensor):
    function = "ti"

    def margins(self, site: Site) -> Sequence[Margin]:
        if site.by is not None and not site.frame.variables[site.by].levels:
            raise SpecError(f"In {site.label}, by must be a category. For a number, use te().")
        return super().margins(site)

    def penalise(self, margins: Sequence[Spline], means: Vector) -> SmoothBasis:
        """Each margin is centred before they are multiplied."""
        grid = means.reshape([spline.size for spline in margins])
        own = [np.moveaxis(grid, axis, 0).reshape(spline.size, -1).sum(axis=1) for axis, spline in enumerate(margins)]
        if _are_tame(centred := list(map(centred_modes, margins, own))):
            return SmoothBasis(*_product(centred), has_constant=False)
        pairs = zip(map(curve_modes, margins), own, strict=True)
        centred = [((modes - each @ modes / each.sum())[:, 1:], values[1:]) for (modes, values), each in pairs]
        return SmoothBasis(*_overlapping(margins, centred), has_constant=False)


def _for_each(options: dict[str, Any], name: str, count: int, things: str) -> dict[str, Any]:
    if name not in options:
        return options
    values = options[name] if isinstance(options[name], tuple) else (options[name],) * count
    if len(values) != count:
        raise SpecError(f"give one {name} for all {things}, or one for each")
    return options | {name: values}


def _are_tame(margins: list[tuple[Matrix, Vector]]) -> bool:
    """Between very uneven knots, functions that are small at the knots swing far out, and all alike."""
    return math.prod(np.abs(modes).max() for modes, _ in margins) < _WIDEST_SWING


def _overlapping(splines: Sequence[Spline], margins: list[tuple[Matrix, Vector]]) -> tuple[Matrix, Matrix, Matrix]:
    """The penalties of `_product`, on functions that are of one size instead. They then need a root.

    Each sums the roughness along one column over the knots of the others.
    """
    at_knots = [values_at_knots(spline) @ modes for spline, (modes, _) in zip(splines, margins, strict=True)]
    roots, weights = [], []
    for axis, (_, values) in enumerate(margins):
        factors = [np.eye(len(values))[values > 0] if i == axis else each for i, each in enumerate(at_knots)]
        roots.append(kronecker(factors))
        own = (values[None, values > 0] if i == axis else np.ones((1, len(each))) for i, each in enumerate(at_knots))
        weights.append(kronecker(own))
    return kronecker(modes for modes, _ in margins), block_diag(*weights), np.vstack(roots)


def _product(margins: list[tuple[Matrix, Vector]]) -> tuple[Matrix, Matrix]:
    places = np.indices([len(values) for _, values in margins]).reshape(len(margins), -1)
    penalties = np.array([values[own] for (_, values), own in zip(margins, places, strict=True)])
    return kronecker(modes for modes, _ in margins), penalties

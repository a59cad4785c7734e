"""`s(x, bs="cs")`, a curve that can shrink to zero, and `s(x, bs="cc")`, a cycle over the range of x."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from knotwork.design.axes import Asinh
from knotwork.design.margins import Margin, Spline
from knotwork.frames.needs import Role
from knotwork.support.records import Vector
from knotwork.terms.cubic import CubicSpec, cubic_spline, curve_modes, default_knots, margin_modes
from knotwork.terms.smooths import BasisSize, SmoothBasis
from knotwork.terms.spec import Site


class _SelfSizing(CubicSpec):
    function = "s"
    if_more_variables = " For a surface write te(x, z)."

    k: BasisSize | None = None

    @property
    def may_grow(self) -> bool:
        return self.k is None


class ShrinkageSmooth(_SelfSizing):
    bs: Literal["cs"] = "cs"
    asinh: Asinh | None = None

    @property
    def may_choose_axes(self) -> bool:
        return True

    def margins(self, site: Site) -> Sequence[Margin]:
        return [cubic_spline(site, site.indices[0], self.k, default_knots(site, self.asinh), asinh=self.asinh)]

    def penalise(self, margins: Sequence[Spline], means: Vector) -> SmoothBasis:
        """The line costs a tenth of the gentlest bend, and the constant a tenth of that (Marra and Wood 2011)."""
        modes, values = margin_modes(margins[0])
        values[:2] = values[2] / 100, values[2] / 10
        return SmoothBasis(modes, values[None])


class RangeCycle(_SelfSizing):
    bs: Literal["cc"] = "cc"
    k: Annotated[BasisSize, Field(ge=4)] | None = None

    @property
    def role(self) -> Role:
        return "cyclic"

    def margins(self, site: Site) -> Sequence[Margin]:
        period = site.variable.high - site.variable.low
        return [cubic_spline(site, site.indices[0], self.k, default_knots(site), period)]

    def penalise(self, margins: Sequence[Spline], means: Vector) -> SmoothBasis:
        modes, values = curve_modes(margins[0])
        return SmoothBasis(modes, values[None])

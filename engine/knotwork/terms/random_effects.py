"""`re(g)`, `re(x, g)` and `s(x, g, bs="fs")`: a level, a slope or a curve for each group, shrunk toward zero."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np

from knotwork.design.margins import Levels, Margin, Polynomials, Recurrence, orthonormal_recurrence
from knotwork.expressions.syntax import Node
from knotwork.frames.learning import GroupOrNumber
from knotwork.frames.needs import Use
from knotwork.solver.correlations import directions
from knotwork.support.errors import DataError, SpecError
from knotwork.support.records import Vector, read_only
from knotwork.terms.cubic import cubic_spline, margin_modes
from knotwork.terms.smooths import BasisSize, SmoothBasis, SmoothSpec
from knotwork.terms.spec import Site

_DEFAULT_K = 10
_MOST_CORRELATED = 8  # which have 36 variances and correlations


class _Random(SmoothSpec):
    """All groups share their smoothing parameters, which stand for variances."""

    takes_by = False

    def uses(self, columns: Sequence[Node]) -> tuple[Use, ...]:
        *others, last = columns
        return (
            *(GroupOrNumber(x, "any", tuple(columns)) for x in others),
            GroupOrNumber(last, "random", tuple(columns)),
        )

    def margins(self, site: Site) -> Sequence[Margin]:
        variables = {index: site.frame.variables[index] for index in site.indices}
        groups = [Levels(variable=index, count=len(each.levels)) for index, each in variables.items() if each.levels]
        return [*groups, *self._within(site, [index for index, each in variables.items() if not each.levels])]

    def _within(self, site: Site, numbers: list[int]) -> Iterator[Margin]:
        """Not centred, since independence from the intercepts holds at x = 0."""
        for index in numbers:
            variable = site.frame.variables[index]
            yield Polynomials(factors=(Recurrence.line(index, 0, max(-variable.low, variable.high) or 1.0),))

    def penalise(self, margins: Sequence[Any], means: Vector) -> SmoothBasis:
        """Each level is a copy of one coefficient."""
        return SmoothBasis(np.ones((1, 1)), np.ones((1, 1)), has_constant=False)

    def sizes(self, margins: Sequence[Any]) -> tuple[int, ...]:
        """It is no single curve, so the checks of curves pass it by."""
        return ()


class RandomEffect(_Random):
    function = "re"
    most_variables = _MOST_CORRELATED

    correlated: bool = False
    """An intercept and a slope in each column before the group, with any covariance."""
    intercept: bool = True
    """Whether correlated slopes come with one."""

    @classmethod
    def from_call(cls, options: dict[str, Any], variables: int) -> Self:
        spec = super().from_call(options, variables)
        if spec.correlated and variables + spec.intercept < 3:
            raise SpecError("correlated needs two things that vary by group, as in (1 + x | g)")
        if not spec.correlated and (variables > 2 or not spec.intercept):
            raise SpecError(
                "give a group, or one slope and a group. For several slopes write (1 + x + z | g), "
                "and for the combinations of several groups re(a:b)"
            )
        return spec

    def uses(self, columns: Sequence[Node]) -> tuple[Use, ...]:
        """A slope is read as whatever it holds, so that labels such as "308" are refused, not multiplied by."""
        return (*(Use(slope, "any") for slope in columns[:-1]), Use(columns[-1], "random"))

    def margins(self, site: Site) -> Sequence[Margin]:
        *slopes, group = (site.frame.variables[index] for index in site.indices)
        for slope in (each.expression for each in slopes if each.levels and not (self.correlated and self.intercept)):
            raise SpecError(
                f"In {site.label}, {slope} is a category, and a random slope needs a number. Write "
                f"(1 + {slope} | {group.expression}) for a variance at each of its levels, or "
                f"(1 | {group.expression}:{slope}) for one variance at all."
            )
        if not self.correlated:
            return super().margins(site)
        return [Levels(variable=site.indices[-1], count=len(group.levels)), self._standardised(site)]

    def penalise(self, margins: Sequence[Any], means: Vector) -> SmoothBasis:
        if not self.correlated:
            return super().penalise(margins, means)
        root = directions(margins[-1].size)
        return SmoothBasis(np.eye(margins[-1].size), np.eye(len(root)), root, has_constant=False)

    def _standardised(self, site: Site) -> Polynomials:
        """A free covariance fits alike in any basis. Polynomials in a category's code span what its indicators do."""
        slopes, factors = site.indices[:-1], []
        degrees = [len(site.frame.variables[index].levels[1:]) or 1 for index in slopes]
        if (size := self.intercept + sum(degrees)) > _MOST_CORRELATED:
            raise SpecError(f"{site.label} has {size} correlated effects, and the limit is {_MOST_CORRELATED}.")
        for index, degree, end in zip(slopes, degrees, np.cumsum(degrees) + self.intercept, strict=True):
            variable, x = site.frame.variables[index], site.frame.columns[index]
            if variable.low == variable.high:
                raise DataError(f"In {site.label}, {variable.expression} has one value, so it can have no slope.")
            own, centre, span = np.zeros(size, int), variable.mean * self.intercept, variable.high - variable.low
            own[end - degree : end] = np.arange(degree) + 1
            if variable.levels:
                recurrence = orthonormal_recurrence(read_only(np.arange(degree + 1.0)), centre, span, degree)
            else:
                recurrence = np.array([[0], [span * np.sqrt(np.mean(((x - centre) / span) ** 2))]])
            fields = {"centre": centre, "shifts_and_norms": recurrence, "is_category": bool(variable.levels)}
            factors.append(Recurrence(variable=index, degrees=own, **fields))
        return Polynomials(factors=tuple(factors))


class RandomProduct(_Random):
    """mgcv's, whose columns may come in any order."""

    function = "s"
    most_variables = 4

    bs: Literal["re"] = "re"


class RandomCurves(_Random):
    function = "s"
    most_variables = 3

    bs: Literal["fs"] = "fs"
    k: BasisSize | None = None

    def _within(self, site: Site, numbers: list[int]) -> Iterator[Margin]:
        if len(numbers) != 1:
            raise SpecError(f'{site.label} needs one column of numbers and a group, as in s(x, g, bs="fs").')
        yield cubic_spline(site, numbers[0], self.k, _DEFAULT_K)

    def penalise(self, margins: Sequence[Any], means: Vector) -> SmoothBasis:
        """A variance for the levels, one for the slopes, and one for the bends."""
        modes, values = margin_modes(margins[-1])
        return SmoothBasis(modes, np.vstack([np.eye(2, len(values)), values]), has_constant=False)

"""A term once it is constructed: plain data, which is all that the fit, predictions and storage know of it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from knotwork.design.bands import size_of
from knotwork.design.margins import Levels, Margin, Spline
from knotwork.support.closed_form import Form
from knotwork.support.records import Mask, Record, StoredMatrix, Vector, require

INTERCEPT_LABEL = "(Intercept)"


class Penalty(Record):
    """On one copy of a term's coefficients b. For each row j of `weights` it is λ_j × weights[j] @ (root @ b)²."""

    weights: StoredMatrix
    root: StoredMatrix | None = None
    """None for the identity. Its columns for the coefficients that span the null space are zero."""
    df: float | None = None
    """If given, it sets the one smoothing parameter."""
    sp: Annotated[float, Field(gt=0)] | None = None
    """If given, it is the one smoothing parameter."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        require(self.weights.size and self.weights.min() >= 0, "weights must not be negative")
        require(self.root is None or len(self.root) == self.weights.shape[1], "needs a weight for each row of the root")
        return self

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return int((self.weights if self.root is None else self.root).shape[1])

    @property
    def is_chosen(self) -> bool:
        """Whether the fit estimates its smoothing parameters."""
        return self.df is None and self.sp is None

    @property
    def touches(self) -> Mask:
        """The coefficients that it acts on."""
        return np.asarray((self.weights if self.root is None else self.root).any(axis=0))


class Term(Record):
    """The columns B @ kron(I, constraint), where B is the row-wise product of the margins.

    Categories come first among the margins, and each of their combinations has a copy of the rest.
    """

    label: str
    margins: Annotated[tuple[Margin, ...], Field(max_length=12)]
    constraint: StoredMatrix
    penalty: Penalty | None = None
    groups: tuple[str, ...] = ()
    """The level of each copy, if each is a smooth of its own. Otherwise all share their smoothing parameters."""
    k: tuple[int, ...] = ()
    """The size of a smooth's basis in each of its variables."""
    multiplier: int | None = None
    """The variable that multiplies a smooth, as in `s(x, by=z)`."""
    inequalities: StoredMatrix | None = None
    """A shape holds where inequalities @ coefficients >= 0, in each copy."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        require(self.copies * len(self.constraint) == size_of(self.margins), "the constraint has the wrong size")
        require(self.constraint.size > 0, "the constraint leaves no column")
        require(not self.penalty or self.penalty.size == self.constraint.shape[1], "the penalty has the wrong size")
        require(len(self.groups) in (0, self.copies), "needs a group for each copy")
        require(self.multiplier in (None, *self.variables), "the multiplier must be one of its variables")
        return self

    @cached_property
    def copies(self) -> int:
        return size_of([margin for margin in self.margins if isinstance(margin, Levels)])

    @property
    def size(self) -> int:
        return self.copies * int(self.constraint.shape[1])

    @cached_property
    def factors(self) -> tuple[int, ...]:
        """The variables whose levels each have a copy."""
        return tuple(margin.variable for margin in self.margins if isinstance(margin, Levels))

    @property
    def slopes(self) -> tuple[int, ...]:
        """Its other variables."""
        return tuple(variable for variable in self.variables if variable not in self.factors)

    @cached_property
    def is_pooled(self) -> bool:
        """Whether all levels are shrunk toward zero, under one penalty."""
        return bool(self.factors and self.penalty and not self.groups and self.penalty.touches.all())

    @property
    def is_random(self) -> bool:
        """Whether it is a random effect: pooled, with variances that the fit estimates."""
        return self.penalty is not None and self.is_pooled and self.penalty.is_chosen

    @property
    def is_correlated(self) -> bool:
        """A random effect's root holds the correlations within a level."""
        return self.penalty is not None and self.is_random and self.penalty.root is not None

    @property
    def penalty_rows(self) -> int:
        """Its share of the rows of all penalties' root, which for an unpenalised term is the identity."""
        return self.copies * int(self.penalty.weights.shape[1]) if self.penalty else self.size

    @property
    def variables(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(variable for margin in self.margins for variable in margin.variables))

    @property
    def splines(self) -> list[Spline]:
        return [margin for margin in self.margins if isinstance(margin, Spline)]

    def closed_form(self, coefficients: Vector) -> Form:
        """`coefficients` are those of B."""
        if self.is_random:  # a lookup for each column is far shorter than a formula for each level
            groups, within = self.margins[: len(self.factors)], self.margins[len(self.factors) :]
            return _closed_form((*within, *groups), coefficients.reshape(self.copies, -1).T.ravel())
        return _closed_form(self.margins, coefficients)


def _closed_form(margins: Sequence[Margin], coefficients: Vector) -> Form:
    """The first margin's columns, each times what the other margins make of its share of the coefficients."""
    if not margins:
        return float(coefficients[0])
    first, *others = margins
    shares = (_closed_form(others, own) for own in coefficients.reshape(first.size, -1))
    return first.closed_form(shares if others else coefficients)


INTERCEPT = Term(label=INTERCEPT_LABEL, margins=(), constraint=np.ones((1, 1)))

"""Learned terms, and the map between their coefficients and the design's banded columns."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from knotwork.additive.design.bands import Design, consecutive, size_of
from knotwork.additive.design.margins import Levels, Margin
from knotwork.records import Matrix, Record, StoredMatrix, Vector, require

_SMALL = 100  # columns


class Term(Record):
    """The columns B @ kron(I, constraint), where B is the product of the margins.

    Categories come first among the margins, and each of their combinations has a copy of the rest.
    """

    label: str
    margins: Annotated[tuple[Margin, ...], Field(max_length=12)]
    constraint: StoredMatrix

    @model_validator(mode="after")
    def _constraint_fits(self) -> Self:
        require(self.copies * len(self.constraint) == size_of(self.margins), "the constraint has the wrong size")
        require(self.constraint.size > 0, "the constraint leaves no column")
        return self

    @cached_property
    def copies(self) -> int:
        return size_of([margin for margin in self.margins if isinstance(margin, Levels)])

    @property
    def size(self) -> int:
        return self.copies * int(self.constraint.shape[1])

    @property
    def variables(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(variable for margin in self.margins for variable in margin.variables))


INTERCEPT = Term(label="(Intercept)", margins=(), constraint=np.ones((1, 1)))


class Layout:
    """The model's columns are X = B @ Z. B is banded, and the block-diagonal Z is applied after each pass."""

    def __init__(self, terms: Sequence[Term], design: Design | None = None) -> None:
        self.terms = terms
        self.design = design or Design([term.margins for term in terms])
        self.places = consecutive([term.size for term in terms])
        self.size: int = self.places[-1].stop

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice, Matrix]]:
        """Z's blocks, each with the banded and the model's columns that it repeats along. A small Z is one block."""
        blocks = list(zip(self.design.places, self.places, (term.constraint for term in self.terms), strict=True))
        if self.design.size > _SMALL or any(term.copies > 1 for term in self.terms):
            return blocks
        whole = np.zeros((self.design.size, self.size))
        for banded, own, block in blocks:
            whole[banded, own] = block
        return [(slice(None), slice(None), whole)]

    def constrain(self, banded: Matrix) -> Matrix:
        """Z.T @ banded, for a vector or a matrix."""
        return _stacked([_times_each(block.T, banded[place]) for place, _, block in self._blocks])

    def expand(self, coefficients: Matrix) -> Matrix:
        """Z @ coefficients, for a vector or a matrix."""
        return _stacked([_times_each(block, coefficients[place]) for _, place, block in self._blocks])

    def constrain_both(self, gram: Matrix) -> Matrix:
        return self.constrain(self.constrain(gram).T)

    def expand_both(self, covariance: Matrix) -> Matrix:
        return self.expand(self.expand(covariance).T)

    def banded_block(self, place: slice) -> tuple[slice, Matrix]:
        """For one copy of a term: its columns of B, and its block of Z."""
        index = next(i for i, own in enumerate(self.places) if place.start < own.stop)
        constraint = self.terms[index].constraint
        copy = (place.start - self.places[index].start) // constraint.shape[1]
        start = self.design.places[index].start + copy * len(constraint)
        return slice(start, start + len(constraint)), constraint

    def dense(self, columns: Sequence[Vector], rows: int) -> Matrix:
        """X itself, for a grid or a few rows only."""
        return self.constrain(self.design.dense(columns, rows).T).T


def _times_each(block: Matrix, array: Matrix) -> Matrix:
    """kron(I, block) @ array"""
    if len(array) == block.shape[1]:
        return block @ array
    return (block @ array.reshape(len(array) // block.shape[1], block.shape[1], -1)).reshape(-1, *array.shape[1:])


def _stacked(parts: list[Matrix]) -> Matrix:
    return np.concatenate(parts) if len(parts) > 1 else parts[0]

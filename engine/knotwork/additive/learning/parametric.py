"""The unpenalised terms of a formula, coded as R codes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from knotwork.additive.design.bands import consecutive, kronecker, size_of
from knotwork.additive.design.margins import Levels
from knotwork.additive.design.terms import INTERCEPT, Term
from knotwork.additive.learning.coding import Coding, code_levels, code_numbers
from knotwork.additive.learning.knots import require_distinct
from knotwork.bases import Knotted
from knotwork.errors import LimitError
from knotwork.formula.terms import Component, Formula, Product
from knotwork.frame import Frame
from knotwork.records import Matrix, Notice

_Coded = dict[Component, Coding]
"""A term's components: categories first, and otherwise in the formula's order."""


@dataclass(frozen=True)
class Parametric:
    terms: list[Term]
    """The intercept is the first."""
    names: list[str]
    to_reported: Matrix
    """Turns the terms' coefficients into R's."""
    warnings: tuple[Notice, ...]


def learn_parametric(formula: Formula, frame: Frame, rows: int, most_columns: int) -> Parametric:
    index = {use: i for i, use in enumerate(formula.uses)}
    products = _with_main_effects_of_by(formula, frame)
    order = list(dict.fromkeys(part for each in formula.products + tuple(products) for part in each))
    for part in order:
        if isinstance(part.basis, Knotted):
            own = index[part.uses[0]]
            needed, size = max(part.basis.coefficient_count, 2), part.basis.size_field
            require_distinct(frame.columns[own], frame.variables[own], needed, part.call.text, size)
    numeric = {
        part: code_numbers(part, [index[use] for use in part.uses], frame, rows, most_columns)
        for part in order
        if not part.is_smooth and not frame.variables[index[part.uses[0]]].levels
    }

    def code(part: Component, others: set[Component], earlier: list[Product]) -> Coding:
        if part in numeric:
            return numeric[part]
        has_reference = not others or any(others <= set(each) for each in earlier)
        return code_levels(part.call.text, index[part.uses[0]], frame.variables[index[part.uses[0]]], has_reference)

    coded: list[_Coded] = [{}]
    for place, each in enumerate(products):
        parts = sorted(each, key=lambda part: (part in numeric, order.index(part)))
        codings = {part: code(part, set(each) - {part}, products[:place]) for part in parts}
        known = {_key(earlier) for earlier in coded}
        if len(each) > 8 or not all(
            _key(codings, dropped) in known for dropped in _shifted_subsets(codings) if dropped
        ):
            codings = {part: coding.unshifted() for part, coding in codings.items()}
        coded.append(codings)
        check_size(sum(size_of([c.margin for c in term.values()]) for term in coded), most_columns)
    terms = [INTERCEPT, *(_term(codings, order) for codings in coded[1:])]
    warnings = tuple(warning for coding in numeric.values() for warning in coding.warnings)
    return Parametric(terms, *_reporting(coded, terms, order), warnings)


def check_size(columns: int, most: int) -> None:
    if columns > most:
        raise LimitError(
            f"The model needs at least {columns} coefficients, and the limit is {most}. "
            "Is a column of identifiers being read as a category?"
        )


def _with_main_effects_of_by(formula: Formula, frame: Frame) -> list[Product]:
    """Curves by group are centred, so the groups' own levels must be in the model."""
    products = [each for each in formula.products if not each[0].is_smooth]
    present = {each[0].uses[0].node for each in formula.products if len(each) == 1 and not each[0].by}
    for by in (each[0].by for each in formula.products):
        if by and len(frame.variables[formula.uses.index(by)].levels) > 1 and by.node not in present:
            products.append((Component(by.node, (by,)),))
            present.add(by.node)
    return sorted(products, key=len)


def _term(codings: _Coded, order: list[Component]) -> Term:
    return Term(
        label=":".join(part.call.text for part in sorted(codings, key=order.index)),
        margins=tuple(coding.margin for coding in codings.values()),
        constraint=kronecker([coding.constraint for coding in codings.values()]),
    )


def _shifted_subsets(codings: _Coded) -> Iterator[tuple[Component, ...]]:
    shifted = [part for part, coding in codings.items() if coding.shift is not None]
    return (subset for size in range(len(shifted) + 1) for subset in combinations(shifted, size))


def _key(codings: _Coded, dropped: tuple[Component, ...] = ()) -> tuple[tuple[Component, int], ...]:
    """Identifies a term's columns in R."""
    return tuple((part, len(coding.names)) for part, coding in codings.items() if part not in dropped)


def _reporting(coded: list[_Coded], terms: list[Term], order: list[Component]) -> tuple[list[str], Matrix]:
    """A product of shifted columns multiplies out into R's columns of its own term and of the lower ones."""
    places = dict(zip(map(_key, coded), consecutive([term.size for term in terms]), strict=True))
    matrix = np.zeros((sum(term.size for term in terms),) * 2)
    matrix[0, 0] = 1
    names, rows = [INTERCEPT.label], [0]
    for codings in coded[1:]:
        own = places[_key(codings)]
        for dropped in _shifted_subsets(codings):
            factors = [_factor(coding, part in dropped) for part, coding in codings.items()]
            matrix[places[_key(codings, dropped)], own] = kronecker(factors)
        slowest_first = sorted(codings, key=order.index, reverse=True)
        grid = np.arange(own.start, own.stop).reshape([len(coding.names) for coding in codings.values()])
        rows += grid.transpose([list(codings).index(part) for part in slowest_first]).ravel().tolist()
        names += [":".join(parts[::-1]) for parts in product(*(codings[part].names for part in slowest_first))]
    return names, matrix[rows]


def _factor(coding: Coding, dropped: bool) -> Matrix:
    if dropped and coding.shift is not None:
        return coding.shift[None]
    return np.eye(coding.margin.size) if isinstance(coding.margin, Levels) else coding.report

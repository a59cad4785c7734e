"""The unpenalised terms of a formula, coded as R codes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import cast

import numpy as np

from knotwork.design.bands import size_of
from knotwork.design.term import INTERCEPT, Term
from knotwork.support.algebra import consecutive, kronecker
from knotwork.support.errors import LimitError
from knotwork.support.records import Matrix, Notice, Vector
from knotwork.support.supervision import reserve
from knotwork.terms.coding import Coding, UnpenalisedSpec
from knotwork.terms.plain import Plain
from knotwork.terms.powers import with_powers_joined
from knotwork.terms.spec import Component, Product, Site

_MATRICES = 12  # of coefficients × coefficients, at the height of a fit

_Coded = dict[int, Coding]
"""A term's components by their rank in the formula: categories first, and otherwise in that order."""
_Key = tuple[tuple[int, int], ...]
"""Identifies a term's columns in R: each component's rank and number of columns."""


@dataclass(frozen=True)
class Parametric:
    terms: list[Term]
    """Any intercept is the first."""
    names: list[str]
    to_reported: Matrix
    """Turns the terms' coefficients into R's."""
    constant: Vector
    """The coefficients at which the terms add up to one. Zeros, if none are known to."""
    warnings: tuple[Notice, ...]


def construct_parametric(products: Sequence[Product], has_intercept: bool, site: Site) -> Parametric:
    """Of the products that are not smooths."""
    products, most = with_powers_joined(_with_main_effects_of_by(products, site), site), site.limits.coefficients
    parts = list(dict.fromkeys(part for each in products for part in each))
    rank_of = {part: rank for rank, part in enumerate(parts)}
    plain = [_code(cast(UnpenalisedSpec, part.spec), site.of(part)) for part in parts]
    ranks = [
        sorted(map(rank_of.__getitem__, each), key=lambda rank: (not plain[rank].is_category, rank))
        for each in products
    ]
    # Without an intercept, R gives a column to every level of the first category that would have had a reference.
    first = None if has_intercept else next((own for own in ranks if len(own) == 1 and plain[own[0]].reference), None)
    constant_key = () if has_intercept else first and _key({first[0]: plain[first[0]].in_full()})
    coded: dict[_Key, _Coded] = {(): {}} if has_intercept else {}
    columns, lacks_constant = int(has_intercept), constant_key is None
    for own in ranks:
        codings = {rank: plain[rank].in_full() if own is first else plain[rank] for rank in own}
        for rank in (rank for rank in own if (plain[rank].is_category or plain[rank].reference) and len(own) > 1):
            is_nested = any(set(own) - {rank} <= earlier.keys() for earlier in coded.values())
            if lacks_constant or not is_nested:
                codings[rank], lacks_constant = plain[rank].in_full(), lacks_constant and not is_nested
        check_size(columns := columns + size_of([coding.margin for coding in codings.values()]), most)
        lower = [_key(codings, dropped) for dropped in _shifted_subsets(codings) if dropped]
        if not all(key in coded if key else constant_key is not None for key in lower):
            codings = {rank: coding.unshifted() for rank, coding in codings.items()}
            check_size(size_of([coding.margin for coding in codings.values()]), most)
        coded[_key(codings)] = codings
    terms = [_term(codings, parts) if codings else INTERCEPT for codings in coded.values()]
    sizes = [term.size for term in terms]
    constant = np.array([key == constant_key for key in coded], float).repeat(sizes)
    names, to_reported = _reporting(coded, dict(zip(coded, consecutive(sizes), strict=True)), constant)
    return Parametric(terms, names, to_reported, constant, tuple(w for coding in plain for w in coding.warnings))


def _code(spec: UnpenalisedSpec, site: Site) -> Coding:
    spec.check_estimable(site)
    return spec.code(site)


def check_size(columns: int, most: int) -> None:
    if columns > most:
        raise LimitError(
            f"The model needs at least {columns} coefficients, and the limit is {most}. "
            "Is a column of identifiers being read as a category?"
        )
    reserve("matrices", _MATRICES * 8 * columns**2)


def _with_main_effects_of_by(given: Sequence[Product], site: Site) -> list[Product]:
    """Curves by group are centred, so the groups' own levels must be in the model."""
    products = [each for each in given if isinstance(each[0].spec, UnpenalisedSpec)]
    present = {each[0].uses[0].node for each in given if len(each) == 1 and not each[0].by}
    for by in (each[0].by for each in given):
        if by and len(site.frame.variables[site.places[by]].levels) > 1 and by.node not in present:
            products.append((Component(by.node, (by,), Plain()),))
            present.add(by.node)
    return sorted(products, key=len)


def _term(codings: _Coded, parts: list[Component]) -> Term:
    return Term(
        label=":".join(parts[rank].call.text for rank in sorted(codings)),
        margins=tuple(coding.margin for coding in codings.values()),
        constraint=kronecker([coding.constraint for coding in codings.values()]),
    )


def _shifted_subsets(codings: _Coded) -> Iterator[tuple[int, ...]]:
    shifted = [rank for rank, coding in codings.items() if coding.shift is not None]
    return (subset for size in range(len(shifted) + 1) for subset in combinations(shifted, size))


def _key(codings: _Coded, dropped: tuple[int, ...] = ()) -> _Key:
    return tuple((rank, len(coding.names)) for rank, coding in codings.items() if rank not in dropped)


def _reporting(coded: dict[_Key, _Coded], places: dict[_Key, slice], constant: Vector) -> tuple[list[str], Matrix]:
    """A product of shifted columns multiplies out into R's columns of its own term and of the lower ones."""
    matrix, names, rows = np.eye(len(constant)), [INTERCEPT.label] * (() in coded), [0] * (() in coded)
    for key, codings in list(coded.items())[len(rows) :]:
        own = places[key]
        for dropped in _shifted_subsets(codings):
            block = kronecker([_factor(coding, rank in dropped) for rank, coding in codings.items()])
            if lower := _key(codings, dropped):
                matrix[places[lower], own] = block
            else:
                matrix[constant > 0, own] = block
        slowest_first = sorted(codings, reverse=True)
        grid = np.arange(own.start, own.stop).reshape([count for _, count in key])
        rows += grid.transpose([list(codings).index(rank) for rank in slowest_first]).ravel().tolist()
        names += [":".join(each[::-1]) for each in product(*(codings[rank].names for rank in slowest_first))]
    return names, matrix.take(rows, axis=0)


def _factor(coding: Coding, dropped: bool) -> Matrix:
    if dropped and coding.shift is not None:
        return coding.shift[None]
    return np.eye(coding.margin.size) if coding.is_category else coding.report

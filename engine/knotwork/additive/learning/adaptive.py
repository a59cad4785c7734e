"""Knots where the curve changes most: added greedily, then moved one at a time while that lowers the error."""

import numpy as np

from knotwork.records import Matrix, Vector

_GROUPS = 400
_MOST_SWEEPS = 4


def adaptive_knots(x: Vector, y: Vector, weights: Vector | None, count: int, degree: int) -> Vector:
    centres, means, totals, boundaries = _group(x, y, np.ones_like(x) if weights is None else weights, count)
    unit = centres[-1] - centres[0]
    root = np.sqrt(totals)[:, None]
    polynomial = root * np.polynomial.legendre.legvander(2 * (centres - centres[0]) / unit - 1, degree)
    beyond = (centres[:, None] - boundaries) / unit
    # Either side of a knot gives the same fit, and the shorter one is further from being a polynomial.
    side = np.where(np.arange(len(boundaries)) < len(boundaries) / 2, beyond < 0, beyond > 0)
    candidates = root * side * beyond**degree
    target = root[:, 0] * (means - np.average(means, weights=totals))
    # Knots that crowd each other or an end would chase single rows.
    room = min(max(len(centres) // 50, degree + 1), len(centres) // (2 * count + 2))

    def best_beside(others: list[int]) -> int:
        gains = _gains(np.hstack([polynomial, candidates[:, others]]), candidates, target)
        for taken in (-1, *others, len(boundaries)):
            gains[max(taken - max(room - 1, 0), 0) : taken + max(room, 1)] = -1
        return int(np.argmax(gains))

    chosen: list[int] = []
    for _ in range(count):
        chosen.append(best_beside(chosen))
    for _ in range(_MOST_SWEEPS if count <= 30 else 0):
        before = set(chosen)
        for _ in range(count):
            chosen = [*chosen[1:], best_beside(chosen[1:])]
        if set(chosen) == before:
            break
    return boundaries[sorted(chosen)]


def _group(x: Vector, y: Vector, weights: Vector, count: int) -> tuple[Vector, Vector, Vector, Vector]:
    """Runs of neighbouring x: their mean x, mean y and weight, and the boundaries between them."""
    distinct = np.unique(x)
    firsts = np.unique(np.linspace(0, len(distinct), max(_GROUPS, count + 1) + 1).astype(int))[1:-1]
    group = np.searchsorted(distinct[firsts], x, side="right")
    totals = np.bincount(group, weights).astype(float)
    centres = x[0] + np.bincount(group, weights * (x - x[0])) / totals
    return (
        centres,
        np.bincount(group, weights * y) / totals,
        totals,
        (distinct[firsts - 1] + distinct[firsts]) / 2,
    )


def _gains(present: Matrix, candidates: Matrix, target: Vector) -> Vector:
    """How much adding each candidate to the columns present would lower the squared error."""
    basis = np.linalg.qr(present).Q
    novel = candidates - basis @ (basis.T @ candidates)
    gains: Vector = (target @ novel) ** 2 / ((novel**2).sum(axis=0) + 1e-20 * (candidates**2).sum(axis=0) + 1e-300)
    return gains

"""Many rows as a few weighted values, so that a costly function can be summed over them again and again."""

from dataclasses import dataclass, field

import numpy as np

from knotwork.records import Vector

_MOST_EXACT = 256
_NODES_PER_E_FOLD = 16
_NEIGHBOURS = np.arange(-3, 5)
_LAGRANGE = np.linalg.inv(np.vander(_NEIGHBOURS))


@dataclass(frozen=True)
class Tally:
    """`weights @ f(values)` equals the sum over the rows, for any f that is smooth in the logarithm.

    Few distinct values are kept as they are. More are spread over a fixed grid by polynomial
    interpolation, which is good to about 1e-12.
    """

    values: Vector = field(default_factory=lambda: np.empty(0))
    weights: Vector = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, values: Vector, weights: Vector) -> "Tally":
        """`values` must not be negative."""
        distinct = np.unique(values)
        if len(distinct) <= _MOST_EXACT:
            return cls(distinct, np.bincount(np.searchsorted(distinct, values), weights).astype(float))
        positive = values > 0
        cell, fraction = np.divmod(np.log(values[positive]) * _NODES_PER_E_FOLD, 1)
        nodes = cell.astype(np.intp)[:, None] + _NEIGHBOURS
        shares = weights[positive, None] * (np.vander(fraction, len(_NEIGHBOURS)) @ _LAGRANGE)
        totals = np.bincount((nodes - nodes.min()).ravel(), shares.ravel())
        used = np.flatnonzero(totals)
        grid = np.exp((used + nodes.min()) / _NODES_PER_E_FOLD)
        if positive.all():
            return cls(grid, totals[used].astype(float))
        return cls(np.append(0.0, grid), np.append(weights[~positive].sum(), totals[used]))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally.of(np.append(self.values, other.values), np.append(self.weights, other.weights))

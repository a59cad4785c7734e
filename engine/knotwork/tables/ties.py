"""Values that are the same for a curve's purposes."""

import numpy as np

from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Mask, Vector, read_only

_NEIGHBOURS = 25  # on each side
_CLOSE = 2e-3  # of the mean gap nearby, so that about this share of random values tie by chance
LEAST_SHARE = 0.01
"""Fewer tied rows than this change nothing."""


def runs_of_ties(ordered: Vector) -> Indices:
    """Where each run of equal or all but equal values starts, and where the last ends."""
    # Beside a far outlier every gap is small, so the reach is held to what the middle of the values suggests.
    tenth, starts = len(ordered) // 10, np.ones(len(ordered) + 1, np.bool_)
    most = 4 * _NEIGHBOURS * (ordered[-1 - tenth] - ordered[tenth]) / len(ordered)
    _mark_starts(read_only(np.ascontiguousarray(ordered, np.float64)), float(most), starts)
    return starts.nonzero()[0]


@kernel
def _mark_starts(x: Vector, most: float, starts: Mask) -> None:
    for i in range(1, len(x)):
        reach = x[np.uint64(min(i - 1 + _NEIGHBOURS, len(x) - 1))] - x[np.uint64(max(i - _NEIGHBOURS, 0))]
        starts[i] = x[i] - x[i - 1] > _CLOSE / (2 * _NEIGHBOURS) * min(reach, most)

"""The banded solve, as one sweep along the knots from each end.

The spline's value and slope at the knots solve a block-tridiagonal system. Its entries grow as 1 / gap³, so
eliminating them as written cancels every digit where two knots nearly coincide. The same elimination is the
Kalman smoother of a curve whose slope is a random walk (Wahba 1978; Wecker and Ansley 1983), and in the form
used here no variance is ever the difference of two numbers.

x spans one, and a knot's `noise` is lambda over its weight. Variances are in units of scale / lambda.
"""

import math

import numpy as np

from knotwork.support.parallel import kernel, subroutine
from knotwork.support.records import Matrix, Vector

Line = tuple[float, float, float, float, float]
"""What some knots say about the curve's tangent here: how far behind their centre lies, the tangent's level
there and that level's variance, and its slope and that slope's precision. The two are independent."""
LANES = 8
"""Each step of a sweep waits for the last, so this many sweeps side by side take little longer than one."""
# A sweep's lines, and after them its stiffnesses and sums, share one array, or its loop would not vectorise.
_STIFFNESS, _SQUARES, _VARIANCES, _FORWARD = 5 * LANES, 6 * LANES, 7 * LANES, 10 * LANES


@kernel
def _advance(line: Line, gap: float) -> Line:
    """The same knowledge, further along."""
    behind, level, variance, slope, precision = line
    kept, reach = 1 / (1 + precision * gap), behind + gap / 2
    return (
        gap / 2 + reach * kept,
        level + reach * (gap * precision * kept) * slope,
        variance + gap * (gap * gap * (1 / 12) + reach * reach * kept),
        slope,
        precision * kept,
    )


@kernel
def _merge(first: Line, second: Line) -> Line:
    """Two independent pieces of knowledge about one place, as one."""
    behind1, level1, variance1, slope1, precision1 = first
    behind2, level2, variance2, slope2, precision2 = second
    pull, apart = 1 / (variance1 + variance2), behind1 - behind2
    share1, share2 = variance2 * pull, variance1 * pull
    precision = precision1 + precision2 + pull * apart * apart
    return (
        share1 * behind1 + share2 * behind2,
        share1 * level1 + share2 * level2,
        variance1 * share1,
        (precision1 * slope1 + precision2 * slope2 + pull * apart * (level2 - level1)) / precision,
        precision,
    )


@kernel
def _on(line: Line, gap: float, y: float, noise: float) -> Line:
    """The knowledge at the next knot, with that knot's own."""
    return _merge(_advance(line, gap), (0.0, y, noise, 0.0, 0.0))


@kernel
def _both_sides(line: Line, back: Line) -> Line:
    """`back` comes from the other end."""
    return _merge(line, (-back[0], back[1], back[2], -back[3], back[4]))


@subroutine(_nrt=False)
def _get(lanes: Vector, at: int) -> Line:
    return lanes[at], lanes[at + LANES], lanes[at + 2 * LANES], lanes[at + 3 * LANES], lanes[at + 4 * LANES]


@subroutine(_nrt=False)
def _put(lanes: Vector, at: int, line: Line) -> None:
    lanes[at], lanes[at + LANES], lanes[at + 2 * LANES], lanes[at + 3 * LANES], lanes[at + 4 * LANES] = line


@kernel
def likelihoods(gaps: Vector, shares: Vector, y: Vector, stiffnesses: Vector) -> Matrix:
    """For each lane: the penalised sum of squares over lambda, REML's log-determinant and an upper bound on the edf."""
    lanes, out = np.empty(10 * LANES), np.empty((3, LANES))
    for k in range(LANES):
        _put(lanes, k, (0.0, y[0], stiffnesses[k] / shares[0], 0.0, 0.0))
        _put(lanes, _STIFFNESS + k, (stiffnesses[k], 0.0, 1.0, 0.0, 1.0))
    for i in range(1, len(y)):
        gap, value, per_share, large = gaps[i - 1], y[i], 1 / shares[i], 0
        for k in range(LANES):
            before, (stiffness, squares, edf, logarithm, product) = _get(lanes, k), _get(lanes, _STIFFNESS + k)
            behind, level, variance, slope, precision = line = _advance(before, gap)
            noise = stiffness * per_share
            line = _merge(line, (0.0, value, noise, 0.0, 0.0))
            sureness = precision / ((variance + noise) * line[4])  # of the forecast for this knot
            squares += (value - level - behind * slope) ** 2 * sureness
            edf += 1 - noise * sureness  # the knot's leverage, were it the last
            product *= (1 + before[4] * gap) * variance / before[2]
            large += product > 1e30
            _put(lanes, k, line)
            _put(lanes, _STIFFNESS + k, (stiffness, squares, edf, logarithm, product))
        for k in range(LANES if large else 0):  # a logarithm for each knot would take most of the time
            stiffness, squares, edf, logarithm, product = _get(lanes, _STIFFNESS + k)
            _put(lanes, _STIFFNESS + k, (stiffness, squares, edf, logarithm + math.log(product), 1.0))
    for k in range(LANES):
        line, (_, out[0, k], out[2, k], logarithm, product) = _get(lanes, k), _get(lanes, _STIFFNESS + k)
        out[1, k] = logarithm + math.log(product) + math.log(line[4] / line[2])
    return out


@kernel
def misfits(gaps: Vector, shares: Vector, y: Vector, stiffnesses: Vector) -> Matrix:
    """For each lane: the knots' mean squared error, and the edf."""
    lanes, forward, out = np.empty(15 * LANES), np.empty((len(y), 5 * LANES)), np.empty((2, LANES))
    for k in range(LANES):
        _put(lanes, k, (0.0, y[0], stiffnesses[k] / shares[0], 0.0, 0.0))
        lanes[_STIFFNESS + k] = stiffnesses[k]
    for i in range(1, len(y)):
        for at in range(5 * LANES):
            forward[i - 1, at] = lanes[at]
        gap, value, per_share = gaps[i - 1], y[i], 1 / shares[i]
        for k in range(LANES):
            _put(lanes, k, _on(_get(lanes, k), gap, value, lanes[_STIFFNESS + k] * per_share))
    for k in range(LANES):
        lanes[_SQUARES + k], lanes[_VARIANCES + k] = _misfit(_get(lanes, k), y[-1], shares[-1])
        _put(lanes, k, (0.0, y[-1], stiffnesses[k] / shares[-1], 0.0, 0.0))
    for i in range(len(y) - 2, -1, -1):
        for at in range(5 * LANES):
            lanes[_FORWARD + at] = forward[np.uint64(i), at]
        gap, value, share = gaps[i], y[i], shares[i]
        for k in range(LANES):
            back = _advance(_get(lanes, k), gap)
            square, variance = _misfit(_both_sides(_get(lanes, _FORWARD + k), back), value, share)
            lanes[_SQUARES + k] += square
            lanes[_VARIANCES + k] += variance
            _put(lanes, k, _merge(back, (0.0, value, lanes[_STIFFNESS + k] / share, 0.0, 0.0)))
    for k in range(LANES):
        out[0, k], out[1, k] = lanes[_SQUARES + k], lanes[_VARIANCES + k] / stiffnesses[k]
    return out


@kernel
def _misfit(line: Line, y: float, share: float) -> tuple[float, float]:
    """A knot's share of the squared error, and of the value's variance."""
    behind, level, variance, slope, precision = line
    return share * (y - level - behind * slope) ** 2, share * (variance + behind * behind / precision)


@kernel
def smooth(gaps: Vector, noise: Vector, y: Vector, gains: Matrix) -> Matrix:
    """For each knot: the value, the slope, the value's variance, their covariance and the slope's variance.

    Unless `gains` is empty, its row i starts with the 2 × 2 regression of those two on the next knot's.
    """
    out = np.empty((len(y), 5))
    line = (0.0, y[0], noise[0], 0.0, 0.0)
    for i in range(len(y)):
        if i:
            line = _on(line, gaps[i - 1], y[i], noise[i])
        out[i, 0], out[i, 1], out[i, 2], out[i, 3], out[i, 4] = line
    back = (0.0, y[-1], noise[-1], 0.0, 0.0)
    for i in range(len(y) - 1, -1, -1):
        line = (out[i, 0], out[i, 1], out[i, 2], out[i, 3], out[i, 4])
        if i < len(gaps):
            for j in range(2 if len(gains) else 0):
                certain = (-gaps[i] / 2, 1 - j - j * gaps[i] / 2, gaps[i] ** 3 / 12, float(j), 1 / gaps[i])
                behind, level, _, slope, _ = _merge((line[0], 0.0, line[2], 0.0, line[4]), certain)
                gains[i, j], gains[i, 2 + j] = level + behind * slope, slope
            back = _advance(back, gaps[i])
            line = _both_sides(line, back)
            back = _merge(back, (0.0, y[i], noise[i], 0.0, 0.0))
        behind, level, variance, slope, precision = line
        out[i, 0], out[i, 1], out[i, 4] = level + behind * slope, slope, 1 / precision
        out[i, 2], out[i, 3] = variance + behind * behind * out[i, 4], behind * out[i, 4]
    return out


@kernel
def wander(gaps: Vector) -> tuple[Vector, Vector]:
    """Given the values at every knot: each slope's variance, and its regression on the next slope.

    A random walk still wanders then, and a spline does not, so this is taken out of the covariance.
    """
    variance, gain, inherited = np.empty(len(gaps) + 1), np.empty(len(gaps)), 0.0
    for i in range(len(gaps)):
        variance[i] = 1 / (inherited + 4 / gaps[i])
        gain[i] = -2 * variance[i] / gaps[i]
        inherited = (4 + 2 * gain[i]) / gaps[i]
    variance[-1] = 1 / inherited
    for i in range(len(gaps) - 1, -1, -1):
        variance[i] += gain[i] ** 2 * variance[i + 1]
    return variance, gain

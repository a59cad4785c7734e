"""The compiled loops under a cross-basis."""

import numpy as np

from knotwork.design.kernels import Values
from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Matrix, Vector
from knotwork.support.simd import LANES


@kernel
def shared(lagged: Matrix) -> tuple[Vector, Indices]:
    """Few values, and the place of each of `lagged` among them. In order of time, a row repeats most of the last."""
    (lags, rows), count = lagged.shape, 0
    values, places = np.empty(lagged.size), np.empty(lagged.shape, np.int64)
    for lag in range(lags):
        for row in range(rows):
            if lag and row and lagged[lag, row] == lagged[lag - 1, row - 1]:
                places[lag, row] = places[lag - 1, row - 1]
            else:
                values[count], places[lag, row], count = lagged[lag, row], count, count + 1
    return values[:count], places


@kernel
def sum_over_lags(functions: Matrix, places: Indices, lags: Matrix, values: Values) -> None:
    """Column (i, j) of the bands becomes functions[i, places].T @ lags[:, j]."""
    rows, width = places.shape[1], lags.shape[1]
    own, sums = np.empty(rows), np.empty((width, rows))
    for i in range(len(functions)):
        sums[:] = 0
        for lag in range(len(lags)):
            for row in range(rows):
                own[row] = functions[i, np.uint64(places[lag, row])]
            for j in range(width):
                weight, total = lags[lag, j], sums[j]
                for row in range(rows):
                    total[row] += weight * own[row]
        for j in range(width):
            band, lane = divmod(i * width + j, LANES)
            for row in range(rows):
                values[band, row, lane] = sums[j, row]

"""Choosing a size on rows with equal inputs, where each would tell a flexible curve where the others lie."""

from collections.abc import Sequence

import numpy as np

from knotwork.frames.frame import Frame
from knotwork.models.model import Model
from knotwork.support.errors import DataError
from knotwork.support.records import Indices, Vector, read_only
from knotwork.tables.ties import LEAST_SHARE, runs_of_ties

_FEWEST_INPUTS = 7  # with fewer, a curve through all but one says nothing of the last
_MOST_DESIGNED = 40
_MOST_SWING = 4  # in variance


def held_together(frame: Frame) -> Indices | None:
    """A number for each row, from 0, which the rows that are held out together share. None to hold each out alone."""
    groups = _equal_inputs(frame.columns)
    if not _FEWEST_INPUTS <= groups.max() + 1 <= (1 - LEAST_SHARE) * len(frame) or design_points(frame) is not None:
        return None
    return groups


def design_points(frame: Frame) -> Vector | None:
    """A single column's few values, if they are in regular steps as months, hours and doses are, and each has rows.

    Their means are then the curve, however sharp, and leaving one out would ask what the design cannot answer.
    """
    x, *others = frame.columns
    if others or len(np.unique(x[: 4 * _MOST_DESIGNED])) > _MOST_DESIGNED:  # which spares most columns a sort
        return None
    if len(points := np.unique(x)) > _MOST_DESIGNED:
        return None
    is_regular = (np.abs(np.diff(np.log(np.diff(points)))) < np.log(4.5)).all() or len(points) < _FEWEST_INPUTS
    return points if is_regular and len(x) >= 2 * len(points) else None


def refuse_swings(model: Model, points: Vector) -> Model:
    """A size is too large once its fit is far less sure between the design points than at them."""
    places = read_only(np.interp(np.arange(4 * len(points) - 3) / 4, np.arange(len(points)), points))
    variances = model.estimator.estimate([places], len(places), True)[1]
    if variances is not None and variances.max() > _MOST_SWING * variances[::4].max():
        raise DataError("The curve swings between the values of x.")
    return model


def _equal_inputs(columns: Sequence[Vector]) -> Indices:
    """A number for each row, from 0, which rows share if they agree in every column."""
    groups = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        ordered = np.sort(column)
        if len(starts := runs_of_ties(ordered)[1:-1]) > (1 - LEAST_SHARE) * len(column):
            return np.arange(len(column))
        runs = np.searchsorted(ordered[starts], column, side="right")
        groups = np.unique(groups * len(column) + runs, return_inverse=True)[1]
    return groups

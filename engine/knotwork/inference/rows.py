"""A model's training rows, and samples of them."""

import numpy as np

from knotwork.data import Data, Table
from knotwork.errors import DataError
from knotwork.fitting import training_frame
from knotwork.frame import Frame
from knotwork.model import Model
from knotwork.records import Indices


def rows_of(model: Model, data: Data) -> Frame:
    """The rows that the model was fitted to, or an error if `data` are others."""
    frame = training_frame(model.spec, Table.of(data))
    extents = [[(v.low, v.high, v.levels) for v in (each.response, *each.variables)] for each in (frame, model)]
    same = len(frame) == model.metrics.n and all(
        a[2] == b[2] and np.allclose(a[:2], b[:2], rtol=1e-9, atol=0) for a, b in zip(*extents, strict=True)
    )
    if not same:
        raise DataError(f"These are not the {model.metrics.n} rows that the model was fitted to. Pass those.")
    return frame


def some_of(rows: int, most: int) -> Indices:
    """All rows, or a seeded sample, in order."""
    return np.arange(rows) if rows <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def sampled(frame: Frame, most: int) -> Frame:
    return frame.take(some_of(len(frame), most))

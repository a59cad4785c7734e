"""Windows over a set of points: what the kernels need prepared, and the threads that run them."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from knotwork.methods.loess.kernels import SUPPORT, Boxes, LocalTerms, Sources, box_moments, fit_places
from knotwork.support.parallel import CORES, shares, thread_map
from knotwork.support.records import Indices, Matrix, Vector, read_only
from knotwork.support.run import Run

_WORTH_THREADS, _BETWEEN_REPORTS = 1e6, 2e8  # in units of work, each under a nanosecond
_COPY, _TWIN = 5e-7, 0.03  # what is left of a column after the earlier ones, in its standard deviations
_WORTH_SHARING = 40_000  # points


@dataclass(frozen=True)
class Windows:
    points: Matrix
    """One row per axis, with neighbours close together."""
    counts: Vector
    """The number of rows at each point."""
    boxes: Boxes
    span: float
    degree: int
    rows: int
    """In each window."""
    shear: Matrix | None
    """As in `LocalTerms`."""

    @classmethod
    def over(cls, points: Matrix, counts: Vector, span: float, degree: int, shear: Matrix | None) -> Self:
        size = box_size(*points.shape)
        starts = np.arange(0, len(counts), size)
        low, high = (bound.reduceat(points, starts, axis=1) for bound in (np.minimum, np.maximum))
        boxes = Boxes(size, low, high, np.linalg.norm(high - low, axis=0), np.add.reduceat(counts, starts).astype(int))
        return cls(points, counts, boxes, span, degree, window_rows(int(boxes.rows.sum()), span), shear)

    def outermost(self) -> Matrix:
        """The points that are least and greatest on each axis."""
        points = self._points_in([*self.boxes.low.argmin(axis=1), *self.boxes.high.argmax(axis=1)])
        return points.take(np.append(points.argmin(axis=1), points.argmax(axis=1)), axis=1)

    def loneliest(self, count: int) -> Matrix:
        """About so many points, from the widest boxes."""
        return self._points_in(self.boxes.diameter.argsort()[-math.ceil(count / self.boxes.size) :].tolist())

    def _points_in(self, boxes: list[int]) -> Matrix:
        size = self.boxes.size
        return np.hstack([self.points[:, box * size : (box + 1) * size] for box in boxes])

    def stand_ins(self, sources: Sources) -> Sources | None:
        """For each box, a few stand-ins with the same moments as its points, up to the fourth."""
        axes, quadratic = len(self.points), _polynomial(len(self.points), 2)
        if 2 * len(quadratic.pairs) > sources.size or self.shear is not None:
            return None
        centres, radii = (self.boxes.low + self.boxes.high).T.copy() / 2, self.boxes.diameter / 2
        moments = np.zeros((len(radii), 3, len(quadratic.pairs)))
        parts = shares(len(radii), _WORTH_SHARING // sources.size + 1)
        thread_map(lambda part: box_moments(sources, part.start, part.stop, centres, radii, quadratic, moments), parts)
        # The same pattern, scaled to each box, gets the masses that reproduce the box's moments.
        powers, pattern, to_masses = _pattern(axes)
        shapes = np.maximum((self.boxes.high - self.boxes.low) / np.maximum(2 * radii, 1e-100), 1e-30)
        moments /= (shapes.T[:, None] ** powers).prod(axis=2)[:, None]
        masses = moments.transpose(1, 0, 2) @ to_masses
        points = (centres.T[:, :, None] + pattern.T[:, None] * (shapes * radii)[:, :, None]).reshape(axes, -1)
        return Sources(len(pattern), read_only(points.copy()), *(read_only(m.ravel()) for m in masses))

    def fit_at(self, places: Matrix, run: Run, sources: Sources, stand_ins: Sources | None = None) -> Matrix:
        """The table of local fits, with a column for each column of `places`."""
        count, polynomial = places.shape[1], _polynomial(len(places), self.degree)
        if self.shear is not None:
            polynomial = polynomial._replace(shear=self.shear)
        boxes, inside = self.boxes, min(self.rows, len(self.counts))
        on_rim = 3 * boxes.size * len(boxes.rows) ** (1 - 1 / len(places))
        visited = inside * (stand_ins or sources).size / boxes.size + on_rim + 4 * len(boxes.rows)
        work = count * visited * (len(polynomial.pairs) + 10)
        tasks = 1 if work < _WORTH_THREADS else max(2 * CORES, math.ceil(work / _BETWEEN_REPORTS))
        step = max(1, math.ceil(count / tasks))
        fits = np.empty((4, count))
        fixed = sources, stand_ins or sources._replace(size=0), self.counts, self.boxes, polynomial

        def fit_some(start: int) -> None:
            run.report(start / count)
            fit_places(read_only(places), start, min(start + step, count), *fixed, self.rows, self.span, fits)

        thread_map(fit_some, range(0, count, step))
        # A window whose points lie close to a line or a curve would magnify the stand-ins' small error.
        if stand_ins and (thin := fits[SUPPORT] < 3e-3).any():
            fits[:, thin] = self.fit_at(places.compress(thin, axis=1), run, sources)
        return fits


def shear_for(sample: Matrix) -> Matrix | None:
    """Takes from a column what the earlier ones all but explain, or rounding would decide its square's term."""
    inner = sample[:, np.abs(sample).max(axis=0) < 4]
    if len(sample) == 1 or inner.shape[1] < 2:
        return None
    inner, shear = inner - inner.mean(axis=1, keepdims=True), np.zeros((len(sample), len(sample)))
    for axis in range(1, len(sample)):
        slopes = np.linalg.lstsq(inner[:axis].T, inner[axis], rcond=_COPY)[0]
        if _COPY < np.std(inner[axis] - slopes @ inner[:axis]) < _TWIN * inner[axis].std():
            shear[axis, :axis] = -slopes
    return read_only(shear) if shear.any() else None


def window_rows(rows: int, span: float) -> int:
    return min(rows, math.floor(rows * span + 1e-5))  # 100 × 0.29 falls a hair short of 29


def box_size(axes: int, points: int) -> int:
    """Balances the work on every box against the work on every point of the boxes on a rim."""
    return 16 * max(2, round(math.sqrt(axes) * math.pow(points, 1 / (axes + 1)) / 12))


@cache
def _polynomial(axes: int, degree: int) -> LocalTerms:
    terms = [t for d in range(degree + 1) for t in combinations_with_replacement(range(1, axes + 1), d)]
    products = [tuple(sorted(a + b)) for a in terms for b in terms]
    moments = list(dict.fromkeys(products))
    return LocalTerms(
        np.array([(*term, 0, 0)[:2] for term in terms]),
        np.array([divmod(products.index(moment), len(terms)) for moment in moments]),
        np.array([moments.index(product) for product in products]).reshape(len(terms), -1),
        read_only(np.zeros((axes, axes))),
    )


@cache
def _pattern(axes: int) -> tuple[Indices, Matrix, Matrix]:
    """Each moment's power of each axis, as many places in a unit box, and the map from moments to masses there."""
    quadratic = _polynomial(axes, 2)
    powers = (quadratic.factors[quadratic.pairs][..., None] == np.arange(1, axes + 1)).sum(axis=(1, 2))
    pattern = np.array([0, 1, -1, 0.6, -0.6])[powers]  # a quartic is determined by its values here
    return powers, pattern, np.linalg.inv((pattern[:, None] ** powers).prod(axis=2))

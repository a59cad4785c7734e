"""The numbers that each training row has under a model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knotwork.families.distribution import Distribution
from knotwork.frames.frame import Frame, some_of
from knotwork.inference.correlated import correlated_leverages
from knotwork.models.distributions import normal_scores, tails_of
from knotwork.models.model import Model
from knotwork.support.records import Indices, Vector

_RAREST = 1e-16  # the smallest chance that 1 - p can tell from none


@dataclass(frozen=True)
class RowValues:
    """Each array has one entry per row used, and is computed when first read. `frame.y` is the response."""

    model: Model
    frame: Frame
    whole: "RowValues | None" = None
    """All the training rows, if `frame` holds only some."""
    places: Indices | None = None
    """Among those."""

    def take(self, rows: Indices) -> "RowValues":
        return RowValues(
            self.model, self.frame.take(rows), self.whole or self, rows if self.places is None else self.places[rows]
        )

    def sample(self, most: int) -> "RowValues":
        return self.take(some_of(len(self.frame), most))

    def largest(self, sizes: Vector, count: int) -> "RowValues":
        """The rows with the largest sizes, in that order."""
        order = -np.nan_to_num(sizes)
        rows = np.argpartition(order, min(count, len(order) - 1))[:count]
        return self.take(rows[np.argsort(order[rows], kind="stable")])

    @cached_property
    def numbers(self) -> list[int]:
        """What the user calls the rows."""
        return [self.frame.table.row_number(index) for index in range(len(self.frame))]

    @cached_property
    def eta(self) -> Vector:
        return self.model.estimator.estimate(self.frame.columns, len(self.frame), False)[0]

    @cached_property
    def fitted(self) -> Vector:
        return self.model.estimator.family.link.mean(self.eta)

    @cached_property
    def leverages(self) -> Vector:
        """Under correlated errors they are not the estimator's own, which still give a residual's variance."""
        if self.whole and self.model.metrics.rho is not None:
            return self.whole.leverages[self.places]
        correlated = correlated_leverages(self.model, self.frame)
        return self._own_leverages if correlated is None else correlated

    @cached_property
    def _own_leverages(self) -> Vector:
        return self.model.estimator.leverages(self.frame)

    @cached_property
    def pearson(self) -> Vector:
        """A distribution of several parameters may have no variance, so its quantile residuals stand in."""
        if isinstance(family := self.model.estimator.family, Distribution):
            return self.residuals
        variance = np.maximum(family.variance(self.fitted), 1e-300)
        return (self.frame.y - self.fitted) * np.sqrt(family.precisions(self.frame.weights_or_ones) / variance)

    @cached_property
    def standardised(self) -> Vector:
        """Pearson residuals of variance 1. NaN for a row that the fit must pass through."""
        return self.pearson / self._spread

    @cached_property
    def cooks_distances(self) -> Vector:
        return self.standardised**2 * np.maximum(self.leverages, 0) / (1 - self.leverages) / self.model.metrics.edf

    @cached_property
    def _spread(self) -> Vector:
        free, metrics = 1 - np.nan_to_num(self._own_leverages), self.model.metrics
        is_exact = metrics.deviance <= 1e-20 * metrics.null_deviance  # such residuals are only rounding
        is_exact &= not isinstance(self.model.estimator.family, Distribution)
        scale = np.nan if is_exact else self.model.estimator.scale or np.nan
        return np.sqrt(np.where(free > 1e-8, free * scale, np.nan))

    @cached_property
    def residuals(self) -> Vector:
        """Standard normal under a good model of any family: quantile residuals, with seeded draws across each jump.

        For a family other than the Gaussian they take up to 10 µs a row, so read them on a `sample`.
        """
        family = self.model.estimator.family
        if family.is_normal:
            return self.standardised
        with np.errstate(all="ignore"):
            if (tails := self._tails()) is None:
                precisions = family.precisions(self.frame.weights_or_ones)
                deviances = family.losses(self.frame.y, precisions, self.eta).deviance
                return np.asarray(np.sign(self.pearson) * np.sqrt(deviances) / self._spread)
        below, above = tails
        at, drawn = np.maximum(1 - below - above, 0), self._draws
        return normal_scores(*np.maximum([below + at * drawn, above + at * (1 - drawn)], _RAREST))

    @cached_property
    def has_distribution(self) -> bool:
        """Whether the model says more of these responses than their mean and variance."""
        whole = (self.whole or self).frame
        return self.model.estimator.family.has_distribution(whole.y, whole.weights_or_ones)

    @cached_property
    def _draws(self) -> Vector:
        """A row has the same one in any sample."""
        return self.whole._draws[self.places] if self.whole else np.random.default_rng(0x5EED).random(len(self.frame))

    def _tails(self) -> tuple[Vector, Vector] | None:
        estimator, frame = self.model.estimator, self.frame
        if estimator.family.if_overdispersed and not self.has_distribution:
            return None
        return tails_of(
            estimator, frame.y, estimator.linear_predictors(frame.columns, len(frame)), frame.weights_or_ones
        )

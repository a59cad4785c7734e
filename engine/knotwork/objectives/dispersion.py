"""The scale and a family's own parameter, where they have no closed form: one Newton step after each pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from knotwork.families.family import Family
from knotwork.families.histogram import WeightedHistogram
from knotwork.solver.newton import StepDamper, newton_step
from knotwork.support.records import Matrix, Vector

_SPACING = 0.01  # of the finite differences: their error is then far below the estimates' own
_LONGEST_STEP = 1.5


@dataclass(frozen=True)
class Dispersion:
    family: Family
    scale_df: float | None
    """The scale is the penalised deviance over this, which hardly moves as the fit or the parameter does."""
    gain: float = 0.0
    """What the last step promised, in deviance."""
    damper: StepDamper = field(default_factory=StepDamper)

    @cached_property
    def shifted_families(self) -> list[Family]:
        """Those whose sums the next step needs."""
        if not self.family.estimates_parameter:
            return [self.family]
        return [self.family.shifted(_SPACING * k) for k in (-1, 0, 1)]

    def resized(self, growth: float) -> "Dispersion":
        """For so many times the rows."""
        return replace(self, scale_df=self.scale_df and self.scale_df * growth)

    def improved(
        self, deviances: Vector, log_determinants: Vector, histograms: Sequence[WeightedHistogram], unpenalised: int
    ) -> "Dispersion":
        """Given the penalised deviance D, log|H| and the histogram under each of the shifted families.

        The criterion is REML's: D / 2φ - saturated log-likelihood + log|H| / 2 - unpenalised × log(φ) / 2.
        """

        def criterion(family: Family, deviance: float, histogram: WeightedHistogram, move: int) -> float:
            scale = deviance / (self.scale_df * math.exp(_SPACING * move)) if self.scale_df else 1.0
            return deviance / (2 * scale) - family.saturated(histogram, scale) - unpenalised * math.log(scale) / 2

        shifted = zip(self.shifted_families, deviances, histograms, strict=True)
        moves = (-1, 0, 1) if self.scale_df else (0,)
        grid = np.array(
            [[criterion(family, own, histogram, move) for move in moves] for family, own, histogram in shifted]
        )
        gradient, hessian = _differences(grid + log_determinants[:, None] / 2)
        step, damper = self.damper.applied(newton_step(gradient, hessian, _LONGEST_STEP))
        family, (low, high) = self.family.shifted(step[0]) if step[0] else self.family, self.family.parameter_range
        if not low < family.parameter < high:
            return Dispersion(self.family, self.scale_df)
        return Dispersion(
            family, self.scale_df and self.scale_df * math.exp(step[1]), abs(float(gradient @ step)), damper
        )


def _differences(grid: Matrix) -> tuple[Matrix, Matrix]:
    """The gradient and Hessian at the centre. Along an axis of one point there is nothing to move."""
    grid = np.broadcast_to(grid, (3, 3))
    lines = np.array([grid[:, 1], grid[1]])
    hessian = np.diag(lines @ [1, -2, 1])
    hessian[0, 1] = hessian[1, 0] = (grid[2, 2] - grid[2, 0] - grid[0, 2] + grid[0, 0]) / 4
    return lines @ [-1, 0, 1] / (2 * _SPACING), hessian / _SPACING**2

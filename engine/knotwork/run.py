"""What a caller controls about long work: its limits, and a callback that hears of its progress."""

from collections.abc import Callable
from dataclasses import dataclass

Progress = Callable[[float], None]
"""Called often, from any thread, with the share done. To cancel the work, raise from it."""


@dataclass(frozen=True)
class Limits:
    coefficients: int = 5_000
    formula_length: int = 10_000
    fits: int = 20_000
    """Grid points × folds in one cross-validation or comparison."""


@dataclass(frozen=True)
class Run:
    progress: Progress | None = None
    limits: Limits = Limits()

    def report(self, done: float) -> None:
        if self.progress:
            self.progress(done)

    def part(self, index: float, count: float) -> "Run":
        """The run for step `index` of `count` equal steps."""
        return Run(self.progress and (lambda done: self.report((index + done) / count)), self.limits)

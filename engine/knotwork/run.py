"""What a caller controls about long work: its limits, and a callback that hears of its progress."""

from collections.abc import Callable
from dataclasses import dataclass

from knotwork.errors import LimitError

Progress = Callable[[float], None]
"""Called often, from any thread, with a share that is done at least. To cancel, raise from it."""


@dataclass(frozen=True)
class Limits:
    coefficients: int = 5_000
    formula_length: int = 10_000
    fits: int = 20_000
    """Grid points × folds in one cross-validation or comparison."""
    collected_values: int = 50_000_000
    """Rows × columns of a stream, for the methods that need them all in memory."""

    def check_formula(self, text: str) -> None:
        if len(text) > self.formula_length:
            raise LimitError(f"The formula is longer than the limit of {self.formula_length} characters.")


@dataclass(frozen=True)
class Run:
    progress: Progress | None = None
    limits: Limits = Limits()

    def report(self, done: float) -> None:
        if self.progress:
            self.progress(done)

    def check_in(self) -> None:
        """Give the caller a chance to cancel, without news."""
        self.report(0)

    def part(self, index: float, count: float) -> "Run":
        """The run for step `index` of `count` equal steps."""
        return Run(self.progress and (lambda done: self.report((index + done) / count)), self.limits)

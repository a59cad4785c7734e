"""Labels that are short, and still tell their things apart."""

import math
from collections.abc import Sequence
from itertools import pairwise
from os.path import commonprefix

import numpy as np

LETTERS = 36
_HEAD = 12


def short(value: float | str) -> str:
    """About three digits of a number. A level or a date stays as it is."""
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e10 else f"{value:.4g}" if abs(value) >= 100 else f"{value:.3g}"


def shortened(labels: Sequence[str]) -> list[str]:
    """A long label loses its end, or its middle if the end is what sets it apart from another."""
    shared = dict.fromkeys(labels, 0)
    for pair in pairwise(sorted(shared)):
        for label in pair:
            shared[label] = max(shared[label], len(commonprefix(pair)))  # noqa: RUF071 (these are not paths)
    return [_cut(label, shared[label]) for label in labels]


def _cut(label: str, shared: int) -> str:
    if len(label) > LETTERS and shared > LETTERS - 6:
        room = LETTERS - _HEAD - 1
        start = min(shared - room // 2, len(label) - room)
        start = max(start, label.find(" ", start - 1, shared) + 1)  # at a word, if there is one
        label = f"{label[:_HEAD].rsplit(' ', 1)[0]}…{label[start:]}"
    return label if len(label) <= LETTERS else f"{label[: LETTERS - 1]}…"


def told_apart(numbers: Sequence[float], digits: int = 3) -> list[str]:
    """At least these digits of each number, and two of their range. Close numbers get the same decimals."""
    size, width = max(map(abs, numbers)), max(numbers) - min(numbers)
    if 1e-12 * size < width < size / 10:
        decimals = 1 - math.floor(math.log10(width))
        digits = max(digits, decimals + 1 + math.floor(math.log10(size)))
        if decimals > 0 and size > 1e-4:
            texts = [np.format_float_positional(each, digits, fractional=False) for each in numbers]
            return [f"{each:.{max(len(text.partition('.')[2]) for text in texts)}f}" for each in numbers]
    return [f"{each:.0f}" if 10**digits <= abs(each) < 1e12 else f"{each:.{digits}g}" for each in numbers]

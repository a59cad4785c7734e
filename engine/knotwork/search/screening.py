"""Cheap looks at the residuals, which pick the candidates that are worth judging exactly."""

import math
from collections.abc import Sequence

import numpy as np

from knotwork.search.candidates import Candidate
from knotwork.search.evidence import gains
from knotwork.search.features import Feature
from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Vector
from knotwork.support.supervision import check_in, reserve

_SIGNALS = np.geomspace(1, 4096, 7)
_WAVES = 4  # on each side of a pair
_FEWEST_ROWS = 10  # on either side of a threshold


def _binned(feature: Feature, bins: int) -> Indices:
    return feature.codes if feature.levels else feature.codes.astype(np.intp) * bins // (int(feature.codes.max()) + 1)


def promise(feature: Feature, score: Vector, information: Vector) -> tuple[float, float]:
    """Roughly what its own term would gain: as a line or a few steps, and as many steps."""
    line = feature.line - np.average(feature.line, weights=information)
    sums = [(np.array([line @ score]), np.array([line**2 @ information]))]
    sums += [(np.bincount(own := _binned(feature, bins), score), np.bincount(own, information)) for bins in (3, 10, 50)]
    *coarse, fine = (float(gains(_SIGNALS[:, None] / own.max(), pull, own).sum(axis=1).max()) for pull, own in sums)
    return max(coarse), fine


def explained(feature: Feature, y: Vector) -> float:
    """The share of y's variance, by a mean for each level or bin, adjusted for their number; or by one threshold."""
    bins, rows, standard = _binned(feature, 64), len(y), (y - y.mean()) / y.std()
    counts = np.bincount(bins)
    left = rows - (np.bincount(bins, standard) ** 2 / np.maximum(counts, 1)).sum()
    by_bins = 1 - left / spare if 2 * (spare := rows - np.count_nonzero(counts)) > rows else 0
    below = np.flatnonzero(np.diff(feature.x[feature.order])) + 1
    by_threshold = np.cumsum(standard[feature.order])[below - 1] ** 2 / (below * (rows - below))
    return float(max(by_bins, by_threshold.max(initial=0)))


def promising_pairs(features: Sequence[Feature], score: Vector, information: Vector) -> list[tuple[Feature, ...]]:
    """All pairs, the best first. The products of two features' modes are taken to be uncorrelated."""
    reserve("pairs", 16 * len(score) * sum(each.levels or _WAVES for each in features))
    blocks = [each.modes(min(_WAVES, each.distinct - 1))[0 if each.levels else 1 :] for each in features]
    ranks = np.concatenate(
        [np.arange(len(own)) * (not each.levels) + 1.0 for each, own in zip(features, blocks, strict=True)]
    )
    modes, starts = np.vstack(blocks, dtype=np.float32), np.cumsum([0, *map(len, blocks[:-1])])
    unit = information.sum()
    pulls = (modes * (score / math.sqrt(unit)).astype(np.float32)) @ modes.T
    modes **= 2
    modes *= np.sqrt(information / unit)
    weights, shape = modes @ modes.T, np.outer(ranks, ranks) ** -2
    tables = (gains(signal * shape, pulls.astype(float), weights.astype(float)) for signal in 4 * _SIGNALS)
    best = np.max([np.add.reduceat(np.add.reduceat(table, starts), starts, axis=1) for table in tables], axis=0)
    left, right = np.triu_indices(len(features), 1)
    return [(features[left[i]], features[right[i]]) for i in np.argsort(-best[left, right], kind="stable")]


def sharpest_jump(features: tuple[Feature, ...], score: Vector, information: Vector) -> Candidate | None:
    """With two numbers, each one's threshold is placed in turn, given the other's."""
    check_in()
    numbers = [each for each in features if not each.levels]
    if not numbers or any(each.period for each in numbers) or all(each.distinct < 4 for each in numbers):
        return None
    sides: Indices = next((each.codes for each in features if each.levels), np.zeros(len(score), np.intp))
    if numbers[1:]:
        sides = (numbers[1].x > numbers[1].variable.mean).astype(np.intp)
    cuts = {}
    for feature in numbers * len(numbers):
        place = _best_split(feature.x, feature.order, sides, score, information)
        if not place:
            return None
        below, above = feature.x[feature.order[place - 1 : place + 1]]
        cuts[feature] = _roundest(below, above, feature.variable.kind == "date")
        sides = (feature.x >= cuts[feature]).astype(np.intp)
    return Candidate(features, at=tuple(cuts.values()))


def _roundest(below: float, above: float, is_date: bool) -> float:
    """The threshold with the fewest digits that parts two neighbouring values."""
    if not is_date:
        for digits in range(17):
            if below < (cut := float(f"{(below + above) / 2:.{digits}e}")) <= above:
                return cut
    return float(above)


@kernel
def _best_split(x: Vector, order: Indices, groups: Indices, score: Vector, information: Vector) -> int:
    """The number of rows below the split that, in each group apart, explains most. Zero if there is none."""
    count = groups.max() + 1
    scores, weights = np.zeros((2, count)), np.zeros((2, count))
    for row in range(len(x)):
        scores[1, groups[row]] += score[row]
        weights[1, groups[row]] += information[row]
    # A curve has taken most of a jump already, and what is left would lose to noise at the ends without a ridge.
    ridge, parts = 0.03 * weights[1] + 1e-300, np.zeros(count)
    total, best, place = 0.0, -np.inf, 0
    for group in range(count):
        parts[group] = scores[1, group] ** 2 / (weights[1, group] + ridge[group])
    for below in range(1, len(x) - _FEWEST_ROWS + 1):
        row = order[below - 1]
        group, part = groups[row], 0.0
        for side in range(2):
            scores[side, group] += (1 - 2 * side) * score[row]
            weights[side, group] += (1 - 2 * side) * information[row]
            part += scores[side, group] ** 2 / (weights[side, group] + ridge[group])
        total, parts[group] = total + part - parts[group], part
        if total > best and below >= _FEWEST_ROWS and x[row] < x[order[below]]:
            best, place = total, below
    return place

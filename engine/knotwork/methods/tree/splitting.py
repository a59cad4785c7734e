"""The kernels that split nodes.

Each column is sorted once, into a list of keys, whose low halves are places in `y`. A node owns one range of
places, in `y` and in every list. Splitting it keeps each list sorted and renumbers the rows, so that deep nodes stay
in the cache. A key's high half names the row's value: a level by its code, and a number by one row that holds it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knotwork.support.parallel import kernel, subroutine
from knotwork.support.records import Indices, Mask, Vector
from knotwork.support.sorting import HALF, ROW, Keys

Nodes = NDArray[Any]
NODE = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "column", "left", "below", "above")]
    + [(name, np.float64) for name in ("weight", "mean", "deviance")]
)
"""`below` and `above` are rows with the values on either side of the cut."""

_TIE = 1 + 1e-11  # a later cut must gain this much more, or rounding (and so row order) would break ties
_ROUNDING = 1e-20  # a share of a node's squared error that is no gain at all
_PAST_HALF = 0.501  # of the weight, so that rounding hides no cut from both sides
_BLOCK = 32  # rows whose cuts are ruled out together
_FEWEST_SCREENED = 200  # rows. In a smaller node, few blocks would be ruled out.


@kernel
def name_by_code(keys: Keys, codes: Vector) -> None:
    for i in range(len(keys)):
        keys[i] = np.uint64(int(codes[keys[i] >> HALF])) << HALF | keys[i] & ROW


@kernel
def make_leaf(nodes: Nodes, index: int, start: int, stop: int, y: Vector, weights: Vector) -> None:
    """Make a leaf of a range of places. Here and below, empty `weights` stand for ones."""
    weight, total, _ = _sums(y, weights, start, stop, y[start])  # so that a constant is its own mean, exactly
    mean = y[start] + total / weight
    deviance = _sums(y, weights, start, stop, mean)[2]
    node = nodes[index]
    node["start"], node["stop"], node["left"] = start, stop, 0
    node["weight"], node["mean"], node["deviance"] = weight, mean, deviance


@subroutine(fastmath={"contract", "reassoc"})  # sums vectorise only if they may be reordered
def _sums(y: Vector, weights: Vector, start: int, stop: int, origin: float) -> tuple[float, float, float]:
    """Of w, w (y - origin) and w (y - origin)²."""
    weight = total = squares = 0.0
    for place in range(np.uint64(start), np.uint64(stop)):
        w, error = weights[place] if len(weights) else 1.0, y[place] - origin
        weight, total, squares = weight + w, total + w * error, squares + w * error * error
    return weight, total, squares


@kernel
def split_nodes(
    nodes: Nodes,
    chosen: Indices,
    first_child: int,
    lists: Keys,
    is_category: Mask,
    y: Vector,
    weights: Vector,
    min_leaf: int,
    spare: Keys,
    moves: NDArray[np.uint32],
) -> None:
    """Split each chosen node that can be. The children of the k-th go to `first_child + 2k` and the next."""
    for k in range(len(chosen)):
        node = nodes[chosen[k]]
        start, stop = node["start"], node["stop"]
        buffer = spare[start:stop]
        numbers = buffer.view(np.float64)
        best, count = _ROUNDING * node["deviance"] / node["weight"], 0
        for column in range(len(lists)):
            keys = lists[column, start:stop]
            if is_category[column]:
                _order_levels(keys, y, weights, node["mean"], (node["deviance"] / node["weight"]) ** 0.5, buffer)
            best, found = _best_cut(keys, y, weights, node["mean"], node["weight"], min_leaf, best, numbers)
            if found:
                count, node["column"] = found, column
        if count == 0:
            continue
        keys = lists[node["column"], start:stop]
        if is_category[node["column"]] and 2 * count > len(keys):  # absent levels go right, with most rows
            count = len(keys) - count
            for i in range(len(keys) // 2):
                keys[i], keys[-1 - i] = keys[-1 - i], keys[i]
        middle = start + count
        node["below"], node["above"] = keys[count - 1] >> HALF, keys[count] >> HALF
        _reorder(y, keys, start, numbers)
        if len(weights):
            _reorder(weights, keys, start, numbers)
        for i in range(len(keys)):
            moves[keys[i] & ROW] = start + i
            keys[i] = keys[i] & ~ROW | np.uint64(start + i)
        for column in range(len(lists)):
            if column != node["column"]:
                _partition(lists[column, start:stop], moves, middle, buffer)
        node["left"] = first_child + 2 * k
        make_leaf(nodes, node["left"], start, middle, y, weights)
        make_leaf(nodes, node["left"] + 1, middle, stop, y, weights)


@kernel
def _best_cut(
    keys: Keys, y: Vector, weights: Vector, mean: float, weight: float, min_leaf: int, best: float, sums: Vector
) -> tuple[float, int]:
    """The largest gain per unit of weight that beats `best`, and the count of rows before its cut, or 0.

    Each cut is reached from its lighter side, since a heavy row would swallow the others in a sum.
    """
    size, count, per_weight = len(keys), 0, 1 / weight
    blocks, is_screened, assured = (size + _BLOCK - 1) // _BLOCK, size >= _FEWEST_SCREENED, 0.0
    if is_screened:
        _sum_blocks(keys, y, weights, mean, per_weight, sums)
        assured = _best_between_blocks(keys, sums, min_leaf)
    for step in (1, -1):
        passed, total, bar = 0.0, 0.0, best
        for block in range(blocks) if step > 0 else range(blocks - 1, -1, -1):
            low, high = block * _BLOCK, min((block + 1) * _BLOCK, size)
            if is_screened and passed + sums[3 * block] < 0.5:
                # No total within the block is further from zero than `reach`, and no balance is less than the first.
                reach = abs(total + sums[3 * block + 1] / 2) + sums[3 * block + 2] / 2
                is_tied = (keys[max(low - 1, 0)] ^ keys[min(high, size - 1)]) >> HALF == 0
                if is_tied or reach * reach < max(bar, assured) * passed * (1 - passed):
                    passed, total = passed + sums[3 * block], total + sums[3 * block + 1]
                    continue
            before = low if step > 0 else size - high
            for rows in range(before + 1, min(before + high - low, size - min_leaf) + 1):
                after = rows if step > 0 else size - 1 - rows
                key = keys[np.uint64(after - step)]
                share = weights[key & ROW] * per_weight if len(weights) else per_weight
                passed += share
                if passed > _PAST_HALF:
                    break
                total += share * (y[key & ROW] - mean)
                balance = passed * (1 - passed)
                if total * total > bar * balance and (key ^ keys[after]) >> HALF and rows >= min_leaf:
                    best, count = _TIE * total * total / balance, rows if step > 0 else after + 1
                    bar = best if step > 0 else best / _TIE**2  # the lower cut wins a tie
            if passed > _PAST_HALF or before + high - low >= size - min_leaf:
                break
    return best, count


@subroutine(fastmath={"contract"})
def _sum_blocks(keys: Keys, y: Vector, weights: Vector, mean: float, per_weight: float, sums: Vector) -> None:
    """Three sums for each block in turn, times `per_weight`: of w, w (y - mean) and w |y - mean|."""
    for low in range(0, len(keys), _BLOCK):
        weight = total = travel = 0.0
        for i in range(np.uint64(low), np.uint64(min(low + _BLOCK, len(keys)))):
            w, error = weights[keys[i] & ROW] if len(weights) else 1.0, y[keys[i] & ROW] - mean
            weight, total, travel = weight + w, total + w * error, travel + w * abs(error)
        at = 3 * (low // _BLOCK)
        sums[at], sums[at + 1], sums[at + 2] = weight * per_weight, total * per_weight, travel * per_weight


@subroutine(error_model="numpy")
def _best_between_blocks(keys: Keys, sums: Vector, min_leaf: int) -> float:
    """A little less than the gain of some cut, so that blocks which cannot match it need no closer look."""
    passed = total = whole = best = 0.0
    for block in range((len(keys) + _BLOCK - 1) // _BLOCK):
        whole += sums[3 * block + 1]  # not zero if the mean was rounded
    for cut in range(_BLOCK, len(keys) - min_leaf + 1, _BLOCK):
        passed, total = passed + sums[3 * (cut // _BLOCK) - 3], total + sums[3 * (cut // _BLOCK) - 2]
        if cut >= min_leaf and passed < 0.999 and (keys[cut - 1] ^ keys[cut]) >> HALF:
            lighter = total if passed < 0.5 else whole - total  # the side from which the cut will be reached
            best = max(best, lighter * lighter / (passed * (1 - passed)))
    return 0.999 * best


@kernel
def _reorder(values: Vector, keys: Keys, start: int, buffer: Vector) -> None:
    for i in range(len(keys)):
        buffer[i] = values[keys[i] & ROW]
    target = values[start:]
    for i in range(len(keys)):
        target[i] = buffer[i]


@kernel
def _partition(keys: Keys, moves: NDArray[np.uint32], middle: int, buffer: Keys) -> None:
    """Renumber the keys and put those before `middle` first."""
    for i in range(len(keys)):  # a loop this short waits for many scattered places at once
        keys[i] = keys[i] & ~ROW | moves[keys[i] & ROW]
    lefts = np.uint64(0)
    for i in range(len(keys)):  # a branch here would be a coin toss
        keys[lefts] = buffer[np.uint64(i) - lefts] = key = keys[i]
        lefts += np.uint64(key & ROW < np.uint64(middle))
    target = keys[lefts:]
    for i in range(len(target)):
        target[i] = buffer[i]


@kernel
def _order_levels(keys: Keys, y: Vector, weights: Vector, mean: float, spread: float, buffer: Keys) -> None:
    """Put a category's runs in order of their means. The best subset is then a cut (Fisher 1958)."""
    levels = 1
    for i in range(1, len(keys)):
        levels += keys[i] >> HALF != keys[i - 1] >> HALF
    starts, order, means = np.empty(levels + 1, np.int64), np.empty(levels, np.int64), np.empty(levels)
    starts[0] = i = 0
    for level in range(levels):
        weight = total = 0.0
        while i < len(keys) and keys[i] >> HALF == keys[starts[level]] >> HALF:
            w = weights[keys[i] & ROW] if len(weights) else 1.0
            weight += w
            total += w * (y[keys[i] & ROW] - mean)
            buffer[i] = keys[i]
            i += 1
        starts[level + 1], order[level] = i, level
        means[level] = np.rint(total / weight / spread * 1e9)  # means equal but for rounding go in level order
    gap = levels
    while gap > 1:  # Shell's sort: NumPy's takes seconds to compile
        gap = max(gap * 4 // 9, 1)
        for last in range(gap, levels):
            while last >= gap:
                a, b = order[last - gap], order[last]
                if means[a] < means[b] or (means[a] == means[b] and keys[starts[a]] < keys[starts[b]]):
                    break
                order[last - gap], order[last] = b, a
                last -= gap
    i = 0
    for run in order:
        for key in buffer[starts[run] : starts[run + 1]]:
            keys[i] = key
            i += 1

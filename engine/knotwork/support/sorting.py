"""Rows in order of a column, several times faster than an argsort.

NumPy sorts plain integers with SIMD instructions. So each value's leading bits and its row are sorted as one integer,
and the few values that differ only in the bits that were left out are then put right.
"""

import numpy as np
from numpy.typing import NDArray

from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Vector, read_only

Keys = NDArray[np.uint64]
"""A key's low half is a row. Its high half names the row's value, by one row that holds it."""
HALF, ROW = np.uint64(32), np.uint64(2**32 - 1)
_SIGN = np.uint64(2**63)


def sorted_keys(values: Vector, out: Keys | None = None) -> Keys:
    """A key for each row, from the least value up. No value may be NaN."""
    values, row_bits = read_only(np.ascontiguousarray(values)), np.uint64(len(values).bit_length())
    keys = np.empty(len(values), np.uint64) if out is None else out
    _pack(values.view(np.int64), row_bits, keys)
    keys.sort()
    if not _unpack(values, row_bits, keys):  # the values crowd into a tiny part of their range
        keys[:] = values.argsort()
        _unpack(values, row_bits, keys)
    return keys


@kernel
def _pack(bits: Indices, row_bits: np.uint64, keys: Keys) -> None:
    least, greatest = ~np.uint64(0), np.uint64(0)
    for row in range(len(keys)):
        size = np.uint64(bits[row]) & ~_SIGN
        keys[row] = key = _SIGN - size if bits[row] < 0 else _SIGN + size  # it sorts as the float does
        least, greatest = min(least, key), max(greatest, key)
    spare = np.uint64(0)  # leading bits that no key needs
    while spare < 63 and (greatest - least) << spare < _SIGN:
        spare += np.uint64(1)
    for row in range(len(keys)):
        keys[row] = (keys[row] - least) << spare >> row_bits << row_bits | np.uint64(row)


@kernel
def _unpack(values: Vector, row_bits: np.uint64, keys: Keys) -> bool:
    """Sort each run of equal leading bits by insertion, and name its values. False if that would take too long."""
    one, count = np.uint64(1), np.uint64(len(keys))
    mask, start, patience = (one << row_bits) - one, np.uint64(0), 4 * len(keys)
    while start < count:
        stop, holder, is_one_value = start + one, keys[start] & mask, True
        while stop < count and keys[stop] ^ keys[start] <= mask:
            is_one_value &= values[keys[stop] & mask] == values[holder]
            stop += one
        for newest in range(stop if is_one_value else start, stop):
            i = np.uint64(newest)
            while i > start and values[keys[i] & mask] < values[keys[i - one] & mask]:
                keys[i], keys[i - one], patience = keys[i - one], keys[i], patience - 1
                i -= one
            if patience < 0:
                return False
        holder = keys[start] & mask
        for at in range(start, stop):
            if not is_one_value and values[keys[at] & mask] != values[holder]:
                holder = keys[at] & mask
            keys[at] = holder << HALF | keys[at] & mask
        start = stop
    return True

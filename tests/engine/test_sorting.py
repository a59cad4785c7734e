import numpy as np
import pytest
from numpy.testing import assert_array_equal

from knotwork.support.sorting import HALF, ROW, sorted_keys

COLUMNS = {
    "signed": lambda rng, rows: rng.normal(size=rows),
    "tied": lambda rng, rows: rng.normal(size=rows).round(1),  # with zeros of both signs
    "constant": lambda rng, rows: np.full(rows, -3.5),
    "extreme": lambda rng, rows: rng.choice([-1.7e308, -5e-324, 0, 5e-324, 1.7e308], rows),
    "close pairs": lambda rng, rows: rng.integers(-rows, rows, rows) * (1 + 2e-16 * rng.integers(0, 4, rows)),
    "crowded": lambda rng, rows: np.append(-1e9, 1.7e9 + np.spacing(1.7e9) * rng.integers(0, 900, rows - 1)),
}


@pytest.mark.parametrize("rows", [1, 2, 1024, 20_000])
@pytest.mark.parametrize("shape", COLUMNS)
def test_keys_put_every_row_in_order_and_name_each_value_once(shape, rows):
    values = COLUMNS[shape](np.random.default_rng(rows), rows)
    keys = sorted_keys(values)
    assert_array_equal(np.sort(keys & ROW), np.arange(rows))
    assert_array_equal(values[keys & ROW], np.sort(values))
    assert_array_equal(values[keys >> HALF], np.sort(values))
    assert len(np.unique(keys >> HALF)) == len(np.unique(values))

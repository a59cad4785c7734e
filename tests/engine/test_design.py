"""The banded operations against their dense expressions, and the bases against SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline, CubicSpline

from knotwork.design.bands import BandedBasis, Bands
from knotwork.design.margins import Levels, Polynomials, Recurrence, Spline, orthonormal_recurrence
from knotwork.support.records import read_only
from knotwork.terms.cubic import cardinal_basis

ROWS = 700  # more than two blocks of the kernels, and no multiple of one
RNG = np.random.default_rng(3)
X, Z, G = COLUMNS = [
    read_only(x) for x in (RNG.uniform(-1, 11, ROWS), RNG.lognormal(size=ROWS), RNG.integers(-1, 4, ROWS) * 1.0)
]
BREAKS = np.array([0, 0.5, 2, 3, 7, 10])


def polynomials(degree):
    recurrence = orthonormal_recurrence(Z, Z.mean(), np.ptp(Z), degree)
    factor = Recurrence(variable=1, centre=Z.mean(), shifts_and_norms=recurrence, degrees=np.arange(1, degree + 1))
    return Polynomials(factors=(factor,))


def dense(*margins):
    return BandedBasis([margins]).dense(COLUMNS, ROWS)


@pytest.mark.parametrize(("degree", "repeats"), [(0, 1), (1, 1), (2, 3), (3, 1), (3, 2), (5, 1), (10, 4)])
def test_splines_are_b_splines(degree, repeats):
    knots = np.concatenate([[0] * (degree + 1), BREAKS[1:-1].repeat(repeats), [10] * (degree + 1)])
    expected = BSpline.design_matrix(X, knots, degree, extrapolate=True).toarray()
    spline = Spline(variable=0, breaks=BREAKS, degree=degree, repeats=repeats)
    assert_allclose(dense(spline), expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(("ends", "condition"), [("straight", "natural"), ("periodic", "periodic")])
def test_cardinal_splines_interpolate_and_know_their_roughness(ends, condition):
    spline, values = Spline(variable=0, breaks=BREAKS, ends=ends), np.array([1, -2, 0.5, 3, 0, 1])
    coefficients, root = cardinal_basis(spline)
    own, expected = values[: root.shape[1]], CubicSpline(BREAKS, values, bc_type=condition)
    edge = X.clip(0, 10) if ends == "straight" else X
    assert_allclose(dense(spline) @ coefficients @ own, expected(edge) + expected(edge, 1) * (X - edge), atol=1e-11)
    grid = np.linspace(0, 10, 100_001)
    assert np.sum((root @ own) ** 2) == pytest.approx(10**3 * np.trapezoid(expected(grid, 2) ** 2, grid), rel=1e-6)


def test_polynomials_are_orthonormal_on_skewed_values():
    columns = np.column_stack([np.ones(ROWS), dense(polynomials(9))])
    assert_allclose(columns.T @ columns / ROWS, np.eye(10), atol=1e-8)
    assert_allclose(np.vander(Z, 4, increasing=True) @ polynomials(3).factors[0].powers(), columns[:, :4], atol=1e-10)


def random_breaks(rng):
    """Even, heaped, subnormal or huge, with one piece or hundreds."""
    count = rng.choice([2, 3, 5, 9, 17, 300])
    places = [
        np.linspace(-1, 1, count),
        rng.normal(size=count),
        np.exp(rng.normal(0, 30, count)),
        1e9 + np.arange(count),
    ]
    scaled = [*places, np.arange(count) * 5e-324, np.linspace(-1, 1, count) * 1.7e308, places[0] ** 9]
    return np.unique(scaled[rng.integers(len(scaled))])


@pytest.mark.parametrize("rows", [1, 7, 8, 100, 6000])  # the grid that guides the search has a cell for every eight
@np.errstate(over="ignore")
def test_every_value_finds_its_piece(rows):
    rng = np.random.default_rng(rows)
    for _ in range(60):
        breaks = random_breaks(rng)
        near = [breaks, np.nextafter(breaks, -np.inf), np.nextafter(breaks, np.inf), breaks[1:] / 2 + breaks[:-1] / 2]
        x = read_only(rng.choice(np.concatenate([*near, [np.nan, -np.inf, np.inf, 0]]), rows))
        expected = np.where(np.isnan(x), 0, breaks[1:-1].searchsorted(x, "right"))
        for fields in {"degree": 0}, {"degree": 5}, {"ends": "straight"}:
            starts = BandedBasis([[Spline(variable=0, breaks=breaks, **fields)]]).bands([x], rows).starts
            assert_array_equal(starts[0], expected)


@pytest.mark.parametrize(("degree", "repeats"), [(1, 1), (2, 3), (3, 1), (3, 2), (10, 4)])
def test_greville_coefficients_give_a_line(degree, repeats):
    spline = Spline(variable=0, breaks=BREAKS, degree=degree, repeats=repeats)
    assert_allclose((dense(spline) @ spline.greville())[(X > 0) & (X < 10)], X[(X > 0) & (X < 10)] / 10, atol=1e-12)


LEVELS, SPLINE = Levels(variable=2, count=4, skipped=1), Spline(variable=0, breaks=BREAKS, ends="straight")
MARGINS = [
    LEVELS,
    SPLINE,
    *map(polynomials, (1, 3, 6)),
    *(Spline(variable=0, breaks=BREAKS, degree=d) for d in (0, 2, 4)),
]


def random_blocks(rng):
    return [(), *([MARGINS[i] for i in rng.integers(0, 8, rng.choice([1, 1, 2]))] for _ in range(rng.integers(1, 9)))]


def test_a_product_multiplies_its_margins_row_by_row():
    parts = (G[:, None] == [1, 2, 3]) * 1.0, dense(polynomials(5)), dense(SPLINE)
    assert_allclose(dense(LEVELS, polynomials(5), SPLINE), np.einsum("ri,rj,rk->rijk", *parts).reshape(ROWS, -1))


@pytest.mark.parametrize("through_blas", [False, True])
@pytest.mark.parametrize("rows", [1, 9, ROWS])
def test_operations_equal_their_dense_expressions(rows, through_blas, monkeypatch):
    monkeypatch.setattr(Bands, "_is_nearly_dense", lambda bands, columns: through_blas)
    monkeypatch.setattr("knotwork.design.bands._PANEL", 16)
    rng, columns = np.random.default_rng(rows), [x[:rows] for x in COLUMNS]
    for blocks in (random_blocks(rng) for _ in range(12)):
        basis, matrix = BandedBasis(blocks), np.hstack([dense(*margins) for margins in blocks])[:rows]
        coefficients, weights, root = (
            rng.normal(size=basis.size),
            rng.normal(size=rows),
            rng.normal(size=(basis.size, 9)),
        )
        bands, transposed, gram = basis.bands(columns, rows), basis.zeros(), basis.zeros(2)
        bands.add_transposed(weights, transposed)
        bands.add_gram(weights, gram)
        assert_allclose(bands.times(basis.banded(coefficients)), matrix @ coefficients, atol=1e-10)
        assert_allclose(basis.total(transposed), weights @ matrix, atol=1e-9)
        assert_allclose(basis.total(gram), (matrix.T * weights) @ matrix, atol=1e-8)
        assert_allclose(
            bands.quadratic_forms(basis.banded(root @ root.T)), ((matrix @ root) ** 2).sum(axis=1), rtol=1e-10
        )
        assert_array_equal(basis.sparse(columns, rows).toarray(), matrix)


def test_bands_that_held_undefined_rows_stay_in_bounds_and_can_be_used_again():
    rng = np.random.default_rng(4)
    spoilt = [read_only(rng.choice([np.nan, np.inf, -np.inf, 1e300], ROWS))] * 2 + [read_only(np.full(ROWS, np.nan))]
    for basis in (BandedBasis(random_blocks(rng)) for _ in range(30)):
        used, fresh = basis.bands(spoilt, ROWS), basis.bands(COLUMNS, ROWS)
        assert (used.starts + used.widths[:, None]).max() <= basis.size
        assert basis.bands(COLUMNS, ROWS, used) is used
        assert_array_equal(used.values, fresh.values)
        assert_array_equal(used.starts, fresh.starts)


def test_a_strided_array_is_refused_where_a_flat_index_would_misread_it():
    basis = BandedBasis([[SPLINE]])
    with pytest.raises(Exception, match="C order"):
        basis.bands(COLUMNS, ROWS).times(np.ones(2 * len(basis.zeros()))[::2])

"""Raising an observed information, which may be indefinite, to a floor that is not."""

from dataclasses import replace

import numpy as np
import scipy

from knotwork.solver.arrow import ArrowInformation
from knotwork.solver.coupling import Blocks, each_times, inverse_roots, transposed
from knotwork.solver.dense import DenseInformation
from knotwork.solver.information import Information
from knotwork.solver.joint import combined
from knotwork.support.algebra import cholesky
from knotwork.support.records import Matrix, Vector

_NUDGE = 1e-9  # of a diagonal, since columns may repeat each other


def at_least(observed: Information, expected: Information, share: float) -> Information:
    """The floor is this share of the expected information. Where it is not reached, nothing changes."""
    if isinstance(observed, ArrowInformation) and isinstance(expected, ArrowInformation):
        return _arrow_at_least(observed, expected, share)
    assert isinstance(observed, DenseInformation) and isinstance(expected, DenseInformation)
    floor = share * expected.matrix
    return DenseInformation(observed.matrix + _lacking(observed.matrix, floor, floor.diagonal()))


def _lacking(matrix: Matrix, floor: Matrix, sizes: Vector) -> Matrix | float:
    """What raises each of its eigenvalues relative to the floor to one. Rounding is judged against the `sizes`."""
    if not DenseInformation(excess := matrix - floor).is_indefinite:
        return 0.0
    units = np.sqrt(np.maximum(sizes, 1e-6 * np.abs(matrix.diagonal())) + 1e-290)
    root = units[:, None] * cholesky(floor / units / units[:, None], _NUDGE)
    values, vectors = np.linalg.eigh(_whitened(excess, root))
    lacking = root @ vectors[:, values < 0] * np.sqrt(-values[values < 0])
    return np.asarray(lacking @ lacking.T)


def _arrow_at_least(observed: ArrowInformation, expected: ArrowInformation, share: float) -> ArrowInformation:
    """The same would fill the arrow in. So take the levels b + Ua, for a head a, with U = D⁻¹C of the expected
    information, which is then block diagonal. There each level's block and the head are raised on their own, and the
    coupling c that is left between them is shrunk until it leaves the head that share of its information.
    """
    white, sizes = _inverse_roots(expected.blocks), expected.head.diagonal()
    regression = combined((each_times(transposed(white), white), expected.coupling))
    values, vectors = np.linalg.eigh(each_times(each_times(white, observed.blocks), transposed(white)))
    lacking = np.sqrt(np.maximum(share - values, 0))[..., None] * transposed(vectors)
    lacking = each_times(lacking, each_times(white, expected.blocks))
    added = each_times(transposed(lacking), lacking)
    blocks, identity = observed.blocks + added, np.tile(np.eye(white.shape[1]), (len(white), 1, 1))
    roots, left = _inverse_roots(blocks), combined((identity, observed.coupling), (-observed.blocks, regression))
    lost, coupling = left.gram(roots), combined((blocks, regression), (identity, left))
    head = observed.head.matrix + regression.gram(lacking) - coupling.gram(roots) + lost
    head += _lacking(head, share * (expected.head.matrix - expected.coupling.gram(white)), sizes)
    worst = np.linalg.eigvalsh(_whitened(lost, cholesky(head, 100 * _NUDGE * sizes + 1e-290)))[-1]
    if (kept := (1 - share) / max(worst, 1 - share, 1e-100)) < 1:
        coupling = combined((blocks, regression), (kept**0.5 * identity, left))
    head += coupling.gram(roots) - kept * lost
    return replace(observed, head=DenseInformation(head), coupling=coupling, blocks=blocks)


def _whitened(matrix: Matrix, root: Matrix) -> Matrix:
    half = scipy.linalg.solve_triangular(root, matrix, lower=True)
    return np.asarray(scipy.linalg.solve_triangular(root, half.T, lower=True))


def _inverse_roots(blocks: Blocks) -> Blocks:
    """A level may have no rows, or too few for its slopes."""
    return inverse_roots(blocks, _NUDGE * np.abs(blocks.diagonal(0, 1, 2)) + 1e-100, np.eye(blocks.shape[1]))[0]

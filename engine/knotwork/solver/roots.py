"""The root R of all penalties. It is block diagonal, and a term repeats one small block for each of its copies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knotwork.support.records import Indices, Matrix


class RootBlock(NamedTuple):
    rows: slice
    columns: slice
    matrix: Matrix
    """It repeats along the diagonal until it fills them."""


@dataclass(frozen=True)
class Root:
    blocks: Sequence[RootBlock]

    @property
    def transposed(self) -> "Root":
        return Root([RootBlock(columns, rows, matrix.T) for rows, columns, matrix in self.blocks])

    @property
    def squared(self) -> "Root":
        """Entry by entry."""
        return Root([block._replace(matrix=block.matrix**2) for block in self.blocks])

    def times(self, vectors: Matrix) -> Matrix:
        """R b, for a vector b or for each row of a matrix."""
        products = [
            np.dot(vectors[..., columns].reshape(-1, matrix.shape[1]), matrix.T).reshape(*vectors.shape[:-1], -1)
            for _, columns, matrix in self.blocks
        ]
        return np.concatenate(products, axis=-1)

    def restricted(self, own: Indices) -> tuple[Indices, Matrix]:
        """The rows that can touch some columns, and R in those rows and columns."""
        found, parts = [], []
        for rows, columns, matrix in self.blocks:
            copy, column = np.divmod(own - columns.start, matrix.shape[1])
            copies = np.unique(copy[(columns.start <= own) & (own < columns.stop)])
            found.append((rows.start + len(matrix) * copies[:, None] + np.arange(len(matrix))).ravel())
            parts.append(((copy == copies[:, None, None]) * matrix[:, column]).reshape(len(found[-1]), len(own)))
        return np.concatenate(found), np.concatenate(parts)

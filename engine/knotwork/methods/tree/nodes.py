"""A fitted tree, as arrays with one entry per node."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from knotwork.frames.frame import Frame, some_of
from knotwork.frames.variables import Variable
from knotwork.methods.estimator import Breakpoints, Estimator, ModelPart
from knotwork.methods.results import Summary
from knotwork.methods.tree.pruning import surviving
from knotwork.methods.tree.summary import summarise
from knotwork.support.closed_form import Cases, Condition, Form
from knotwork.support.parallel import kernel, thread_map
from knotwork.support.records import Indices, Matrix, Notice, StoredIndices, StoredVector, Vector, require
from knotwork.support.supervision import check_in

_DEEPEST = 30
_MOST_AVERAGED = 1_000_000  # predictions in one partial dependence
_BLOCK = 16_384  # rows routed at a time


class Tree(Estimator):
    """The root is node 0, and children come after their parent."""

    why_no_confidence_interval = Notice(
        code="no_confidence_interval",
        message="A tree has no confidence interval: se is that of a leaf's mean, and leaves out where the splits "
        "might have been and how the truth varies within a leaf. Ask for a prediction interval, or fit a gam.",
    )

    has_slopes = False

    kind: Literal["tree"] = "tree"
    cp: float
    """What it was pruned with."""
    left: StoredIndices
    """The left child, or 0 for a leaf. The right child is the next node."""
    column: StoredIndices
    """The variable that a node splits."""
    threshold: StoredVector
    """A number below this goes left."""
    level_count: StoredIndices
    """How many of `levels` are a node's. 0 unless it splits a category."""
    levels: StoredIndices
    """The levels that go left, node after node, increasing within each."""
    rows: StoredIndices
    weight: StoredVector
    mean: StoredVector
    deviance: StoredVector

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        count = len(self.left)
        others = (self.column, self.threshold, self.level_count, self.rows, self.weight, self.mean, self.deviance)
        require(count and all(len(array) == count for array in others), "node arrays must be of one length")
        depth = _depth(self.left)
        require(depth >= 0, "each node but the root must follow its one parent")
        require(depth <= _DEEPEST, f"a tree may be at most {_DEEPEST} splits deep")
        listed = self.level_count
        require(
            listed.min() >= 0 and listed.max() <= len(self.levels) == listed.sum(),
            "level_count must add up to the levels",
        )
        require(self.weight.min() > 0 <= self.deviance.min(), "weights must be positive, deviances not negative")
        return self

    def check(self, variables: Sequence[Variable]) -> None:
        require(0 <= self.column.min() <= self.column.max() < len(variables), "column must name a variable")
        choices = np.array([len(variable.levels) for variable in variables])[self.column]
        require(
            ((self.level_count > 0) == (choices * self.left > 0)).all()
            and ((self.levels >= 0) & (self.levels < choices.repeat(self.level_count))).all(),
            "each split of a category, and no other node, must list some of its levels",
        )

    @property
    def leaves(self) -> int:
        return (len(self.left) + 1) // 2

    @property
    def rss(self) -> float:
        return float(self.deviance[self.left == 0].sum())

    @cached_property
    def level_starts(self) -> Indices:
        """Node i's levels are `levels[level_starts[i] : level_starts[i + 1]]`."""
        return np.concatenate([[0], self.level_count.cumsum()])

    def pruned(self, cp: float) -> "Tree":
        """What a fit with a larger `cp` gives."""
        kept = surviving(self.left, self.deviance, cp * self.deviance[0])
        splits = (self.left > 0) & kept[self.left]
        leaves = kept & ~splits
        spare_rows = int(self.rows[0] - leaves.sum())
        return Tree(
            scale=self.deviance[leaves].sum() / spare_rows if spare_rows else None,
            residual_df=spare_rows or None,
            cp=max(cp, self.cp),
            left=((kept.cumsum() - 1)[self.left] * splits)[kept],
            column=(self.column * splits)[kept],
            threshold=np.where(splits, self.threshold, 0)[kept],
            level_count=(self.level_count * splits)[kept],
            levels=self.levels[splits.repeat(self.level_count)],
            rows=self.rows[kept],
            weight=self.weight[kept],
            mean=self.mean[kept],
            deviance=self.deviance[kept],
        )

    @cached_property
    def _used(self) -> tuple[Indices, Indices]:
        """The variables that are split, which may be few of many, and each node's place among them."""
        used = np.bincount(self.column[self.left > 0] if self.left[0] else self.column).nonzero()[0]
        return used, used.searchsorted(self.column)

    def leaf_of(self, columns: Sequence[Vector], rows: int) -> Indices:
        """The node where each row ends."""
        leaves = np.empty(rows, np.int64)
        used, places = self._used
        tree = (self.left, places, self.threshold, self.level_starts, self.levels)

        def route(start: int) -> None:
            block = slice(start, start + _BLOCK)
            _descend(tree, np.array([columns[index][block] for index in used]), leaves[block])

        thread_map(route, range(0, rows, _BLOCK))
        return leaves

    def estimate(self, columns: Sequence[Vector], rows: int, with_variance: bool) -> tuple[Vector, Vector | None]:
        leaves = self.leaf_of(columns, rows)
        return self.mean[leaves], 1 / self.weight[leaves] if with_variance else None

    def partial_dependence(self, settings: Mapping[int, Vector], frame: Frame) -> Vector:
        """Cells that no split tells apart are scored once."""
        used = set(self._used[0].tolist())
        kinds = np.array([self._stretches(index, values) for index, values in settings.items()])
        _, firsts, kind_of = np.unique(kinds, axis=1, return_index=True, return_inverse=True)
        rows = some_of(len(frame), max(_MOST_AVERAGED // len(firsts) // max(len(used) // 8, 1), 20))
        columns = [x[rows] if index in used else x for index, x in enumerate(frame.columns)]
        means = np.empty(len(firsts))
        for place, cell in enumerate(firsts):
            check_in()
            for index, values in settings.items():
                columns[index] = np.full(len(rows), values[cell])
            means[place] = np.average(self.estimate(columns, len(rows), False)[0], weights=frame.weights_or_ones[rows])
        return means[kind_of]

    def _stretches(self, variable: int, values: Vector) -> Vector:
        """A number for each value, which values share if every split sends them the same way."""
        own = (self.left > 0) & (self.column == variable)
        return (
            values if self.level_count[own].any() else np.digitize(values, np.sort(self.threshold[own])).astype(float)
        )

    @property
    def supports_tests(self) -> bool:
        return False

    def breakpoints(self, parts: Sequence[ModelPart]) -> Iterator[Breakpoints]:
        for index in (index for part in parts for index in part.variables):
            cuts = self.threshold[(self.column == index) & (self.left > 0) & (self.level_count == 0)]
            yield Breakpoints(index, cuts[:0], cuts[:500], cuts[:0])

    def closed_form(self, quantile: float | None) -> Form:
        return self._subtree(0)

    def _subtree(self, node: int) -> Form:
        """Only the child with fewer rows is nested, so even a lopsided tree stays shallow."""
        cases = []
        while left := self.left[node]:
            check_in()
            nests_left, levels = (
                bool(self.rows[left] <= self.rows[left + 1]),
                self.levels[slice(*self.level_starts[node : node + 2])],
            )
            condition = Condition(self.column[node], levels.tolist(), self.threshold[node], nests_left)
            cases.append((condition, self._subtree(left + 1 - nests_left)))
            node = left + nests_left
        return Cases(cases, float(self.mean[node])) if cases else float(self.mean[node])

    def leverages(self, frame: Frame) -> Vector:
        return frame.weights_or_ones / self.weight[self.leaf_of(frame.columns, len(frame))]

    def summary(self, variables: Sequence[Variable]) -> Summary:
        return summarise(self, variables)


@kernel
def _depth(left: Indices) -> int:
    """The most splits above any node, or -1 if the nodes are no tree."""
    depths, deepest = np.zeros(len(left), np.int64), 0
    for node in range(len(left)):
        child = left[node]
        if node and not depths[node]:
            return -1
        if child:
            if not node < child < len(left) - 1 or depths[child] or depths[child + 1]:
                return -1
            depths[child] = depths[child + 1] = depths[node] + 1
            deepest = max(deepest, depths[child])
    return deepest


@kernel
def _descend(tree: tuple[Indices, Indices, Vector, Indices, Indices], values: Matrix, leaves: Indices) -> None:
    left, column, threshold, level_starts, levels = tree
    for row in range(len(leaves)):
        node = 0
        while left[node]:
            value = values[column[node], row]
            goes_left = value < threshold[node]
            low, high = level_starts[node], level_starts[node + 1]
            if low < high:
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (middle, high) if levels[middle] <= value else (low, middle)
                goes_left = levels[low] == value
            node = left[node] + 1 - goes_left
        leaves[row] = node

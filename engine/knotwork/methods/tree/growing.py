"""Grow a tree one depth at a time, leaving out what pruning would certainly remove."""

from itertools import pairwise

import numpy as np

from knotwork.frames.frame import Frame
from knotwork.methods.estimator import Fitted, least_squares_metrics
from knotwork.methods.tree.nodes import Tree
from knotwork.methods.tree.pruning import surviving, worth_splitting
from knotwork.methods.tree.splitting import NODE, Nodes, make_leaf, name_by_code, split_nodes
from knotwork.specs.methods import TreeSpec
from knotwork.support.parallel import CORES, thread_map
from knotwork.support.records import Indices
from knotwork.support.run import Run
from knotwork.support.sorting import HALF, Keys, sorted_keys

_WORTH_THREADS = 40_000  # values


def fit_tree(spec: TreeSpec, frame: Frame, run: Run) -> Fitted[Tree]:
    assert spec.cp is not None
    lists = _sorted_lists(frame, run.part(0, 4))
    tree = _as_tree(_grow(spec, spec.cp, frame, lists, run.part(1 / 3, 4 / 3)), frame, lists, spec.cp)
    metrics = least_squares_metrics(frame, tree.rss, tree.deviance[0], tree.leaves, tree.scale, tree.leaves)
    return Fitted(tree, metrics, spec)


def _sorted_lists(frame: Frame, run: Run) -> Keys:
    lists = np.empty((len(frame.columns), len(frame)), np.uint64)

    def sort(columns: range) -> None:
        for column in columns:
            keys = sorted_keys(values := frame.columns[column], lists[column])
            if frame.variables[column].levels:
                name_by_code(keys, values)
            run.report(column / len(lists))

    step = 1 if lists.size >= _WORTH_THREADS else len(lists)
    thread_map(sort, [range(first, first + step) for first in range(0, len(lists), step)])
    return lists


def _grow(spec: TreeSpec, cp: float, frame: Frame, lists: Keys, run: Run) -> Nodes:
    """The nodes of the pruned tree, among others. Children come after their parent."""
    rows = len(frame)
    y, weights = frame.y.copy(), np.empty(0) if frame.weights is None else frame.weights.copy()
    is_category = np.array([bool(variable.levels) for variable in frame.variables])
    spare, moves = np.empty(rows, np.uint64), np.empty(rows, np.uint32)
    nodes = np.zeros(2 * (rows // spec.min_leaf) + 1, NODE)  # unused pages cost nothing
    make_leaf(nodes, 0, 0, rows, y, weights)
    price, fewest = cp * nodes["deviance"][0], max(spec.min_split, 2 * spec.min_leaf)

    def split(batch: tuple[Indices, int]) -> None:
        run.report(depth / spec.max_depth)
        split_nodes(nodes, *batch, lists, is_category, y, weights, spec.min_leaf, spare, moves)

    newest, count = 0, 1
    for depth in range(spec.max_depth):  # noqa: B007 (`split` reads it)
        chosen, sizes = worth_splitting(nodes[:count], newest, fewest, price)
        if len(chosen) == 0:
            break
        ends = [0, len(chosen)] if lists.size < _WORTH_THREADS else _batch_ends(sizes * len(lists))
        thread_map(split, [(chosen[first:last], count + 2 * first) for first, last in pairwise(ends)])
        newest, count = count, count + 2 * len(chosen)
    return nodes[:count]


def _batch_ends(values: Indices) -> list[int]:
    """Group nodes that hold so many values into batches: several for each core, and none tiny."""
    done = values.cumsum()
    size = max(done[-1] // (8 * CORES), _WORTH_THREADS // 2)
    return [0, *(np.flatnonzero(np.diff((done - values // 2) // size)) + 1).tolist(), len(values)]


def _as_tree(nodes: Nodes, frame: Frame, lists: Keys, cp: float) -> Tree:
    threshold, listed = np.zeros(len(nodes)), np.zeros(len(nodes), np.int64)
    kept = surviving(nodes["left"], nodes["deviance"], cp * nodes["deviance"][0])
    splits = (nodes["left"] > 0) & kept[nodes["left"]]
    subsets = {}
    for column, (variable, values) in enumerate(zip(frame.variables, frame.columns, strict=True)):
        here = (splits & (nodes["column"] == column)).nonzero()[0]
        if not variable.levels:
            below, above = values[nodes["below"][here]], values[nodes["above"][here]]
            threshold[here] = np.maximum((below + above) / 2, np.nextafter(below, above))
            continue
        for node in here:
            child = nodes[nodes["left"][node]]
            subsets[node] = np.unique(lists[column, child["start"] : child["stop"]] >> HALF)
            listed[node] = len(subsets[node])
    return Tree.model_construct(  # not a valid tree until pruning drops the unused slots
        scale=None,
        residual_df=None,
        cp=cp,
        column=nodes["column"],
        left=nodes["left"],
        threshold=threshold,
        level_count=listed,
        levels=np.concatenate([[], *(subsets[node] for node in sorted(subsets))]).astype(np.int64),
        rows=nodes["stop"] - nodes["start"],
        weight=nodes["weight"],
        mean=nodes["mean"],
        deviance=nodes["deviance"],
    ).pruned(cp)

"""Which nodes are worth their price."""

import numpy as np

from knotwork.methods.tree.splitting import Nodes
from knotwork.support.parallel import kernel
from knotwork.support.records import Indices, Mask, Vector

_TIE = 1 + 1e-12  # costs this close are equal, and the smaller tree wins


def surviving(left: Indices, deviance: Vector, price: float) -> Mask:
    """The nodes of the smallest subtree that minimises squared error + price × leaves."""
    return _survivors(left.copy(), deviance.copy(), price, np.zeros(len(left), np.bool_))


@kernel
def worth_splitting(nodes: Nodes, newest: int, fewest: int, price: float) -> tuple[Indices, Indices]:
    """The leaves from `newest` on that have `fewest` rows and might survive pruning once split, and their sizes."""
    count = len(nodes)
    left, deviance, hopeful = np.empty(count, np.int64), np.empty(count), np.empty(count, np.bool_)
    for index in range(count):
        node = nodes[index]
        left[index], deviance[index] = node["left"], node["deviance"]
        hopeful[index] = index >= newest and node["stop"] - node["start"] >= fewest and node["deviance"] > price
    kept, found = _survivors(left, deviance, price, hopeful), 0
    chosen, sizes = np.empty(count - newest, np.int64), np.empty(count - newest, np.int64)
    for index in range(newest, count):
        chosen[found], sizes[found] = index, nodes[index]["stop"] - nodes[index]["start"]
        found += kept[index] and hopeful[index]
    return chosen[:found], sizes[:found]


@kernel
def _survivors(left: Indices, cost: Vector, price: float, hopeful: Mask) -> Mask:
    """`cost` starts as each node's squared error.

    A `hopeful` leaf is credited with the best that growing it could do: no error, for one more leaf.
    """
    splits, kept = np.empty(len(left), np.bool_), np.zeros(len(left), np.bool_)
    for node in range(len(left) - 1, -1, -1):
        grown = 2 * price if hopeful[node] else np.inf
        if left[node]:
            grown = cost[left[node]] + cost[left[node] + 1]
        cost[node] += price
        splits[node] = grown * _TIE < cost[node]
        cost[node] = grown if splits[node] else cost[node]
    kept[0] = True
    for node in range(len(left)):
        if kept[node] and splits[node] and left[node]:
            kept[left[node]] = kept[left[node] + 1] = True
    return kept

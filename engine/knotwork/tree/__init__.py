"""Regression trees: rpart's splits, pruned by cost and complexity."""

from knotwork.tree.growing import fit_tree
from knotwork.tree.nodes import Tree

__all__ = ["Tree", "fit_tree"]

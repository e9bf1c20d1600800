"""Bring the trees of any library to one form, keeping their rules for missing values and for categories.

`add` is the builder of the ONNX graph: calling it adds a node, and returns the name of that node's output.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from calwrap.adapters.estimators.ensembles import Ensemble, Nodes, Weights
from calwrap.adapters.estimators.parts import Conversion, Part

LEAF = -1  # in place of a child
OPPOSITE_TESTS = {"BRANCH_LEQ": b"BRANCH_GT", "BRANCH_LT": b"BRANCH_GTE"}
TREE_GROWING = (  # the parameters that scikit-learn's trees share, which act only in fitting
    "ccp_alpha criterion max_depth max_features max_leaf_nodes min_impurity_decrease min_samples_leaf "
    "min_samples_split min_weight_fraction_leaf"
)


@dataclass(frozen=True)
class Tree:
    """One decision tree, in a form that is the same for every library. Each array has an entry for each node, root
    first.
    """

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    missing_left: np.ndarray
    values: np.ndarray  # [nodes, targets]: what a leaf adds
    first_target: int = 0  # the output that the first column of `values` adds to
    members: dict[int, Sequence[int]] = field(default_factory=dict)  # the categories that a node sends left


def sum_trees(add: Conversion, trees: Sequence[Tree], inputs: Part, targets: int, test: str = "BRANCH_LEQ") -> str:
    """Add the sum of the trees' leaves, as float32 [N, targets]. A row that passes a `test` goes left."""
    nodes = Nodes(**_join_tables([_tabulate_nodes(tree, test) for tree in trees]))
    weights = Weights(**_join_tables([_tabulate_weights(tree) for tree in trees]))
    return add.sum_ensemble(Ensemble(nodes, weights, targets, inputs.dtype), inputs.tensor)


def _join_tables(tables: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Return the trees' tables one after another, with a column that says which tree each entry is from."""
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    lengths = [len(table["nodeids"]) for table in tables]
    return columns | {"treeids": np.repeat(np.arange(len(tables)), lengths)}


def _tabulate_weights(tree: Tree) -> dict[str, np.ndarray]:
    """Return what a tree's leaves add, as the columns that ONNX takes. Zeros are left out where a leaf has others."""
    is_kept = (tree.values != 0) | (tree.values.shape[1] == 1)
    leaves, targets = np.nonzero(is_kept & (tree.left == LEAF)[:, None])
    return {"nodeids": leaves, "ids": targets + tree.first_target, "weights": tree.values[leaves, targets]}


def _tabulate_nodes(tree: Tree, test: str) -> dict[str, np.ndarray]:
    """Return a tree's nodes as the columns that ONNX's tree ensemble takes.

    ONNX Runtime keeps a node's false child next to it in memory. Most rows go left at a one-hot column or a count that
    is usually 0, so each test is written as its opposite, which makes the left child the false one.
    """
    leaf = tree.left == LEAF
    columns = {
        "featureids": np.where(leaf, 0, tree.feature).astype(int),
        "values": np.where(leaf, 0.0, tree.threshold).astype(float),
        "modes": np.where(leaf, b"LEAF", OPPOSITE_TESTS[test]),
        "truenodeids": np.where(leaf, 0, tree.right),
        "falsenodeids": np.where(leaf, 0, tree.left),
        "missing_value_tracks_true": (~tree.missing_left.astype(bool) & ~leaf).astype(int),
    }
    if tree.members:
        columns = _chain_category_tests(tree, columns)
    return columns | {"nodeids": np.arange(len(columns["modes"]))}


def _chain_category_tests(tree: Tree, nodes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the nodes with each set of categories as a chain of tests, which all lead to the same left child."""
    columns = {name: values.tolist() for name, values in nodes.items()}
    for node, members in tree.members.items():
        first, *others = members or [-1]
        columns["modes"][node] = b"BRANCH_EQ"
        columns["values"][node] = float(first)
        columns["truenodeids"][node] = int(tree.left[node])
        columns["falsenodeids"][node] = int(tree.right[node])
        columns["missing_value_tracks_true"][node] = int(tree.missing_left[node])
        for member in others:
            for values in columns.values():
                values.append(values[node])
            columns["falsenodeids"][node] = len(columns["modes"]) - 1
            node = len(columns["modes"]) - 1
            columns["values"][node] = float(member)
    return {name: np.array(values) for name, values in columns.items()}


def read_sklearn_tree(fitted: Any, values: np.ndarray, first_target: int = 0) -> Tree:
    """Return a fitted scikit-learn tree as a `Tree` whose leaves add these values.

    It compares float32 inputs with float64 thresholds, which is the same as with those thresholds rounded down.
    """
    nearest = fitted.threshold.clip(max=np.finfo(np.float32).max).astype(np.float32)
    threshold = np.where(nearest > fitted.threshold, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    return Tree(
        feature=fitted.feature,
        threshold=threshold,
        left=fitted.children_left,
        right=fitted.children_right,
        missing_left=fitted.missing_go_to_left,
        values=values,
        first_target=first_target,
    )

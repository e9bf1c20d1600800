"""Write a set of trees as ONNX nodes, arranged for the way in which ONNX Runtime walks them.

It takes 128 rows at a time through every tree of a node, so a large forest never stays in the processor's cache, and
most of the remaining time goes on branches that the processor guessed wrongly. The trees are therefore written in
groups that fit the cache, and the rows are sorted so that neighbours take the same branches. Neither changes the leaves
that a row reaches.

`add` is the builder of the ONNX graph: calling it adds a node, and returns the name of that node's output.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from calwrap.graph.builder import Builder
from calwrap.graph.columns import ML
from calwrap.graph.edits import set_items

OPERATOR = "TreeEnsembleRegressor"
GROUP_NODES = 2**13  # take about 200 kB
MOST_GROUPS = 64  # each costs a few microseconds, even for one row
MOST_PARTIAL_SUMS = 256  # for each row, over all the groups and targets
LEAST_TREES_TO_SORT = 20  # fewer gain less than sorting costs
MOST_COLUMNS_PER_TREE = 16  # wider rows cost more to move than sorting gains
MOST_SORTING_TREES = 4
MOST_SORTING_KEYS = 2**24  # a float32 holds every whole number up to this


@dataclass(frozen=True)
class Nodes:
    """The nodes of some trees, one tree after another. Each field is named for the ONNX attribute that it becomes."""

    treeids: np.ndarray
    nodeids: np.ndarray
    featureids: np.ndarray
    values: np.ndarray
    modes: np.ndarray
    truenodeids: np.ndarray
    falsenodeids: np.ndarray
    missing_value_tracks_true: np.ndarray


@dataclass(frozen=True)
class Weights:
    """What the leaves add to each target, one tree after another. The fields are named as those of `Nodes` are."""

    treeids: np.ndarray
    nodeids: np.ndarray
    ids: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Ensemble:
    """Some trees, whose leaves are summed into float32 [N, targets]."""

    nodes: Nodes
    weights: Weights
    targets: int
    dtype: np.dtype  # of the matrix that they read

    @property
    def tree_count(self) -> int:
        return int(self.nodes.treeids[-1]) + 1

    def select_trees(self, trees: np.ndarray) -> "Ensemble":
        """Return the trees with these numbers, numbered again from 0."""

        def select_entries(table: Nodes | Weights) -> dict[str, np.ndarray]:
            starts = np.searchsorted(table.treeids, trees)
            stops = np.searchsorted(table.treeids, trees + 1)
            index = np.concatenate(list(map(np.arange, starts, stops)))
            entries = {name: values[index] for name, values in vars(table).items()}
            return entries | {"treeids": np.repeat(np.arange(len(trees)), stops - starts)}

        return replace(self, nodes=Nodes(**select_entries(self.nodes)), weights=Weights(**select_entries(self.weights)))


def write_ensembles(graph: onnx.GraphProto, ensembles: Mapping[str, Ensemble]) -> None:
    """Replace each node that stands for an ensemble by nodes that compute it. `ensembles` is keyed by their outputs."""
    add = Builder("estimator/trees/")
    for node in graph.node:
        ensemble = ensembles.get(node.output[0])
        if ensemble is None:
            add.nodes.append(node)
            continue
        add_trees = _sum_over_sorted_rows if _gains_by_sorting(ensemble) else _sum_in_groups
        add("Identity", add_trees(add, ensemble, node.input[0]), out=node.output[0])
    set_items(graph.node, add.nodes)
    graph.initializer.extend(add.initializers)


def _gains_by_sorting(ensemble: Ensemble) -> bool:
    """Return whether the trees are so many, and the rows so narrow, that sorting the rows saves time."""
    is_narrow = ensemble.nodes.featureids.max() < MOST_COLUMNS_PER_TREE * ensemble.tree_count
    return bool(is_narrow) and ensemble.tree_count >= LEAST_TREES_TO_SORT


def _sum_over_sorted_rows(add: Builder, ensemble: Ensemble, matrix: str) -> str:
    """Add the nodes that sort the rows, sum their leaves, and put the sums back into the rows' own order."""
    keys = _add_ensemble(add, _build_sorting_trees(ensemble), matrix)
    order = add("TopK", keys, add("Shape", keys, end=1), axis=0) + "_order"
    add.nodes[-1].output.append(order)
    sums = _sum_in_groups(add, ensemble, add("GatherND", matrix, order))
    return add("ScatterND", sums, order, sums)


def _build_sorting_trees(ensemble: Ensemble) -> Ensemble:
    """Return a few of the trees, with leaves that sum to a fraction whose digits say which leaves a row reached.

    They are taken from far apart, since a booster's neighbouring trees divide the rows alike.
    """
    base = np.bincount(ensemble.nodes.treeids).max() + 1
    digit_count = np.clip(int(math.log(MOST_SORTING_KEYS, base)), 1, MOST_SORTING_TREES)
    nodes = ensemble.select_trees(np.arange(digit_count) * ensemble.tree_count // digit_count).nodes
    is_leaf = nodes.modes == b"LEAF"
    trees = nodes.treeids[is_leaf]
    leaves = nodes.nodeids[is_leaf]
    weights = Weights(treeids=trees, nodeids=leaves, ids=np.zeros_like(trees), weights=leaves / base ** (trees + 1.0))
    return Ensemble(nodes, weights, 1, ensemble.dtype)


def _sum_in_groups(add: Builder, ensemble: Ensemble, matrix: str) -> str:
    """Add a node for each group of trees, and return the sum of them all."""
    wanted = len(ensemble.nodes.treeids) // GROUP_NODES
    group_count = max(1, min(wanted, ensemble.tree_count, MOST_GROUPS, MOST_PARTIAL_SUMS // ensemble.targets))
    groups = np.array_split(np.arange(ensemble.tree_count), group_count)
    sums = [_add_ensemble(add, ensemble.select_trees(trees), matrix) for trees in groups]
    return add("Sum", *sums) if len(sums) > 1 else sums[0]


def _add_ensemble(add: Builder, ensemble: Ensemble, matrix: str) -> str:
    """Add one node that holds all these trees."""
    if np.isin(ensemble.nodes.modes, [b"LEAF", b"BRANCH_EQ"]).all():
        ensemble = _append_idle_tree(ensemble)
    total = add(OPERATOR, matrix, domain=ML, n_targets=ensemble.targets)
    attributes = {f"nodes_{name}": values for name, values in vars(ensemble.nodes).items()}
    attributes |= {f"target_{name}": values for name, values in vars(ensemble.weights).items()}
    add.nodes[-1].attribute.extend(_make_attribute(name, values, ensemble.dtype) for name, values in attributes.items())
    return total


def _append_idle_tree(ensemble: Ensemble) -> Ensemble:
    """Return the trees and one more, which tests a threshold and adds nothing.

    ONNX Runtime 1.22 turns some tests of equality into tests of a set. Where a node has no other kind of test, it then
    takes them all for one kind, and rows reach the wrong leaves.
    """
    tree = ensemble.tree_count
    nodes: dict[str, list] = {
        "treeids": [tree] * 3,
        "nodeids": [0, 1, 2],
        "featureids": [0, 0, 0],
        "values": [0.0, 0.0, 0.0],
        "modes": [b"BRANCH_GT", b"LEAF", b"LEAF"],
        "truenodeids": [2, 0, 0],
        "falsenodeids": [1, 0, 0],
        "missing_value_tracks_true": [0, 0, 0],
    }
    weights: dict[str, list] = {"treeids": [tree] * 2, "nodeids": [1, 2], "ids": [0, 0], "weights": [0.0, 0.0]}
    return replace(
        ensemble,
        nodes=Nodes(**{name: np.append(values, nodes[name]) for name, values in vars(ensemble.nodes).items()}),
        weights=Weights(**{name: np.append(values, weights[name]) for name, values in vars(ensemble.weights).items()}),
    )


def _make_attribute(name: str, values: np.ndarray, dtype: np.dtype) -> AttributeProto:
    """Return an array as a node's attribute. onnx's own helper would look at each of a forest's millions of values."""
    if values.dtype.kind == "S":
        return AttributeProto(name=name, type=AttributeProto.STRINGS, strings=values.tolist())
    if values.dtype.kind != "f":
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=values.tolist())
    if dtype == np.float64:
        tensor = numpy_helper.from_array(values.astype(np.float64))
        return AttributeProto(name=f"{name}_as_tensor", type=AttributeProto.TENSOR, t=tensor)
    return AttributeProto(name=name, type=AttributeProto.FLOATS, floats=values.tolist())

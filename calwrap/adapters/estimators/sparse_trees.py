"""Give trees only the columns that they test, and a category's number in place of many one-hot columns.

A block is some neighbouring columns of the trees' input matrix, held densely or sparsely.

`add` is the builder of the ONNX graph: calling it adds a node, and returns the name of that node's output.
"""

import numpy as np

from calwrap.adapters.estimators.ensembles import Nodes
from calwrap.adapters.estimators.sparse_blocks import (
    Block,
    DenseBlock,
    OneHot,
    TypedBuilder,
    join_densely,
    select_columns,
)

MOST_ONE_HOT_COLUMNS = 64  # a few cost less than trees that mix two kinds of test, which run more slowly
TESTS = {b"BRANCH_GT": np.greater, b"BRANCH_GTE": np.greater_equal, b"BRANCH_EQ": np.equal}
FIRST_CODE = 65  # ONNX Runtime merges neighbouring tests for the numbers 1 to 64 where it takes their leaves for equal


def narrow_trees(add: TypedBuilder, nodes: Nodes, blocks: list[Block], zero_is_missing: bool) -> str | None:
    """Rewrite the trees' nodes in place, so that they give the same results from a narrower matrix.

    Return that matrix, or None if the trees test nothing.
    """
    branches = np.flatnonzero(nodes.modes != b"LEAF")
    if not len(branches):
        return None
    tested, features = np.unique(nodes.featureids[branches], return_inverse=True)
    narrowed: list[Block] = []
    start = 0
    for block in select_columns(add, blocks, tested):
        inside = (features >= start) & (features < start + block.width)
        columns = features[inside] - start
        start += block.width
        first_column = sum(each.width for each in narrowed)
        if isinstance(block, OneHot) and block.width > MOST_ONE_HOT_COLUMNS:
            narrowed.append(_rewrite_one_hot_tests(add, nodes, branches[inside], columns, block, zero_is_missing))
            nodes.featureids[branches[inside]] = first_column
        else:
            narrowed.append(block)
            nodes.featureids[branches[inside]] = first_column + columns
    matrix = join_densely(add, narrowed)
    return add("Where", add("Equal", matrix, 0.0), np.nan, matrix) if zero_is_missing else matrix


def _rewrite_one_hot_tests(
    add: TypedBuilder,
    nodes: Nodes,
    branches_of_block: np.ndarray,
    columns: np.ndarray,
    block: OneHot,
    zero_is_missing: bool,
) -> DenseBlock:
    """Rewrite tests of a one-hot block's columns as tests of one number, and return that number as a new column.

    The number says which of the block's columns is set. It is never a 0, which could be taken for a missing value.

    `nodes` holds all the trees' nodes, and is changed in place. `branches_of_block` gives the positions of those that
    test this `block`, and `columns` the column of the block that each one tests. `zero_is_missing` says that the trees
    read a zero as a missing value, as XGBoost does in a sparse matrix.
    """
    values = block.values[columns]
    zero = np.nan if zero_is_missing else 0.0
    when_set = _passes_tests(nodes, branches_of_block, np.where(values == 0, zero, values))
    otherwise = _passes_tests(nodes, branches_of_block, np.full_like(values, zero))
    true = nodes.truenodeids[branches_of_block]
    false = nodes.falsenodeids[branches_of_block]
    nodes.truenodeids[branches_of_block] = np.where(otherwise, false, true)
    nodes.falsenodeids[branches_of_block] = np.where(otherwise, true, false)
    nodes.values[branches_of_block] = np.where(when_set == otherwise, -2, columns + FIRST_CODE)  # no row has −2
    nodes.modes[branches_of_block] = b"BRANCH_EQ"
    nodes.missing_value_tracks_true[branches_of_block] = 0
    places = np.where(block.places < 0, -1, block.places + FIRST_CODE)
    return DenseBlock(add("Gather", add.exact(places[:, None], block.values.dtype), block.position), 1)


def _passes_tests(nodes: Nodes, branches: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return whether each of these branches sends its cell to its true child."""
    passed = np.isnan(cells) & (nodes.missing_value_tracks_true[branches] > 0)
    thresholds = nodes.values[branches].astype(cells.dtype)
    for mode, test in TESTS.items():
        passed |= (nodes.modes[branches] == mode) & test(cells, thresholds)
    return passed

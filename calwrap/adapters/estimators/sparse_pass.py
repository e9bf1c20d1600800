"""Keep a sparse matrix sparse on its way from an encoder or a vectoriser to the classifier.

Converters write their steps for a dense matrix. This pass follows the sparse blocks through those nodes, and replaces
the products, selections and trees that read them. The dense nodes that nothing needs any more can then be pruned.
A node that it does not know keeps its dense input, so the graph's results never depend on what it knows.

A block is some neighbouring columns of a matrix, held densely or sparsely (`sparse_blocks`).
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from calwrap.adapters.estimators.ensembles import Ensemble
from calwrap.adapters.estimators.sparse_blocks import (
    CELLWISE,
    Block,
    DenseBlock,
    TypedBuilder,
    join_densely,
    select_columns,
)
from calwrap.adapters.estimators.sparse_trees import narrow_trees
from calwrap.graph.edits import set_items

SCOPE = "estimator/sparse/"
TESTS = ("Greater", "IsInf", "IsNaN", "Less")  # the cellwise operators whose results are flags


def keep_sparse(
    graph: onnx.GraphProto, sources: Mapping[str, Block], widths: Mapping[str, int], ensembles: Mapping[str, Ensemble]
) -> None:
    """Rewrite the graph, given the tensors that are sparse blocks and the widths of those joined to them.

    `ensembles` holds the trees behind each tensor that sums some, and they are rewritten in place too.
    """
    rewriter = _Rewriter(graph, sources, widths, ensembles)
    for node in graph.node:
        rewriter.visit(node)
    graph.initializer.extend(rewriter.add.initializers)
    set_items(graph.node, rewriter.add.nodes)


class _Rewriter:
    """One pass over a graph's nodes, in order, which keeps the blocks that each tensor is known to consist of."""

    def __init__(
        self,
        graph: onnx.GraphProto,
        sources: Mapping[str, Block],
        widths: Mapping[str, int],
        ensembles: Mapping[str, Ensemble],
    ) -> None:
        self.add = TypedBuilder(SCOPE)
        self.blocks: dict[str, list[Block]] = {name: [block] for name, block in sources.items()}
        self.widths = widths
        self.ensembles = ensembles
        self.constants = {each.name: each for each in graph.initializer}
        self.producers = {node.output[0]: node for node in graph.node}

    def visit(self, node: onnx.NodeProto) -> None:
        """Add the node, or those that replace it."""
        if node.output[0] in self.ensembles:
            self._rewrite_trees(node)
        elif node.op_type == "Concat":
            self._follow_concat(node)
        elif node.input and node.input[0] in self.blocks and all(name in self.constants for name in node.input[1:]):
            operands = [numpy_helper.to_array(self.constants[name]) for name in node.input[1:]]
            self._follow(node, self.blocks[node.input[0]], operands)
        self.add.nodes.append(node)

    def _follow(self, node: onnx.NodeProto, blocks: list[Block], operands: list[np.ndarray]) -> None:
        """Note the blocks that a node makes of sparse ones and constants, and replace it if it can use them as they
        are.
        """
        output = node.output[0]
        if node.op_type == "Cast":
            dtype = helper.tensor_dtype_to_np_dtype(_read_integer(node, "to"))
            self.blocks[output] = [block.cast(self.add, dtype) for block in blocks]
        elif node.op_type in CELLWISE:
            changed = self._apply(node.op_type, blocks, operands)
            if changed:
                self.blocks[output] = changed
        elif node.op_type == "Gather" and _read_integer(node, "axis") == 1 and _is_rising(operands[0]):
            self.blocks[output] = select_columns(self.add, blocks, operands[0])
            _replace(node, join_densely(self.add, self.blocks[output]))
        elif node.op_type == "MatMul" and operands[0].ndim == 2:
            _replace(node, self._multiply(blocks, operands[0]))
        elif node.op_type == "ReduceMax" and self._looks_for_flags(node, operands):
            _replace(node, self.add("Max", *(block.any_flag(self.add) for block in blocks)))

    def _looks_for_flags(self, node: onnx.NodeProto, operands: list[np.ndarray]) -> bool:
        """Return whether this ReduceMax asks if any cell of a row passed a test, as a check for NaN does."""
        cast = self.producers[node.input[0]]
        if node.attribute or [each.tolist() for each in operands] != [[1]] or cast.op_type != "Cast":
            return False
        return self.producers[cast.input[0]].op_type in TESTS

    def _follow_concat(self, node: onnx.NodeProto) -> None:
        """Note the blocks of a matrix that is joined from columns of which some are sparse."""
        if _read_integer(node, "axis") != 1 or not any(name in self.blocks for name in node.input):
            return
        if all(name in self.widths for name in node.input):
            pieces = (self.blocks.get(name) or [DenseBlock(name, self.widths[name])] for name in node.input)
            self.blocks[node.output[0]] = [block for piece in pieces for block in piece]

    def _apply(self, op: str, blocks: list[Block], operands: list[np.ndarray]) -> list[Block] | None:
        """Return the blocks after a cellwise operator, or None if it would fill in their zeros."""
        width = sum(block.width for block in blocks)
        if len(operands) > 1 or any(each.shape not in ((), (1,), (width,), (1, width)) for each in operands):
            return None
        by_column = [np.broadcast_to(each.ravel(), width) for each in operands]
        changed = []
        for block, span in zip(blocks, _list_spans(blocks), strict=True):
            own = [each[span] for each in by_column]
            with np.errstate(all="ignore"):
                if not isinstance(block, DenseBlock) and CELLWISE[op](np.zeros(block.width), *own).any():
                    return None
            changed.append(block.apply(self.add, op, *own))
        return changed

    def _multiply(self, blocks: list[Block], weights: np.ndarray) -> str:
        """Return the blocks' product with a matrix of weights, as the sum of each block's own.

        The dense blocks share one MatMul, so that they stay one layer to whatever looks for layers.
        """
        terms = []
        dense: list[Block] = []
        dense_weights = []
        for block, span in zip(blocks, _list_spans(blocks), strict=True):
            if isinstance(block, DenseBlock):
                dense.append(block)
                dense_weights.append(weights[span])
            else:
                terms.append(block.multiply(self.add, weights[span]))
        if dense:
            stacked = self.add.exact(np.vstack(dense_weights), weights.dtype)
            terms.append(self.add("MatMul", join_densely(self.add, dense), stacked))
        return self.add("Sum", *terms)

    def _rewrite_trees(self, node: onnx.NodeProto) -> None:
        """Give a tree ensemble only the columns that it tests, if its input has sparse blocks."""
        without_zeros = self._find_input_before_masking(node.input[0])
        if blocks := self.blocks.get(without_zeros or node.input[0]):
            nodes = self.ensembles[node.output[0]].nodes
            node.input[0] = narrow_trees(self.add, nodes, blocks, bool(without_zeros)) or node.input[0]

    def _find_input_before_masking(self, name: str) -> str | None:
        """Return x, if this tensor is Where(Equal(x, 0), NaN, x). That is how XGBoost reads a sparse matrix."""
        where = self.producers.get(name)
        equal = self.producers.get(where.input[0]) if where and where.op_type == "Where" else None
        if where is None or equal is None or equal.op_type != "Equal" or equal.input[0] != where.input[2]:
            return None
        if equal.input[1] not in self.constants or where.input[1] not in self.constants:
            return None
        absent = numpy_helper.to_array(self.constants[equal.input[1]])
        fill = numpy_helper.to_array(self.constants[where.input[1]])
        return where.input[2] if not absent.any() and np.isnan(fill).all() else None


def _list_spans(blocks: list[Block]) -> list[slice]:
    """Return the slice of the whole matrix's columns that each block holds."""
    ends = np.cumsum([block.width for block in blocks])
    return [slice(end - block.width, end) for block, end in zip(blocks, ends, strict=True)]


def _read_integer(node: onnx.NodeProto, attribute: str) -> int:
    """Return a node's integer attribute, or 0 if it has none of that name."""
    return next((each.i for each in node.attribute if each.name == attribute), 0)


def _is_rising(columns: np.ndarray) -> bool:
    """Return whether this is a vector of column positions in strictly rising order."""
    return columns.ndim == 1 and len(columns) > 0 and columns[0] >= 0 and bool((np.diff(columns) > 0).all())


def _replace(node: onnx.NodeProto, tensor: str) -> None:
    """Have the node hand on this tensor, and do nothing else."""
    node.CopyFrom(helper.make_node("Identity", [tensor], [node.output[0]], node.name))

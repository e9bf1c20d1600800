"""Count the operations that a graph takes for a row. Unlike a time, the count is the same on every run and machine.

An operation is a multiply-add in a layer, a value that is looked up in a table, or a split in a tree. The steps between
layers, such as activations, cost far less and are left out.
"""

import math
from collections.abc import Callable, Mapping

import onnx

Shapes = Mapping[str, tuple[int, ...]]  # of tensors, by name, as they are on some real rows


def count_operations(graph: onnx.GraphProto, shapes: Shapes) -> int:
    """Return the number of operations in one run. `shapes` must hold every tensor of `list_counted_tensors`."""
    return sum(COUNTERS[node.op_type](node, shapes) for node in graph.node if node.op_type in COUNTERS)


def list_counted_tensors(graph: onnx.GraphProto) -> set[str]:
    """Return the tensors whose shapes decide the count."""
    counted = (node for node in graph.node if node.op_type in COUNTERS)
    return {name for node in counted for name in (*node.input, *node.output)} - {""}


def _count_convolution(node: onnx.NodeProto, shapes: Shapes) -> int:
    """Count one filter's size for each value that is put out."""
    filters = node.input[3 if node.op_type == "QLinearConv" else 1]
    return math.prod(shapes[node.output[0]]) * math.prod(shapes[filters][1:])


def _count_product(node: onnx.NodeProto, shapes: Shapes) -> int:
    """Count the length of the summed axis for each value that is put out."""
    is_transposed = any(attribute.name == "transA" and attribute.i for attribute in node.attribute)
    return math.prod(shapes[node.output[0]]) * shapes[node.input[0]][-2 if is_transposed else -1]


def _count_sequence_layer(node: onnx.NodeProto, shapes: Shapes) -> int:
    """Count every weight once for each token."""
    weight_count = sum(math.prod(shapes[name]) for name in node.input[1:3] if name)
    return math.prod(shapes[node.input[0]][:-1]) * weight_count


def _count_lookup(node: onnx.NodeProto, shapes: Shapes) -> int:
    """Count each value that is put out."""
    return math.prod(shapes[node.output[0]])


def _count_trees(node: onnx.NodeProto, shapes: Shapes) -> int:
    """Count the splits on the way down each tree, as if the trees were balanced and of one size."""
    numbers = {attribute.name: attribute.ints for attribute in node.attribute}
    tree_count = len(numbers.get("tree_roots") or set(numbers["nodes_treeids"]))
    depth = math.log2(1 + len(numbers["nodes_featureids"]) / tree_count)
    return round(shapes[node.input[0]][0] * tree_count * depth)


def _count_coefficients(node: onnx.NodeProto, shapes: Shapes) -> int:
    """Count every coefficient and support vector's value once for each row."""
    return shapes[node.input[0]][0] * sum(len(attribute.floats) for attribute in node.attribute)


PRODUCTS = ("MatMul", "FusedMatMul", "MatMulInteger", "QLinearMatMul", "DynamicQuantizeMatMul", "MatMulIntegerToFloat")
COUNTERS: dict[str, Callable[[onnx.NodeProto, Shapes], int]] = {
    **dict.fromkeys(("Conv", "FusedConv", "ConvInteger", "QLinearConv"), _count_convolution),
    **dict.fromkeys((*PRODUCTS, "MatMulNBits", "Gemm", "FusedGemm", "QGemm"), _count_product),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _count_sequence_layer),
    "Gather": _count_lookup,
    **dict.fromkeys(("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"), _count_trees),
    **dict.fromkeys(("LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor"), _count_coefficients),
}

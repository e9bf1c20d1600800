"""Turn a transformer's layers to int8 with a range for each token, so that no row's answer depends on another.

`add` is the builder of the ONNX graph: calling it adds a node, and returns the name of that node's output.
"""

import copy

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from calwrap.graph.builder import Builder
from calwrap.graph.edits import prune, set_items
from calwrap.graph.quantizing import find_last_layer

SCOPE = "int8/"
LARGEST_WEIGHT = 63  # x86 without VNNI adds two products in 16 bits, where weights of 8 bits can saturate
LARGEST_VALUE = 127  # what a token's largest activation becomes
ZERO = np.uint8(128)  # the byte that stands for an activation of 0
SMALLEST = 1e-12  # keeps a division by a range finite


def quantize_by_token(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy in which every product with float32 weights, but for the last layer's, is in integers."""
    model = copy.deepcopy(model)
    graph = model.graph
    add = Builder(SCOPE)
    weights = _find_weight_matrices(graph)
    in_float = {name for node in find_last_layer(graph) for name in node.output}
    quantized: dict[str, tuple[str, str]] = {}  # attention's three projections share their input
    one = None
    for node in graph.node:
        settings = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        is_plain = not settings.get("transA") and settings.get("alpha", 1) == settings.get("beta", 1) == 1
        is_layer = node.op_type in ("MatMul", "Gemm") and node.input[1] in weights and is_plain
        if not is_layer or node.output[0] in in_float:
            add.nodes.append(copy.deepcopy(node))
            continue
        if node.input[0] not in quantized:
            quantized[node.input[0]] = _quantize_activations(add, node.input[0])
        one = one or _add_unfoldable_one(add, node.input[0])
        matrix = weights[node.input[1]].T if settings.get("transB") else weights[node.input[1]]
        product = _add_integer_product(add, *quantized[node.input[0]], matrix, one)
        bias = [name for name in node.input[2:] if name]
        add("Add" if bias else "Identity", product, *bias, out=node.output[0])
    set_items(graph.node, add.nodes)
    graph.initializer.extend(add.initializers)
    prune(graph)
    return model


def _find_weight_matrices(graph: onnx.GraphProto) -> dict[str, np.ndarray]:
    """Return the float32 weight matrices by name, also under the name that a Transpose or an Identity gives them."""
    tensors = {weight.name: weight for weight in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    matrices = {
        name: numpy_helper.to_array(weight)
        for name, weight in tensors.items()
        if len(weight.dims) == 2 and weight.data_type == TensorProto.FLOAT
    }
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in matrices:
            matrices[node.output[0]] = matrices[node.input[0]]
        elif node.op_type == "Transpose" and node.input[0] in matrices:
            order = list(node.attribute[0].ints) if node.attribute else [1, 0]
            matrices[node.output[0]] = matrices[node.input[0]].transpose(order)
    return matrices


def _quantize_activations(add: Builder, values: str) -> tuple[str, str]:
    """Add nodes that turn activations into bytes. Return the names of those and of each token's largest magnitude."""
    largest = add("Max", add("ReduceMax", add("Abs", values), [-1]), SMALLEST)
    return add("QuantizeLinear", add("Div", values, largest), 1 / LARGEST_VALUE, ZERO), largest


def _add_unfoldable_one(add: Builder, values: str) -> str:
    """Add nodes for the number 1, in a form that a runtime cannot fold into a constant, and return its name.

    ONNX Runtime casts and scales inside an integer product, which saves a tenth of a transformer's time. It does so
    only where the scale is computed, as one number for the whole input times one for each column.
    """
    return add("Cast", add("Min", add("Size", values), 1), to=TensorProto.FLOAT)


def _add_integer_product(add: Builder, values: str, largest: str, matrix: np.ndarray, one: str) -> str:
    """Add nodes that multiply quantised activations by the matrix in integers, and return the float result's name."""
    scales = np.abs(matrix).max(0).clip(SMALLEST) / LARGEST_WEIGHT
    integer_product = add("MatMulInteger", values, (matrix / scales).round().astype(np.int8), ZERO)
    column_scales = add("Mul", one, scales / LARGEST_VALUE)
    return add("Mul", add("Mul", add("Cast", integer_product, to=TensorProto.FLOAT), column_scales), largest)

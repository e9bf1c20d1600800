"""Turn a transformer's layers to int8 with a range for each token, so that no row's answer depends on another."""

import copy

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from calwrap.graph.builder import Builder
from calwrap.graph.edits import prune, set_items
from calwrap.graph.quantizing import last_layer

SCOPE = "int8/"
LARGEST_WEIGHT = 63  # x86 without VNNI adds two products in 16 bits, where weights of 8 bits can saturate
LARGEST_VALUE, ZERO = 127, np.uint8(128)
SMALLEST = 1e-12


def by_token(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which every product with float32 weights, but for the last layer's, is in integers."""
    model = copy.deepcopy(model)
    graph, add = model.graph, Builder(SCOPE)
    weights = _matrices(graph)
    in_float = {name for node in last_layer(graph) for name in node.output}
    quantized: dict[str, tuple[str, str]] = {}  # attention's three projections share their input
    for node in graph.node:
        settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        is_plain = not settings.get("transA") and settings.get("alpha", 1) == settings.get("beta", 1) == 1
        is_layer = node.op_type in ("MatMul", "Gemm") and node.input[1] in weights and is_plain
        if not is_layer or node.output[0] in in_float:
            add.nodes.append(copy.deepcopy(node))
            continue
        if node.input[0] not in quantized:
            quantized[node.input[0]] = _quantized(add, node.input[0])
        matrix = weights[node.input[1]]
        product = _product(add, *quantized[node.input[0]], matrix.T if settings.get("transB") else matrix)
        bias = [name for name in node.input[2:] if name]
        add("Add" if bias else "Identity", product, *bias, out=node.output[0])
    set_items(graph.node, add.nodes)
    graph.initializer.extend(add.initializers)
    prune(graph)
    return model


def _matrices(graph: onnx.GraphProto) -> dict[str, np.ndarray]:
    """The float32 matrices of weights, also where an exporter left a Transpose or an Identity before their use."""
    tensors = {weight.name: weight for weight in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    found = {
        name: numpy_helper.to_array(each)
        for name, each in tensors.items()
        if len(each.dims) == 2 and each.data_type == TensorProto.FLOAT
    }
    for node in graph.node:
        if node.op_type in ("Transpose", "Identity") and node.input[0] in found:
            order = [list(each.ints) for each in node.attribute] or [[1, 0] if node.op_type == "Transpose" else [0, 1]]
            found[node.output[0]] = found[node.input[0]].transpose(order[0])
    return found


def _quantized(add: Builder, values: str) -> tuple[str, str]:
    """Bytes, and each token's largest size."""
    largest = add("Max", add("ReduceMax", add("Abs", values), [-1]), SMALLEST)
    return add("QuantizeLinear", add("Div", values, largest), 1 / LARGEST_VALUE, ZERO), largest


def _product(add: Builder, values: str, largest: str, matrix: np.ndarray) -> str:
    scales = np.abs(matrix).max(0).clip(SMALLEST) / LARGEST_WEIGHT
    whole = add("MatMulInteger", values, (matrix / scales).round().astype(np.int8), ZERO)
    return add("Mul", add("Mul", add("Cast", whole, to=TensorProto.FLOAT), scales / LARGEST_VALUE), largest)

"""Rewrite a transformer's other steps, which take a third of its time once its products are in integers."""

import copy
from collections import defaultdict

import onnx
from onnx import helper, numpy_helper

from calwrap.graph.builder import Builder
from calwrap.graph.edits import prune, reads, set_items

BY_TOKEN = {"Add", "Sub", "Mul", "Div", "Erf", "Tanh", "Relu", "Gelu", "Sigmoid", "MatMul", "LayerNormalization"}


def streamlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that computes the same."""
    model = copy.deepcopy(model)
    _first_token_only(model.graph)
    _fusable_gelu(model.graph)
    _unfused_residuals(model.graph)
    return model


def _first_token_only(graph: onnx.GraphProto) -> None:
    """A classifier that reads one token needs no others after its last attention."""
    weights = {weight.name: weight for weight in graph.initializer}
    normalised = {node.output[0] for node in graph.node if node.op_type == "LayerNormalization"}
    readers = defaultdict(set)
    for at, node in enumerate(graph.node):
        for name in reads(node):
            readers[name].add(at)
    outputs = {value.name for value in graph.output}
    picking = {at for at, node in enumerate(graph.node) if _takes_first(node, weights) and node.input[0] in normalised}
    narrowed: set[int] = set()
    for at, node in reversed(list(enumerate(graph.node))):
        own = readers[node.output[0]]
        if own and own <= narrowed | picking and node.output[0] not in outputs and _is_by_token(node, weights):
            narrowed.add(at)
    narrow = {graph.node[at].output[0] for at in narrowed}
    add = Builder("first_token/")
    for at, node in enumerate(graph.node):
        node = copy.deepcopy(node)
        for place, name in enumerate(node.input if at in narrowed else ()):
            if name and name not in weights and name not in narrow:
                node.input[place] = add("Slice", name, [0], [1], [-2])
        add.nodes.append(node)
    set_items(graph.node, add.nodes)
    graph.initializer.extend(add.initializers)
    set_items(graph.value_info, [value for value in graph.value_info if value.name not in narrow])
    prune(graph)


def _settings(node: onnx.NodeProto) -> dict[str, object]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _takes_first(node: onnx.NodeProto, weights: dict[str, onnx.TensorProto]) -> bool:
    return node.op_type == "Gather" and _settings(node).get("axis") == 1 and _is_scalar(node.input[1], 0, weights)


def _is_scalar(name: str, value: float, weights: dict[str, onnx.TensorProto]) -> bool:
    return name in weights and not weights[name].dims and numpy_helper.to_array(weights[name]) == value


def _is_by_token(node: onnx.NodeProto, weights: dict[str, onnx.TensorProto]) -> bool:
    if node.op_type == "MatMul":
        return node.input[1] in weights and len(weights[node.input[1]].dims) == 2
    are_vectors = all(len(weights[name].dims) <= 1 for name in node.input if name in weights)
    return node.op_type in BY_TOKEN and are_vectors and _settings(node).get("axis", -1) == -1


def _fusable_gelu(graph: onnx.GraphProto) -> None:
    """torch writes x·(½·(1 + erf)), and ONNX Runtime recognises (x·(1 + erf))·½."""
    weights = {weight.name: weight for weight in graph.initializer}
    producers = {node.output[0]: node for node in graph.node}
    uses = [name for node in graph.node for name in reads(node)]
    for outer in graph.node:
        inner = producers.get(outer.input[1]) if outer.op_type == "Mul" else None
        if inner is None or inner.op_type != "Mul" or not _is_scalar(inner.input[0], 0.5, weights):
            continue
        total = producers.get(inner.input[1])
        erf = producers.get(total.input[0]) if total is not None and total.op_type == "Add" else None
        scaled = producers.get(erf.input[0]) if erf is not None and erf.op_type == "Erf" else None
        if scaled is not None and outer.input[0] in scaled.input and uses.count(inner.output[0]) == 1:
            half, inner.input[0] = inner.input[0], outer.input[0]
            outer.input[:] = [inner.output[0], half]


def _unfused_residuals(graph: onnx.GraphProto) -> None:
    """ONNX Runtime fuses an Add into the normalisation after it, which on a CPU is four times as slow as the two."""
    normalised = {node.input[0] for node in graph.node if node.op_type == "LayerNormalization"}
    for node in graph.node:
        if node.op_type == "Add" and node.output[0] in normalised:
            node.op_type = "Sum"

"""Rewrite a transformer's other steps, which take a third of its time once its products are in integers."""

import copy
from collections import Counter, defaultdict

import onnx
from onnx import helper, numpy_helper

from calwrap.graph.builder import Builder
from calwrap.graph.edits import find_read_tensors, prune, set_items

# The operators that can treat each token apart from the others.
BY_TOKEN = {"Add", "Sub", "Mul", "Div", "Erf", "Tanh", "Relu", "Gelu", "Sigmoid", "MatMul", "LayerNormalization"}
BY_TOKEN |= {"Identity"}


def streamline_transformer(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy of a transformer that computes the same, in a form that ONNX Runtime runs faster."""
    model = copy.deepcopy(model)
    _drop_empty_masks(model.graph)
    _fold_layer_scales(model.graph)
    _keep_first_token_only(model.graph)
    _make_gelu_fusable(model.graph)
    _keep_residuals_unfused(model.graph)
    return model


def _drop_empty_masks(graph: onnx.GraphProto) -> None:
    """Stop adding a mask that hides no token to attention's scores, as transformers does for an image."""
    weights = {weight.name: weight for weight in graph.initializer}
    producers = {node.output[0]: node for node in graph.node}

    def hides_nothing(mask: str) -> bool:
        choice = producers.get(mask)
        if choice is None or choice.op_type != "Where" or not _is_scalar(choice.input[1], 0, weights):
            return False
        spread = producers.get(choice.input[0])
        if spread is None or spread.op_type != "Expand" or spread.input[0] not in weights:
            return False
        return bool(numpy_helper.to_array(weights[spread.input[0]]).all())

    for node in graph.node:
        total = producers.get(node.input[0]) if node.op_type == "Softmax" else None
        if total is not None and total.op_type == "Add" and hides_nothing(total.input[1]):
            node.input[0] = total.input[0]


def _fold_layer_scales(graph: onnx.GraphProto) -> None:
    """Where a linear layer's output is multiplied by a learned vector, multiply its weights and bias instead."""
    weights = {weight.name: weight for weight in graph.initializer}
    producers = {node.output[0]: node for node in graph.node}
    uses = Counter(name for node in graph.node for name in find_read_tensors(node))
    uses.update(value.name for value in graph.output)

    def find_step(output: str, op_type: str, axes: int) -> onnx.NodeProto | None:
        """Return the node that makes this tensor, if it is of this type, with weights that no other node reads."""
        node = producers.get(output)
        if node is None or node.op_type != op_type or uses[output] != 1 or uses[node.input[1]] != 1:
            return None
        return node if node.input[1] in weights and len(weights[node.input[1]].dims) == axes else None

    for node in graph.node:
        if node.op_type != "Mul" or node.input[1] not in weights:
            continue
        bias = find_step(node.input[0], "Add", axes=1)
        product = find_step(bias.input[0], "MatMul", axes=2) if bias is not None else None
        if bias is None or product is None or weights[node.input[1]].dims != weights[product.input[1]].dims[1:]:
            continue
        scales = numpy_helper.to_array(weights[node.input.pop()])
        node.op_type = "Identity"
        for name in product.input[1], bias.input[1]:
            weights[name].CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights[name]) * scales, name))


def _keep_first_token_only(graph: onnx.GraphProto) -> None:
    """Where the classifier reads only the first token, drop the other tokens after the last attention."""
    weights = {weight.name: weight for weight in graph.initializer}
    narrowed = _find_first_token_nodes(graph, weights)
    narrow_tensors = {graph.node[position].output[0] for position in narrowed}
    add = Builder("first_token/")
    for position, node in enumerate(graph.node):
        node = copy.deepcopy(node)
        if position in narrowed:
            for place, name in enumerate(node.input):
                if name and name not in weights and name not in narrow_tensors:
                    node.input[place] = add("Slice", name, [0], [1], [-2])
        add.nodes.append(node)
    set_items(graph.node, add.nodes)
    graph.initializer.extend(add.initializers)
    set_items(graph.value_info, [value for value in graph.value_info if value.name not in narrow_tensors])
    prune(graph)


def _find_first_token_nodes(graph: onnx.GraphProto, weights: dict[str, onnx.TensorProto]) -> set[int]:
    """Return the positions of the nodes that work token by token, and whose first token alone is ever read."""
    normalised = {node.output[0] for node in graph.node if node.op_type == "LayerNormalization"}
    readers = defaultdict(set)
    picking = set()  # the nodes that pick the first token out
    for position, node in enumerate(graph.node):
        for name in find_read_tensors(node):
            readers[name].add(position)
        if _takes_first(node, weights) and node.input[0] in normalised:
            picking.add(position)
    outputs = {value.name for value in graph.output}
    narrowed: set[int] = set()
    for position, node in reversed(list(enumerate(graph.node))):
        node_readers = readers[node.output[0]]
        only_first_is_read = node_readers and node_readers <= narrowed | picking and node.output[0] not in outputs
        if only_first_is_read and _is_by_token(node, weights):
            narrowed.add(position)
    return narrowed


def _read_attributes(node: onnx.NodeProto) -> dict[str, object]:
    """Return a node's attributes by name."""
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _takes_first(node: onnx.NodeProto, weights: dict[str, onnx.TensorProto]) -> bool:
    """Return whether the node picks the first token out of a sequence."""
    return (
        node.op_type == "Gather" and _read_attributes(node).get("axis") == 1 and _is_scalar(node.input[1], 0, weights)
    )


def _is_scalar(name: str, value: float, weights: dict[str, onnx.TensorProto]) -> bool:
    """Return whether the tensor is a constant scalar with this value."""
    return name in weights and not weights[name].dims and numpy_helper.to_array(weights[name]) == value


def _is_by_token(node: onnx.NodeProto, weights: dict[str, onnx.TensorProto]) -> bool:
    """Return whether the node's result for one token depends on no other token."""
    if node.op_type == "MatMul":
        return node.input[1] in weights and len(weights[node.input[1]].dims) == 2
    are_vectors = all(len(weights[name].dims) <= 1 for name in node.input if name in weights)
    return node.op_type in BY_TOKEN and are_vectors and _read_attributes(node).get("axis", -1) == -1


def _make_gelu_fusable(graph: onnx.GraphProto) -> None:
    """Reorder each GELU from x·(½·(1 + erf)), as torch writes it, to (x·(1 + erf))·½, which ONNX Runtime fuses."""
    weights = {weight.name: weight for weight in graph.initializer}
    producers = {node.output[0]: node for node in graph.node}
    uses = [name for node in graph.node for name in find_read_tensors(node)]
    for outer in graph.node:
        inner = producers.get(outer.input[1]) if outer.op_type == "Mul" else None
        if inner is None or inner.op_type != "Mul" or not _is_scalar(inner.input[0], 0.5, weights):
            continue
        total = producers.get(inner.input[1])
        erf = producers.get(total.input[0]) if total is not None and total.op_type == "Add" else None
        scaled = producers.get(erf.input[0]) if erf is not None and erf.op_type == "Erf" else None
        if scaled is not None and outer.input[0] in scaled.input and uses.count(inner.output[0]) == 1:
            half = inner.input[0]
            inner.input[0] = outer.input[0]
            outer.input[:] = [inner.output[0], half]


def _keep_residuals_unfused(graph: onnx.GraphProto) -> None:
    """Turn each Add before a layer normalisation into a Sum.

    ONNX Runtime fuses an Add into the normalisation after it, which on a CPU is four times as slow as the two.
    """
    normalised = {node.input[0] for node in graph.node if node.op_type == "LayerNormalization"}
    for node in graph.node:
        if node.op_type == "Add" and node.output[0] in normalised:
            node.op_type = "Sum"

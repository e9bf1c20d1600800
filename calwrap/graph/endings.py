"""How a classifier's graph ends, and how to get logits from there."""

import math

import onnx
from onnx import TensorProto

from calwrap.graph import names
from calwrap.graph.builder import Builder, tensor
from calwrap.graph.edits import set_items

PROBABILITY_FLOOR = 1e-7
PROBABILITY_SLACK = 0.05  # a "probability" further outside [0, 1] makes its row invalid
RESHAPES = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
ACTIVATIONS = {"Softmax", "Sigmoid"}
LINEAR = {"Gemm", "MatMul", "Conv", "Add"}
LABEL_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


def producer(graph: onnx.GraphProto, name: str) -> onnx.NodeProto | None:
    return next((node for node in graph.node if name in node.output), None)


def last_step(graph: onnx.GraphProto, name: str) -> onnx.NodeProto | None:
    """The last node before this tensor that does more than change its type or shape."""
    node = producer(graph, name)
    while node is not None and node.op_type in RESHAPES:
        node = producer(graph, node.input[0])
    return node


def class_labels(graph: onnx.GraphProto) -> tuple[str, ...] | None:
    """The classes that scikit-learn's converters record. Each classifier inside a one-vs-rest lists only 0 and 1."""
    listing = [node for node in graph.node if _listed(node)]
    last_steps = [last_step(graph, output.name) for output in graph.output]
    outermost = [node for node in listing if node in last_steps]
    if not outermost and len(listing) > 1 and {_listed(node) for node in listing} == {("0", "1")}:
        return None
    return _listed((outermost or listing)[-1]) if listing else None


def _listed(node: onnx.NodeProto) -> tuple[str, ...] | None:
    for each in node.attribute:
        if each.name in LABEL_LISTS and (each.strings or each.ints):
            return tuple(name.decode(errors="replace") for name in each.strings) or tuple(map(str, each.ints))
    return None


def plain_outputs(graph: onnx.GraphProto) -> dict[str, str]:
    """For each output, the tensor that holds its numbers: those before a ZipMap, or after dequantising."""
    plain, add = {}, Builder("source/plain/")
    for output in graph.output:
        node = last_step(graph, output.name)
        if node is not None and node.op_type == "ZipMap":
            plain[output.name] = node.input[0]
        elif node is not None and node.op_type == "QuantizeLinear":
            plain[output.name] = add("DequantizeLinear", *node.output, *node.input[1:])
        elif (
            node is not None and node.op_type == "SequenceConstruct"
        ):  # scikit-learn's [N, 2] for each of several labels
            plain[output.name] = add("Concat", *(add("Gather", each, [1], axis=1) for each in node.input), axis=1)
        else:
            plain[output.name] = output.name
    graph.node.extend(add.nodes)
    graph.initializer.extend(add.initializers)
    return plain


def expose(model: onnx.ModelProto, tensors: list[str]) -> None:
    """Afterwards these are the outputs, and the only ones."""
    declared = {value.name: value for value in (*model.graph.value_info, *model.graph.output)}
    set_items(
        model.graph.output, [declared.get(name) or onnx.ValueInfoProto(name=name) for name in dict.fromkeys(tensors)]
    )


def end_in_logits(
    model: onnx.ModelProto, scores: str, width: int, probabilities: bool, multi_label: bool = False
) -> None:
    """Afterwards the one output is `calwrap/logits`, float32 [N, K], which ranks classes as `scores` does.

    With `multi_label`, each logit is the log-odds of its own label.
    """
    add = Builder("calwrap/ending/")
    values = add("Reshape", add("Cast", scores, to=TensorProto.FLOAT), [-1, width])
    if width == 1:
        other = add("Sub", 1.0, values) if probabilities else add("ConstantOfShape", add("Shape", values))
        values = add("Concat", other, values, axis=1)
    if probabilities:  # with Where, since a runtime's Max may swallow a NaN
        floored = add("Where", add("Less", values, PROBABILITY_FLOOR), PROBABILITY_FLOOR, values)
        outside = add("Greater", add("Abs", add("Sub", values, 0.5)), 0.5 + PROBABILITY_SLACK)
        if multi_label:
            rest = add("Sub", 1.0, values)
            floored = add("Div", floored, add("Where", add("Less", rest, PROBABILITY_FLOOR), PROBABILITY_FLOOR, rest))
        values = add("Where", outside, math.nan, add("Log", floored))
    add("Identity", values, out=names.LOGITS)
    model.graph.node.extend(add.nodes)
    model.graph.initializer.extend(add.initializers)
    set_items(model.graph.output, [tensor(names.LOGITS, "float32", ["N", max(width, 2)])])

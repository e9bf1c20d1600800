"""A learned last layer. In a file it comes first in the head, so the cache keeps the backbone's own logits."""

import copy
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from calwrap.calibration.last_layer import FLOOR, Layer
from calwrap.graph import names
from calwrap.graph.builder import Builder, tensor
from calwrap.graph.edits import rename, set_items
from calwrap.graph.head.signals import unit_length

FARTHEST = 5.0  # deviations that a column counts for


@dataclass(frozen=True)
class Standardising:
    """From a tap, at unit length, or from a table's columns, to the layer's features."""

    tensor: str
    centre: np.ndarray
    scale: np.ndarray

    def build(self, add: Builder) -> str:
        values = self.tensor if self.tensor == names.COLUMNS else unit_length(add, self.tensor)
        values = add("Div", add("Sub", values, self.centre), self.scale)
        # A missing value, or a category that is not known, is at the centre.
        return add("Clip", add("Where", add("Less", add("Abs", values), np.inf), values, 0.0), -FARTHEST, FARTHEST)


def layer_graph(layer: Layer, features: Standardising) -> onnx.ModelProto:
    add = Builder(names.LAYER)
    old = add("LogSoftmax", names.LOGITS, axis=1)
    old = add("Where", add("Less", old, FLOOR), FLOOR, old)  # which keeps NaN, so an invalid row stays one
    new = add("Gemm", features.build(add), layer.weights[:-1], layer.weights[-1])
    add("Add", add("Mul", old, layer.slope), new, out=names.LEARNED)
    width, classes = len(features.centre), layer.weights.shape[1]
    inputs = [tensor(names.LOGITS, np.float32, ["N", classes]), tensor(features.tensor, np.float32, ["N", width])]
    return add.model(inputs, [tensor(names.LEARNED, np.float32, ["N", classes])])


def with_layer(head: onnx.ModelProto, layer: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of the head, which reads the layer's logits."""
    model = copy.deepcopy(head)
    inputs = {value.name: copy.deepcopy(value) for value in (*head.graph.input, *layer.graph.input)}
    rename(model.graph, {names.LOGITS: names.LEARNED})
    set_items(model.graph.node, [*layer.graph.node, *copy.deepcopy(model.graph.node[:])])
    model.graph.initializer.extend(layer.graph.initializer)
    set_items(model.graph.input, inputs.values())
    return model


def layer_of(head: onnx.ModelProto) -> onnx.ModelProto | None:
    if not (nodes := [node for node in head.graph.node if node.name.startswith(names.LAYER)]):
        return None
    read = {name for node in nodes for name in node.input}
    inputs = [value for value in head.graph.input if value.name in read]
    weights = [weight for weight in head.graph.initializer if weight.name in read]
    graph = helper.make_graph(nodes, "layer", inputs, [tensor(names.LEARNED, np.float32, ["N", None])], weights)
    return helper.make_model(graph, opset_imports=head.opset_import, ir_version=head.ir_version)

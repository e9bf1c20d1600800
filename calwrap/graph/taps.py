"""Find a network's inner features in its graph, and pool them into the taps that the novelty gate reads."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto

from calwrap.graph import names
from calwrap.graph.builder import Builder, tensor
from calwrap.graph.edits import reads
from calwrap.graph.pixels import pixel_statistics
from calwrap.schema.preprocessing import Preprocessing

MOST_TAPS, MOST_WIDTH = 5, 2048
MOST_DETAIL = 512  # deviations join the means only up to this width, since a tap costs its width squared
CONVOLUTIONS = {"Conv", "FusedConv", "QLinearConv", "ConvInteger"}
LAYERS = {*CONVOLUTIONS, "Gemm", "FusedGemm", "QGemm", "MatMul", "QLinearMatMul", "MatMulInteger", "MatMulNBits"}
LAYERS |= {"DynamicQuantizeMatMul", "LSTM", "GRU"}


@dataclass(frozen=True)
class Cut:
    """A tensor through which all learned features flow."""

    name: str
    depth: int  # the layers with weights before it
    convolved: bool  # a convolution reads it, so its channels come first


def cuts(graph: onnx.GraphProto) -> list[Cut]:
    """The cuts after the first layer and before the last, in order.

    What follows from a shape or a mask alone is not a feature, and may flow around a cut.
    """
    varying, features = {value.name for value in graph.input}, set[str]()
    steps = []
    for node in graph.node:
        inputs = reads(node)
        if node.op_type in ("Shape", "Size") or not inputs & varying:
            continue
        varying.update(node.output)
        layer = node.op_type in LAYERS and bool(inputs - varying)
        if layer or inputs & features or _is_embedding(node, varying, graph):
            steps.append((node, inputs & features, layer))
            features.update(node.output)
    readers = defaultdict(list)
    for at, (_, inputs, _) in enumerate(steps):
        for name in inputs:
            readers[name].append(at)
    found, live, depth, total = [], set[str](), 0, sum(layer for *_, layer in steps)
    for at, (node, _, layer) in enumerate(steps):
        depth += layer
        live = {name for name in (*live, *node.output) if readers[name] and readers[name][-1] > at}
        if len(live) == 1 and 0 < depth < total and (name := next(iter(live))) in node.output:
            found.append(Cut(name, depth, any(steps[reader][0].op_type in CONVOLUTIONS for reader in readers[name])))
    return found


def _is_embedding(node: onnx.NodeProto, varying: set[str], graph: onnx.GraphProto) -> bool:
    tables = (weight for weight in graph.initializer if weight.name == node.input[0])
    return node.op_type == "Gather" and node.input[0] not in varying and any(len(each.dims) == 2 for each in tables)


def candidates(graph: onnx.GraphProto) -> list[Cut]:
    """The cuts at up to five depths, evenly spread, that end with the last layer's input."""
    found = cuts(graph)
    depths = sorted({cut.depth for cut in found})
    spread = np.linspace(0, len(depths) - 1, min(MOST_TAPS, len(depths))).round().astype(int)
    return [cut for cut in found if cut.depth in {depths[at] for at in spread}]


def add_taps(
    model: onnx.ModelProto,
    among: Sequence[Cut],
    shapes: Mapping[str, tuple[int, ...]],
    preprocessing: Preprocessing | None,
) -> None:
    """Afterwards the model also puts out a pooled float32 [N, width] for each depth that has a usable cut.

    `shapes` holds each usable cut's shape on real rows. No other output changes.
    """
    add, by_depth = Builder(names.TAP), defaultdict(list)
    for cut in among:
        if cut.name in shapes and 1 < _layout(cut, shapes[cut.name])[1] <= MOST_WIDTH:
            by_depth[cut.depth].append(cut)
    mask = next((value.name for value in model.graph.input if "mask" in value.name.lower()), None)
    for number, options in enumerate(by_depth.values()):
        # The latest of a depth comes after its activation, so tapping it breaks no fusion. Early on, a
        # feature map says more than its flattened or pooled form.
        last = number == len(by_depth) - 1
        cut = max(reversed(options), key=lambda each: not last and bool(_layout(each, shapes[each.name])[0]))
        shape = shapes[cut.name]
        axes, width = _layout(cut, shape)
        values = add("Cast", cut.name, to=TensorProto.FLOAT)
        if axes:
            weights = mask if mask and axes == [1] and shapes.get(mask) == shape[:2] else None
            mean = _pooled(add, values, axes, weights)
            if last or 2 * width > MOST_DETAIL:
                values = mean
            else:
                values, width = add("Concat", mean, _deviation(add, values, mean, axes, weights), axis=1), 2 * width
        if number == 0 and not last:
            statistics, extra = pixel_statistics(add, model.graph, preprocessing)
            values, width = add("Concat", add("Flatten", values), *statistics, axis=1), width + extra
        add("Flatten", values, out=f"{names.TAP}{number}")
        model.graph.output.append(tensor(f"{names.TAP}{number}", np.float32, ["N", width]))
    model.graph.node.extend(add.nodes)
    model.graph.initializer.extend(add.initializers)


def _deviation(add: Builder, values: str, mean: str, axes: list[int], mask: str | None) -> str:
    # The extra thousandth keeps a flat channel away from 0, where the root would magnify rounding.
    squares = add("Mul", _pooled(add, add("Mul", values, values), axes, mask), 1.001)
    return add("Sqrt", add("Relu", add("Sub", squares, add("Mul", mean, mean))))


def _layout(cut: Cut, shape: tuple[int, ...]) -> tuple[list[int], int]:
    """The axes to pool over, and how many channels that leaves."""
    if len(shape) < 3 or max(shape[1:]) == math.prod(shape[1:]):
        return [], math.prod(shape[1:])
    channels_last = not cut.convolved and (len(shape) == 3 or shape[1] == shape[2] != shape[-1])
    return (list(range(1, len(shape) - 1)), shape[-1]) if channels_last else (list(range(2, len(shape))), shape[1])


def _pooled(add: Builder, values: str, axes: list[int], mask: str | None) -> str:
    if mask:  # or the amount of padding would change a text's novelty
        weights = add("Unsqueeze", add("Cast", mask, to=TensorProto.FLOAT), [2])
        total = add("ReduceSum", add("Mul", values, weights), axes, keepdims=0)
        return add("Div", total, add("Max", add("ReduceSum", weights, axes, keepdims=0), 1.0))
    if axes[0] == 2:  # runtimes pool this way in their own blocked layouts, with no copy
        return add("GlobalAveragePool", values)
    return add("ReduceMean", values, axes, keepdims=0)

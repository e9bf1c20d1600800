"""Find a network's feature layers in its graph, and pool their features for the novelty gate.

A gate is the part of a calibrated file that abstains on inputs which are unlike the calibration rows. `add` is the
builder of the ONNX graph: calling it adds a node, and returns the name of that node's output.

This finds up to five depths in the graph through which all features flow, and pools each into a feature layer: channel
means and, in narrow layers, deviations. The first also gets the image's own brightness and roughness, since a strided
layer can average noise away. An early feature layer gets one Gaussian, over the square roots of its features. The last
is L2-normalised, and gets a mean for each class where every class has 10 rows. A feature layer's distance is its
standardised log Mahalanobis distance.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto

from calwrap.graph import names
from calwrap.graph.builder import Builder, declare_tensor
from calwrap.graph.edits import find_read_tensors
from calwrap.graph.pixels import add_pixel_statistics
from calwrap.schema.preprocessing import Preprocessing

MOST_FEATURE_LAYERS = 5  # feature layers that are read
MOST_WIDTH = 2048  # channels in one of them
MOST_DETAIL = 512  # deviations join the means only up to this width, since features cost their width squared
CONVOLUTIONS = {"Conv", "FusedConv", "QLinearConv", "ConvInteger"}
LAYERS = {*CONVOLUTIONS, "Gemm", "FusedGemm", "QGemm", "MatMul", "QLinearMatMul", "MatMulInteger", "MatMulNBits"}
LAYERS |= {"DynamicQuantizeMatMul", "LSTM", "GRU"}


@dataclass(frozen=True)
class Cut:
    """A tensor through which all learned features flow."""

    name: str
    depth: int  # the layers with weights before it
    convolved: bool  # a convolution reads it, so its channels come first


@dataclass(frozen=True)
class FeatureStep:
    """A node that computes learned features."""

    node: onnx.NodeProto
    feature_inputs: set[str]  # those of its inputs that are learned features too
    is_layer: bool  # it multiplies by weights


def find_cuts(graph: onnx.GraphProto) -> list[Cut]:
    """Return the graph's cuts after its first layer and before its last, in order."""
    steps = _find_feature_steps(graph)
    readers = defaultdict(list)  # the positions of the steps that read each tensor
    for position, step in enumerate(steps):
        for name in step.feature_inputs:
            readers[name].append(position)
    layer_count = sum(step.is_layer for step in steps)
    all_cuts = []
    live: set[str] = set()  # the tensors that a later step still reads
    depth = 0
    for position, step in enumerate(steps):
        depth += step.is_layer
        live = {name for name in (*live, *step.node.output) if readers[name] and readers[name][-1] > position}
        if len(live) != 1 or not 0 < depth < layer_count:
            continue
        (name,) = live
        if name in step.node.output:
            convolved = any(steps[reader].node.op_type in CONVOLUTIONS for reader in readers[name])
            all_cuts.append(Cut(name, depth, convolved))
    return all_cuts


def _find_feature_steps(graph: onnx.GraphProto) -> list[FeatureStep]:
    """Return the layers, the embeddings and every node that depends on one, in order.

    What follows from a shape or a mask alone is not a feature, and may flow around a cut.
    """
    varying = {value.name for value in graph.input}  # the tensors that depend on the inputs' values
    features: set[str] = set()
    steps = []
    for node in graph.node:
        inputs = find_read_tensors(node)
        if node.op_type in ("Shape", "Size") or not inputs & varying:
            continue
        varying.update(node.output)
        is_layer = node.op_type in LAYERS and bool(inputs - varying)
        if is_layer or inputs & features or _is_embedding(node, varying, graph):
            steps.append(FeatureStep(node, inputs & features, is_layer))
            features.update(node.output)
    return steps


def _is_embedding(node: onnx.NodeProto, varying: set[str], graph: onnx.GraphProto) -> bool:
    """Return whether the node looks up rows of a matrix of weights."""
    tables = (weight for weight in graph.initializer if weight.name == node.input[0])
    return node.op_type == "Gather" and node.input[0] not in varying and any(len(table.dims) == 2 for table in tables)


def find_candidate_cuts(graph: onnx.GraphProto) -> list[Cut]:
    """Return the cuts at up to five evenly spread depths, of which the deepest is the last layer's input."""
    all_cuts = find_cuts(graph)
    depths = sorted({cut.depth for cut in all_cuts})
    positions = np.linspace(0, len(depths) - 1, min(MOST_FEATURE_LAYERS, len(depths))).round().astype(int)
    chosen_depths = {depths[position] for position in positions}
    return [cut for cut in all_cuts if cut.depth in chosen_depths]


def add_feature_outputs(
    model: onnx.ModelProto,
    among: Sequence[Cut],
    shapes: Mapping[str, tuple[int, ...]],
    preprocessing: Preprocessing | None,
) -> None:
    """Add an output of pooled features, float32 [N, width], for each depth at which one of these cuts is usable.

    `shapes` holds each usable cut's shape on real rows. No other output changes.
    """
    add = Builder(names.FEATURES_PREFIX)
    by_depth = defaultdict(list)
    for cut in among:
        if cut.name in shapes and 1 < _find_pooling_axes(cut, shapes[cut.name])[1] <= MOST_WIDTH:
            by_depth[cut.depth].append(cut)
    mask = next((value.name for value in model.graph.input if "mask" in value.name.lower()), None)
    for number, options in enumerate(by_depth.values()):
        is_last = number == len(by_depth) - 1
        cut = _choose_cut(options, shapes, is_last)
        values, width = _pool_cut(add, cut, shapes, mask, is_last)
        if number == 0 and not is_last:
            statistics, statistics_width = add_pixel_statistics(add, model.graph, preprocessing)
            values = add("Concat", add("Flatten", values), *statistics, axis=1)
            width += statistics_width
        add("Flatten", values, out=f"{names.FEATURES_PREFIX}{number}")
        model.graph.output.append(declare_tensor(f"{names.FEATURES_PREFIX}{number}", np.float32, ["N", width]))
    model.graph.node.extend(add.nodes)
    model.graph.initializer.extend(add.initializers)


def _choose_cut(options: list[Cut], shapes: Mapping[str, tuple[int, ...]], is_last: bool) -> Cut:
    """Return the best of the cuts at one depth.

    The latest comes after the activation, so reading it breaks no fusion. Before the last depth, though, a feature
    map says more than its flattened or pooled form.
    """
    feature_maps = [cut for cut in options if _find_pooling_axes(cut, shapes[cut.name])[0]]
    if feature_maps and not is_last:
        return feature_maps[-1]
    return options[-1]


def _pool_cut(
    add: Builder, cut: Cut, shapes: Mapping[str, tuple[int, ...]], mask: str | None, is_last: bool
) -> tuple[str, int]:
    """Add nodes for each channel's mean and, in a narrow early layer, its deviation. Return their name and width."""
    shape = shapes[cut.name]
    axes, width = _find_pooling_axes(cut, shape)
    values = add("Cast", cut.name, to=TensorProto.FLOAT)
    if not axes:
        return values, width
    is_masked = mask is not None and axes == [1] and shapes.get(mask) == shape[:2]
    token_mask = mask if is_masked else None
    mean = _add_mean(add, values, axes, token_mask)
    if is_last or 2 * width > MOST_DETAIL:
        return mean, width
    deviation = _add_deviation(add, values, mean, axes, token_mask)
    return add("Concat", mean, deviation, axis=1), 2 * width


def _add_deviation(add: Builder, values: str, mean: str, axes: list[int], mask: str | None) -> str:
    """Add nodes for each channel's standard deviation over these axes, and return the result's name."""
    # The extra thousandth keeps a flat channel away from 0, where the root would magnify rounding.
    squares = add("Mul", _add_mean(add, add("Mul", values, values), axes, mask), 1.001)
    return add("Sqrt", add("Relu", add("Sub", squares, add("Mul", mean, mean))))


def _find_pooling_axes(cut: Cut, shape: tuple[int, ...]) -> tuple[list[int], int]:
    """Return the axes of a cut to pool over, and how many channels that leaves."""
    if len(shape) < 3 or max(shape[1:]) == math.prod(shape[1:]):
        return [], math.prod(shape[1:])
    channels_last = not cut.convolved and (len(shape) == 3 or shape[1] == shape[2] != shape[-1])
    if channels_last:
        return list(range(1, len(shape) - 1)), shape[-1]
    return list(range(2, len(shape))), shape[1]


def _add_mean(add: Builder, values: str, axes: list[int], mask: str | None) -> str:
    """Add nodes for the mean over these axes, without the tokens that `mask` hides, and return the result's name."""
    if mask:  # or the amount of padding would change a text's novelty
        weights = add("Unsqueeze", add("Cast", mask, to=TensorProto.FLOAT), [2])
        total = add("ReduceSum", add("Mul", values, weights), axes, keepdims=0)
        return add("Div", total, add("Max", add("ReduceSum", weights, axes, keepdims=0), 1.0))
    if axes[0] == 2:  # runtimes pool this way in their own blocked layouts, with no copy
        return add("GlobalAveragePool", values)
    return add("ReduceMean", values, axes, keepdims=0)

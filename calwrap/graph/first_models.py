"""Cheap models for the first stage of a cascade, which take the large model's own inputs."""

import copy
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from calwrap.graph import endings, names
from calwrap.graph.builder import Builder, dimensions, tensor
from calwrap.graph.edits import prune, reads, rename, set_items
from calwrap.graph.prefix import channels_last

OWN = "calwrap/made/"
UNTAUGHT = OWN + "logits"
LARGEST_BYTE = 127


def bag_of_tokens(large: onnx.ModelProto, ids: str, mask: str | None, classes: int) -> onnx.ModelProto | None:
    """Its tap is the sum of the large model's own token vectors, and its logits are 0. None without such vectors."""
    if (table := _token_vectors(large.graph, ids)) is None:
        return None
    table = table - table.mean(0)
    scales = np.abs(table).max(1, keepdims=True).clip(1e-12) / LARGEST_BYTE  # as bytes, it is a quarter of the size
    add = Builder(OWN)
    weights = add("Gather", scales[:, 0], ids)
    weights = add("Mul", weights, add("Cast", mask, to=TensorProto.FLOAT)) if mask else weights
    vectors = add("Cast", add("Gather", (table / scales).round().astype(np.int8), ids), to=TensorProto.FLOAT)
    tap = add("Flatten", add("MatMul", add("Unsqueeze", weights, [1]), vectors), out=f"{names.TAP}0")
    outputs = [_no_opinion(add, tap, classes), tensor(tap, np.float32, ["N", table.shape[1]])]
    model = add.model(large.graph.input, outputs)
    set_items(model.opset_import, large.opset_import)
    return model


def _token_vectors(graph: onnx.GraphProto, ids: str) -> np.ndarray | None:
    """The largest table that the token ids index."""
    from_ids, tables = {ids}, []
    weights = {weight.name: weight for weight in graph.initializer}
    for node in graph.node:
        if node.op_type in endings.RESHAPES and node.input[0] in from_ids:
            from_ids.update(node.output)
        elif node.op_type == "Gather" and node.input[1] in from_ids and node.input[0] in weights:
            tables.append(weights[node.input[0]])
    table = max((each for each in tables if len(each.dims) == 2), key=lambda each: each.dims[0], default=None)
    return None if table is None else numpy_helper.to_array(table).astype(np.float32)


def _no_opinion(add: Builder, tap: str, classes: int) -> onnx.ValueInfoProto:
    add("ConstantOfShape", add("Concat", add("Shape", tap, end=1), [classes], axis=0), out=names.LOGITS)
    return tensor(names.LOGITS, np.float32, ["N", classes])


def early_exit(tapped: onnx.ModelProto, taps: int, classes: int) -> onnx.ModelProto:
    """The network as far as its first few taps. Its logits are 0."""
    model, add = copy.deepcopy(tapped), Builder(OWN)
    endings.expose(model, [f"{names.TAP}{at}" for at in range(taps)])
    prune(model.graph)
    logits = _no_opinion(add, f"{names.TAP}0", classes)
    model.graph.node.extend(add.nodes)
    model.graph.initializer.extend(add.initializers)
    set_items(model.graph.output, [logits, *copy.deepcopy(model.graph.output[:])])
    return model


def at_lower_resolution(tapped: onnx.ModelProto, size: Sequence[int], smaller: Sequence[int]) -> onnx.ModelProto:
    """The same network on a shrunken image. The statistics of the pixels still read the whole one."""
    model, add = copy.deepcopy(tapped), Builder(OWN)
    image = model.graph.input[0]
    shrunk = converted_image(add, image, size, image, smaller)
    for node in model.graph.node:
        if image.name in reads(node) and not node.name.startswith(names.TAP):
            node.input[:] = [shrunk if name == image.name else name for name in node.input]
    set_items(model.graph.node, [*add.nodes, *copy.deepcopy(model.graph.node[:])])
    model.graph.initializer.extend(add.initializers)
    del model.graph.value_info[:]
    return model


def converted_image(
    add: Builder,
    image: onnx.ValueInfoProto,
    size: Sequence[int],
    target: onnx.ValueInfoProto,
    target_size: Sequence[int],
    levels: tuple[np.ndarray, np.ndarray] | None = None,
) -> str:
    """One network's input as another's. `levels` are each channel's factor and offset."""
    values = add("Cast", image.name, to=TensorProto.FLOAT)
    values = add("Transpose", values, perm=[0, 3, 1, 2]) if channels_last(image) else values
    # Averaging, and then a small plain resize, is several times as quick as a runtime's antialiasing.
    blocks = [max(1, own // wanted) for own, wanted in zip(size, target_size, strict=True)]
    if blocks != [1, 1]:
        values = add("AveragePool", values, kernel_shape=blocks, strides=blocks)
    if [own // block for own, block in zip(size, blocks, strict=True)] != list(target_size):
        shape = add("Concat", add("Shape", values, end=2), list(target_size), axis=0)
        channels = dimensions(image)[3 if channels_last(image) else 1] or 3
        values = add("Reshape", add("Resize", values, "", "", shape, mode="linear"), [-1, channels, *target_size])
    if levels:
        values = add("Add", add("Mul", values, levels[0].reshape(-1, 1, 1)), levels[1].reshape(-1, 1, 1))
    values = add("Transpose", values, perm=[0, 2, 3, 1]) if channels_last(target) else values
    element = target.type.tensor_type.elem_type
    return add("Cast", add("Round", values) if element in (TensorProto.UINT8, TensorProto.INT8) else values, to=element)


def taught(model: onnx.ModelProto, layer: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose logits are those of a learned layer."""
    model, outputs = copy.deepcopy(model), copy.deepcopy(model.graph.output[:])
    model.graph.node.extend(layer.graph.node)
    model.graph.initializer.extend(layer.graph.initializer)
    rename(model.graph, {names.LOGITS: UNTAUGHT, names.LEARNED: names.LOGITS})
    set_items(model.graph.output, outputs)
    return model

"""Make a vision transformer take a smaller image, with the same weights and fewer patches.

Such a network cuts its image into patches by a convolution, makes each a token, and adds a learned *position embedding*
to each. Its graph has the number of tokens written into many shapes, so all of those must change with the image.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from calwrap.graph.builder import Builder
from calwrap.graph.edits import find_read_tensors, prune, set_items
from calwrap.graph.operation_counts import Shapes

SCOPE = "calwrap/made/patches/"
MOST_EXTRA_TOKENS = 8  # beside the patches: a class token, and any registers
OPENING_STEPS = ("Conv", "Reshape", "Add", "Sum", "Softmax")  # show the layout, up to the first attention
MOST_AXES = 6  # a longer list of whole numbers is not a shape

Grid = tuple[int, int]  # the patches down and across an image


@dataclass(frozen=True)
class PatchLayout:
    """Where a vision transformer's graph depends on the number of its patches."""

    patch: tuple[int, int]  # the height and width of one, in pixels
    grid: Grid
    width: int  # of a token
    extra_tokens: int  # that attention reads beside the patches
    flattened: str  # the output of the Reshape that lays the patches out in a line
    flattened_shape: tuple[int, ...]
    positions: str  # the position embeddings, as [1, tokens, width]
    leading_positions: int  # those that come before the patches' own, such as the class token's


def list_layout_tensors(graph: onnx.GraphProto) -> set[str]:
    """Return the tensors whose shapes `find_patch_layout` needs, which are none if the graph has no attention."""
    opening = []
    for node in graph.node:
        if node.op_type in OPENING_STEPS:
            opening += [*node.input, *node.output]
        if node.op_type == "Softmax":
            return set(opening) - {""}
    return set()


def find_patch_layout(graph: onnx.GraphProto, shapes: Shapes) -> PatchLayout | None:
    """Return how the graph lays out its patches, or None unless all of them attend to each other at learned positions.

    `shapes` are of one row.
    """
    steps: dict[str, list[onnx.NodeProto]] = {kind: [] for kind in OPENING_STEPS}
    varying = _find_varying_tensors(graph)
    for node in graph.node:
        if node.op_type in steps and node.output[0] in varying and node.output[0] in shapes:
            steps[node.op_type].append(node)
    if len(steps["Conv"]) != 1 or not steps["Reshape"] or not steps["Softmax"]:
        return None

    convolution = steps["Conv"][0]
    patch = shapes[convolution.input[1]][2:]
    strides = next((tuple(attribute.ints) for attribute in convolution.attribute if attribute.name == "strides"), ())
    if len(patch) != 2 or strides != patch:
        return None
    _, width, rows, columns = shapes[convolution.output[0]]
    patch_count = rows * columns
    extra_tokens = shapes[steps["Softmax"][0].output[0]][-1] - patch_count
    flattened = steps["Reshape"][0].output[0]
    if not 0 <= extra_tokens <= MOST_EXTRA_TOKENS or sorted(shapes[flattened][1:]) != sorted([width, patch_count]):
        return None

    added = (name for node in (*steps["Add"], *steps["Sum"]) for name in node.input if name not in varying)
    possible_shapes = [(1, patch_count + extra, width) for extra in range(extra_tokens + 1)]
    positions = next((name for name in added if shapes[name] in possible_shapes), None)
    if positions is None:
        return None
    return PatchLayout(
        patch=(patch[0], patch[1]),
        grid=(rows, columns),
        width=width,
        extra_tokens=extra_tokens,
        flattened=flattened,
        flattened_shape=shapes[flattened],
        positions=positions,
        leading_positions=shapes[positions][1] - patch_count,
    )


def _find_varying_tensors(graph: onnx.GraphProto) -> set[str]:
    """Return the tensors that depend on the values of the graph's inputs."""
    varying = {value.name for value in graph.input}
    for node in graph.node:
        if node.op_type != "Shape" and find_read_tensors(node) & varying:
            varying.update(node.output)
    return varying


def use_fewer_patches(model: onnx.ModelProto, layout: PatchLayout, grid: Grid) -> onnx.ModelProto:
    """Return a copy of the model whose layers take this grid of patches. Its image must then be shrunk to match."""
    model = copy.deepcopy(model)
    graph = model.graph
    old_count = math.prod(layout.grid) + layout.extra_tokens
    new_count = math.prod(grid) + layout.extra_tokens
    for constant in _iter_constants(graph):
        _change_token_count(constant, old_count, new_count)

    add = Builder(SCOPE)
    resampled = None if _retarget_own_resampling(add, graph, layout, grid) else SCOPE + "positions"
    for node in graph.node:
        if resampled and layout.positions in node.input and node.op_type in ("Add", "Sum"):
            _resample_positions(add, layout, grid, resampled)
            node.input[:] = [resampled if name == layout.positions else name for name in node.input]
        if layout.flattened in node.output:
            sizes = [layout.width, math.prod(grid)]
            channels_first = layout.flattened_shape[1] == layout.width
            node.input[1] = add.constant([-1, *(sizes if channels_first else sizes[::-1])])
        add.nodes.append(copy.deepcopy(node))
    set_items(graph.node, add.nodes)
    graph.initializer.extend(add.initializers)
    del graph.value_info[:]
    prune(graph)
    return model


def _iter_constants(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    """Yield the graph's weights, and the values of its Constant nodes."""
    yield from graph.initializer
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            yield node.attribute[0].t


def _change_token_count(constant: TensorProto, old_count: int, new_count: int) -> None:
    """Put the new number of tokens into a shape, or cut a mask that treats all tokens alike down to it."""
    if constant.data_type == TensorProto.INT64 and math.prod(constant.dims) <= MOST_AXES:
        values = numpy_helper.to_array(constant)
        changed = np.where(values == old_count, new_count, values)
    elif constant.data_type == TensorProto.BOOL and numpy_helper.to_array(constant).all():
        changed = np.ones([new_count if size == old_count else size for size in constant.dims], bool)
    else:
        return
    constant.CopyFrom(numpy_helper.from_array(changed, constant.name))


def _retarget_own_resampling(add: Builder, graph: onnx.GraphProto, layout: PatchLayout, grid: Grid) -> bool:
    """If the graph resamples its position embeddings from another grid, aim it at this one. Return whether it does.

    That is what the network's makers do for a smaller image, and it resamples only once.
    """
    needed = {layout.positions}
    for node in reversed(graph.node):
        if needed.isdisjoint(node.output):
            continue
        if node.op_type == "Resize" and len(node.input) == 4:
            node.input[3] = add.constant([1, layout.width, *grid])
            return True
        needed.update(node.input)
    return False


def _resample_positions(add: Builder, layout: PatchLayout, grid: Grid, out: str) -> None:
    """Add nodes that resample the patches' position embeddings to this grid. A runtime runs them once, as it loads."""
    leading = layout.leading_positions
    kept = add("Slice", layout.positions, [0], [leading], [1])
    patches = add("Slice", layout.positions, [leading], [leading + math.prod(layout.grid)], [1])
    planes = add("Transpose", add("Reshape", patches, [1, *layout.grid, layout.width]), perm=[0, 3, 1, 2])
    planes = add("Resize", planes, "", "", [1, layout.width, *grid], mode="cubic")
    patches = add("Reshape", add("Transpose", planes, perm=[0, 2, 3, 1]), [1, -1, layout.width])
    add("Concat", kept, patches, axis=1, out=out)

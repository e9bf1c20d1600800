"""The operations of a graph are counted as torch counts them."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper
from torch.utils.flop_counter import FlopCounterMode

from calwrap.graph.builder import Builder, declare_tensor
from calwrap.graph.operation_counts import count_operations, list_counted_tensors


def infer_shapes(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {weight.name: tuple(weight.dims) for weight in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes[value.name] = tuple(size.dim_value for size in value.type.tensor_type.shape.dim)
    return {name: shapes[name] for name in list_counted_tensors(graph)}


@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (1, 4)])
def test_convolutions_and_products_count_their_multiply_adds(stride, groups):
    filters = torch.ones(8, 4 // groups, 3, 3)
    with FlopCounterMode(display=False) as counter:
        tokens = torch.conv2d(torch.ones(1, 4, 9, 9), filters, stride=stride, groups=groups).flatten(2)
        attention = tokens @ tokens.transpose(1, 2)
        torch.nn.functional.linear(attention.flatten(1), torch.ones(5, 64))

    add = Builder("n")
    tokens = add("Reshape", add("Conv", "x", filters.numpy(), strides=[stride] * 2, group=groups), [1, 8, -1])
    attention = add("MatMul", tokens, add("Transpose", tokens, perm=[0, 2, 1]))
    add("Gemm", add("Flatten", attention), np.ones((5, 64)), transB=1, out="y")
    model = add.model([declare_tensor("x", np.float32, [1, 4, 9, 9])], [declare_tensor("y", np.float32, [1, 5])])
    assert count_operations(model.graph, infer_shapes(model)) == counter.get_total_flops() // 2


def test_trees_count_the_nodes_on_the_way_down():
    trees = {"nodes_treeids": [0] * 7 + [1] * 7, "nodes_featureids": [0] * 14}
    forest = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", **trees)
    assert count_operations(helper.make_graph([forest], "forest", [], []), {"x": (1, 6)}) == 2 * 3

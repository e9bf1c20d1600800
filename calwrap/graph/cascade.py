"""Hold a cascade's two models in one file: a cheap first model, and a large one for the rows that it hands over.

A cascade is fitted and evaluated flat: both backbones run on every row, and a Where in the head picks one. In the file,
all that only the large model needs is deferred into an If, which runs it on the handed rows alone.

The backbone is the user's own model, as it sits inside a calibrated file. The head is the part of a calibrated file
that turns the model's logits into a confidence and a decision to answer or abstain.
"""

import copy
import math

import numpy as np
import onnx
from onnx import helper

from calwrap.graph import names
from calwrap.graph.builder import Builder, declare_tensor
from calwrap.graph.edits import (
    collect_tensor_names,
    find_read_tensors,
    iter_subgraphs,
    keep_items,
    prune,
    rename,
    set_items,
)

# The steps whose weights the two models may share. A runtime optimises a convolution only if its weights are its own.
SHARING_STEPS = {"MatMul", "MatMulInteger", "Slice"}
LEAST_SHARED = 256  # values in a weight that is worth sharing
TAKEN = names.DEFERRED + "rows/"  # put before a tensor's name, this names its handed rows


def join_side_by_side(large: onnx.ModelProto, first: onnx.ModelProto) -> onnx.ModelProto:
    """Return one backbone with the outputs of both models. The first model's inputs are among the large one's.

    A matrix of weights that both have, as when they are one network on two sizes of image, is held once.
    """
    model = copy.deepcopy(large)
    first_graph = copy.deepcopy(first).graph
    shared = {value.name for value in first_graph.input} | _find_common_weights(model.graph, first_graph)
    keep_items(first_graph.initializer, [weight.name not in shared for weight in first_graph.initializer])
    rename(first_graph, {name: _name_in_cascade(name) for name in collect_tensor_names(first_graph) - shared})
    for number, node in enumerate(first_graph.node):
        node.name = f"{names.FIRST}step_{number}"
    model.graph.node.extend(first_graph.node)
    model.graph.initializer.extend(first_graph.initializer)
    model.graph.output.extend(first_graph.output)
    del model.graph.value_info[:]  # which would claim that the handed rows are as many as all
    versions = {opset.domain: opset.version for opset in (*first.opset_import, *large.opset_import)}
    set_items(model.opset_import, [helper.make_opsetid(domain, version) for domain, version in versions.items()])
    model.functions.extend(function for function in first.functions if function not in large.functions)
    model.ir_version = max(large.ir_version, first.ir_version)
    return model


def _find_common_weights(large: onnx.GraphProto, first: onnx.GraphProto) -> set[str]:
    """Return the names of the first model's weights that it can read from the large one, which has the same."""
    readable = {name for node in first.node if node.op_type in SHARING_STEPS for name in node.input}
    large_weights = {weight.name: weight for weight in large.initializer}
    return {
        weight.name
        for weight in first.initializer
        if weight.name in readable
        and math.prod(weight.dims) >= LEAST_SHARED
        and large_weights.get(weight.name) == weight
    }


def _name_in_cascade(name: str) -> str:
    """Return the name that a tensor of the first model has inside a cascade."""
    if name.startswith("calwrap/"):
        return names.name_in_first_model(name)
    return names.FIRST + "own/" + name


def _name_outside_cascade(name: str) -> str:
    """Return the name that a tensor of the first model had before it joined the cascade."""
    name = name.removeprefix(names.FIRST)
    return name.removeprefix("own/") if name.startswith("own/") else "calwrap/" + name


def separate_cascade(backbone: onnx.ModelProto) -> tuple[onnx.ModelProto, onnx.ModelProto | None]:
    """Undo `join_side_by_side`: return the large model, and the first model or None if this is no cascade.

    `backbone` itself is edited into the large model.
    """
    of_first = [value.name.startswith(names.FIRST) for value in backbone.graph.output]
    if not any(of_first):
        return backbone, None
    graph = backbone.graph
    first_nodes = [node for node in graph.node if node.name.startswith(names.FIRST)]
    read_by_first = set().union(*map(find_read_tensors, first_nodes))
    first_graph = helper.make_graph(
        first_nodes,
        "first",
        graph.input,
        [value for value, wanted in zip(graph.output, of_first, strict=True) if wanted],
        [weight for weight in graph.initializer if weight.name.startswith(names.FIRST) or weight.name in read_by_first],
    )
    rename(
        first_graph,
        {
            name: _name_outside_cascade(name)
            for name in collect_tensor_names(first_graph)
            if name.startswith(names.FIRST)
        },
    )
    for number, node in enumerate(first_graph.node):
        node.name = f"step_{number}"
    first = helper.make_model(
        first_graph, opset_imports=backbone.opset_import, ir_version=backbone.ir_version, functions=backbone.functions
    )
    keep_items(graph.output, [not is_first for is_first in of_first])
    prune(graph)
    return backbone, first


def defer_large_model(graph: onnx.GraphProto) -> None:
    """Move a cascade's large model into an If, so that it runs only on the handed rows, and only if there are any.

    A graph that is no cascade stays as it is.
    """
    merge = next((node for node in graph.node if names.MERGED in node.output), None)
    if merge is None:
        return
    first_answers = merge.input[2]
    always_needed = _find_needed_tensors(graph, {value.name for value in graph.output}, stop_at=names.LARGE)
    deferred_nodes = []
    other_nodes = []
    for node in graph.node:
        if always_needed.isdisjoint(node.output) or names.LARGE in node.output:
            deferred_nodes.append(node)
        else:
            other_nodes.append(copy.deepcopy(node))

    add = Builder(names.DEFERRED)
    handed_rows = add("Transpose", add("NonZero", add("Squeeze", names.HANDED, [1])))
    then_branch = _build_large_branch(graph, deferred_nodes, always_needed, handed_rows, first_answers)
    else_branch = _build_idle_branch(first_answers)
    any_handed = add("Greater", add("Size", handed_rows), 0)
    add("If", any_handed, out=names.MERGED, then_branch=then_branch, else_branch=else_branch)

    position = next(position for position, node in enumerate(other_nodes) if names.MERGED in node.output)
    set_items(graph.node, [*other_nodes[:position], *add.nodes, *other_nodes[position + 1 :]])
    keep_items(graph.initializer, [weight.name in always_needed for weight in graph.initializer])
    graph.initializer.extend(add.initializers)


def _build_large_branch(
    graph: onnx.GraphProto, nodes: list[onnx.NodeProto], always_needed: set[str], handed_rows: str, first_answers: str
) -> onnx.GraphProto:
    """Return the branch that runs these nodes on the handed rows, and writes the results over the first model's."""
    inside = {name for node in nodes for name in node.output} | {weight.name for weight in graph.initializer}
    entering = sorted(set().union(*map(find_read_tensors, nodes)) - inside)
    gather = Builder(names.DEFERRED + "then/")
    for name in entering:
        gather("GatherND", name, handed_rows, out=TAKEN + name)
    scatter = Builder(names.DEFERRED + "back/")
    merged = scatter("ScatterND", first_answers, handed_rows, names.LARGE)
    # The weights that are the large model's alone are inside the branch, where a runtime optimises them best.
    weights = [weight for weight in graph.initializer if weight.name not in always_needed]
    branch = helper.make_graph(nodes, "large", [], [declare_tensor(merged, np.float32, [None, None])], weights)
    rename(branch, {name: TAKEN + name for name in entering})
    set_items(branch.node, [*gather.nodes, *copy.deepcopy(branch.node[:]), *scatter.nodes])
    return branch


def _build_idle_branch(first_answers: str) -> onnx.GraphProto:
    """Return the branch for a batch with no handed row, which passes the first model's answers on."""
    add = Builder(names.DEFERRED + "else/")
    unchanged = declare_tensor(add("Identity", first_answers), np.float32, [None, None])
    return helper.make_graph(add.nodes, "none", [], [unchanged])


def _find_needed_tensors(graph: onnx.GraphProto, outputs: set[str], stop_at: str) -> set[str]:
    """Return the tensors that these outputs depend on, other than by way of the tensor `stop_at`."""
    needed = set(outputs)
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output) and stop_at not in node.output:
            needed |= find_read_tensors(node)
    return needed


def flatten_cascade(graph: onnx.GraphProto) -> None:
    """Undo `defer_large_model`: take the large model out of its If, so that both models run on every row."""
    position = next((position for position, node in enumerate(graph.node) if names.MERGED in node.output), None)
    if position is None or graph.node[position].op_type != "If":
        return
    branch = next(body for body in iter_subgraphs(graph.node[position]) if body.name == "large")
    first_answers = branch.node[-1].input[0]
    keep_items(branch.node, [not node.name.startswith(names.DEFERRED) for node in branch.node])
    taken = {name for node in branch.node for name in find_read_tensors(node) if name.startswith(TAKEN)}
    rename(branch, {name: name.removeprefix(TAKEN) for name in taken})
    merge = helper.make_node("Where", [names.HANDED, names.LARGE, first_answers], [names.MERGED], names.MERGED)
    graph.initializer.extend(branch.initializer)
    nodes = [*graph.node[:position], *branch.node, merge, *graph.node[position + 1 :]]
    set_items(graph.node, [copy.deepcopy(node) for node in nodes if not node.name.startswith(names.DEFERRED)])

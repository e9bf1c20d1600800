"""Two models in one file.

A cascade is fitted and evaluated flat: both backbones run on every row, and a Where in the head picks one. In the
file, all that only the large model needs is deferred into an If, which runs it on the handed rows alone.
"""

import copy

import numpy as np
import onnx
from onnx import helper

from calwrap.graph import names
from calwrap.graph.builder import Builder, tensor
from calwrap.graph.edits import keep_items, prune, reads, rename, set_items, subgraphs, tensor_names

TAKEN = names.DEFERRED + "rows/"  # before the name of a tensor, for its handed rows


def side_by_side(large: onnx.ModelProto, first: onnx.ModelProto) -> onnx.ModelProto:
    """One backbone with the outputs of both. The first takes some of the large one's inputs."""
    model, own = copy.deepcopy(large), copy.deepcopy(first).graph
    shared = {value.name for value in own.input}
    rename(own, {name: names.FIRST + _unscoped(name) for name in tensor_names(own) - shared})
    for number, node in enumerate(own.node):
        node.name = f"{names.FIRST}step_{number}"
    model.graph.node.extend(own.node)
    model.graph.initializer.extend(own.initializer)
    model.graph.output.extend(own.output)
    del model.graph.value_info[:]  # which would claim that the handed rows are as many as all
    versions = {each.domain: each.version for each in (*first.opset_import, *large.opset_import)}
    set_items(model.opset_import, [helper.make_opsetid(*pair) for pair in versions.items()])
    model.functions.extend(each for each in first.functions if each not in large.functions)
    model.ir_version = max(large.ir_version, first.ir_version)
    return model


def _unscoped(name: str) -> str:
    return name.removeprefix("calwrap/") if name.startswith("calwrap/") else "own/" + name


def _scoped(name: str) -> str:
    name = name.removeprefix(names.FIRST)
    return name.removeprefix("own/") if name.startswith("own/") else "calwrap/" + name


def parted(backbone: onnx.ModelProto) -> tuple[onnx.ModelProto, onnx.ModelProto | None]:
    """The inverse of `side_by_side`. The backbone itself becomes the large one."""
    of_first = [value.name.startswith(names.FIRST) for value in backbone.graph.output]
    if not any(of_first):
        return backbone, None
    graph = backbone.graph
    own = helper.make_graph(
        [node for node in graph.node if node.name.startswith(names.FIRST)],
        "first",
        graph.input,
        [value for value, wanted in zip(graph.output, of_first, strict=True) if wanted],
        [weight for weight in graph.initializer if weight.name.startswith(names.FIRST)],
    )
    rename(own, {name: _scoped(name) for name in tensor_names(own) if name.startswith(names.FIRST)})
    for number, node in enumerate(own.node):
        node.name = f"step_{number}"
    first = helper.make_model(
        own, opset_imports=backbone.opset_import, ir_version=backbone.ir_version, functions=backbone.functions
    )
    keep_items(graph.output, [not each for each in of_first])
    prune(graph)
    return backbone, first


def defer(graph: onnx.GraphProto) -> None:
    """Afterwards the large model runs only on the handed rows, and not at all where there are none."""
    merge = next((node for node in graph.node if names.MERGED in node.output), None)
    if merge is None:
        return
    kept_by_first = merge.input[2]
    eager = _needed(graph, {value.name for value in graph.output}, stop_at=names.LARGE)
    is_lazy = [eager.isdisjoint(node.output) or names.LARGE in node.output for node in graph.node]
    lazy = [node for node, wanted in zip(graph.node, is_lazy, strict=True) if wanted]
    weights = [weight for weight in graph.initializer if weight.name not in eager]
    inside = {name for node in lazy for name in node.output} | {weight.name for weight in graph.initializer}
    entering = sorted(set().union(*map(reads, lazy)) - inside)

    outer, inner, otherwise = (Builder(names.DEFERRED + scope) for scope in ("", "then/", "else/"))
    rows = outer("Transpose", outer("NonZero", outer("Squeeze", names.HANDED, [1])))
    for name in entering:
        inner("GatherND", name, rows, out=TAKEN + name)
    scattered = Builder(names.DEFERRED + "back/")
    merged = scattered("ScatterND", kept_by_first, rows, names.LARGE)
    # The weights are inside the branch, since a runtime optimises only those.
    then = helper.make_graph(lazy, "large", [], [tensor(merged, np.float32, [None, None])], weights)
    rename(then, {name: TAKEN + name for name in entering})
    set_items(then.node, [*inner.nodes, *copy.deepcopy(then.node[:]), *scattered.nodes])
    unchanged = tensor(otherwise("Identity", kept_by_first), np.float32, [None, None])
    branches = {"then_branch": then, "else_branch": helper.make_graph(otherwise.nodes, "none", [], [unchanged])}
    outer("If", outer("Greater", outer("Size", rows), 0), out=names.MERGED, **branches)

    nodes = [copy.deepcopy(node) for node, wanted in zip(graph.node, is_lazy, strict=True) if not wanted]
    at = next(at for at, node in enumerate(nodes) if names.MERGED in node.output)
    set_items(graph.node, [*nodes[:at], *outer.nodes, *nodes[at + 1 :]])
    keep_items(graph.initializer, [weight.name in eager for weight in graph.initializer])
    graph.initializer.extend(outer.initializers)


def _needed(graph: onnx.GraphProto, outputs: set[str], stop_at: str) -> set[str]:
    needed = set(outputs)
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output) and stop_at not in node.output:
            needed |= reads(node)
    return needed


def flatten(graph: onnx.GraphProto) -> None:
    """The inverse of `defer`."""
    at = next((at for at, node in enumerate(graph.node) if names.MERGED in node.output), None)
    if at is None or graph.node[at].op_type != "If":
        return
    then = next(body for body in subgraphs(graph.node[at]) if body.name == "large")
    kept_by_first = then.node[-1].input[0]
    keep_items(then.node, [not node.name.startswith(names.DEFERRED) for node in then.node])
    taken = {name for node in then.node for name in reads(node) if name.startswith(TAKEN)}
    rename(then, {name: name.removeprefix(TAKEN) for name in taken})
    merge = helper.make_node("Where", [names.HANDED, names.LARGE, kept_by_first], [names.MERGED], names.MERGED)
    graph.initializer.extend(then.initializer)
    nodes = [*graph.node[:at], *then.node, merge, *graph.node[at + 1 :]]
    set_items(graph.node, [copy.deepcopy(node) for node in nodes if not node.name.startswith(names.DEFERRED)])

"""Small in-place edits that hold inside the bodies of If, Loop and Scan too."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from all_graphs(body)


def tensor_names(graph: onnx.GraphProto) -> set[str]:
    """Every input, weight and output of a node."""
    found: set[str] = set()
    for each in all_graphs(graph):
        found.update(*(node.output for node in each.node), (value.name for value in (*each.initializer, *each.input)))
    return found - {""}


def reads(node: onnx.NodeProto) -> set[str]:
    """The tensors that a node needs, including those that its bodies take from outside."""
    names = set(node.input)
    for body in subgraphs(node):
        names.update(*map(reads, body.node), (value.name for value in body.output))
    return names - {""}


def set_items(field: Any, items: Iterable[Any]) -> None:
    """Replace the contents of a repeated protobuf field."""
    items = list(items)
    del field[:]
    field.extend(items)


def keep_items(field: Any, wanted: Iterable[bool]) -> None:
    """Delete from a repeated field in place, which spares copying the weights that stay."""
    for position, keep in reversed(list(enumerate(wanted))):
        if not keep:
            del field[position]


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for each in all_graphs(graph):
        sparse = (tensor.values for tensor in each.sparse_initializer)
        for value in (*each.input, *each.output, *each.value_info, *each.initializer, *sparse):
            value.name = names.get(value.name, value.name)
        for node in each.node:
            for field in node.input, node.output:
                field[:] = [names.get(name, name) for name in field]


def prune(graph: onnx.GraphProto) -> None:
    """Afterwards, every node and weight is needed by an output."""
    needed, wanted = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        wanted.append(not needed.isdisjoint(node.output))
        if wanted[-1]:
            needed |= reads(node)
    keep_items(graph.node, wanted[::-1])
    keep_items(graph.initializer, [weight.name in needed for weight in graph.initializer])
    keep_items(graph.value_info, [value.name in needed for value in graph.value_info])


def scrub(model: onnx.ModelProto) -> None:
    """Afterwards, no note left by an exporter remains: these hold local paths and source lines."""
    holders: list[Any] = [model, *model.functions, *(node for body in model.functions for node in body.node)]
    for graph in all_graphs(model.graph):
        holders += [graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for holder in holders:
        holder.ClearField("doc_string")
        holder.ClearField("metadata_props")

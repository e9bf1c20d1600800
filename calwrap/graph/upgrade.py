"""Bring someone else's model to a form that a prefix and a head can be joined to."""

import sys

import onnx
import onnx.inliner
import onnx.version_converter
from onnx import helper

from calwrap.graph.builder import IR_VERSION, OPSET
from calwrap.graph.edits import all_graphs, keep_items
from calwrap.schema.errors import CalwrapError, cause

OLDEST_OPSET = 7


def drop_weight_inputs(model: onnx.ModelProto) -> None:
    """Afterwards the inputs are those that a caller must give. Old IR versions list every weight there too."""
    weights = {weight.name for weight in model.graph.initializer}
    keep_items(model.graph.input, [value.name not in weights for value in model.graph.input])
    model.ir_version = max(model.ir_version, IR_VERSION)


def set_locale(model: onnx.ModelProto) -> None:
    """Afterwards, on Linux, a text pipeline needs no en_US locale, which ONNX Runtime assumes and containers lack."""
    for node in model.graph.node if sys.platform == "linux" else ():
        if node.op_type == "StringNormalizer" and all(each.name != "locale" for each in node.attribute):
            node.attribute.append(helper.make_attribute("locale", "C.UTF-8"))


def relax_batch(model: onnx.ModelProto) -> None:
    """Afterwards no input or inner tensor declares a batch size."""
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim[:1]:
            dim.dim_param = "N"
    del model.graph.value_info[:]
    for value in model.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model at opset 18, or at its own if that is newer. Its other domains stay."""
    versions = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
    used = {node.domain for graph in (*all_graphs(model.graph), *model.functions) for node in graph.node}
    version = versions.get("", OPSET) if used & {"", "ai.onnx"} else OPSET
    if version < OLDEST_OPSET:
        raise CalwrapError(f"The model has opset {version}, and calwrap takes {OLDEST_OPSET} and up.")
    if version < OPSET:
        try:
            model = onnx.inliner.inline_local_functions(model) if model.functions else model
            model = onnx.version_converter.convert_version(model, OPSET)
        except Exception as error:
            raise CalwrapError(
                f"The model cannot be converted from opset {version} to {OPSET}: {cause(error)}. "
                f"Export it again at opset {OPSET}."
            ) from error
    kept = {domain: number for domain, number in versions.items() if domain in used} | {"": max(version, OPSET)}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*pair) for pair in sorted(kept.items()))
    return model

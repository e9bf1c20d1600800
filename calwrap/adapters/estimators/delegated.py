"""Have skl2onnx convert one step, and put its nodes into the graph.

`add` is the builder of the ONNX graph: calling it adds a node, and returns the name of that node's output.
"""

import warnings
from typing import Any

import numpy as np
import onnx
from onnx import helper

from calwrap.adapters.estimators.parts import DOUBLE, SINGLE, TEXT, Conversion, Part, Unconvertible
from calwrap.graph.builder import OPSET
from calwrap.graph.columns import ML
from calwrap.graph.edits import collect_tensor_names, rename
from calwrap.runtime.sessions import Session
from calwrap.schema.errors import make_missing_extra_error, summarise_error

ML_OPSET = 3


def delegate_to_skl2onnx(add: Conversion, step: Any, parts: list[Part], **options: Any) -> tuple[str, np.dtype]:
    """Add skl2onnx's nodes for one step, and return the name and type of its last output.

    The step computes in doubles where its input has them and ONNX Runtime can run it so, and otherwise in float32.
    """
    try:
        from skl2onnx import to_onnx
        from skl2onnx.common.exceptions import MissingConverter, MissingShapeCalculator
    except ImportError as error:
        raise make_missing_extra_error(f"Converting {type(step).__name__}", "sklearn") from error
    if any(part.dtype == TEXT for part in parts):
        raise Unconvertible("calwrap has no converter that gives it columns of text or categories")
    whole = add.join_parts(parts)
    for dtype in dict.fromkeys([whole.dtype, SINGLE]):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                example = np.zeros((1, whole.width), dtype)
                model = to_onnx(step, example, target_opset={"": OPSET, ML: ML_OPSET}, options=options or None)
            Session(model.SerializeToString())
        except (MissingConverter, MissingShapeCalculator) as error:
            raise Unconvertible("skl2onnx has no converter for it") from error
        except Exception as error:  # a converter may fail in any way
            if dtype != DOUBLE:
                raise Unconvertible(summarise_error(error)) from error
        else:
            return _inline_model(add, model, add.cast(whole.tensor, dtype))
    raise AssertionError


def _inline_model(add: Conversion, model: onnx.ModelProto, tensor: str) -> tuple[str, np.dtype]:
    """Copy a model's nodes into the graph, reading `tensor`, and return the name and type of its last output."""
    if model.functions:  # KNNImputer's, which fail on some batches
        raise Unconvertible("skl2onnx writes it with local functions, which calwrap does not take")
    graph = model.graph
    scope = f"{add.scope}step_{len(add.nodes)}/"
    rename(graph, {name: scope + name for name in collect_tensor_names(graph)} | {graph.input[0].name: tensor})
    for number, node in enumerate(graph.node):
        node.name = f"{scope}{node.op_type}_{number}"
    add.nodes.extend(graph.node)
    add.initializers.extend(graph.initializer)
    output = graph.output[-1]
    dtype = DOUBLE if helper.tensor_dtype_to_np_dtype(output.type.tensor_type.elem_type) == DOUBLE else SINGLE
    return add.cast(output.name, dtype), dtype

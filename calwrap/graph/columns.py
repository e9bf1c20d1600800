"""Put a table model's inputs into one matrix of numbers, which the column gate reads.

A gate is the part of a calibrated file that abstains on inputs which are unlike the calibration rows. `add` is the
builder of the ONNX graph: calling it adds a node, and returns the name of that node's output.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from calwrap.graph import names
from calwrap.graph.builder import Builder, declare_tensor, read_input_ports

ML = "ai.onnx.ml"  # the ONNX domain of trees and lookup tables
FEW_CODES = 32  # a value is compared with so many one by one, and looked up among more


def add_columns(model: onnx.ModelProto, categories: Sequence[Sequence[str]], missing: Sequence[str]) -> None:
    """Give the model one more output, which holds its input columns as float32 [N, columns].

    A number is itself, and a missing value NaN. A category is 0 if the model knows it, and infinite if not.
    `missing` is the text that stands for a missing value in each column.
    """
    add = Builder(names.COLUMNS + "/")
    has_label_encoder = any(opset.domain == ML and opset.version >= 2 for opset in model.opset_import)
    parts = []
    width = 0
    for port in read_input_ports(model.graph):
        assert port.width
        values = port.name if len(port.shape) == 2 else add("Reshape", port.name, [-1, port.width])
        port_columns = range(width, width + port.width)
        width += port.width
        is_text = port.dtype.kind == "O"
        if not is_text and not any(categories[k] for k in port_columns):
            parts.append(add("Cast", values, to=TensorProto.FLOAT))
            continue
        for k in port_columns:
            column = add("Gather", values, [k - port_columns.start], axis=1) if port.width > 1 else values
            if is_text:
                parts.append(_encode_text_column(add, column, categories[k], missing[k], has_label_encoder))
            else:
                parts.append(_encode_number_column(add, column, categories[k], port.dtype))
    add("Concat", *parts, axis=1, out=names.COLUMNS)
    if any(node.domain == ML for node in add.nodes) and all(opset.domain != ML for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(ML, 1))
    model.graph.node.extend(add.nodes)
    model.graph.initializer.extend(add.initializers)
    model.graph.output.append(declare_tensor(names.COLUMNS, np.float32, ["N", width]))


def _encode_text_column(add: Builder, column: str, known: Sequence[str], missing: str, has_label_encoder: bool) -> str:
    """Add the nodes that turn a column of text into 0 if known, NaN if missing, and else infinity.

    The first version of the ML domain can look up only integers, so there it takes two nodes.
    """
    keys = [missing, *(category for category in known if category != missing)]
    unknown = math.inf if known else 0.0
    if has_label_encoder:
        values = [math.nan] + [0.0] * (len(keys) - 1)
        return add("LabelEncoder", column, domain=ML, keys_strings=keys, values_floats=values, default_float=unknown)
    codes = [1] + [0] * (len(keys) - 1)
    status = add("CategoryMapper", column, domain=ML, cats_strings=keys, cats_int64s=codes, default_int64=2)
    return add("Gather", [0.0, math.nan, unknown], status)


def _encode_number_column(add: Builder, column: str, known: Sequence[str], dtype: np.dtype) -> str:
    """Add the nodes that turn a numeric column into float32 or, if it has `known` codes, into 0, NaN or infinity."""
    values = add("Cast", column, to=TensorProto.FLOAT)
    if not known:
        return values
    unknown = add("Where", add("IsNaN", values), values, math.inf)
    if dtype.kind != "f":
        return add("Where", _is_among(add, add("Cast", column, to=TensorProto.INT64), known), 0.0, unknown)
    if dtype != np.float64 or not all(abs(code) < 2**63 and code.is_integer() for code in map(float, known)):
        return add("Where", _equals_any(add, values, np.array(known, float)), 0.0, unknown)
    integers = add("Cast", column, to=TensorProto.INT64)  # since long codes that differ may be one float32
    is_whole = add("Equal", add("Cast", integers, to=TensorProto.DOUBLE), column)
    return add("Where", add("And", is_whole, _is_among(add, integers, known)), 0.0, unknown)


def _is_among(add: Builder, integers: str, known: Sequence[str]) -> str:
    """Add the nodes that say whether each integer is a known code.

    Many codes go by way of text, since only such lookups are in every version of the ML domain.
    """
    codes = list(map(_parse_integer, known))
    if len(codes) <= FEW_CODES:
        return _equals_any(add, integers, np.array(codes))
    marks = add("CategoryMapper", integers, domain=ML, cats_int64s=codes, cats_strings=["k"] * len(codes))
    is_known = add("CategoryMapper", marks, domain=ML, cats_strings=["k"], cats_int64s=[1], default_int64=0)
    return add("Cast", is_known, to=TensorProto.BOOL)


def _equals_any(add: Builder, column: str, known: np.ndarray) -> str:
    """Add the nodes that say whether each value equals any of the known ones."""
    same = add("Cast", add("Equal", column, known), to=TensorProto.FLOAT)
    return add("Greater", add("ReduceMax", same, [1]), 0.0)


def _parse_integer(code: str) -> int:
    """Return the integer that a code spells, such as "3" or "3.0", with no loss of digits in a long one."""
    return int(code) if code.lstrip("-").isdecimal() else int(float(code))

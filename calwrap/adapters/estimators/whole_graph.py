"""Convert a whole estimator into one graph, from its raw columns to its scores."""

import warnings
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper

from calwrap.adapters.estimators.classifiers import convert_classifier, expand_to_logits
from calwrap.adapters.estimators.delegated import ML_OPSET
from calwrap.adapters.estimators.own_rows import OwnRows
from calwrap.adapters.estimators.parts import DOUBLE, SINGLE, Conversion, Part
from calwrap.graph import names
from calwrap.graph.builder import declare_tensor
from calwrap.graph.columns import ML
from calwrap.graph.edits import keep_items
from calwrap.graph.upgrade import set_locale

SAMPLE_ROWS = 50  # the real rows that pass through each step as it is converted
# A column with one of these names gets a trailing underscore, since the file has tensors that are so called.
RESERVED = {*names.OUTPUTS, names.DECISION, names.LABELS, names.UNSURE, names.NOVEL_COLUMN, "scores", "truncated"}


@dataclass(frozen=True)
class EstimatorGraph:
    """An estimator as an ONNX model, with the record of its conversion."""

    model: onnx.ModelProto
    add: Conversion
    used: list[int]  # the columns that it reads
    output: str  # "probabilities" or "logits"


def convert(estimator: Any, rows: OwnRows) -> EstimatorGraph:
    """Return the estimator's graph. The first rows pass through each step, to show the form that the next one takes."""
    ports = [f"{name}_" if name in RESERVED or name.startswith("calwrap/") else name for name in rows.headings]
    parts = [Part(name, dtype, origin=at) for at, (name, dtype) in enumerate(zip(ports, rows.dtypes, strict=True))]
    if not parts:  # a matrix with no headings is one input
        parts = [Part("X", DOUBLE, rows.values.shape[1])]
    add = Conversion()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensors = convert_classifier(add, "", estimator, parts, rows.values[:SAMPLE_ROWS])
    count = len(estimator.classes_)
    scores = tensors.probabilities or expand_to_logits(add, str(tensors.margins), count)
    output = "probabilities" if tensors.probabilities else "logits"
    inputs = [declare_tensor(part.tensor, part.dtype, ["N", part.width]) for part in parts]
    model = add_opsets(add.model(inputs, [declare_tensor(add("Identity", scores, out=output), SINGLE, ["N", count])]))
    read = {name for node in add.nodes for name in node.input}
    keep_items(model.graph.input, [part.tensor in read for part in parts])
    return EstimatorGraph(model, add, [at for at, part in enumerate(parts) if part.tensor in read], output)


def add_opsets(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model, once it has the operator sets and the locale that converters need."""
    model.opset_import.extend([helper.make_opsetid(ML, ML_OPSET), helper.make_opsetid("com.microsoft", 1)])
    set_locale(model)
    return model

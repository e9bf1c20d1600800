"""The part of a file that turns the backbone's logits into a label, a confidence and the abstain flag."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto

from calwrap.calibration.correction import LOG_FLOOR, Scaling
from calwrap.calibration.logits import FLOOR
from calwrap.graph import names
from calwrap.graph.builder import Builder, tensor


@dataclass(frozen=True)
class Head:
    classes: int
    scaling: Scaling
    threshold: float = 0.0


def build_head(head: Head) -> onnx.ModelProto:
    add = Builder(names.HEAD)
    add("Identity", names.LOGITS, out="logits")
    invalid, gaps = _gaps(add)
    label = add("ArgMax", gaps, out="label", axis=1, keepdims=0)
    add("Identity", _scaled(add, gaps, head.scaling), out=names.CALIBRATED)
    probabilities = add("Softmax", names.CALIBRATED, out="probabilities", axis=1)
    own = add("GatherElements", probabilities, add("Unsqueeze", label, [1]), axis=1)
    confidence = add("Where", invalid, 0.0, add("Squeeze", own, [1]), out="confidence")
    add("Mul", confidence, 0.0, out="novelty")

    reason = add("Cast", add("Less", confidence, head.threshold), to=TensorProto.INT32)
    reason = add("Where", invalid, np.int32(3), reason, out="reason")
    add("Cast", reason, out="abstain", to=TensorProto.BOOL)

    rows, matrix = ("N",), ("N", head.classes)
    outputs = [
        tensor("label", np.int64, rows),
        tensor("confidence", np.float32, rows),
        tensor("abstain", np.bool_, rows),
        tensor("reason", np.int32, rows),
        tensor("probabilities", np.float32, matrix),
        tensor("logits", np.float32, matrix),
        tensor("novelty", np.float32, rows),
    ]
    return add.model([tensor(names.LOGITS, np.float32, matrix)], outputs)


def _gaps(add: Builder) -> tuple[str, str]:
    """Which rows are invalid, and each logit less its row's largest: always finite, and 0 in an invalid row."""
    gaps = add("Sub", names.LOGITS, add("ReduceMax", names.LOGITS, [1]))
    # NaN, inf − inf and −inf + inf all leave a NaN here, whatever a runtime's ReduceMax makes of NaN.
    invalid = add("IsNaN", add("ReduceSum", gaps, [1]))
    return add("Squeeze", invalid, [1]), add("Max", add("Where", invalid, 0.0, gaps), FLOOR)


def _scaled(add: Builder, gaps: str, scaling: Scaling) -> str:
    scaled = add("Div", gaps, float(scaling.temperature))
    if scaling.weights is None:
        return scaled
    floored = add("Max", add("LogSoftmax", scaled if scaling.temperature > 1 else gaps, axis=1), LOG_FLOOR)
    features = add("Sub", floored, add("ReduceMean", floored, [1]))
    change = add("MatMul" if scaling.weights.ndim == 2 else "Mul", features, scaling.weights)
    return add("Add", scaled, add("Add", change, scaling.bias))

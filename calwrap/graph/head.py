"""The part of a file that turns the backbone's logits and taps into a label, a confidence and the abstain flag."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto

from calwrap.calibration.correction import LOG_FLOOR, Scaling
from calwrap.calibration.logits import FLOOR
from calwrap.calibration.mahalanobis import (
    ADAPTIVE_RANGE,
    ADAPTIVE_START,
    ALARM,
    ALARM_GAIN,
    MOST_LENGTH,
    SMALLEST,
    Gaussian,
    Heat,
    Novelty,
)
from calwrap.graph import names
from calwrap.graph.builder import Builder, tensor

FARTHEST = 100.0  # the log distance of features that are NaN or overflow, beyond any that float32 holds


@dataclass(frozen=True)
class Head:
    classes: int
    scaling: Scaling
    threshold: float = 0.0
    novelty: Novelty | None = None
    novelty_threshold: float | None = None
    set_cutoff: float | None = None


def build_head(head: Head) -> onnx.ModelProto:
    add = Builder(names.HEAD)
    rows, matrix = ("N",), ("N", head.classes)
    gaussians = head.novelty.gaussians if head.novelty else ()
    taps = [tensor(f"{names.TAP}{at}", np.float32, ["N", len(each.mean)]) for at, each in enumerate(gaussians)]

    add("Identity", names.LOGITS, out="logits")
    invalid, gaps = _gaps(add)
    label = add("ArgMax", gaps, axis=1, keepdims=1)
    scores = _scaled(add, gaps, head.scaling)
    if head.novelty:
        columns = [_squared_distance(add, tap.name, each) for tap, each in zip(taps, gaussians, strict=True)]
        squared = add("Concat", *columns, axis=1)
        distances = add("Log", add("Where", add("Less", squared, SMALLEST), SMALLEST, squared))
        distances = add("Where", add("Less", distances, FARTHEST), distances, FARTHEST)
        z = add("Div", add("Sub", distances, head.novelty.mean), head.novelty.deviation)
        alarms = add("Mul", add("Relu", add("Sub", z, ALARM)), ALARM_GAIN)
        novelty = add("MatMul", add("Add", z, alarms), head.novelty.weights[:, None])
        if head.novelty.heat:
            scores = _heated(add, scores, _heat(add, z, taps[-1].name, head.novelty.heat), label, head.scaling)
    else:
        novelty = add("Cast", add("Less", label, 0), to=TensorProto.FLOAT)
    probabilities = add("Softmax", add("Identity", scores, out=names.CALIBRATED), out="probabilities", axis=1)
    confidence = add("Where", invalid, 0.0, add("GatherElements", probabilities, label, axis=1))

    reason = add("Cast", add("Less", confidence, head.threshold), to=TensorProto.INT32)
    if head.novelty_threshold is not None:
        reason = add("Where", add("Greater", novelty, head.novelty_threshold), np.int32(2), reason)
    reason = add("Where", invalid, np.int32(3), reason)
    for name, column in ("label", label), ("confidence", confidence), ("reason", reason), ("novelty", novelty):
        add("Squeeze", column, [1], out=name)
    add("Cast", "reason", out="abstain", to=TensorProto.BOOL)

    outputs = [
        tensor("label", np.int64, rows),
        tensor("confidence", np.float32, rows),
        tensor("abstain", np.bool_, rows),
        tensor("reason", np.int32, rows),
        tensor("probabilities", np.float32, matrix),
        tensor("logits", np.float32, matrix),
        tensor("novelty", np.float32, rows),
    ]
    if head.set_cutoff is not None:
        always = add("Or", add("Equal", label, np.arange(head.classes)), invalid)
        add("Or", add("GreaterOrEqual", probabilities, head.set_cutoff), always, out="prediction_set")
        outputs.append(tensor("prediction_set", np.bool_, matrix))
    return add.model([tensor(names.LOGITS, np.float32, matrix), *taps], outputs)


def _gaps(add: Builder) -> tuple[str, str]:
    """Which rows are invalid, and each logit less its row's largest: always finite, and 0 in an invalid row."""
    gaps = add("Sub", names.LOGITS, add("ReduceMax", names.LOGITS, [1]))
    # NaN, inf − inf and −inf + inf all leave a NaN here, whatever a runtime's ReduceMax makes of NaN.
    invalid = add("IsNaN", add("ReduceSum", gaps, [1]))
    return invalid, add("Max", add("Where", invalid, 0.0, gaps), FLOOR)


def _scaled(add: Builder, gaps: str, scaling: Scaling) -> str:
    scaled = add("Div", gaps, float(scaling.temperature))
    if scaling.weights is None:
        return scaled
    floored = add("Max", add("LogSoftmax", scaled if scaling.temperature > 1 else gaps, axis=1), LOG_FLOOR)
    features = add("Sub", floored, add("ReduceMean", floored, [1]))
    change = add("MatMul" if scaling.weights.ndim == 2 else "Mul", features, scaling.weights)
    return add("Add", scaled, add("Add", change, scaling.bias))


def _squared_distance(add: Builder, tap: str, gaussian: Gaussian) -> str:
    if gaussian.softness is None:
        scale = add("Max", add("ReduceL2", tap, [1]), SMALLEST)
    else:
        scale = add("Sqrt", add("Add", add("Abs", tap), gaussian.softness))
    white = add("MatMul", add("Sub", add("Div", tap, scale), gaussian.mean), gaussian.whitening)
    squared = add("ReduceSumSquare", white, [1])
    if len(gaussian.centres) > 1:  # a lone centre is the mean itself
        towards = add("Add", add("MatMul", white, -2 * gaussian.centres.T), (gaussian.centres**2).sum(1))
        squared = add("Add", squared, add("ReduceMin", towards, [1]))
    return squared


def _heat(add: Builder, z: str, last_tap: str, heat: Heat) -> str:
    excess = add("Clip", add("Sub", z, ADAPTIVE_START), 0.0, ADAPTIVE_RANGE)
    length = add("Div", add("ReduceL2", last_tap, [1]), heat.familiar_length)
    length = add("Where", add("Less", length, MOST_LENGTH), length, MOST_LENGTH)  # also in place of NaN
    return add("Mul", add("MatMul", excess, heat.slopes[:, None]), length)


def _heated(add: Builder, scores: str, heat: str, label: str, scaling: Scaling) -> str:
    heated = add("Div", scores, add("Add", heat, 1.0))
    if scaling.weights is None:
        return heated
    # A correction may rank `label` below another class, and then a higher temperature would raise its confidence.
    before, after = (add("GatherElements", add("Softmax", each, axis=1), label, axis=1) for each in (scores, heated))
    return add("Where", add("Greater", after, before), scores, heated)

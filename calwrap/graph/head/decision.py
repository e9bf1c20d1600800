"""The last stage: probabilities, whether to answer, and the prediction set."""

from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto

from calwrap.graph import names
from calwrap.graph.builder import Builder, tensor
from calwrap.graph.head.signals import Signals


@dataclass(frozen=True)
class Decision:
    threshold: float = 0.0
    set_cutoff: float | None = None
    overrules: bool = False  # the likeliest class is put out as `decision`, and it is the answer

    def build(self, add: Builder, signals: Signals) -> Signals:
        rows, matrix, invalid = ("N",), ("N", signals.classes), signals.invalid
        calibrated = add("Identity", signals.scores, out=names.CALIBRATED)
        probabilities = add("Softmax", calibrated, out="probabilities", axis=1)

        def probability_of(column: str) -> str:
            return add("Where", invalid, 0.0, add("GatherElements", probabilities, column, axis=1))

        confidence = probability_of(signals.label)
        decision = add("ArgMax", probabilities, axis=1, keepdims=1) if self.overrules else signals.label
        sure = probability_of(decision) if self.overrules else confidence
        reason = add("Cast", add("Less", sure, self.threshold), to=TensorProto.INT32)
        if signals.novel:
            reason = add("Where", signals.novel, np.int32(names.NOVEL), reason)
        reason = add("Where", invalid, np.int32(names.INVALID), reason)
        columns = {"label": signals.label, "confidence": confidence, "reason": reason, "novelty": signals.novelty}
        for name, column in columns.items():
            add("Squeeze", column, [1], out=name)
        add("Cast", "reason", out="abstain", to=TensorProto.BOOL)
        add("Identity", names.LOGITS, out="logits")
        outputs = [
            tensor("label", np.int64, rows),
            tensor("confidence", np.float32, rows),
            tensor("abstain", np.bool_, rows),
            tensor("reason", np.int32, rows),
            tensor("probabilities", np.float32, matrix),
            tensor("logits", np.float32, matrix),
            tensor("novelty", np.float32, rows),
        ]
        if self.set_cutoff is not None:
            always = add("Or", add("Equal", signals.label, np.arange(signals.classes)), invalid)
            add("Or", add("GreaterOrEqual", probabilities, self.set_cutoff), always, out="prediction_set")
            outputs.append(tensor("prediction_set", np.bool_, matrix))
        if self.overrules:
            outputs.append(tensor(add("Squeeze", decision, [1], out=names.DECISION), np.int64, rows))
        return replace(signals, outputs=(*outputs, *signals.outputs))

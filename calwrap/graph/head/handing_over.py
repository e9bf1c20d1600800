"""The stage of a cascade that decides which model answers a row, and passes that model's signals on."""

from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto

from calwrap.graph import names
from calwrap.graph.builder import Builder, tensor
from calwrap.graph.head.prior import Prior
from calwrap.graph.head.signals import Signals

NOVEL_AT = -1  # the column of a packed matrix that says whether the gate refuses the row


@dataclass(frozen=True)
class HandingOver:
    cut: float  # the first model keeps a familiar row from this confidence up
    temperatures: tuple[float, float] = (1.0, 1.0)  # of the first and the large model, on the rows that each answers
    novelty_offset: float | None = None  # puts the first's gate where the large one's is. None: its novelty is 0

    def build(self, add: Builder, first: Signals, large: Signals, prior: Prior | None) -> Signals:
        routing = prior.build(add, first) if prior else first
        confidence = add("ReduceMax", add("Softmax", routing.scores, axis=1), [1])
        doubts = add("Or", add("Less", confidence, self.cut), first.invalid)
        add("Identity", add("Or", doubts, first.novel) if first.novel else doubts, out=names.HANDED)
        offset = self.novelty_offset
        novelty = add("Mul", confidence, 0.0) if offset is None else add("Add", first.novelty, offset)
        own = _packed(add, replace(first, novelty=novelty), self.temperatures[0], prior)
        add("Identity", _packed(add, large, self.temperatures[1], prior), out=names.LARGE)
        add("Where", names.HANDED, names.LARGE, own, out=names.MERGED)

        scores, logits, novelty, invalid, novel = add.split(names.MERGED, [large.classes, large.classes, 1, 1, 1])
        stage = add("Squeeze", add("Cast", names.HANDED, to=TensorProto.INT32), [1], out=names.STAGE)
        return Signals(
            large.classes,
            logits,
            invalid=add("Cast", invalid, to=TensorProto.BOOL),
            gaps=scores,
            label=add("ArgMax", scores, axis=1, keepdims=1),
            scores=scores,
            novelty=novelty,
            novel=add("Cast", novel, to=TensorProto.BOOL) if large.novel else None,
            extra_outputs=(tensor(stage, np.int32, ["N"]),),
        )


def _packed(add: Builder, signals: Signals, temperature: float, prior: Prior | None) -> str:
    """One matrix, so that one step merges the two models."""
    signals = replace(signals, scores=add("Div", signals.scores, temperature))
    signals = prior.build(add, signals) if prior else signals
    invalid = add("Cast", signals.invalid, to=TensorProto.FLOAT)
    novel = add("Cast", signals.novel, to=TensorProto.FLOAT) if signals.novel else add("Mul", invalid, 0.0)
    return add("Concat", signals.scores, signals.logits, signals.novelty, invalid, novel, axis=1)

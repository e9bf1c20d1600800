"""A head: its stages, in the order in which they run."""

from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto

from calwrap.graph import names
from calwrap.graph.builder import Builder, tensor
from calwrap.graph.head.column_gate import ColumnGate
from calwrap.graph.head.decision import Decision
from calwrap.graph.head.multi_label import LabelDecisions
from calwrap.graph.head.novelty import Novelty
from calwrap.graph.head.prior import Prior
from calwrap.graph.head.scaling import Scaling
from calwrap.graph.head.signals import Signals, Stage
from calwrap.plugin.steps import FLOOR


@dataclass(frozen=True)
class Head:
    classes: int
    scaling: Scaling
    novelty: Novelty | None = None
    confidence: Stage | None = None
    decision: Decision | LabelDecisions = field(default_factory=Decision)
    tap_widths: tuple[int, ...] = ()
    prior: Prior | None = None
    column_gate: ColumnGate | None = None

    @property
    def novelty_threshold(self) -> float | None:
        by_taps = self.novelty.threshold if self.novelty else None
        return self.column_gate.threshold if self.column_gate and by_taps is None else by_taps

    @property
    def relabels(self) -> bool:
        """Whether its labels may differ from the source model's."""
        return self.scaling.reorders or bool(self.prior) or isinstance(self.decision, LabelDecisions)

    def build(self) -> onnx.ModelProto:
        add = Builder(names.HEAD)
        signals = self._from_logits(add)
        stages: tuple[Stage | None, ...] = self.scaling, self.novelty, self.column_gate, self.confidence, self.prior
        for stage in filter(None, (*stages, self.decision)):
            signals = stage.build(add, signals)
        read = {name for node in add.nodes for name in node.input}
        taps = [tap for tap in signals.taps if tap.name in read]
        if self.column_gate:
            taps.append(tensor(names.COLUMNS, np.float32, ["N", len(self.column_gate.ranges.median)]))
        logits = tensor(names.LOGITS, np.float32, ["N", self.classes])
        return add.model([logits, *taps], [*signals.outputs, *signals.extra_outputs])

    def _from_logits(self, add: Builder) -> Signals:
        top = add("ReduceMax", names.LOGITS, [1])
        gaps = add("Sub", names.LOGITS, top)
        # NaN, inf − inf and −inf + inf all leave a NaN here, whatever a runtime's ReduceMax makes of NaN.
        # On CUDA, though, the largest of several −inf is the lowest finite number.
        invalid = add(
            "Or", add("IsNaN", add("ReduceSum", gaps, [1])), add("LessOrEqual", top, np.finfo(np.float32).min)
        )
        gaps = add("Max", add("Where", invalid, 0.0, gaps), FLOOR)
        label = add("ArgMax", gaps, axis=1, keepdims=1)
        zeros = add("Cast", add("Less", label, 0), to=TensorProto.FLOAT)
        taps = tuple(tensor(f"{names.TAP}{at}", np.float32, ["N", width]) for at, width in enumerate(self.tap_widths))
        return Signals(self.classes, invalid, gaps, label, scores=gaps, novelty=zeros, taps=taps)

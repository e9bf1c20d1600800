"""A head: its stages, in the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto

from calwrap.graph import names
from calwrap.graph.builder import Builder, tensor
from calwrap.graph.head.column_gate import ColumnGate
from calwrap.graph.head.decision import Decision
from calwrap.graph.head.handing_over import HandingOver
from calwrap.graph.head.multi_label import LabelDecisions
from calwrap.graph.head.novelty import Novelty
from calwrap.graph.head.prior import Prior
from calwrap.graph.head.scaling import Scaling
from calwrap.graph.head.signals import Signals, Stage
from calwrap.graph.head.word_gate import WordGate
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
    word_gate: WordGate | None = None
    first: "tuple[Head, HandingOver] | None" = None  # of a cascade: the stages of the model that runs before this one

    @property
    def novelty_threshold(self) -> float | None:
        by_taps = self.novelty.threshold if self.novelty else None
        other = self.column_gate or self.word_gate
        return other.threshold if other and by_taps is None else by_taps

    @property
    def relabels(self) -> bool:
        """Whether its labels may differ from the source model's."""
        return self.scaling.reorders or bool(self.prior or self.first) or isinstance(self.decision, LabelDecisions)

    def build(self) -> onnx.ModelProto:
        add = Builder(names.HEAD)
        signals = self._scored(add, str)
        logits, taps = [signals.logits], list(signals.taps)
        if self.first:
            first_head, handing_over = self.first
            first = first_head._scored(add, names.of_first)
            logits.append(first.logits)
            taps += first.taps
            signals = handing_over.build(add, first, signals, self.prior)
        elif self.prior:
            signals = self.prior.build(add, signals)
        if self.column_gate:
            signals = self.column_gate.build(add, signals)
            taps.append(tensor(names.COLUMNS, np.float32, ["N", len(self.column_gate.ranges.median)]))
        if self.word_gate:
            signals = self.word_gate.build(add, signals)
            taps.append(tensor(names.WORDS, np.float32, ["N", 2]))
        signals = self.decision.build(add, signals)
        read = {name for node in add.nodes for name in node.input}
        inputs = [tensor(name, np.float32, ["N", self.classes]) for name in logits]
        inputs += [tap for tap in taps if tap.name in read]
        return add.model(inputs, [*signals.outputs, *signals.extra_outputs])

    def _scored(self, add: Builder, named: Callable[[str], str]) -> Signals:
        """The stages that belong to one model. `named` gives the names of that model's outputs."""
        signals = self._from_logits(add, named)
        stages: tuple[Stage | None, ...] = self.scaling, self.novelty, self.confidence
        for stage in filter(None, stages):
            signals = stage.build(add, signals)
        return signals

    def _from_logits(self, add: Builder, named: Callable[[str], str]) -> Signals:
        logits = named(names.LOGITS)
        top = add("ReduceMax", logits, [1])
        gaps = add("Sub", logits, top)
        # NaN, inf − inf and −inf + inf all leave a NaN here, whatever a runtime's ReduceMax makes of NaN.
        # On CUDA, though, the largest of several −inf is the lowest finite number.
        invalid = add(
            "Or", add("IsNaN", add("ReduceSum", gaps, [1])), add("LessOrEqual", top, np.finfo(np.float32).min)
        )
        gaps = add("Max", add("Where", invalid, 0.0, gaps), FLOOR)
        label = add("ArgMax", gaps, axis=1, keepdims=1)
        zeros = add("Cast", add("Less", label, 0), to=TensorProto.FLOAT)
        widths = enumerate(self.tap_widths)
        taps = tuple(tensor(named(f"{names.TAP}{at}"), np.float32, ["N", width]) for at, width in widths)
        return Signals(self.classes, logits, invalid, gaps, label, scores=gaps, novelty=zeros, taps=taps)

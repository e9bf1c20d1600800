"""The last stage: the probabilities, the class to answer with, whether to answer, and the prediction set.

The signals (`Signals`) are the named tensors that each stage of the head hands to the next. `add` is the builder of the
ONNX graph: calling it adds a node, and returns the name of that node's output.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto, ValueInfoProto

from calwrap.graph import names
from calwrap.graph.builder import Builder, declare_tensor
from calwrap.graph.head.signals import Signals
from calwrap.schema.manifest import TunedThreshold

NEVER = 2.0  # a cut-off that no probability reaches


@dataclass(frozen=True)
class Costs:
    """What each decision costs, and what it costs to leave a row to a person, by the row's true class."""

    decisions: np.ndarray  # [true class, decision]
    abstain: np.ndarray | None = None  # [true class]


@dataclass(frozen=True)
class SourceThreshold:
    """A source model's tuned threshold: of two classes, `positive` is decided where its logit leads by this much."""

    positive: int
    log_odds: float


@dataclass(frozen=True)
class SourceOffsets:
    """A source model's tuned offsets: the class with the highest logit plus offset is decided."""

    offsets: tuple[float, ...]


def read_source_rule(tuned: TunedThreshold, classes: Sequence[str]) -> SourceThreshold | SourceOffsets:
    """Return an estimator's own rule for deciding, with classes as positions."""
    if "offsets" in tuned:
        return SourceOffsets(tuple(tuned["offsets"]))
    return SourceThreshold(classes.index(tuned["class"]), tuned["log_odds"])


@dataclass(frozen=True)
class SetCutoffs:
    """The cut-offs that make a conformal prediction set."""

    cutoffs: np.ndarray  # [1] or [K]: a class at or above its own is in the set
    relative: bool = False  # probabilities count as shares of their row's largest


@dataclass(frozen=True)
class Decision:
    """The rule that picks a row's class, and the thresholds below which the file abstains."""

    threshold: float = 0.0  # on the decision's probability
    overrules: bool = False  # `decision` is an output: the class of least expected cost, or else the likeliest
    costs: Costs | None = None
    class_thresholds: np.ndarray | None = None  # [K]: in place of `threshold`, by the decision
    miss_cutoffs: np.ndarray | None = None  # [K]: once a class is this likely, no other may be the answer
    sets: SetCutoffs | None = None
    tuned: SourceThreshold | SourceOffsets | None = None  # in place of `costs`

    def build(self, add: Builder, signals: Signals) -> Signals:
        """Add the nodes for the answer and for every reason to doubt it, and return the signals with the outputs."""
        calibrated = add("Identity", signals.scores, out=names.CALIBRATED)
        probabilities = add("Softmax", calibrated, out="probabilities", axis=1)
        signals = replace(signals, label=add("ArgMax", probabilities, axis=1, keepdims=1))
        decision, doubts = self._decide_class(add, signals, probabilities)

        def add_probability(column: str) -> str:
            return add("Where", signals.invalid, [[0.0]], add("GatherElements", probabilities, column, axis=1))

        confidence = add_probability(signals.label)
        threshold = self.threshold if self.class_thresholds is None else add("Gather", self.class_thresholds, decision)
        decision_probability = add_probability(decision) if self.costs or self.tuned else confidence
        doubts.append(add("Less", decision_probability, threshold))
        if self.miss_cutoffs is not None:
            likely = add("GreaterOrEqual", probabilities, self.miss_cutoffs)
            is_other_class = add("Not", _mark_class(add, decision, signals))
            doubts.append(add_any(add, add("And", likely, is_other_class)))
        unsure = doubts[0] if len(doubts) == 1 else add_any(add, add("Concat", *doubts, axis=1))

        outputs = [declare_tensor(add("Squeeze", signals.label, [1], out="label"), np.int64, ["N"])]
        outputs += add_answer_outputs(add, signals, confidence, unsure)
        if self.sets:
            prediction_set = self._add_prediction_set(add, signals, probabilities, decision)
            outputs.append(declare_tensor(prediction_set, np.bool_, ["N", signals.classes]))
        if self.overrules:
            outputs.append(declare_tensor(add("Squeeze", decision, [1], out=names.DECISION), np.int64, ["N"]))
        return replace(signals, outputs=tuple(outputs))

    def _decide_class(self, add: Builder, signals: Signals, probabilities: str) -> tuple[str, list[str]]:
        """Add the nodes that decide a class. Return its name, and a flag for where a person would cost less, if any."""
        if isinstance(self.tuned, SourceOffsets):
            return add("ArgMax", add("Add", signals.gaps, self.tuned.offsets), axis=1, keepdims=1), []
        if self.tuned:
            positive_logit = add("Gather", signals.gaps, [self.tuned.positive], axis=1)
            negative_logit = add("Gather", signals.gaps, [1 - self.tuned.positive], axis=1)
            reached = add("GreaterOrEqual", add("Sub", positive_logit, negative_logit), self.tuned.log_odds)
            return add("Where", reached, self.tuned.positive, 1 - self.tuned.positive), []
        if self.costs is None:
            return signals.label, []
        expected_costs = add("MatMul", probabilities, self.costs.decisions)
        decision = add("ArgMin", expected_costs, axis=1, keepdims=1)
        if self.costs.abstain is None:
            return decision, []
        abstention_cost = add("MatMul", probabilities, self.costs.abstain[:, None])
        return decision, [add("Less", abstention_cost, add("ReduceMin", expected_costs, [1]))]

    def _add_prediction_set(self, add: Builder, signals: Signals, probabilities: str, decision: str) -> str:
        """Add the prediction set, which always holds the label and the decision, and every class of an invalid row."""
        assert self.sets
        always = add("Or", _mark_class(add, signals.label, signals), signals.invalid)
        if self.costs or self.tuned:
            always = add("Or", always, _mark_class(add, decision, signals))
        scores = probabilities
        if self.sets.relative:
            scores = add("Div", probabilities, add("ReduceMax", probabilities, [1]))
        return add("Or", add("GreaterOrEqual", scores, self.sets.cutoffs), always, out="prediction_set")


def add_answer_outputs(add: Builder, signals: Signals, confidence: str, unsure: str) -> list[ValueInfoProto]:
    """Add the outputs that every file has, and return their declarations. `probabilities` must be there already.

    Constants are [1, 1], since ONNX Runtime applies a scalar to a column one row at a time.
    """
    reason = add("Cast", unsure, to=TensorProto.INT32)
    if signals.novel:
        reason = add("Where", signals.novel, np.array([[names.NOVEL]], np.int32), reason)
    reason = add("Where", signals.invalid, np.array([[names.INVALID]], np.int32), reason)
    if signals.novel_column:
        reason = add("Where", signals.novel_column, np.array([[names.NOVEL]], np.int32), reason)
    for name, column in ("confidence", confidence), ("reason", reason), ("novelty", signals.novelty):
        add("Squeeze", column, [1], out=name)
    add("Cast", "reason", out="abstain", to=TensorProto.BOOL)
    add("Identity", signals.logits, out="logits")
    return [
        declare_tensor("confidence", np.float32, ["N"]),
        declare_tensor("abstain", np.bool_, ["N"]),
        declare_tensor("reason", np.int32, ["N"]),
        declare_tensor("probabilities", np.float32, ["N", signals.classes]),
        declare_tensor("logits", np.float32, ["N", signals.classes]),
        declare_tensor("novelty", np.float32, ["N"]),
    ]


def add_any(add: Builder, flags: str) -> str:
    """Add the nodes that say whether any flag in each row is true, as [N, 1]."""
    return add("Greater", add("ReduceMax", add("Cast", flags, to=TensorProto.FLOAT), [1]), 0.0)


def _mark_class(add: Builder, column: str, signals: Signals) -> str:
    """Add the node that turns a column of classes into a one-hot mask [N, K]."""
    return add("Equal", column, np.arange(signals.classes))

"""The first stage: from the source's logits to scores that are calibrated on familiar rows."""

from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.score_map import ScoreMap
from calwrap.calibration.transport import Rebalancing
from calwrap.graph.builder import Builder
from calwrap.graph.head.calibrator_steps import build_step
from calwrap.graph.head.signals import Signals, unit_length
from calwrap.plugin.steps import Step


@dataclass(frozen=True)
class Scaling:
    score_map: ScoreMap
    rebalancing: Rebalancing | None = None

    def build(self, add: Builder, signals: Signals) -> Signals:
        scores = _mapped(add, signals, self.score_map)
        if self.rebalancing:
            scores = _rebalanced(add, scores, signals, self.rebalancing)
        label = add("ArgMax", scores, axis=1, keepdims=1) if self.reorders else signals.label
        return replace(signals, scores=scores, label=label)

    @property
    def reorders(self) -> bool:
        """Whether another class may become the likeliest."""
        return bool(self.score_map.steps or self.rebalancing)


def _mapped(add: Builder, signals: Signals, fitted: ScoreMap) -> str:
    if fitted.steps and fitted.corrected is None:
        return _stepped(add, signals.scores, fitted.steps, signals.classes)
    scaled = add("Div", signals.scores, float(fitted.temperature))
    if not fitted.steps or fitted.corrected is None:
        return scaled
    own = add("Gather", scaled, fitted.corrected, axis=1)
    top = add("ReduceMax", own, [1])
    together = add("Add", top, add("ReduceLogSumExp", add("Sub", own, top), [1]))
    shares = _stepped(add, add("Gather", signals.scores, fitted.corrected, axis=1), fitted.steps, len(fitted.corrected))
    corrected = add("Add", add("LogSoftmax", shares, axis=1), together)
    columns = np.arange(signals.classes)
    columns[list(fitted.corrected)] = signals.classes + np.arange(len(fitted.corrected))
    return add("Gather", add("Concat", scaled, corrected, axis=1), columns, axis=1)


def _stepped(add: Builder, scores: str, steps: tuple[Step, ...], classes: int) -> str:
    for step in steps:
        scores = build_step(add, scores, step, classes)
    return scores


def _rebalanced(add: Builder, scores: str, signals: Signals, rebalancing: Rebalancing) -> str:
    if rebalancing.weights is not None:
        features = unit_length(add, signals.taps[-1].name)
        features = add("Where", add("IsNaN", features), 0.0, features)
        scores = add("Add", add("Mul", scores, rebalancing.kept), add("MatMul", features, rebalancing.weights))
    return add("Add", scores, rebalancing.bias)

"""The first stage: from the source's logits to scores that are calibrated on familiar rows."""

from dataclasses import dataclass, replace

from calwrap.calibration.correction import LOG_FLOOR, ScoreMap
from calwrap.graph.builder import Builder
from calwrap.graph.head.signals import Signals


@dataclass(frozen=True)
class Scaling:
    score_map: ScoreMap

    def build(self, add: Builder, signals: Signals) -> Signals:
        fitted, gaps = self.score_map, signals.scores
        scaled = add("Div", gaps, float(fitted.temperature))
        if fitted.weights is not None:
            floored = add("Max", add("LogSoftmax", scaled if fitted.temperature > 1 else gaps, axis=1), LOG_FLOOR)
            features = add("Sub", floored, add("ReduceMean", floored, [1]))
            change = add("MatMul" if fitted.weights.ndim == 2 else "Mul", features, fitted.weights)
            scaled = add("Add", scaled, add("Add", change, fitted.bias))
        return replace(signals, scores=scaled)

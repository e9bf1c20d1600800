"""The first stage: from the source's logits to scores that are calibrated on familiar rows."""

from dataclasses import dataclass, replace

from calwrap.calibration.correction import LOG_FLOOR, ScoreMap
from calwrap.calibration.transport import Rebalancing
from calwrap.graph.builder import Builder
from calwrap.graph.head.signals import Signals, unit_length


@dataclass(frozen=True)
class Scaling:
    score_map: ScoreMap
    rebalancing: Rebalancing | None = None

    def build(self, add: Builder, signals: Signals) -> Signals:
        fitted, gaps = self.score_map, signals.scores
        scaled = add("Div", gaps, float(fitted.temperature))
        if fitted.weights is not None:
            floored = add("Max", add("LogSoftmax", scaled if fitted.temperature > 1 else gaps, axis=1), LOG_FLOOR)
            features = add("Sub", floored, add("ReduceMean", floored, [1]))
            change = add("MatMul" if fitted.weights.ndim == 2 else "Mul", features, fitted.weights)
            scaled = add("Add", scaled, add("Add", change, fitted.bias))
        if self.rebalancing:
            scaled = _rebalanced(add, scaled, signals, self.rebalancing)
        return replace(signals, scores=scaled)


def _rebalanced(add: Builder, scores: str, signals: Signals, rebalancing: Rebalancing) -> str:
    if rebalancing.weights is not None:
        features = unit_length(add, signals.taps[-1].name)
        features = add("Where", add("IsNaN", features), 0.0, features)
        scores = add("Add", add("Mul", scores, rebalancing.kept), add("MatMul", features, rebalancing.weights))
    return add("Add", scores, rebalancing.bias)

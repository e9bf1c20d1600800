"""The second stage: how far each tap lies from familiar rows, and the gate that refuses the farthest."""

from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.mahalanobis import SMALLEST, Gaussian
from calwrap.graph import names
from calwrap.graph.builder import Builder, tensor
from calwrap.graph.head.signals import Signals

FARTHEST = 100.0  # the log distance of features that are NaN or overflow, beyond any that float32 holds
ALARM, ALARM_GAIN = 3.0, 3.0  # deviations beyond the first count this much more, so one tap can outvote the others


@dataclass(frozen=True)
class Novelty:
    """With z = (log distances − mean) / deviation for each tap, `novelty` is (z, steeper beyond ALARM) · weights."""

    gaussians: tuple[Gaussian, ...]
    mean: np.ndarray
    deviation: np.ndarray
    weights: np.ndarray
    threshold: float | None = None  # None leaves the gate open

    @classmethod
    def standardised(cls, gaussians: tuple[Gaussian, ...], distances: np.ndarray) -> "Novelty":
        """Scaled on the [N, taps] log distances of rows that the Gaussians were not fitted on."""
        mean, deviation = distances.mean(0), distances.std(0).clip(1e-3)
        # The taps' mean, in deviations of familiar rows. Their maximum would be set by each tap's own outliers.
        weights = np.ones(len(gaussians)) / max(((distances - mean) / deviation).sum(1).std(), 1e-3)
        return cls(gaussians, mean, deviation, weights)

    def build(self, add: Builder, signals: Signals) -> Signals:
        taps = [tensor(f"{names.TAP}{at}", np.float32, ["N", len(each.mean)]) for at, each in enumerate(self.gaussians)]
        columns = [_squared_distance(add, tap.name, each) for tap, each in zip(taps, self.gaussians, strict=True)]
        squared = add("Concat", *columns, axis=1)
        logs = add("Log", add("Where", add("Less", squared, SMALLEST), SMALLEST, squared))
        logs = add("Where", add("Less", logs, FARTHEST), logs, FARTHEST)
        z = add("Div", add("Sub", logs, self.mean), self.deviation)
        alarms = add("Mul", add("Relu", add("Sub", z, ALARM)), ALARM_GAIN)
        novelty = add("MatMul", add("Add", z, alarms), self.weights[:, None])
        novel = None if self.threshold is None else add("Greater", novelty, self.threshold)
        return replace(signals, novelty=novelty, novel=novel, distances=z, taps=tuple(taps))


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

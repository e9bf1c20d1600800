"""A confidence stage: a temperature that rises with the taps' distances, by slopes that are set by hand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.mahalanobis import SMALLEST
from calwrap.graph.builder import Builder
from calwrap.graph.head.signals import Signals, at_most

START, RANGE = 1.25, 4.0  # deviations: from about the 90% quantile of familiar rows, and how far
EARLY_SLOPE, MOST_ERROR, LAST_SLOPE = 2.5, 0.25, 0.6
MOST_LENGTH = 4.0  # of the last tap, in familiar lengths


@dataclass(frozen=True)
class AdaptiveTemperature:
    """The scalar × (1 + (z beyond START) · slopes × the last tap's length).

    Under shift, features often shrink, and the confidence with them. The length keeps that from counting twice.
    """

    slopes: np.ndarray
    familiar_length: float

    @classmethod
    def fit(cls, taps: Sequence[np.ndarray], error: float) -> "AdaptiveTemperature":
        """Early taps react to any change of texture. That costs accuracy roughly as the clean error is large."""
        early = [EARLY_SLOPE * min(error, MOST_ERROR) / (len(taps) - 1) for _ in taps[:-1]]
        length = max(float(np.linalg.norm(taps[-1], axis=1).mean()), SMALLEST)
        return cls(np.array([*early, LAST_SLOPE]), length)

    def build(self, add: Builder, signals: Signals) -> Signals:
        excess = add("Clip", add("Sub", signals.distances, START), 0.0, RANGE)
        length = add("Div", add("ReduceL2", signals.taps[-1].name, [1]), self.familiar_length)
        rise = add("Mul", add("MatMul", excess, self.slopes[:, None]), at_most(add, length, MOST_LENGTH))
        scores = add("Div", signals.scores, add("Add", rise, 1.0))
        return replace(signals, scores=scores)

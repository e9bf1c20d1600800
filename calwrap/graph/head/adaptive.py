"""A confidence stage: a temperature that rises as a row's features lie further from those of familiar rows.

Familiar rows are inputs like those that the model was calibrated on. The signals (`Signals`) are the named tensors that
each stage of the head hands to the next. `add` is the builder of the ONNX graph: calling it adds a node, and returns
the name of that node's output.

The temperature is that of `auto` × (1 + r·Σ s·clip(z − 1.25, 0, 4)), over each feature layer's distance z.

Here s is 0.6 for the last feature layer, and the others share 2.5 × the share of mistakes on the calibration rows,
which counts up to 0.25. Those feature layers react to any change of texture, which costs an accurate model little. r is
the length of the last feature layer over its usual length. Features often shrink under shift, and the confidence with
them, and r keeps that from counting twice. These constants were chosen on eight models of MNIST, Fashion-MNIST and
CIFAR. `adaptive` makes a model underconfident on shifts that it copes with.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.mahalanobis import SMALLEST
from calwrap.graph.builder import Builder
from calwrap.graph.head.signals import Signals, cap_values

START = 1.25  # the distance, in deviations, at which the rise starts: about the 90% quantile of familiar rows
RANGE = 4.0  # how many further deviations count
EARLY_SLOPE = 2.5  # times the model's error, shared among the early feature layers. The slopes are set by hand
MOST_ERROR = 0.25  # a higher error counts as this
LAST_SLOPE = 0.6  # of the last feature layer
MOST_LENGTH = 4.0  # of the last layer's features, in familiar lengths


@dataclass(frozen=True)
class AdaptiveTemperature:
    """A factor on the fitted temperature: 1 + (the distances beyond START) · slopes × the last features' length.

    Under shift, features often shrink, and the confidence with them. The length keeps that from counting twice.
    """

    slopes: np.ndarray
    familiar_length: float

    @classmethod
    def fit(cls, layer_features: Sequence[np.ndarray], error: float) -> "AdaptiveTemperature":
        """Set the slopes from the model's error on clean rows, and the familiar length from their features.

        Early layers react to any change of texture, which costs accuracy roughly in proportion to the clean error.
        """
        early_slopes = [EARLY_SLOPE * min(error, MOST_ERROR) / (len(layer_features) - 1) for _ in layer_features[:-1]]
        length = max(float(np.linalg.norm(layer_features[-1], axis=1).mean()), SMALLEST)
        return cls(np.array([*early_slopes, LAST_SLOPE]), length)

    def build(self, add: Builder, signals: Signals) -> Signals:
        """Add the nodes that divide each row's scores by its factor, and return the new signals."""
        excess = add("Clip", add("Sub", signals.distances, START), 0.0, RANGE)
        length = add("Div", add("ReduceL2", signals.layer_features[-1].name, [1]), self.familiar_length)
        rise = add("Mul", add("MatMul", excess, self.slopes[:, None]), cap_values(add, length, MOST_LENGTH))
        scores = add("Div", signals.scores, add("Add", rise, 1.0))
        return replace(signals, scores=scores)

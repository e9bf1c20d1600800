"""What a calibrator may say that it learned. calwrap turns these steps into ONNX.

Each maps scores [N, K] to new ones. The first takes the model's logits, and the softmax of the last is the
calibrated probabilities.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

FLOOR = -1e30  # stands in for a masked class's −inf, so that 0 × logit is still 0
LOG_FLOOR = math.log(1e-7)
MOST_LOG_ODDS = 80.0


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = np.maximum(logits - logits.max(1, keepdims=True), FLOOR)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def log_odds(scores: np.ndarray) -> np.ndarray:
    """Of each class against all the others."""
    log_p = log_softmax(scores)
    p, top = np.exp(log_p), np.arange(scores.shape[1]) == scores.argmax(1)[:, None]
    rest = np.where(top, np.where(top, 0, p).sum(1, keepdims=True), 1 - p)  # 1 − p would round to 0 at the top
    return (log_p - np.log(rest.clip(math.exp(-MOST_LOG_ODDS)))).clip(-MOST_LOG_ODDS)


@dataclass(frozen=True)
class Temperature:
    """scores / value"""

    value: float

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return log_softmax(scores / self.value)


@dataclass(frozen=True)
class Smoothing:
    """log((1 − share)·p + share/K), where p is the softmax of the scores. No class is then ever impossible."""

    share: float

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return np.log((1 - self.share) * np.exp(log_softmax(scores)) + self.share / scores.shape[1])


@dataclass(frozen=True)
class Linear:
    """scale·log p + x·weights + bias. x is log p floored at log 1e-7, less its mean if `centred`."""

    weights: np.ndarray  # [K, K], or its diagonal [K]
    bias: np.ndarray  # [K]
    scale: float = 1.0
    centred: bool = False

    def apply(self, scores: np.ndarray) -> np.ndarray:
        log_p = log_softmax(scores)
        x = linear_features(log_p, self.centred)
        return self.scale * log_p + (x @ self.weights if self.weights.ndim == 2 else x * self.weights) + self.bias


def linear_features(log_p: np.ndarray, centred: bool) -> np.ndarray:
    floored = np.maximum(log_p, LOG_FLOOR)
    return floored - floored.mean(1, keepdims=True) if centred else floored


@dataclass(frozen=True)
class Curves:
    """A class's new score is a curve of its log-odds: straight between the knots, and level beyond them."""

    knots: np.ndarray  # [M] for all classes, or [K, M]; strictly ascending
    values: np.ndarray  # the same shape

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return self.at(log_odds(scores))

    def at(self, points: np.ndarray) -> np.ndarray:
        if self.knots.ndim == 1:
            return np.interp(points, self.knots, self.values)
        return np.stack([np.interp(*each) for each in zip(points.T, self.knots, self.values, strict=True)], 1)


Step = Temperature | Smoothing | Linear | Curves


def applied(steps: Sequence[Step], scores: np.ndarray) -> np.ndarray:
    for step in steps:
        scores = step.apply(scores)
    return scores


def fault(step: object, classes: int) -> str | None:
    """Why a step cannot go into a file, if it cannot."""
    if not isinstance(step, Step):
        return f"{type(step).__name__} is none of Temperature, Smoothing, Linear and Curves"
    if not all(np.isfinite(value).all() for value in vars(step).values()):
        return f"its {type(step).__name__} holds NaN or infinity"
    match step:
        case Temperature(value) if value <= 0:
            return "a Temperature must be above 0"
        case Smoothing(share) if not 0 < share < 1:
            return "a Smoothing's share must lie between 0 and 1"
        case Linear(weights, bias, scale) if (
            weights.shape not in ((classes,), (classes, classes)) or bias.shape != (classes,) or scale < 0
        ):
            return f"a Linear needs weights [K] or [K, K], a bias [K], and a scale of 0 or more, where K is {classes}"
        case Curves(knots, values) if (
            knots.shape != values.shape or knots.shape[:-1] not in ((), (classes,)) or knots.size < 2
        ) or not (np.diff(knots) > 0).all():
            return f"Curves need ascending knots, [M] or [{classes}, M], and values of the same shape"
    return None

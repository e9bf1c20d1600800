"""What a calibrator may say that it learned. calwrap turns these steps into ONNX.

Each maps scores [N, K] to new ones. The first takes the model's logits, and the softmax of the last is the
calibrated probabilities.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

FLOOR = -1e30  # stands in for a masked class's −inf, so that 0 × logit is still 0
LOG_FLOOR = math.log(1e-7)  # the lowest log-probability that a Linear step's weights see
MOST_LOG_ODDS = 80.0  # log-odds are kept within ± this, where float32 can still hold their exponential
FEW_CLASSES = 32  # up to this many, scores are laid out by class


def lay_out_by_class(scores: np.ndarray) -> np.ndarray:
    """Return the same scores, with each class's column contiguous if the classes are few.

    NumPy works along the contiguous axis, and is several times slower where that axis is short.
    """
    return np.asfortranarray(scores) if scores.shape[1] <= FEW_CLASSES else scores


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Return each row's log-probabilities. A class whose logit is −inf gets a very low but finite one."""
    logits = lay_out_by_class(logits)
    shifted = np.maximum(logits - logits.max(1, keepdims=True), FLOOR)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def log_odds(scores: np.ndarray) -> np.ndarray:
    """Return the log-odds of each class against all the others, under the softmax of the scores."""
    log_p = log_softmax(scores)
    p = np.exp(log_p)
    top = np.arange(scores.shape[1]) == scores.argmax(1)[:, None]
    below_top = np.where(top, 0, p).sum(1, keepdims=True)
    rest = np.where(top, below_top, 1 - p)  # 1 − p would round to 0 at the top
    return (log_p - np.log(rest.clip(math.exp(-MOST_LOG_ODDS)))).clip(-MOST_LOG_ODDS)


@dataclass(frozen=True)
class Temperature:
    """A step that divides the scores by `value`."""

    value: float

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return log_softmax(scores / self.value)


@dataclass(frozen=True)
class Smoothing:
    """A step that gives log((1 − share)·p + share/K), where p is the scores' softmax. No class is then impossible."""

    share: float

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return np.log((1 - self.share) * np.exp(log_softmax(scores)) + self.share / scores.shape[1])


@dataclass(frozen=True)
class Linear:
    """A step that gives scale·log p + x·weights + bias. x is log p floored at log 1e-7, less its mean if `centred`."""

    weights: np.ndarray  # [K, K], or its diagonal [K]
    bias: np.ndarray  # [K]
    scale: float = 1.0
    centred: bool = False

    def apply(self, scores: np.ndarray) -> np.ndarray:
        log_p = log_softmax(scores)
        x = linear_features(log_p, self.centred)
        weighted = x @ self.weights if self.weights.ndim == 2 else x * self.weights
        return self.scale * log_p + weighted + self.bias


def linear_features(log_p: np.ndarray, centred: bool) -> np.ndarray:
    """Return what a Linear step's weights multiply: floored log-probabilities, less the row's mean if `centred`."""
    floored = np.maximum(log_p, LOG_FLOOR)
    return floored - floored.mean(1, keepdims=True) if centred else floored


@dataclass(frozen=True)
class Curves:
    """A step that gives each class a curve of its log-odds: straight between the knots, and level beyond them."""

    knots: np.ndarray  # [M] for all classes, or [K, M]; strictly ascending
    values: np.ndarray  # the same shape

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return self.at(log_odds(scores))

    def at(self, points: np.ndarray) -> np.ndarray:
        """Return each class's curve at these log-odds, which have a column for each class."""
        if self.knots.ndim == 1:
            return np.interp(points, self.knots, self.values)
        by_class = zip(points.T, self.knots, self.values, strict=True)
        return np.stack([np.interp(column, knots, values) for column, knots, values in by_class], 1)


Step = Temperature | Smoothing | Linear | Curves


def apply_steps(steps: Sequence[Step], scores: np.ndarray) -> np.ndarray:
    """Return the scores after each of the steps has been applied in turn."""
    for step in steps:
        scores = step.apply(scores)
    return scores


def find_step_fault(step: object, classes: int) -> str | None:
    """Return the reason why a step cannot go into a file with this many classes, or None if it can."""
    if not isinstance(step, Step):
        return f"{type(step).__name__} is none of Temperature, Smoothing, Linear and Curves"
    if not all(np.isfinite(value).all() for value in vars(step).values()):
        return f"its {type(step).__name__} holds NaN or infinity"
    match step:
        case Temperature(value) if value <= 0:
            return "a Temperature must be above 0"
        case Smoothing(share) if not 0 < share < 1:
            return "a Smoothing's share must lie between 0 and 1"
        case Linear() if not _is_valid_linear(step, classes):
            return f"a Linear needs weights [K] or [K, K], a bias [K], and a scale of 0 or more, where K is {classes}"
        case Curves() if not _is_valid_curves(step, classes):
            return f"Curves need ascending knots, [M] or [{classes}, M], and values of the same shape"
    return None


def _is_valid_linear(step: Linear, classes: int) -> bool:
    """Return whether the weights and the bias are shaped for this many classes, and the scale is not negative."""
    weights_fit = step.weights.shape in ((classes,), (classes, classes))
    return weights_fit and step.bias.shape == (classes,) and step.scale >= 0


def _is_valid_curves(step: Curves, classes: int) -> bool:
    """Return whether there is one curve, or one for each class, with ascending knots and a value at each."""
    if step.knots.shape != step.values.shape or step.knots.shape[:-1] not in ((), (classes,)):
        return False
    return step.knots.size >= 2 and bool((np.diff(step.knots) > 0).all())

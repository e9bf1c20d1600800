"""Recalibrate on unlabelled rows whose class mix is known: move their probabilities until they add up to it."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from calwrap.calibration.mahalanobis import SMALLEST
from calwrap.plugin.steps import log_softmax

RIDGE = 0.005  # on the bias
ROUNDS, FOLDS = 4, 4
SHRINKAGE = 3.0  # of the mean variance, added to the diagonal of the features' covariance
KEPT, ADDED = 0.4, 0.85  # the weights of the model's own scores, and of the discriminant's
ROWS_FOR_A_CLASS = 5


@dataclass(frozen=True)
class Rebalancing:
    """Scores become kept × scores + (the last tap, at length 1) · weights + bias."""

    bias: np.ndarray
    kept: float = 1.0
    weights: np.ndarray | None = None  # [D, K]


def class_bias(scores: np.ndarray, mix: np.ndarray, mix_rows: float, caution: float) -> np.ndarray:
    """Minimises mean logsumexp(scores + bias) − mix·bias + RIDGE·|bias|²/2: a softened optimal transport.

    The mix was counted on `mix_rows` rows, and these rows are a sample too. So the gap to close is first shrunk,
    as James and Stein would, by `caution` times what chance alone would leave.
    """
    probabilities = np.exp(log_softmax(scores))
    found = probabilities.mean(0)
    variance = probabilities.var(0) / len(scores) + mix * (1 - mix) / mix_rows
    surprise = ((found - mix) ** 2 / variance.clip(1e-12)).mean()
    target = found + max(0, 1 - caution / max(surprise, 1e-12)) * (mix - found)

    def objective(bias: np.ndarray) -> tuple[float, np.ndarray]:
        moved = scores + bias
        log_p = log_softmax(moved)
        value = (moved.max(1) - log_p.max(1)).mean() - target @ bias + RIDGE * bias @ bias / 2
        return value, np.exp(log_p).mean(0) - target + RIDGE * bias

    return minimize(objective, np.zeros(len(mix)), jac=True, method="L-BFGS-B").x


def self_trained(scores: np.ndarray, tap: np.ndarray, mix: np.ndarray, mix_rows: float) -> Rebalancing:
    """Also follow the classes to where they now lie in the last tap, which a bias alone cannot.

    Each round fits a linear discriminant to the balanced probabilities, and balances its out-of-fold scores.
    """
    features = tap.astype(float) / np.linalg.norm(tap, axis=1, keepdims=True).clip(SMALLEST)
    folds = np.random.default_rng(0).permutation(len(scores)) % FOLDS
    first = beliefs = np.exp(log_softmax(scores + class_bias(scores, mix, mix_rows, 0.5)))
    for _ in range(ROUNDS):
        targets = beliefs**2 / (beliefs**2).sum(1, keepdims=True)
        held_out = np.empty_like(scores)
        for held in (folds == fold for fold in range(FOLDS)):
            weights, offsets = _discriminant(features[~held], targets[~held])
            held_out[held] = features[held] @ weights + offsets
        scale = ADDED * _scale(held_out, first)
        joint = KEPT * scores + scale * held_out
        bias = class_bias(joint, mix, mix_rows, 0.5)
        beliefs = np.exp(log_softmax(joint + bias))
    weights, offsets = _discriminant(features, targets)
    return Rebalancing(bias + scale * offsets, KEPT, scale * weights)


def _discriminant(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = features.mean(0)
    centred = features - mean
    centres = targets.T @ centred / (targets.sum(0)[:, None] + 1)
    within = centred.T @ centred / len(centred) - centres.T @ (centres * targets.mean(0)[:, None])
    within += np.eye(len(within)) * max(SHRINKAGE * within.diagonal().mean(), SMALLEST**2)
    weights = np.linalg.solve(within, centres.T)
    return weights, -mean @ weights - (centres * weights.T).sum(1) / 2


def _scale(scores: np.ndarray, targets: np.ndarray) -> float:
    """The inverse temperature at which the scores best predict the targets."""
    found = minimize_scalar(lambda log: -(targets * log_softmax(scores * np.exp(log))).sum(), bounds=(-8, 4))
    return float(np.exp(found.x))

"""What to do where one temperature leaves confidence miscalibrated. No step changes a label."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from calwrap.calibration.logits import Logits, log_softmax
from calwrap.calibration.temperature import HIGHEST, LOWEST, refit_temperature
from calwrap.metrics.binned import ece

TRIGGER_ECE = 0.02
LOG_FLOOR = math.log(1e-7)
FOLDS = 4
LEAST_ROWS = 10 * FOLDS
MOST_ROWS, MOST_CELLS = 20_000, 2**22
FULL_MATRIX_CLASSES = 100
RIDGES = (1000.0, 100.0, 10.0, 1.0)  # on the summed NLL, so that more rows outweigh it
ITERATIONS = 60


@dataclass(frozen=True)
class ScoreMap:
    """Calibrated scores are z/T + (log p − its mean)·V + b, where p is softmax(z), floored at 1e-7.

    Where T is above 1, p is softmax(z/T): logits in the thousands would otherwise all lie on the floor.
    """

    temperature: float
    correction: str | None = None
    weights: np.ndarray | None = None  # V: [K, K], or its diagonal [K]
    bias: np.ndarray | None = None
    ridge: float = 0.0  # that V was fitted with

    def apply(self, logits: np.ndarray) -> np.ndarray:
        scaled = log_softmax(logits / self.temperature)
        return (
            scaled
            if self.weights is None
            else scaled + _times(_features(logits, self.temperature), self.weights) + self.bias
        )

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        """The calibrated probability of the label that the raw logits give."""
        return np.exp(log_softmax(self.apply(logits))[np.arange(len(logits)), logits.argmax(1)])


def correct(rows: Logits, temperature: float) -> ScoreMap:
    """Keep a step only if it lowers the cross-validated log-loss of confidence by two standard errors."""
    best = ScoreMap(temperature)
    if len(rows) < LEAST_ROWS:
        return best
    sample = rows.sample(min(MOST_ROWS, MOST_CELLS // rows.classes))
    logits, labels = sample.matrix.astype(np.float32), sample.labels
    right = logits.argmax(1) == labels
    if right.all() or not right.any() or ece(best.confidence(logits), right) <= TRIGGER_ECE:
        return best
    folds = np.random.default_rng(0).permutation(len(labels)) % FOLDS
    losses = _log_loss(best.confidence(logits), right)

    top_label = np.empty(len(labels))
    for held in (folds == fold for fold in range(FOLDS)):
        top_label[held] = _top_label(logits[~held], right[~held]).confidence(logits[held])
    if _clearly_lower(_log_loss(top_label, right), losses):
        best, losses = _top_label(logits, right), _log_loss(top_label, right)

    ridge, matrix_losses, start = _choose_ridge(logits, labels, folds, temperature)
    if _clearly_lower(matrix_losses, losses):
        best = _matrix(logits, labels, ridge, start)
    return best


def refitted(like: ScoreMap, rows: Logits) -> ScoreMap:
    """The same kind of map, from other rows."""
    temperature = refit_temperature(rows, like.temperature)
    if like.correction is None:
        return ScoreMap(temperature)
    sample = rows.sample(min(MOST_ROWS, MOST_CELLS // rows.classes))
    logits, labels = sample.matrix.astype(np.float32), sample.labels
    if like.weights is None:
        return _top_label(logits, logits.argmax(1) == labels)
    return _matrix(logits, labels, like.ridge, ScoreMap(temperature))


def _log_loss(confidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    return -np.log(np.where(right, confidence, 1 - confidence).astype(np.float64).clip(1e-7))


def _clearly_lower(losses: np.ndarray, than: np.ndarray) -> bool:
    gain = than - losses
    return bool(gain.mean() > 2 * gain.std(ddof=1) / math.sqrt(len(gain)))


def _top_label(logits: np.ndarray, right: np.ndarray) -> ScoreMap:
    gaps = logits - logits.max(1, keepdims=True)

    def loss(log_temperature: float) -> float:
        return _log_loss(1 / np.exp(gaps / math.exp(log_temperature)).sum(1, dtype=np.float64), right).mean()

    # This loss need not be convex, so a coarse grid picks the valley.
    grid = np.linspace(math.log(LOWEST), math.log(HIGHEST), 21)
    at = int(np.argmin([loss(point) for point in grid]))
    valley = grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)]
    found = minimize_scalar(loss, bounds=valley, method="bounded", options={"xatol": 1e-3})
    return ScoreMap(math.exp(found.x), "top-label")


def _choose_ridge(
    logits: np.ndarray, labels: np.ndarray, folds: np.ndarray, temperature: float
) -> tuple[float, np.ndarray, ScoreMap]:
    """Weaken the ridge while that helps. Returns it, its held-out losses, and a fit to start from."""
    right = logits.argmax(1) == labels
    fits = [ScoreMap(temperature)] * FOLDS
    best = (RIDGES[0], np.full(len(labels), np.inf), fits[0])
    for ridge in RIDGES:
        confidence = np.empty(len(labels))
        for fold in range(FOLDS):
            held = folds == fold
            fits[fold] = _matrix(logits[~held], labels[~held], ridge, fits[fold])
            confidence[held] = fits[fold].confidence(logits[held])
        losses = _log_loss(confidence, right)
        if losses.mean() >= best[1].mean():
            break
        best = (ridge, losses, fits[0])
    return best


def _features(logits: np.ndarray, temperature: float) -> np.ndarray:
    floored = np.maximum(log_softmax(logits / max(temperature, 1)), LOG_FLOOR)
    return floored - floored.mean(1, keepdims=True)


def _times(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return features @ weights if weights.ndim == 2 else features * weights


def _matrix(logits: np.ndarray, labels: np.ndarray, ridge: float, start: ScoreMap) -> ScoreMap:
    base = log_softmax(logits / start.temperature)
    possible = base[np.arange(len(labels)), labels] > -1e20  # no correction revives a masked class
    base, labels = base[possible], labels[possible]
    features, (count, classes) = _features(logits[possible], start.temperature), base.shape
    own = np.arange(count), labels
    shape = (classes, classes) if classes <= FULL_MATRIX_CLASSES else (classes,)

    def unpack(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return flat[classes:].reshape(shape).astype(np.float32), flat[:classes].astype(np.float32)

    # The bias has a weak ridge of its own, or a class that the rows lack would be driven to probability 0.
    penalty = np.concatenate([np.ones(classes), np.full(math.prod(shape), ridge)])

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = unpack(flat)
        log_p = log_softmax(base + _times(features, weights) + bias)
        residual = np.exp(np.maximum(log_p, -60))  # any lower and the products below turn subnormal, and slow
        residual[own] -= 1
        slope = features.T @ residual if len(shape) == 2 else (features * residual).sum(0)
        value = (penalty * flat**2).sum() / 2 - log_p[own].sum(dtype=np.float64)
        return value / count, (np.concatenate([residual.sum(0), slope.ravel()]) + penalty * flat) / count

    flat = np.zeros(len(penalty))
    if start.weights is not None and start.bias is not None:
        flat = np.concatenate([start.bias, start.weights.ravel()])
    found = minimize(objective, flat, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS, "ftol": 1e-6})
    return ScoreMap(start.temperature, "matrix", *unpack(found.x), ridge)

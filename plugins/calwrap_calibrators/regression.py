"""What most of the calibrators share: a multinomial regression on log-probabilities, which shrinks to no change."""

import numpy as np
from scipy.optimize import minimize

from calwrap.calibration.logits import Logits
from calwrap.calibration.temperature import refit_temperature
from calwrap.plugin import Linear, Smoothing, Step, Temperature
from calwrap.plugin.steps import applied, linear_features, log_softmax

ITERATIONS = 60
SHARES = (1e-4, 3e-3, 3e-2)
LEAST_GAIN = 3.0  # in the summed NLL, for smoothing to be worth its parameter
FAR_OUT = -9.0  # without a true class this unlikely, smoothing would only blur what the tails say
SAMPLE_CELLS = 2**17


def fit_linear(
    scores: np.ndarray,
    labels: np.ndarray,
    scale: float,
    ridges: np.ndarray | None,
    bias_ridge: float,
    centred: bool = False,
) -> Linear:
    """Minimises the summed NLL plus Σ ridge·weight²/2, so that more rows outweigh the ridges.

    The weights have the shape of `ridges`, and are 0 without them. The scale starts at `scale`, and is free;
    the ridges hold for weights in its units, so that the model's own temperature does not matter.
    """
    log_p = log_softmax(scores)
    possible = log_p[np.arange(len(labels)), labels] > -1e20  # no correction revives a masked class
    log_p, labels = log_p[possible], labels[possible]
    x, base, (count, classes) = linear_features(log_p, centred), (scale * log_p).clip(-1e4), log_p.shape
    own, shape = (np.arange(count), labels), (0,) if ridges is None else ridges.shape
    penalty = np.concatenate(
        [[1e-3], np.full(classes, bias_ridge), [] if ridges is None else ridges.ravel() / scale**2]
    )

    def curvature(values: np.ndarray, spread: np.ndarray) -> np.ndarray:
        return (values**2).T @ spread if len(shape) == 2 else (values**2 * spread).sum(0)

    # In units of its own curvature, every parameter converges in a few steps.
    p = np.exp(log_softmax(base).clip(-60))
    spread, by_scale = p * (1 - p), ((p * base**2).sum(1) - (p * base).sum(1) ** 2).sum()
    by_weight = np.zeros(0) if ridges is None else curvature(x, spread).ravel()
    units = 1 / np.sqrt(np.concatenate([[max(by_scale, 1)], spread.sum(0), by_weight]) + penalty)

    def unpack(flat: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        parts = flat[1:].astype(scores.dtype)
        return float(np.exp(min(flat[0], 10))), parts[:classes], parts[classes:].reshape(shape)

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        flat = scaled * units
        factor, bias, weights = unpack(flat)
        moved = factor * base + bias
        if ridges is not None:
            moved += x @ weights if len(shape) == 2 else x * weights
        log_q = log_softmax(moved)
        residual = np.exp(np.maximum(log_q, -60))  # any lower and the products below turn subnormal, and slow
        residual[own] -= 1
        slopes = [] if ridges is None else x.T @ residual if len(shape) == 2 else np.einsum("ij,ij->j", x, residual)
        slope = np.concatenate([[factor * np.vdot(base, residual)], residual.sum(0), np.ravel(slopes)])
        return penalty @ flat**2 / 2 - log_q[own].sum(dtype=np.float64), (slope + penalty * flat) * units

    options = {"maxiter": ITERATIONS, "ftol": 1e-6, "gtol": 0.02}
    found = minimize(objective, np.zeros(len(units)), jac=True, method="L-BFGS-B", options=options)
    factor, bias, weights = unpack(found.x * units)
    return Linear(np.zeros(classes) if ridges is None else weights, bias, scale * factor, centred)


def prepared(logits: np.ndarray, labels: np.ndarray, temperature: float) -> tuple[list[Step], np.ndarray, float]:
    """Steps to take first, the scores after them, and the scale that those then need.

    A forest's zeros and naive Bayes's certainties lie far out in log-probability, and would decide every slope, so
    they are smoothed where that fits better. Logits in the thousands are divided first, or all would lie on the floor.
    """
    plain: list[Step] = [Temperature(max(temperature, 1))]
    if log_softmax(logits)[np.arange(len(labels)), labels].min() > FAR_OUT:
        return plain, applied(plain, logits), 1 / min(temperature, 1)
    rows = slice(None, None, max(1, logits.size // SAMPLE_CELLS))

    def judged(steps: list[Step]) -> tuple[float, float, list[Step]]:
        scores, truth = applied(steps, logits[rows]), labels[rows]
        fitted = refit_temperature(Logits.of(scores, truth), min(temperature, 1))
        nll = -log_softmax(scores / fitted)[np.arange(len(truth)), truth].clip(-50).sum()
        return nll + LEAST_GAIN * (steps is not plain), 1 / fitted, steps

    options = [
        plain,
        *([*first, Smoothing(share)] for first in ([[], plain] if temperature > 2 else [[]]) for share in SHARES),
    ]
    _, scale, steps = min(map(judged, options), key=lambda each: each[0])
    return steps, applied(steps, logits), 1 / min(temperature, 1) if steps is plain else scale

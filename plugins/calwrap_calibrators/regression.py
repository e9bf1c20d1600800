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
FAR_OUT = -9.0  # without a true class this unlikely, smoothing is not worth trying
MOST_UNDIVIDED = 5.0  # uncentred features depend on the temperature, and are the source's own up to this one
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


def fit_prepared(
    logits: np.ndarray, labels: np.ndarray, temperature: float, ridges: np.ndarray, bias_ridge: float, centred: bool
) -> list[Step]:
    """The regression, after whichever first steps make it fit best.

    Logits in the thousands are divided first, or all would lie on the floor. A forest's zeros and naive Bayes's
    certainties lie far out in log-probability, and would decide every slope, so smoothing them is tried too.
    """
    fits: list[list[Step]] = []
    divisor = temperature if temperature > (1 if centred else MOST_UNDIVIDED) else 1.0
    plain: list[Step] = [Temperature(divisor)]
    for steps, scale in (plain, divisor / temperature), *_smoothed(logits, labels, temperature):
        fits.append([*steps, fit_linear(applied(steps, logits), labels, scale, ridges, bias_ridge, centred)])
    if len(fits) == 1:
        return fits[0]
    unsmoothed, smoothed = (_nll(applied(steps, logits), labels) for steps in fits)
    return fits[int(smoothed + LEAST_GAIN < unsmoothed)]


def _smoothed(logits: np.ndarray, labels: np.ndarray, temperature: float) -> list[tuple[list[Step], float]]:
    """The smoothing that suits one temperature best, and the scale after it, if it beats having none."""
    if log_softmax(logits)[np.arange(len(labels)), labels].min() > FAR_OUT:
        return []
    rows = slice(None, None, max(1, logits.size // SAMPLE_CELLS))
    starts: list[list[Step]] = [[], [Temperature(temperature)]] if temperature > 2 else [[]]
    best, least = [], _nll(logits[rows] / temperature, labels[rows])
    for steps in ([*start, Smoothing(share)] for start in starts for share in SHARES):
        scores = applied(steps, logits[rows])
        scale = 1 / refit_temperature(Logits.of(scores, labels[rows]), 1.0)
        if (nll := _nll(scores * scale, labels[rows])) < least:
            best, least = [(steps, scale)], nll
    return best


def _nll(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(-log_softmax(scores)[np.arange(len(labels)), labels].clip(-50).sum())

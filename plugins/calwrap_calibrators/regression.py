"""What most of the calibrators share: a multinomial regression on log-probabilities, which shrinks to no change."""

import numpy as np
from scipy.optimize import minimize

from calwrap.calibration.logits import Logits
from calwrap.calibration.temperature import refit_temperature
from calwrap.plugin import Linear, Smoothing, Step, Temperature
from calwrap.plugin.steps import apply_steps, lay_out_by_class, linear_features, log_softmax

ITERATIONS = 60  # the most that L-BFGS takes
SHARES = (1e-4, 3e-3, 3e-2)  # the amounts of smoothing that are tried
LEAST_GAIN = 3.0  # smoothing must lower the summed NLL by this, to pay for its parameter
FAR_OUT = -9.0  # smoothing is tried only if some row's true class has a log-probability this low
MOST_UNDIVIDED = 5.0  # uncentred features depend on the temperature, and are the source's own up to this one
SAMPLE_CELLS = 2**17  # about this many logits are used to choose the smoothing


def fit_linear(
    scores: np.ndarray,
    labels: np.ndarray,
    scale: float,
    ridges: np.ndarray | None,
    bias_ridge: float,
    centred: bool = False,
) -> Linear:
    """Return the Linear step that minimises the summed NLL plus Σ ridge·weight²/2, so that more rows outweigh ridges.

    The weights have the shape of `ridges`, and are 0 without them. The scale starts at `scale`, and is free;
    the ridges hold for weights in its units, so that the model's own temperature does not matter.
    """
    log_p = log_softmax(scores)
    possible = log_p[np.arange(len(labels)), labels] > -1e20  # no correction revives a masked class
    log_p = lay_out_by_class(log_p[possible])
    rows, classes = log_p.shape
    true_classes = (np.arange(rows), labels[possible])
    features = linear_features(log_p, centred)
    base = (scale * log_p).clip(-1e4)  # the scores before any correction
    weight_shape = (0,) if ridges is None else ridges.shape
    is_matrix = len(weight_shape) == 2

    # The parameters lie in one vector: the log of a factor on the scale, then the biases, then the weights.
    weight_penalty = np.zeros(0) if ridges is None else ridges.ravel() / scale**2
    penalty = np.concatenate([[1e-3], np.full(classes, bias_ridge), weight_penalty])
    # In units of its own curvature, every parameter converges in a few steps.
    units = 1 / np.sqrt(_compute_curvature(base, features, ridges) + penalty)

    def unpack(parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the factor on the scale, the biases and the weights."""
        factor = float(np.exp(min(parameters[0], 10)))
        rest = parameters[1:].astype(scores.dtype)
        return factor, rest[:classes], rest[classes:].reshape(weight_shape)

    def compute_objective(in_units: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the penalised NLL and its gradient."""
        parameters = in_units * units
        factor, bias, weights = unpack(parameters)
        corrected = factor * base + bias
        if ridges is not None:
            corrected += np.matmul(features, weights, out=np.empty_like(base)) if is_matrix else features * weights
        log_q = log_softmax(corrected)
        residual = np.exp(np.maximum(log_q, -60))  # any lower and the products below turn subnormal, and slow
        residual[true_classes] -= 1
        gradients = [np.array([factor * np.vdot(base.ravel("K"), residual.ravel("K"))]), residual.sum(0)]
        if ridges is not None:
            by_weight = features.T @ residual if is_matrix else np.einsum("ij,ij->j", features, residual)
            gradients.append(by_weight.ravel())
        objective = penalty @ parameters**2 / 2 - log_q[true_classes].sum(dtype=np.float64)
        return objective, (np.concatenate(gradients) + penalty * parameters) * units

    options = {"maxiter": ITERATIONS, "ftol": 1e-6, "gtol": 0.02}
    optimum = minimize(compute_objective, np.zeros(len(units)), jac=True, method="L-BFGS-B", options=options)
    factor, bias, weights = unpack(optimum.x * units)
    return Linear(np.zeros(classes) if ridges is None else weights, bias, scale * factor, centred)


def _compute_curvature(base: np.ndarray, features: np.ndarray, ridges: np.ndarray | None) -> np.ndarray:
    """Return the NLL's second derivative in each parameter of `fit_linear`, where nothing is corrected yet."""
    p = np.exp(log_softmax(base).clip(-60))
    variance = p * (1 - p)
    by_scale = ((p * base**2).sum(1) - (p * base).sum(1) ** 2).sum()
    if ridges is None:
        by_weight = np.zeros(0)
    elif ridges.ndim == 2:
        by_weight = (features**2).T @ variance
    else:
        by_weight = (features**2 * variance).sum(0)
    return np.concatenate([[max(by_scale, 1)], variance.sum(0), by_weight.ravel()])


def fit_regression_steps(
    logits: np.ndarray, labels: np.ndarray, temperature: float, ridges: np.ndarray, bias_ridge: float, centred: bool
) -> list[Step]:
    """Return a fitted Linear step, after whichever first steps let it fit best.

    Logits in the thousands are divided first, or all would lie on the floor. A forest's zeros and naive Bayes's
    certainties lie far out in log-probability, and would decide every slope, so smoothing them is tried too.
    """

    def fit_after(steps: list[Step], scale: float) -> list[Step]:
        return [*steps, fit_linear(apply_steps(steps, logits), labels, scale, ridges, bias_ridge, centred)]

    most_undivided = 1 if centred else MOST_UNDIVIDED
    divisor = temperature if temperature > most_undivided else 1.0
    plain = fit_after([Temperature(divisor)], divisor / temperature)
    smoothing = _choose_smoothing(logits, labels, temperature)
    if smoothing is None:
        return plain
    smoothed = fit_after(*smoothing)
    plain_nll = _sum_nll(apply_steps(plain, logits), labels)
    smoothed_nll = _sum_nll(apply_steps(smoothed, logits), labels)
    return smoothed if smoothed_nll + LEAST_GAIN < plain_nll else plain


def _choose_smoothing(logits: np.ndarray, labels: np.ndarray, temperature: float) -> tuple[list[Step], float] | None:
    """Return the smoothing steps after which one scale fits best, and that scale, or None if none of them helps."""
    if log_softmax(logits)[np.arange(len(labels)), labels].min() > FAR_OUT:
        return None
    stride = max(1, logits.size // SAMPLE_CELLS)
    logits = logits[::stride]
    labels = labels[::stride]
    trials: list[list[Step]] = [[Smoothing(share)] for share in SHARES]
    if temperature > 2:
        trials += [[Temperature(temperature), Smoothing(share)] for share in SHARES]
    best = None
    least_nll = _sum_nll(logits / temperature, labels)
    for steps in trials:
        scores = apply_steps(steps, logits)
        scale = 1 / refit_temperature(Logits.from_matrix(scores, labels), 1.0)
        nll = _sum_nll(scores * scale, labels)
        if nll < least_nll:
            best = (steps, scale)
            least_nll = nll
    return best


def _sum_nll(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the negative log-likelihood of the labels, summed over the rows. No row adds more than 50."""
    return float(-log_softmax(scores)[np.arange(len(labels)), labels].clip(-50).sum())

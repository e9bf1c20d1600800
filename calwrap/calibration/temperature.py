"""Temperature scaling: fit the one temperature that minimises the negative log-likelihood (NLL)."""

import math
from dataclasses import dataclass

import numpy as np

from calwrap.calibration.logits import Logits
from calwrap.plugin.steps import FLOOR, lay_out_by_class
from calwrap.system.notices import warn

# The bounds on the temperature.
LOWEST = 0.01
HIGHEST = 10_000.0
GRID = (1.25, 1.5, 1.75, 2.0)  # the MaxEnt paper's
EXACT_CELLS = 2**20  # up to here the fit runs in float64; beyond, a sample of this size gives it a start
TOLERANCE = 1e-4  # Newton's method squares the error, so a last step of this size leaves about 1e-8
MAX_STEPS = 2 * math.ceil(math.log2(math.log(HIGHEST / LOWEST) / TOLERANCE**2))


@dataclass(frozen=True)
class TemperatureLoss:
    """Mean NLL at one inverse temperature, with its first two derivatives there."""

    value: float
    slope: float
    curvature: float
    mistakes: int


def measure_loss(logits: Logits, inverse: float) -> TemperatureLoss:
    """Return the mean NLL of the logits times `inverse`, with its derivatives and the number of mistakes."""
    dtype = np.float64 if len(logits) * logits.classes <= EXACT_CELLS else np.float32
    totals = np.zeros(3)
    count = 0
    mistakes = 0
    for block, labels in logits.blocks():
        rows = np.arange(len(block))
        predicted = block.argmax(1)
        gaps = np.subtract(lay_out_by_class(block), block[rows, predicted][:, None], dtype=dtype)
        if gaps.min() < FLOOR:
            np.maximum(gaps, FLOOR, out=gaps)
        true_gap = gaps[rows, labels].astype(np.float64)
        weights = gaps * dtype(inverse)
        np.exp(weights, out=weights)
        total = np.einsum("ij->i", weights).astype(np.float64)
        weights *= gaps
        mean_gap = np.einsum("ij->i", weights) / total
        mean_square = np.einsum("ij,ij->i", weights, gaps) / total
        # A row whose own class is masked has an infinite NLL at every temperature, so it has no say.
        is_usable = true_gap > FLOOR / 2
        losses = np.log(total) - inverse * true_gap
        slopes = mean_gap - true_gap
        curvatures = mean_square - mean_gap**2
        totals += [term[is_usable].sum() for term in (losses, slopes, curvatures)]
        count += int(is_usable.sum())
        mistakes += int((predicted != labels)[is_usable].sum())
    value, slope, curvature = totals / max(count, 1)
    return TemperatureLoss(value, slope, curvature, mistakes)


def fit_temperature(logits: Logits) -> float:
    """Return the temperature with the lowest NLL. Warn if it is at a bound, or stays at 1 for want of any mistake."""
    start = 1.0
    if len(logits) * logits.classes > EXACT_CELLS:
        sample = logits.subsample(max(1, EXACT_CELLS // logits.classes)).load_into_memory()
        start = _find_best_inverse(sample, start) or start
    inverse = _find_best_inverse(logits, start)
    if inverse is None:
        warn(
            f"The model makes no mistakes on the {len(logits):,} calibration rows, so they cannot show how "
            "unsure it should be, and the temperature stays at 1. Calibrate on more rows, or on harder ones. If it "
            "was trained on these rows, that also voids any promise."
        )
        return 1.0
    if inverse in (1 / LOWEST, 1 / HIGHEST):
        warn(
            f"The temperature fit hit its bound of {1 / inverse:,g}: the scores say little about these labels, "
            "or are on an extreme scale. Check the class order and the preprocessing."
        )
    return 1 / inverse


def refit_temperature(logits: Logits, near: float) -> float:
    """Return the temperature for a fold of the rows that gave `near`, or `near` itself if the fold has no mistakes."""
    return 1 / (_find_best_inverse(logits, 1 / near) or 1 / near)


def choose_grid_temperature(logits: Logits) -> float:
    """Return the temperature in GRID that has the lowest NLL."""
    return min(GRID, key=lambda temperature: measure_loss(logits, 1 / temperature).value)


def _find_best_inverse(logits: Logits, inverse: float) -> float | None:
    """Return the inverse temperature at which the slope of NLL is 0, or None if no row is a mistake.

    The search is Newton's method from `inverse`. Where a step would leave the bracket or grow, it bisects instead.
    """
    least = 1 / HIGHEST
    most = 1 / LOWEST
    low = 0.0
    high = math.inf
    last_step = math.inf
    for _ in range(MAX_STEPS):
        loss = measure_loss(logits, inverse)
        if not loss.mistakes:
            return None
        if loss.slope == 0 or inverse == (least if loss.slope > 0 else most):
            break
        if loss.slope > 0:
            high = inverse
        else:
            low = inverse
        newton = inverse - loss.slope / max(loss.curvature, 1e-300)
        proposal = min(max(newton, least), most)
        if abs(newton - inverse) <= TOLERANCE * inverse:
            return proposal
        if not low < proposal < high or abs(math.log(proposal / inverse)) > last_step:
            proposal = math.sqrt(max(low, least) * min(high, most))
            is_bracketed = low > 0 and math.isfinite(high)
            if math.isclose(proposal, inverse, rel_tol=0.5) and not is_bracketed:
                proposal = most if low else least
        last_step = abs(math.log(proposal / inverse))
        inverse = proposal
    return inverse

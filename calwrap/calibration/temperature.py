"""The one temperature that minimises NLL."""

import math
from dataclasses import dataclass

import numpy as np

from calwrap.calibration.logits import Logits
from calwrap.plugin.steps import FLOOR
from calwrap.system.notices import warn

LOWEST, HIGHEST = 0.01, 10_000.0
GRID = (1.25, 1.5, 1.75, 2.0)  # the MaxEnt paper's
EXACT_CELLS = 2**20  # up to here the fit runs in float64; beyond, a sample of this size gives it a start
TOLERANCE = 1e-4  # Newton's method squares the error, so a last step of this size leaves about 1e-8
MAX_STEPS = 2 * math.ceil(math.log2(math.log(HIGHEST / LOWEST) / TOLERANCE**2))


@dataclass(frozen=True)
class Loss:
    """Mean NLL at one inverse temperature, with its first two derivatives there."""

    value: float
    slope: float
    curvature: float
    mistakes: int


def loss_at(logits: Logits, inverse: float) -> Loss:
    dtype = np.float64 if len(logits) * logits.classes <= EXACT_CELLS else np.float32
    totals, count, mistakes = np.zeros(3), 0, 0
    for block, labels in logits.blocks():
        rows, predicted = np.arange(len(block)), block.argmax(1)
        gaps = np.subtract(block, block[rows, predicted][:, None], dtype=dtype)
        if gaps.min() < FLOOR:
            np.maximum(gaps, FLOOR, out=gaps)
        own = gaps[rows, labels].astype(np.float64)
        weights = gaps * dtype(inverse)
        np.exp(weights, out=weights)
        total = np.einsum("ij->i", weights).astype(np.float64)
        weights *= gaps
        first, second = np.einsum("ij->i", weights) / total, np.einsum("ij,ij->i", weights, gaps) / total
        # A row whose own class is masked has an infinite NLL at every temperature, so it has no say.
        fits = own > FLOOR / 2
        totals += [term[fits].sum() for term in (np.log(total) - inverse * own, first - own, second - first**2)]
        count += int(fits.sum())
        mistakes += int((predicted != labels)[fits].sum())
    value, slope, curvature = totals / max(count, 1)
    return Loss(value, slope, curvature, mistakes)


def fit_temperature(logits: Logits) -> float:
    start = 1.0
    if len(logits) * logits.classes > EXACT_CELLS:
        start = _root(logits.thinned(max(1, EXACT_CELLS // logits.classes)).in_memory(), start) or start
    inverse = _root(logits, start)
    if inverse is None:
        warn(
            f"The model makes no mistakes on the {len(logits):,} calibration rows, so they cannot show how "
            "unsure it should be, and the temperature stays at 1. The likely cause is that it was trained on them, "
            "which also voids any promise. Calibrate on rows that it has not seen, or on more or harder ones."
        )
        return 1.0
    if inverse in (1 / LOWEST, 1 / HIGHEST):
        warn(
            f"The temperature fit hit its bound of {1 / inverse:,g}: the scores say little about these labels, "
            "or are on an extreme scale. Check the class order and the preprocessing."
        )
    return 1 / inverse


def refit_temperature(logits: Logits, near: float) -> float:
    """For a fold of the rows that gave `near`, which stands where the fold has no mistakes to learn from."""
    return 1 / (_root(logits, 1 / near) or 1 / near)


def grid_temperature(logits: Logits) -> float:
    return min(GRID, key=lambda temperature: loss_at(logits, 1 / temperature).value)


def _root(logits: Logits, inverse: float) -> float | None:
    """Where the slope of NLL is 0: Newton's method, kept inside a bracket. None if no row is a mistake."""
    least, most = 1 / HIGHEST, 1 / LOWEST
    low, high, last_step = 0.0, math.inf, math.inf
    for _ in range(MAX_STEPS):
        loss = loss_at(logits, inverse)
        if not loss.mistakes:
            return None
        if loss.slope == 0 or inverse == (least if loss.slope > 0 else most):
            break
        low, high = (low, inverse) if loss.slope > 0 else (inverse, high)
        newton = inverse - loss.slope / max(loss.curvature, 1e-300)
        if abs(newton - inverse) <= TOLERANCE * inverse:
            return min(max(newton, least), most)
        proposal = min(max(newton, least), most)
        if not low < proposal < high or abs(math.log(proposal / inverse)) > last_step:
            proposal = math.sqrt(max(low, least) * min(high, most))
            if math.isclose(proposal, inverse, rel_tol=0.5) and not (low and math.isfinite(high)):
                proposal = most if low else least
        last_step, inverse = abs(math.log(proposal / inverse)), proposal
    return inverse

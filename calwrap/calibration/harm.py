"""How much a row's distance from familiar rows lowers the chance that its label is right."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

NEAR = 0.5  # deviations: distance counts from about here, smoothly
ODDS = 1e-4, 1e7  # the range of the odds that go in
LEAST_SLOPE = 0.02  # so that every tap lowers confidence, even one that no rehearsed damage moved
MOST_LOG_FACTOR = 1.0  # how far a class may scale the slopes
RIDGE = 0.3  # on the slopes, the gain and the lift, which a few hundred images would drive to their bounds
ITERATIONS = 80


@dataclass(frozen=True)
class Trials:
    """Rows as the stages before see them, and whether their label was right."""

    confidence: np.ndarray
    distances: np.ndarray  # [N, taps]
    label: np.ndarray
    right: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Trials":
        return Trials(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Harm:
    """With o the log-odds of confidence above chance, and d = softplus(distances − NEAR) × the label's factor:

        o → o·exp(gain − d·shrink) − d·drop + lift, where only a positive o is scaled.

    The slopes and the factors are positive, so confidence can only fall with distance, and never below chance.
    """

    shrink: np.ndarray  # [taps]
    drop: np.ndarray  # [taps]
    gain: float
    lift: float
    factors: np.ndarray  # [K]: damaged images pile up in a few classes, whose labels then deserve more doubt

    def confidence(self, rows: Trials) -> np.ndarray:
        chance, (odds, excess) = 1 / len(self.factors), _inputs(rows, len(self.factors))
        lowered, _ = self._log_odds(odds, excess * self.factors[rows.label, None])
        return np.where(rows.confidence > chance, chance + (1 - chance) * expit(lowered), rows.confidence)

    def _log_odds(self, odds: np.ndarray, excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The result, and its scaled part."""
        scaled = odds.clip(0) * np.exp(self.gain - excess @ self.shrink)
        return odds.clip(None, 0) + scaled - excess @ self.drop + self.lift, scaled


def fit_harm(rows: Trials, weights: np.ndarray, classes: int, images: int) -> Harm:
    """By log-loss, with weights that sum to 1. The fewer distinct images, the nearer it stays to changing nothing."""
    (odds, excess), taps, chance = _inputs(rows, classes), rows.distances.shape[1], 1 / classes

    def unpack(flat: np.ndarray) -> Harm:
        shrink, drop, (gain, lift), log_factors = np.split(flat, [taps, 2 * taps, 2 * taps + 2])
        return Harm(shrink, drop, float(gain), float(lift), np.exp(log_factors))

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        harm, log_factors = unpack(flat), flat[-classes:]
        far = excess * harm.factors[rows.label, None]
        log_odds, scaled = harm._log_odds(odds, far)
        above = expit(log_odds)
        sure = chance + (1 - chance) * above
        losses = np.where(rows.right, -np.log(sure), np.logaddexp(0, log_odds))
        slope = weights * above * np.where(rows.right, (sure - 1) / sure, 1)
        by_class = np.bincount(rows.label, -slope * (scaled * (far @ harm.shrink) + far @ harm.drop), classes)
        slopes = [
            -(slope * scaled) @ far,
            -slope @ far,
            [slope @ scaled, slope.sum()],
            by_class + 2 * log_factors / images,
        ]
        held = np.r_[flat[:-classes], np.zeros(classes)]
        penalty = (log_factors @ log_factors + RIDGE * held @ held) / images
        return weights @ losses + penalty, np.concatenate(slopes) + 2 * RIDGE * held / images

    start = np.r_[np.full(2 * taps, 0.05), np.zeros(2 + classes)]
    bounds = [(LEAST_SLOPE, 5.0)] * 2 * taps + [(-2, 2), (-3, 3)] + [(-MOST_LOG_FACTOR, MOST_LOG_FACTOR)] * classes
    options = {"maxiter": ITERATIONS, "ftol": 1e-7}
    return unpack(minimize(objective, start, jac=True, bounds=bounds, method="L-BFGS-B", options=options).x)


def _inputs(rows: Trials, classes: int) -> tuple[np.ndarray, np.ndarray]:
    sure = rows.confidence.astype(float)
    odds = (sure - 1 / classes) / (1 - sure).clip(1e-12)
    return np.log(odds.clip(*ODDS)), np.logaddexp(0, rows.distances - NEAR)

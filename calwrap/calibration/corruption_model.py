"""Model how much a row's distance from familiar rows lowers the chance that its label is right.

The model is fitted on corrupted copies of the calibration images.

Familiar rows are inputs like those that the model was calibrated on.

With o the log-odds of the confidence above chance, and d each feature layer's distance times a factor for the label,
the stage computes o·exp(gain − d·shrink) − d·drop + lift. The slopes and factors are positive, so confidence can only
fall with distance, even on a shift far larger than any that was rehearsed. A ridge holds the slopes back where there
are few images. The probabilities follow by being mixed with an even guess, which keeps their order.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

NEAR = 0.5  # deviations: distance counts from about here, smoothly
ODDS = 1e-4, 1e7  # the range of the odds that go in
LEAST_SLOPE = 0.02  # so that every feature layer lowers confidence, even one that no rehearsed corruption moved
MOST_LOG_FACTOR = 1.0  # how far a class may scale the slopes
RIDGE = 0.3  # on the slopes, the gain and the lift, which a few hundred images would drive to their bounds
ITERATIONS = 80


@dataclass(frozen=True)
class CorruptionTrials:
    """Clean and corrupted rows as the earlier stages see them, and whether each row's label was right."""

    confidence: np.ndarray
    distances: np.ndarray  # [N, feature layers]
    label: np.ndarray
    right: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "CorruptionTrials":
        return CorruptionTrials(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class CorruptionModel:
    """The fitted map from a row's confidence and distances to its confidence under corruption.

    With o the log-odds of confidence above chance, and d = softplus(distances − NEAR) × the label's factor:

        o → o·exp(gain − d·shrink) − d·drop + lift, where only a positive o is scaled.

    The slopes and the factors are positive, so confidence can only fall with distance, and never below chance.
    """

    shrink: np.ndarray  # [feature layers]
    drop: np.ndarray  # [feature layers]
    gain: float
    lift: float
    factors: np.ndarray  # [K]: corrupted images pile up in a few classes, whose labels then deserve more doubt

    def confidence(self, rows: CorruptionTrials) -> np.ndarray:
        """Return each row's corrected confidence. One that is no better than chance stays as it is."""
        chance = 1 / len(self.factors)
        (log_odds, excess) = _compute_inputs(rows, len(self.factors))
        lowered, _ = self._correct_log_odds(log_odds, excess * self.factors[rows.label, None])
        return np.where(rows.confidence > chance, chance + (1 - chance) * expit(lowered), rows.confidence)

    def _correct_log_odds(self, log_odds: np.ndarray, excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the corrected log-odds, and the scaled term of them, which the gradient needs."""
        scaled = log_odds.clip(0) * np.exp(self.gain - excess @ self.shrink)
        return log_odds.clip(None, 0) + scaled - excess @ self.drop + self.lift, scaled


def fit_corruption_model(rows: CorruptionTrials, weights: np.ndarray, classes: int, images: int) -> CorruptionModel:
    """Fit the model by log-loss, with row weights that sum to 1.

    The fewer distinct `images` the rows were made from, the nearer the model stays to changing nothing.
    """
    (input_log_odds, excess) = _compute_inputs(rows, classes)
    layers = rows.distances.shape[1]
    chance = 1 / classes

    def unpack(parameters: np.ndarray) -> CorruptionModel:
        shrink, drop, (gain, lift), log_factors = np.split(parameters, [layers, 2 * layers, 2 * layers + 2])
        return CorruptionModel(shrink, drop, float(gain), float(lift), np.exp(log_factors))

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the penalised loss and its gradient."""
        model = unpack(parameters)
        log_factors = parameters[-classes:]
        weighted_excess = excess * model.factors[rows.label, None]
        log_odds, scaled = model._correct_log_odds(input_log_odds, weighted_excess)
        above_chance = expit(log_odds)
        confidence = chance + (1 - chance) * above_chance
        losses = np.where(rows.right, -np.log(confidence), np.logaddexp(0, log_odds))
        by_log_odds = weights * above_chance * np.where(rows.right, (confidence - 1) / confidence, 1)
        by_class = np.bincount(
            rows.label,
            -by_log_odds * (scaled * (weighted_excess @ model.shrink) + weighted_excess @ model.drop),
            classes,
        )
        gradient = [
            -(by_log_odds * scaled) @ weighted_excess,
            -by_log_odds @ weighted_excess,
            [by_log_odds @ scaled, by_log_odds.sum()],
            by_class + 2 * log_factors / images,
        ]
        ridged = np.r_[parameters[:-classes], np.zeros(classes)]
        penalty = (log_factors @ log_factors + RIDGE * ridged @ ridged) / images
        return weights @ losses + penalty, np.concatenate(gradient) + 2 * RIDGE * ridged / images

    start = np.r_[np.full(2 * layers, 0.05), np.zeros(2 + classes)]
    slope_bounds = [(LEAST_SLOPE, 5.0)] * 2 * layers
    factor_bounds = [(-MOST_LOG_FACTOR, MOST_LOG_FACTOR)] * classes
    bounds = [*slope_bounds, (-2, 2), (-3, 3), *factor_bounds]  # the two between are the gain's and the lift's
    options = {"maxiter": ITERATIONS, "ftol": 1e-7}
    return unpack(minimize(objective, start, jac=True, bounds=bounds, method="L-BFGS-B", options=options).x)


def _compute_inputs(rows: CorruptionTrials, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's log-odds of confidence above chance, and its distances beyond NEAR."""
    confidence = rows.confidence.astype(float)
    odds = (confidence - 1 / classes) / (1 - confidence).clip(1e-12)
    return np.log(odds.clip(*ODDS)), np.logaddexp(0, rows.distances - NEAR)

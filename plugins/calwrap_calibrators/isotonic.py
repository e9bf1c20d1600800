from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from calwrap.plugin import Calibrator, Curves, Step, Temperature, hookimpl
from calwrap.plugin.steps import MOST_LOG_ODDS, log_odds

KNOTS = 32
TILT = 1e-3  # of the log-odds is added, so that no stretch is level: ties would make thresholds coarse


@dataclass(frozen=True)
class Isotonic(Calibrator):
    """Centred isotonic regression (Oron and Flournoy 2017) of each class against the rest. It needs many rows."""

    name = "isotonic"
    pooled: bool = False  # one curve for all classes

    def fit(self, logits: np.ndarray, labels: np.ndarray, temperature: float) -> list[Step]:
        scaling = Temperature(temperature)
        points, hits = log_odds(scaling.apply(logits)).astype(float), labels[:, None] == np.arange(logits.shape[1])
        chance = 1 / logits.shape[1]
        if self.pooled:
            return [scaling, Curves(*_curve(points.ravel(), hits.ravel(), chance))]
        curves = [_curve(*columns, chance) for columns in zip(points.T, hits.T, strict=True)]
        return [scaling, Curves(*map(np.array, zip(*curves, strict=True)))]


def _curve(points: np.ndarray, hits: np.ndarray, chance: float) -> tuple[np.ndarray, np.ndarray]:
    """KNOTS knots, through the middle of each block of pooled neighbours, and the log of the share of hits there."""
    distinct, which, counts = np.unique(points.round(3), return_inverse=True, return_counts=True)
    starts = isotonic_regression(np.bincount(which, hits) / counts, weights=counts).blocks[:-1]
    sizes = np.add.reduceat(counts, starts)
    # One more row, at chance, keeps a block of no hits from a probability of 0.
    shares = isotonic_regression(
        (np.add.reduceat(np.bincount(which, hits), starts) + chance) / (sizes + 1), weights=sizes
    ).x
    middles = np.add.reduceat(distinct * counts, starts) / sizes
    inner = np.interp(np.linspace(0, len(middles) - 1, min(KNOTS - 2, len(middles))), np.arange(len(middles)), middles)
    beyond = np.linspace(MOST_LOG_ODDS + 1, MOST_LOG_ODDS + 2, KNOTS - 1 - len(inner))
    knots = np.r_[-MOST_LOG_ODDS - 1, inner, beyond]
    return knots, np.interp(knots, middles, np.log(shares)) + TILT * knots


@hookimpl
def calwrap_plugins() -> list[type]:
    return [Isotonic]

"""The mean of a difference between two models on the same rows."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from calwrap.calibration.rates import Rate

NEGLIGIBLE = 1e-4  # two runs of one model may differ by this much, and always in one direction


@dataclass(frozen=True)
class Paired:
    mean: float
    interval: tuple[float, float]  # at 95%
    chance: float  # of a mean as high, if the two models were as good

    @classmethod
    def of(cls, differences: np.ndarray, cases: np.ndarray) -> "Paired":
        """Rows of one case count together. The test flips signs, which for right and wrong is McNemar's."""
        sums, mean = np.bincount(cases, differences), float(differences.mean())
        error = math.sqrt(differences.var() / Rate.of(differences, cases).worth())
        deviations = (sums.sum() - np.abs(sums).max()) / max(math.sqrt(sums @ sums), 1e-12)
        chance = NormalDist().cdf(-deviations) if mean > NEGLIGIBLE else 1.0
        return cls(mean, (mean - 1.96 * error, mean + 1.96 * error), chance)

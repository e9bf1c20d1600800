"""The mean of a difference between two models on the same rows.

`compare` tests the differences row by row, which needs far fewer rows than two separate figures would. The 5% chance of
a false "worse" is divided among all its tests, on all its sets.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from calwrap.calibration.rates import Rate

NEGLIGIBLE = 1e-4  # two runs of one model may differ by this much, and always in one direction


@dataclass(frozen=True)
class PairedDifference:
    """The mean of the rows' differences between two models, with its interval and its one-sided p-value."""

    mean: float
    interval: tuple[float, float]  # at 95%
    chance: float  # of a mean as high, if the two models were as good

    @classmethod
    def of(cls, differences: np.ndarray, clusters: np.ndarray) -> "PairedDifference":
        """Summarise the rows' differences. The rows of one cluster count together.

        The test flips the signs of the clusters' sums, which for right and wrong answers is McNemar's test.
        """
        cluster_sums = np.bincount(clusters, differences)
        mean = float(differences.mean())
        standard_error = math.sqrt(differences.var() / Rate.from_values(differences, clusters).effective_size())
        deviations = (cluster_sums.sum() - np.abs(cluster_sums).max()) / max(
            math.sqrt(cluster_sums @ cluster_sums), 1e-12
        )
        chance = NormalDist().cdf(-deviations) if mean > NEGLIGIBLE else 1.0
        return cls(mean, (mean - 1.96 * standard_error, mean + 1.96 * standard_error), chance)

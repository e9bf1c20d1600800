"""Estimate accuracy from the labels of a random sample of the rows.

With a random sample of labels, the interval is prediction-powered (Angelopoulos et al. 2023): the sample's accuracy is
corrected by how its confidence differs from the whole window's. That is valid however wrong the confidence is, and
narrower when it is informative. With under four mistakes, under four right answers or any blank row, the exact
Clopper–Pearson interval is used. A promise counts as broken when the whole of its interval lies above its limit, at 95%
for all promises and windows together.
"""

import math

import numpy as np

from calwrap.calibration.rates import Rate
from calwrap.monitoring.assessment import Z

FEW_MISTAKES = 4  # with fewer, or as few right answers, there is too little to regress on
LEAST_VARIANCE = 0.6  # of that of the labels alone. It is estimated on few rows, which may flatter it
SETTLED_WITHIN = 0.05  # the margin at which accuracy counts as known


def count_labels_to_settle(rows: int) -> int:
    """Return how many of the rows need labels for a 95% interval of ± SETTLED_WITHIN, at any accuracy."""
    return min(rows, math.ceil((Z / 2 / SETTLED_WITHIN) ** 2))


def estimate_powered_accuracy(
    right: np.ndarray, confidence: np.ndarray, all_confidence: np.ndarray, clusters: np.ndarray | None = None
) -> tuple[float, tuple[float, float]]:
    """Return the accuracy and its 95% interval, by prediction-powered inference (Angelopoulos et al. 2023).

    `right` and `confidence` are those of the labelled rows. Their accuracy is corrected by how far their confidence
    lies from that of all rows, which is valid even if confidence is not calibrated. The interval is Wilson's, at the
    effective sample size. With too few mistakes, or with clusters among the labelled rows, the labels are used alone.
    """
    count = len(right)
    hits = int(right.sum())
    rate = Rate.from_values(right, clusters)
    if min(hits, count - hits) < FEW_MISTAKES or rate.clusters < count:
        return rate.share, rate.interval()
    covariance = np.cov(right, confidence, bias=True)[0, 1]
    slope = np.clip(covariance / max(confidence.var(), all_confidence.var(), 1e-12), 0, 1.5)
    residuals = right - slope * confidence
    unexplained = np.clip(residuals.var() / right.var() * (count - 1) / (count - 2), LEAST_VARIANCE, 1)
    sample_size = count / (unexplained + (1 - unexplained) * count / len(all_confidence))
    accuracy = float(np.clip(right.mean() + slope * (all_confidence.mean() - confidence.mean()), 0, 1))
    return accuracy, _compute_wilson_interval(accuracy, sample_size)


def _compute_wilson_interval(share: float, sample_size: float) -> tuple[float, float]:
    """Return Wilson's 95% score interval for a share."""
    centre = share + Z**2 / (2 * sample_size)
    spread = Z * math.sqrt((share * (1 - share) + Z**2 / (4 * sample_size)) / sample_size)
    divisor = 1 + Z**2 / sample_size
    return float((centre - spread) / divisor), float((centre + spread) / divisor)

"""The calibration error over bins that hold equal numbers of rows."""

import numpy as np
from numpy.typing import ArrayLike

from calwrap.metrics.binned import DEFAULT_BINS, MAX_BINS, check_confidences
from calwrap.schema.errors import check_count
from calwrap.schema.flags import Flag


def adaptive_ece(confidence: ArrayLike, correct: ArrayLike, bins: int = DEFAULT_BINS) -> float:
    """Adaptive calibration error: `ece` over bins that hold equal numbers of rows.

    Rows of the same confidence share their mistakes evenly, so the order of the rows does not matter.

    Args:
        confidence: Each row's probability of its label.
        correct: Whether that label is right.
        bins: How many groups of confidence. Where the rows do not divide evenly, the lowest groups hold one more.

    Example:
        >>> round(calwrap.metrics.adaptive_ece([0.9, 0.8, 0.7, 0.6], [True, True, True, False], bins=2), 3)
        0.15
    """
    confidence, correct = check_confidences(confidence, correct)
    check_count(Flag("bins"), bins, 1, MAX_BINS)
    values, tie_of_row, tie_sizes = np.unique(confidence, return_inverse=True, return_counts=True)
    tie_gaps = np.bincount(tie_of_row, correct) / tie_sizes - values
    row_gaps = np.repeat(tie_gaps, tie_sizes)  # from the least confident row to the most
    return float(sum(abs(gaps.sum()) for gaps in np.array_split(row_gaps, bins)) / len(row_gaps))

"""The confidence below which a file abstains."""

import math

import numpy as np


def midway(lower: float, upper: float) -> float:
    """A float32 above `lower` and at most `upper`, as far from both as it can be."""
    middle = np.float32((float(lower) + float(upper)) / 2)
    return float(middle if middle > np.float32(lower) else upper)


def cut_below(scores: np.ndarray, kept: float) -> float:
    """A threshold that keeps the scores from `kept` up, and no others. It is 0 if that is all of them."""
    lower = scores[scores < kept]
    return midway(lower.max(), kept) if len(lower) else 0.0


def for_coverage(
    confidence: np.ndarray, eligible: np.ndarray, coverage: float, weights: np.ndarray | None = None
) -> float:
    """The highest threshold that answers at least this share of all rows, if the eligible ones allow it."""
    weights = np.ones(len(confidence)) if weights is None else weights
    order = np.flatnonzero(eligible)[np.argsort(-confidence[eligible])]
    last = np.searchsorted(weights[order].cumsum(), coverage * weights.sum() * (1 - 1e-12))
    return cut_below(confidence[order], confidence[order[last]]) if last < len(order) else 0.0


def for_expected_error(confidence: np.ndarray, eligible: np.ndarray, error: float) -> float | None:
    """The lowest threshold at which the answers' own confidence expects no more error. None if there is none."""
    descending = -np.sort(-confidence[eligible])
    expected = np.cumsum(1 - descending.astype(float)) / np.arange(1, len(descending) + 1)
    ends = np.flatnonzero((expected <= error) & (np.diff(descending, append=-1) < 0))
    return cut_below(descending, descending[ends[-1]]) if len(ends) else None


def gate_threshold(novelty: np.ndarray, rate: float) -> float:
    """A novelty that at most this share of the rows exceed."""
    kept = np.sort(novelty)[-1 - math.floor(rate * len(novelty) + 1e-9)]
    higher = novelty[novelty > kept]
    # Rows above this are refused, so it is the mirror image of a threshold on confidence.
    return -midway(-higher.min(), -kept) if len(higher) else float(np.float32(kept + 1e-3))

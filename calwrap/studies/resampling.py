"""A run's figures on resamples of its rows. Every run draws the same ones, so two runs' differences are paired."""

import numpy as np

from calwrap.metrics.binned import bin_of
from calwrap.metrics.row_scores import RowScores
from calwrap.scoring.outcomes import Outcomes

RESAMPLES = 100

Resampled = dict[str, list[float]]  # by the figure's key


def resampled(scores: RowScores, bins: int, outcomes: Outcomes | None = None) -> Resampled:
    """With `outcomes`, also the figures of abstention."""
    right, sure, random = scores.correct, scores.confidence.astype(float), np.random.RandomState(0)
    which, order, found = bin_of(scores.confidence, bins), np.argsort(-sure), dict[str, list[float]]()
    for _ in range(RESAMPLES):
        counts = np.bincount(random.randint(len(right), size=len(right)), minlength=len(right))
        risk = (counts * ~right)[order].cumsum() / counts[order].cumsum().clip(1)
        figures = {
            "accuracy": np.average(right, weights=counts),
            "ece": np.abs(np.bincount(which, counts * (right - sure))).sum() / len(right),
            "aurc": np.average(risk, weights=counts[order]),
        }
        if outcomes:
            answered = counts * outcomes.answered
            figures |= {
                "coverage": answered.mean(),
                "selective_error": answered @ outcomes.wrong / max(1, answered.sum()),
            }
        for key, value in figures.items():
            found.setdefault(key, []).append(round(float(value), 5))
    return found

"""Estimate the class mix of unlabelled rows, on the assumption that each class looks as it did."""

import numpy as np

MOST_STEPS, TOLERANCE = 1000, 1e-6


def estimate_mix(probabilities: np.ndarray, calibration_mix: np.ndarray) -> np.ndarray:
    """Expectation–maximisation (Saerens et al. 2002), from probabilities that are calibrated at `calibration_mix`.

    One more row, in that mix, keeps every share above 0.
    """
    likelihoods, mix = probabilities / calibration_mix, calibration_mix
    for _ in range(MOST_STEPS):
        counts = mix * ((1 / (likelihoods @ mix)) @ likelihoods)
        mix, before = (counts + calibration_mix) / (len(probabilities) + 1), mix
        if np.abs(mix - before).max() < TOLERANCE:
            break
    return mix

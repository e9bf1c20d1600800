"""What some answers say of a file's accuracy, with no labels."""

import math
from dataclasses import dataclass

import numpy as np

from calwrap.monitoring.answers import Answered
from calwrap.monitoring.drift import DRIFT, Move, moves
from calwrap.monitoring.estimates import by_confidence, in_new_mix, likeliest_mix, transported
from calwrap.monitoring.expectation import Expectation, true_mix
from calwrap.schema.manifest import Manifest

Z = 1.96


@dataclass(frozen=True)
class Assessment:
    accuracy: float
    interval: tuple[float, float]
    method: str  # confidence, class_mix or transport
    score: float  # the largest move, in deviations
    moved: list[Move]  # those that count as drift


def assess(answers: Answered, expected: Expectation, manifest: Manifest) -> Assessment:
    """Under drift the interval spans every method's estimate, and may still miss: no method sees a changed rule."""
    found, mix = moves(answers, expected, manifest.classes), true_mix(manifest)
    moved = [each for each in found if each.deviations > DRIFT]
    signals, estimates, method = {each.signal for each in moved}, {"confidence": by_confidence(answers)}, "confidence"
    if moved and mix is not None:
        estimates["transport"] = min(transported(answers, mix) - expected.transport_offset, estimates["confidence"])
        estimates["class_mix"] = in_new_mix(answers, mix, new := likeliest_mix(answers, mix))
        left = moves(answers, expected.in_mix(new, mix), ()) if expected.by_class else []
        explained = left[0].deviations <= DRIFT if left else "novelty" not in signals
        method = "class_mix" if explained and "class_mix" in signals else "transport"
    sure, before = (
        answers.confidence.astype(float),
        (expected.mean_confidence * expected.rows + 1) / (expected.rows + 2),
    )
    # The rows' own chance, and that in the calibration rows, which confidence was fitted to.
    margin = Z * math.sqrt((sure * (1 - sure)).mean() / len(sure) + before * (1 - before) / expected.rows)
    values = min(estimates.values()) - margin, estimates[method], max(estimates.values()) + margin
    low, accuracy, high = np.clip(values, 0, 1).tolist()
    return Assessment(accuracy, (low, high), method, found[0].deviations, moved)

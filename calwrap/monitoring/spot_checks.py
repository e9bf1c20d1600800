"""What labels on a random sample of the rows settle: the accuracy, and whether the file's promises hold."""

import math

import numpy as np

from calwrap.calibration.threshold import clopper_pearson
from calwrap.graph.names import INVALID, NOVEL
from calwrap.monitoring.answers import Answered
from calwrap.monitoring.assessment import Z
from calwrap.schema.manifest import Manifest
from calwrap.schema.monitor_results import PromiseCheck

FEW_MISTAKES = 4  # with fewer, or as few right answers, there is too little to regress on
LEAST_VARIANCE = 0.6  # of that of the labels alone. It is estimated on few rows, which may flatter it
SETTLED_WITHIN = 0.05


def labels_to_settle(rows: int) -> int:
    """For a 95% interval of ± SETTLED_WITHIN, whatever the accuracy is."""
    return min(rows, math.ceil((Z / 2 / SETTLED_WITHIN) ** 2))


def is_right(said: np.ndarray, truth: np.ndarray, reason: np.ndarray) -> np.ndarray:
    return (said == truth).reshape(len(truth), -1).all(1) & (reason != INVALID)


def powered_accuracy(right: np.ndarray, sure: np.ndarray, every: np.ndarray) -> tuple[float, tuple[float, float]]:
    """Prediction-powered (Angelopoulos et al. 2023), with Wilson's interval at the sample size that this is worth.

    `sure` is the labelled rows' confidence, and `every` that of all rows. Confidence need not be calibrated.
    """
    count, hits = len(right), int(right.sum())
    if min(hits, count - hits) < FEW_MISTAKES:
        return hits / count, clopper_pearson(hits, count)
    slope = np.clip(np.cov(right, sure, bias=True)[0, 1] / max(sure.var(), every.var(), 1e-12), 0, 1.5)
    left = np.clip((right - slope * sure).var() / right.var() * (count - 1) / (count - 2), LEAST_VARIANCE, 1)
    worth = count / (left + (1 - left) * count / len(every))
    accuracy = float(np.clip(right.mean() + slope * (every.mean() - sure.mean()), 0, 1))
    centre, spread = (
        accuracy + Z**2 / (2 * worth),
        Z * math.sqrt((accuracy * (1 - accuracy) + Z**2 / (4 * worth)) / worth),
    )
    return accuracy, (float((centre - spread) / (1 + Z**2 / worth)), float((centre + spread) / (1 + Z**2 / worth)))


def check_promises(answers: Answered, truth: np.ndarray, manifest: Manifest) -> list[PromiseCheck]:
    """Of the limits on errors and misses. One is broken where its whole interval lies above it, at 95% together."""
    limits: list[tuple[str, str | None, float]] = [
        (each["kind"], each["class"], each["level"]) for each in manifest.promises if each["class"] and each["delta"]
    ]
    limits += [("max_error", None, manifest.guarantee["max_error"])] if manifest.guarantee else []
    checks = []
    for kind, name, level in limits:
        faults = _faults(answers, truth, kind, name, manifest)
        low, high = clopper_pearson(int(faults.sum()), len(faults), 1 - 0.05 / len(limits))
        verdict = "broken" if low > level else "holds" if high <= level else "unsettled"
        checks.append(
            PromiseCheck(
                {
                    "kind": kind,
                    "class": name,
                    "level": level,
                    "rows": len(faults),
                    "interval": [low, high],
                    "verdict": verdict,
                }
            )
        )
    return checks


def _faults(answers: Answered, truth: np.ndarray, kind: str, name: str | None, manifest: Manifest) -> np.ndarray:
    """For each row that a limit is about, whether it counts against it."""
    k = None if name is None else manifest.classes.index(name)
    answered, wrong = answers.reason == 0, ~is_right(answers.decision, truth, answers.reason)
    if kind == "max_error":
        return wrong[answered if k is None else answered & (answers.decision == k)]
    if truth.ndim == 1:
        return (wrong & answered)[truth == k]
    cutoff = next(each["cutoff"] for each in manifest.promises if each["class"] == name)
    # A label is missed even where another makes the row abstain.
    sure_it_is_false = ~answers.decision[:, k] & (
        answers.probabilities[:, k] < min(1 if cutoff is None else cutoff, 1 - manifest.threshold)
    )
    return (sure_it_is_false & (answers.reason < NOVEL))[truth[:, k] > 0]

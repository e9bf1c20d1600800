"""Notice drift without labels: are recent answers less sure than calibration expects?"""

import math
from collections import deque
from collections.abc import Iterable

import numpy as np

from calwrap.schema.manifest import Manifest

WINDOW = 500
LEAST_ROWS = 50


def surprise(observed: float, expected: float, rows: float) -> float:
    """How far the mean of values in [0, 1] lies above its expectation, as √(2·rows·KL), in deviations.

    By Chernoff's bound, chance reaches z with a probability under exp(−z²/2), however rare the values are.
    """
    if observed <= expected:
        return 0.0
    rest = (1 - observed) * math.log((1 - observed) / (1 - expected)) if observed < 1 else 0.0
    return math.sqrt(2 * rows * max(0.0, observed * math.log(observed / expected) + rest))


class Drift:
    def __init__(self, manifest: Manifest) -> None:
        adaptation, figures = manifest.adaptation, manifest.calibration
        self._calibration_rows = rows = adaptation["rows"] if adaptation else figures["n"]
        expected = 1 - manifest.expected_coverage, 1 - (adaptation or figures["calibrated"])["mean_confidence"]
        self._expected = [(share * rows + 0.5) / (rows + 1) for share in expected]  # never exactly 0 or 1
        self._recent: deque[tuple[bool, float]] = deque(maxlen=WINDOW)

    def add(self, reasons: Iterable[int], confidences: Iterable[float]) -> None:
        self._recent.extend([(bool(code), 1 - sure) for code, sure in zip(reasons, confidences, strict=True)])

    def abstain_rate(self) -> float:
        recent = list(self._recent)
        return sum(abstain for abstain, _ in recent) / len(recent) if recent else math.nan

    def score(self) -> float:
        """The larger surprise: of the abstain rate, or of the doubt, which also serves a file that never abstains."""
        recent = list(self._recent)
        if len(recent) < LEAST_ROWS:
            return 0.0
        rows = 1 / (1 / len(recent) + 1 / self._calibration_rows)  # the expectation is an estimate too
        return max(surprise(*pair, rows) for pair in zip(np.mean(recent, 0).tolist(), self._expected, strict=True))

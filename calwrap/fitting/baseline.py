"""What a file keeps of its labelled rows, so that it can be adapted without them."""

from dataclasses import dataclass

import msgspec
import numpy as np

from calwrap.calibration.correction import ScoreMap
from calwrap.schema.manifest import decoded
from calwrap.scoring.outcomes import Outcomes

UNSHIFTED_GAP = 0.06  # a change of mix alone moves the share above the median by about this much


@dataclass(frozen=True)
class Typical:
    """The median novelty, or confidence where there is none, of the rows that are decided as each class.

    A change of class mix leaves these as they are, and a change in the inputs does not.
    """

    of_novelty: bool
    medians: list[float]
    share_above: float  # a half, but for ties
    rows: int

    @classmethod
    def of(cls, outcomes: Outcomes, classes: int) -> "Typical":
        of_novelty = bool(outcomes.novelty.any())
        values = outcomes.novelty if of_novelty else outcomes.calibrated.confidence
        groups = (values[outcomes.decision == k] for k in range(classes))
        medians = [float(np.median(group if len(group) else values)) for group in groups]
        return cls(of_novelty, medians, _share_above(values, medians, outcomes), len(values))

    def differs_from(self, outcomes: Outcomes) -> bool:
        """By more than two standard errors, beyond what a change of mix could do."""
        values = outcomes.novelty if self.of_novelty else outcomes.calibrated.confidence
        gap = abs(_share_above(values, self.medians, outcomes) - self.share_above)
        return bool(gap > UNSHIFTED_GAP + np.sqrt(1 / len(values) + 1 / self.rows))


def _share_above(values: np.ndarray, medians: list[float], outcomes: Outcomes) -> float:
    beyond = values - np.array(medians)[outcomes.decision]
    return float((1 + np.sign(beyond) * (np.abs(beyond) > 1e-4)).mean() / 2)


@dataclass(frozen=True)
class Baseline:
    score_map: ScoreMap
    typical: Typical

    def to_text(self) -> str:
        return msgspec.json.encode(self, enc_hook=lambda value: value.tolist()).decode()

    @classmethod
    def from_text(cls, text: str, what: object) -> "Baseline":
        return decoded(text, cls, what, lambda _, values: np.array(values, np.float32))

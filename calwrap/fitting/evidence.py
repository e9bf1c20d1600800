"""What the stages are fitted on."""

from dataclasses import dataclass

import numpy as np

from calwrap.calibration.logits import Logits
from calwrap.fitting.partition import Partition
from calwrap.graph.head.stages import Head
from calwrap.scoring.backbone import Scores
from calwrap.scoring.outcomes import Outcomes, run_head


@dataclass(frozen=True)
class ScoredRows:
    scores: Scores
    labels: np.ndarray


@dataclass(frozen=True)
class ReferenceFeatures:
    """The taps of the rows that show what is familiar, all finite, and their labels."""

    taps: list[np.ndarray]
    labels: np.ndarray


@dataclass(frozen=True)
class Evidence:
    rows: ScoredRows  # the calibration rows
    valid: np.ndarray  # which of them have logits that are numbers
    partition: Partition
    reference: ReferenceFeatures | None = None  # None where there is to be no novelty stage

    def logits(self, *parts: np.ndarray) -> Logits:
        """Of the valid rows in these parts."""
        return Logits(self.rows.scores.logits, self.rows.labels, self.valid & self.partition.mask(*parts))

    def outcomes(self, head: Head) -> Outcomes:
        """What the head's own graph makes of every calibration row, so that a cut-off is set on its very numbers."""
        return run_head(head.build(), self.rows.scores, self.rows.labels)

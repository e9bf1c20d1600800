"""Out-of-fold logits, by which rows that a model was fitted on can still fit its head.

A model is too sure of its own training rows. So each such row gets its logits from a second fit of the model, which
left out the row's fold. These rows may fit every stage of a head. They must never certify a promise, since no figure of
theirs is the shipped model's.

`export` does without the training rows in these cases.

- `--data` names other rows, `--shift` is given, or `--first` names the user's own model, which may have seen them.
- Nothing is promised, and the user chose 300 or more validation rows. They may be unlike the training rows on purpose,
  so they alone calibrate.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from calwrap.scoring.backbone import BackboneOutputs

# Takes the backbone's outputs for all the calibration rows, and the positions of the training rows among them. Returns
# those rows' out-of-fold logits, on the scale of the backbone's own. It is called again if the backbone is quantised.
ComputeLogits = Callable[[BackboneOutputs, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class OutOfFoldLogits:
    """The logits of some calibration rows, each from a fit that left the row out."""

    positions: np.ndarray  # among the calibration rows
    logits: np.ndarray  # [len(positions), K]

    def apply_to(self, scores: BackboneOutputs) -> BackboneOutputs:
        """Return the scores with these logits in place of the model's own."""
        logits = np.array(scores.logits[:])
        logits[self.positions] = self.logits
        return scores.with_logits(logits)


@dataclass(frozen=True)
class OutOfFoldRows:
    """The calibration rows that the model was trained on, and the way to their out-of-fold logits."""

    mask: np.ndarray  # over all the calibration rows
    compute_logits: ComputeLogits

    def apply_to(self, scores: BackboneOutputs) -> BackboneOutputs:
        """Return the scores of all the calibration rows, in which these rows have their out-of-fold logits."""
        positions = np.flatnonzero(self.mask)
        return OutOfFoldLogits(positions, self.compute_logits(scores, positions)).apply_to(scores)

    def take(self, kept: np.ndarray) -> "OutOfFoldRows":
        """Return the same rows, as they lie among the calibration rows of the mask `kept`."""
        return replace(self, mask=self.mask[kept])

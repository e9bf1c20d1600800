"""Which calibration rows each stage may learn from."""

from dataclasses import dataclass, replace

import numpy as np

from calwrap.fitting.options import CalibrationOptions

FIT_SHARE, FIT_ROWS = 0.2, 200  # a guarantee is tighter the more rows are left to test it on
FOLDS = 4


@dataclass(frozen=True)
class Partition:
    """Positions among the calibration rows, in random order. Each row is in exactly one part.

    - `reference` rows show the gate what is familiar, where the training rows are not at hand. They look more
      familiar than new rows would, so only the scaling, which reads no taps, also learns from them.
    - `fit` rows fit every stage, and choose what a promise will test.
    - `test` rows certify promises, and nothing that a promise depends on is fitted on them. There are none
      without a promise.
    """

    reference: np.ndarray
    fit: np.ndarray
    test: np.ndarray
    tests_thresholds: bool  # a promise is about the answered rows. Prediction sets ignore who is answered

    @classmethod
    def of(cls, valid: np.ndarray, options: CalibrationOptions, gate_needs_rows: bool) -> "Partition":
        """`valid` marks the rows whose logits are numbers. Among the `fit` rows, they come first."""
        rows = len(valid)
        size = fit_rows(rows, gate_needs_rows) if options.max_error else rows // 2 if options.set_coverage else rows
        fits = np.random.default_rng(options.seed).permutation(rows) < max(size, 1)
        shuffled = np.random.default_rng(options.seed).permutation(np.flatnonzero(fits & valid))
        fit = np.concatenate([shuffled, np.flatnonzero(fits & ~valid)])
        return cls(fit[:0], fit, np.flatnonzero(~fits), tests_thresholds=bool(options.max_error))

    @property
    def threshold_rows(self) -> np.ndarray:
        """The rows that place the gate and the threshold on confidence."""
        return self.fit if self.tests_thresholds else np.concatenate([self.fit, self.test])

    @property
    def folds(self) -> np.ndarray:
        """Each row's fold, for cross-fitting. A `test` row has FOLDS: no fit has seen it."""
        fitting = np.concatenate([self.reference, self.fit])
        folds = np.full(len(fitting) + len(self.test), FOLDS)
        folds[fitting] = np.arange(len(fitting)) % FOLDS
        return folds

    def with_reference(self, rows: int) -> "Partition":
        return replace(self, reference=self.fit[:rows], fit=self.fit[rows:])

    def mask(self, *parts: np.ndarray) -> np.ndarray:
        chosen = np.zeros(len(self.reference) + len(self.fit) + len(self.test), bool)
        chosen[np.concatenate(parts)] = True
        return chosen


def fit_rows(rows: int, gate_needs_rows: bool = False) -> int:
    """How many of the rows are kept from a guarantee's test."""
    return min(rows // 2, round(max(FIT_ROWS, FIT_SHARE * rows) * (1.5 if gate_needs_rows else 1)))

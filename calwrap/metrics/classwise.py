"""The classwise calibration error (Kull et al. 2019), summed over a block of rows at a time."""

import numpy as np

from calwrap.metrics.binned import MAX_BINS, assign_bins
from calwrap.schema.errors import check_count
from calwrap.schema.flags import Flag


class ClasswiseTally:
    """Running sums from which the classwise ECE follows. Their size does not depend on the number of rows.

    For each class and each bin of its probability, the gap is the number of rows that have the class, less the sum of
    their probabilities. Nearly all probabilities of a model with many classes lie in the first bin. So each is first
    counted there, by a sum over its column, and only the few above that bin's edge are then moved.
    """

    def __init__(self, classes: int, bins: int) -> None:
        check_count(Flag("bins"), bins, 1, MAX_BINS)
        self.bins = bins
        self.rows = 0
        self.gaps = np.zeros((classes, bins))

    def add_odds(self, odds: np.ndarray, totals: np.ndarray, labels: np.ndarray) -> None:
        """Count rows whose probabilities are their `odds` divided by their `totals`.

        A row whose total is NaN is invalid, and is left out. A negative label is none of the classes.
        """
        valid = np.isfinite(totals)
        if not valid.all():
            self.add_odds(odds[valid], totals[valid], labels[valid])
            return
        totals = totals.astype(odds.dtype)
        self.rows += len(odds)
        self.gaps[:, 0] -= (1 / totals) @ odds
        near_edge = totals * (0.999 / self.bins)  # just below it, so that `assign_bins` alone decides
        rows, classes = np.divmod(np.flatnonzero(odds > near_edge[:, None]), odds.shape[1])
        self._move_from_first_bin(classes, odds[rows, classes] / totals[rows])
        rows = np.flatnonzero(labels >= 0)
        self._count_true_classes(labels[rows], odds[rows, labels[rows]] / totals[rows])

    def add_probabilities(self, probabilities: np.ndarray, true_cells: tuple[np.ndarray, ...]) -> None:
        """Count rows of probabilities. `true_cells` holds the row and the class of each true label."""
        self.rows += len(probabilities)
        self.gaps[:, 0] -= probabilities.sum(0, dtype=np.float64)
        rows, classes = np.divmod(np.flatnonzero(probabilities > 0.99 / self.bins), probabilities.shape[1])
        self._move_from_first_bin(classes, probabilities[rows, classes])
        self._count_true_classes(true_cells[1], probabilities[true_cells])

    def _move_from_first_bin(self, classes: np.ndarray, probabilities: np.ndarray) -> None:
        """Move these probabilities, each of one class, from the first bin to the bin in which they fall."""
        exact = probabilities.astype(np.float64)
        self.gaps[:, 0] += np.bincount(classes, exact, len(self.gaps))
        np.subtract.at(self.gaps.reshape(-1), classes * self.bins + assign_bins(probabilities, self.bins), exact)

    def _count_true_classes(self, classes: np.ndarray, probabilities: np.ndarray) -> None:
        """Count a row for each of these true classes, in the bin of the probability that it was given."""
        cells = classes.astype(np.int64) * self.bins + assign_bins(probabilities, self.bins)
        np.add.at(self.gaps.reshape(-1), cells, 1.0)

    @property
    def ece(self) -> float | None:
        """The mean over classes of each class's binned error, or None if no row was valid."""
        return float(np.abs(self.gaps).sum(1).mean() / self.rows) if self.rows else None

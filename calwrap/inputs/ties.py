"""Tell equal rows that are copies from those that tie by chance, as a table's categories and a forest's votes do."""

import numpy as np

from calwrap.data.rows import NO_LABEL, Rows

MIXED_SHARE = 0.1  # of the sets of equal rows. Copies share their label, and rows that tie by chance often do not
LEAST_SETS = 10


def copies_among(rows: Rows) -> np.ndarray | None:
    """For rows that could tie by chance: a key that copies share, or None if there are none."""
    labels = rows.labels.reshape(len(rows), -1)
    if rows.ids is not None or (labels == NO_LABEL).mean() > 0.5:
        return None
    _, inputs, sizes = np.unique(rows.hashes, return_inverse=True, return_counts=True)
    if len(sizes) == len(rows):
        return None
    kinds, which, counts = np.unique(np.column_stack([inputs, labels]), axis=0, return_inverse=True, return_counts=True)
    mixed = np.bincount(kinds[:, 0]) > 1
    if mixed[sizes > 1].mean() < MIXED_SHARE:
        return rows.hashes
    times = int(np.gcd.reduce(counts))
    if times == 1 or len(counts) < LEAST_SETS:
        return None
    # The whole table was repeated, so each input occurs with each label a multiple of so many times.
    keys = np.empty(len(rows), np.uint64)
    keys[np.argsort(which.ravel(), kind="stable")] = np.arange(len(rows)) // times
    return keys

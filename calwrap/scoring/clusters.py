"""Find clusters of dependent rows: copies of an input, rows that share an id, or neighbours in time that are alike."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from calwrap.calibration.runs import find_run_length, is_sorted
from calwrap.data.rows import Rows
from calwrap.data.sources import read_row_blocks
from calwrap.inputs.reader import Reader
from calwrap.metrics.row_scores import RowScores
from calwrap.schema.flags import Flag
from calwrap.schema.label_kinds import LabelKind
from calwrap.system.notices import note, warn

LEAST_BLOCKS = 60  # runs in time are never merged into fewer clusters than this
NOTICEABLE = 0.9  # repeats earn a warning if they may leave an effective sample size under this share of the rows


def find_row_clusters(rows: Rows, reader: Reader) -> np.ndarray:
    """Return the number of each row's cluster, counted from 0 in the order in which they first appear."""
    everyone = np.arange(len(rows))
    keys = reader.find_copy_keys(rows)
    firsts = [] if keys is None else [_find_first_with_key(keys)]
    if rows.ids is not None:  # a missing id joins nothing
        firsts.append(np.where(np.isin(rows.ids, ("", "nan")), everyone, _find_first_with_key(rows.ids)))
    links = np.tile(everyone, len(firsts) + 1), np.concatenate([everyone, *firsts])
    return connected_components(coo_array((np.ones(len(links[0])), links)), directed=False)[1]


def find_labelled_clusters(rows: Rows, reader: Reader, logits: Any, what: str, promising: bool = False) -> np.ndarray:
    """Return each labelled row's cluster, and warn where so many rows repeat that intervals widen.

    Neighbouring clusters are merged into blocks where the source model's mistakes come in runs. `what` names the rows
    in a warning. With `promising`, fewer repeats get a note.
    """
    clusters = find_row_clusters(rows, reader)
    count = int(clusters.max()) + 1
    given = len(rows)
    finding = f"The {given:,} {what} are {count:,} clusters: the others repeat an input or share an id"
    if _compute_least_effective_size(clusters) < NOTICEABLE * given:
        warn(
            f"{finding}. The largest has {np.bincount(clusters).max():,} rows. Every figure is about rows, and its "
            "interval widens to allow for that."
        )
    elif promising and rows.ids is None and _compute_least_effective_size(rows.hashes) < NOTICEABLE * given:
        tied = given - len(np.unique(rows.hashes))
        warn(
            f"{tied:,} of the {given:,} {what} equal another. Their labels show that they tie by chance, so "
            f"each counts. If some belong together, as one customer's do, name the column with {Flag('id')}."
        )
    elif promising and count < given:
        note(finding)
    scores = _score_source(logits, rows.labels)
    if _is_sorted_by_class(rows) or is_sorted(scores.confidence):
        return clusters
    length = find_run_length([scores.correct, scores.confidence], clusters, count // LEAST_BLOCKS)
    if length > 1:
        warn(
            f"Neighbours among the {what} are alike, as rows in the order of time often are. So they count as "
            f"{-(-count // length):,} clusters, of {length * len(rows) // count:,} rows each."
        )
    return clusters // length


def _compute_least_effective_size(keys: np.ndarray) -> float:
    """Return Kish's effective sample size of the rows, if all that share a key have the same outcome."""
    sizes = np.unique(keys, return_counts=True)[1]
    return len(keys) ** 2 / float(sizes @ sizes)


def drop_trivial_clusters(clusters: np.ndarray) -> np.ndarray | None:
    """Return the clusters, or None if each row is a cluster of its own, which is quicker to work with."""
    return None if clusters.max() + 1 == len(clusters) else clusters


def _is_sorted_by_class(rows: Rows) -> bool:
    """Return whether the rows of each class lie together, so that their order says nothing of time."""
    if not rows.label_kind.is_exclusive:
        return False
    return bool(np.count_nonzero(np.diff(rows.labels)) < 2 * len(np.unique(rows.labels)))


def _score_source(logits: Any, labels: np.ndarray) -> RowScores:
    """Return the uncalibrated model's confidence and correctness on each row, reading its logits a block at a time."""
    is_exclusive = LabelKind.of(labels).is_exclusive
    parts = []
    start = 0
    for block in read_row_blocks(logits, np.arange(len(labels))):
        block_labels = labels[start : start + len(block)]
        if is_exclusive:
            parts.append(RowScores.from_logits(block, block_labels))
        else:
            parts.append(RowScores.from_log_odds(block, block > 0, block_labels))
        start += len(block)
    return RowScores.concatenate(parts)


def _find_first_with_key(keys: np.ndarray) -> np.ndarray:
    """Return, for each row, the position of the first row that has the same key."""
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return first[which]

"""Fit the novelty stage: its Gaussians on the reference features, and its scale and gate on the `fit` rows."""

from dataclasses import replace

import numpy as np

from calwrap.calibration.mahalanobis import TapDistances, fit_gaussians
from calwrap.calibration.ranges import Ranges, far_threshold
from calwrap.calibration.threshold import gate_threshold
from calwrap.calibration.witnesses import Witnesses, harmful_directions, topic_distance
from calwrap.data.sources import blocks
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.stages.evidence import Evidence, Features, ScoredViews
from calwrap.fitting.stages.reference import LEAST_HELD_OUT, MOST_ROWS
from calwrap.graph import names
from calwrap.graph.head.column_gate import ColumnGate
from calwrap.graph.head.novelty import Novelty
from calwrap.graph.head.stages import Head
from calwrap.graph.head.word_gate import LEAST_SHORTFALL, WordGate, shortfall

MOST_CELLS = 2**24
# Of the gate's rate: the share of whole texts, and of their excerpts, that may be taken for another topic.
TOPIC_SHARE, EXCERPT_FACTOR = 0.25, 5


def fit_novelty(head: Head, evidence: Evidence, options: CalibrationOptions) -> Novelty | None:
    if evidence.reference is None or not (options.needs_novelty or evidence.rehearsal):
        return None
    of_text = evidence.rows.scores.of_text
    unlearned = evidence.unlearned_classes
    excerpts = evidence.excerpts
    reference = _without(evidence.reference, unlearned)
    learned, groups = np.unique(reference.groups, return_inverse=True)
    gaussians = fit_gaussians(
        reference.taps, groups, len(learned), of_text, excerpts.reference.taps if excerpts else ()
    )
    familiar = _without(evidence.rows.features(evidence.partition.fit[:MOST_ROWS]), unlearned)
    distances = TapDistances.standardised(gaussians, familiar.taps)
    if not options.needs_novelty:
        return Novelty(distances)
    harmful = _harmful_directions(distances, evidence, evidence.rehearsal) if evidence.rehearsal else ()
    novelty = Novelty(
        distances,
        Witnesses.fit(distances, familiar.logits, familiar.taps, harmful, of_text),
        unlearned=tuple(unlearned.tolist()),
    )
    if not options.gate_rate:
        return novelty
    if of_text and novelty.witnesses and len(familiar.taps) > 1:
        usual = [topic_distance(distances, each.taps) for each in (familiar, *([excerpts.fit] if excerpts else []))]
        rates = TOPIC_SHARE * options.gate_rate, min(0.5, EXCERPT_FACTOR * options.gate_rate)
        bound = max(map(gate_threshold, usual, rates))
        threshold = _threshold(novelty, head, evidence, options)
        novelty = replace(novelty, witnesses=novelty.witnesses.with_topic(np.concatenate(usual), bound, threshold))
    return replace(novelty, threshold=_threshold(novelty, head, evidence, options))


def _threshold(novelty: Novelty, head: Head, evidence: Evidence, options: CalibrationOptions) -> float:
    placing = evidence.outcomes(replace(head, novelty=novelty))[evidence.partition.threshold_rows]
    return gate_threshold(placing.novelty[placing.answered], options.gate_rate)


def _without(rows: Features, classes: np.ndarray) -> Features:
    others = ~np.isin(rows.groups, classes)
    return rows if others.all() or not others.any() else rows[others]


def _harmful_directions(distances: TapDistances, evidence: Evidence, rehearsal: ScoredViews) -> tuple[np.ndarray, ...]:
    clean, sources = (
        evidence.rows.features(rehearsal.views.sources),
        rehearsal.views.sources[rehearsal.damaged.positions],
    )
    harmed = np.isin(sources, clean.positions[clean.label_is_right]) & ~rehearsal.damaged.label_is_right
    before = clean[np.searchsorted(clean.positions, sources[harmed])]
    return harmful_directions(distances, before.taps, rehearsal.damaged[harmed].taps)


def fit_column_gate(
    head: Head, evidence: Evidence, options: CalibrationOptions, without: int = -1
) -> ColumnGate | None:
    """On the `reference` and `fit` rows, but for those of one fold."""
    partition, column = evidence.partition, evidence.rows.scores.columns.get(names.COLUMNS)
    rows = np.concatenate([partition.reference, partition.fit])
    if column is None or not options.gate_rate or len(rows) < LEAST_HELD_OUT:
        return None
    rows = rows[partition.folds[rows] != without][: max(MOST_ROWS, MOST_CELLS // column.shape[1])]
    values = np.concatenate(list(blocks(column, np.sort(rows if len(rows) > 1 else partition.fit))))
    by_taps = head.novelty.threshold if head.novelty else None
    return ColumnGate(Ranges.fit(values), far_threshold(values, options.gate_rate), by_taps)


def fit_word_gate(head: Head, evidence: Evidence, options: CalibrationOptions) -> WordGate | None:
    """Where the taps have a gate, it refuses only a text with no known word."""
    partition, column = evidence.partition, evidence.rows.scores.columns.get(names.WORDS)
    if column is None:
        return None
    by_taps = head.novelty.threshold if head.novelty else None
    known, words = np.concatenate(list(blocks(column, np.sort(np.r_[partition.reference, partition.fit])))).T
    if evidence.rows.scores.taps or not options.gate_rate or np.count_nonzero(known) < LEAST_HELD_OUT:
        return WordGate(tap_threshold=by_taps)
    known, words = known[known > 0], words[known > 0]
    share = float((known.sum() + 1) / (words.sum() + 2))
    bound = max(LEAST_SHORTFALL, gate_threshold(shortfall(known, words, share), options.gate_rate))
    return WordGate(share, bound)

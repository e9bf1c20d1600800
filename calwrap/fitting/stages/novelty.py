"""Fit the novelty stage: its Gaussians on the reference features, and its scale and gate on the `fit` rows.

The Gaussians learn from up to 10,000 training images or, failing those, half of the calibration rows. The gate is off,
and says why, with no feature layers, with a class that has no rows, or with under 100 rows to learn from and 50 to
place it on. `--novelty-rate` defaults to 0.02, or half of 1 − coverage if that is less.
"""

from dataclasses import replace

import numpy as np

from calwrap.calibration.mahalanobis import FeatureDistances
from calwrap.calibration.network_kinds import NetworkKind
from calwrap.calibration.novelty_detectors import find_corruption_directions, measure_topic_distance
from calwrap.calibration.ranges import Ranges, choose_excess_threshold
from calwrap.calibration.threshold import choose_gate_threshold
from calwrap.data.sources import read_row_blocks
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.stages.evidence import EXCERPT_FOLD, Evidence, Features, ScoredViews
from calwrap.fitting.stages.gate_folds import fit_detectors, fit_distances, split_folds
from calwrap.fitting.stages.reference import LEAST_HELD_OUT, MOST_ROWS
from calwrap.graph import names
from calwrap.graph.head.column_gate import ColumnGate
from calwrap.graph.head.novelty import Novelty
from calwrap.graph.head.stages import Head
from calwrap.graph.head.word_gate import LEAST_SHORTFALL, WordGate, measure_word_shortfall
from calwrap.scoring.backbone import BackboneOutputs

MOST_CELLS = 2**24  # the most values of a table that are held in memory
# Times the gate's rate, these are the shares of whole texts, and of excerpts, that may be taken for another topic.
TOPIC_SHARE = 0.25
EXCERPT_FACTOR = 5


def fit_novelty(head: Head, evidence: Evidence, options: CalibrationOptions) -> Novelty | None:
    """Return the stage that scores how far a row's features are from familiar ones, or None if none is needed.

    Rehearsal needs only the distances. A novelty score adds the detectors, and a gate adds its threshold.
    """
    if evidence.reference is None or not (options.needs_novelty or evidence.rehearsal):
        return None
    network = _find_network_kind(evidence.rows.scores)
    unlearned = evidence.unlearned_classes
    reference = _drop_classes(evidence.reference, unlearned)
    familiar = reference
    if not evidence.cross_fits_gate:
        familiar = _drop_classes(evidence.rows.load_features(evidence.partition.fit[:MOST_ROWS]), unlearned)
    folds = split_folds(familiar, evidence)
    novelty = fit_distances(reference, folds, evidence, network)
    if not options.needs_novelty:
        return novelty

    directions: tuple[np.ndarray, ...] = ()
    if evidence.rehearsal:
        directions = _fit_corruption_directions(novelty.distances, evidence, evidence.rehearsal)
    detectors = fit_detectors(novelty, folds, directions, network)
    novelty = replace(novelty, detectors=detectors, unlearned=tuple(unlearned.tolist()))
    if not options.gate_rate:
        return novelty
    if network is NetworkKind.TEXT and len(familiar.layer_features) > 1:
        by_fold = [_measure_topics(novelty, fold, rows) for fold, rows in folds.items()]
        topic_distances = [np.concatenate(by_fold)]
        bound = choose_gate_threshold(topic_distances[0], TOPIC_SHARE * options.gate_rate)
        if evidence.excerpts:
            topic_distances.append(_measure_topics(novelty, EXCERPT_FOLD, evidence.excerpts.fit))
            bound = max(bound, choose_gate_threshold(topic_distances[1], min(0.5, EXCERPT_FACTOR * options.gate_rate)))
        threshold = _place_gate(novelty, head, evidence, options)
        novelty = replace(novelty, detectors=detectors.with_topic(np.concatenate(topic_distances), bound, threshold))
    return replace(novelty, threshold=_place_gate(novelty, head, evidence, options))


def _find_network_kind(outputs: BackboneOutputs) -> NetworkKind:
    """Return the kind of network that gave these outputs."""
    if outputs.of_text:
        return NetworkKind.TEXT
    return NetworkKind.IMAGE_ENCODER if names.EMBEDDING in outputs.columns else NetworkKind.GENERAL


def _measure_topics(novelty: Novelty, fold: int, texts: Features) -> np.ndarray:
    """Return how far the topic of each of one fold's texts is from those of the texts outside that fold."""
    return measure_topic_distance(novelty.without_fold(fold).distances, texts.layer_features)


def _place_gate(novelty: Novelty, head: Head, evidence: Evidence, options: CalibrationOptions) -> float:
    """Return the novelty score above which the gate's rate of the otherwise answered rows would be refused."""
    placing = evidence.judge_all_rows(replace(head, novelty=novelty))[evidence.partition.threshold_rows]
    return choose_gate_threshold(placing.novelty[placing.answered], options.gate_rate)


def _drop_classes(rows: Features, classes: np.ndarray) -> Features:
    """Return the rows that are of none of these classes, or all the rows if that would leave none."""
    is_other = ~np.isin(rows.groups, classes)
    return rows if is_other.all() or not is_other.any() else rows[is_other]


def _fit_corruption_directions(
    distances: FeatureDistances, evidence: Evidence, rehearsal: ScoredViews
) -> tuple[np.ndarray, ...]:
    """Return the directions in which features move when a corruption turns a right answer into a wrong one."""
    clean = evidence.rows.load_features(rehearsal.views.sources)
    corrupted = rehearsal.corrupted
    source_images = rehearsal.views.sources[corrupted.positions]
    was_right = np.isin(source_images, clean.positions[clean.label_is_right])
    became_wrong = was_right & ~corrupted.label_is_right
    before = clean[np.searchsorted(clean.positions, source_images[became_wrong])]
    return find_corruption_directions(distances, before.layer_features, corrupted[became_wrong].layer_features)


def fit_column_gate(
    head: Head, evidence: Evidence, options: CalibrationOptions, without: int = -1
) -> ColumnGate | None:
    """Return the gate that refuses a table's row for values far outside the usual ranges, or None if there is none.

    It is fitted on the `reference` and `fit` rows, apart from those of the fold `without`.
    """
    partition = evidence.partition
    column = evidence.rows.scores.columns.get(names.COLUMNS)
    rows = np.concatenate([partition.reference, partition.fit])
    if column is None or not options.gate_rate or len(rows) < LEAST_HELD_OUT:
        return None
    rows = rows[partition.folds[rows] != without][: max(MOST_ROWS, MOST_CELLS // column.shape[1])]
    if len(rows) <= 1:
        rows = partition.fit
    values = np.concatenate(list(read_row_blocks(column, np.sort(rows))))
    feature_threshold = head.novelty.threshold if head.novelty else None
    return ColumnGate(Ranges.fit(values), choose_excess_threshold(values, options.gate_rate), feature_threshold)


def fit_word_gate(head: Head, evidence: Evidence, options: CalibrationOptions) -> WordGate | None:
    """Return the gate that refuses a text for having too few known words, or None if the model has no vocabulary.

    Where there are feature layers to gate on, or too few rows to place a bound, it refuses only a text with no known
    word. Rows that the model was trained on have no say, since its vocabulary came from them.
    """
    partition = evidence.partition
    column = evidence.rows.scores.columns.get(names.WORDS)
    if column is None:
        return None
    feature_threshold = head.novelty.threshold if head.novelty else None
    rows = np.sort(np.r_[partition.reference, partition.fit])
    if evidence.trained is not None:
        rows = rows[~evidence.trained[rows]]
    if not len(rows):
        return WordGate(features_threshold=feature_threshold)
    known, words = np.concatenate(
        list(read_row_blocks(column, rows))
    ).T  # how many of each text's words are known, and in all
    if evidence.rows.scores.layer_features or not options.gate_rate or np.count_nonzero(known) < LEAST_HELD_OUT:
        return WordGate(features_threshold=feature_threshold)
    words = words[known > 0]
    known = known[known > 0]
    share = float((known.sum() + 1) / (words.sum() + 2))
    bound = max(LEAST_SHORTFALL, choose_gate_threshold(measure_word_shortfall(known, words, share), options.gate_rate))
    return WordGate(share, bound)

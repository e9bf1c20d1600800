"""Choose the rows that novelty is learned from, or say why there can be no gate."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.stages.evidence import Evidence, ScoredRows
from calwrap.graph.names import COLUMNS, WORDS
from calwrap.schema.errors import CalwrapError
from calwrap.schema.flags import Flag
from calwrap.schema.label_kinds import LabelKind
from calwrap.system.notices import note, warn

# The most and the fewest rows that novelty is learned from.
MOST_ROWS = 10_000
LEAST_ROWS = 100
MOST_UNLEARNED = 0.3  # the largest share of the classes that may have too few rows to learn from
LEAST_HELD_OUT = 50  # the fewest rows on which a gate can be placed at 2%


def _describe_need(has_training: bool, cross_fits: bool) -> str:
    """Return in words all the rows that a gate on features needs, so that meeting one part reveals no other."""
    if cross_fits:
        return f"{LEAST_ROWS} rows that were scored out of fold"
    total = LEAST_ROWS + LEAST_HELD_OUT
    if has_training:
        return f"{total} rows ({LEAST_ROWS} training rows to learn from, {LEAST_HELD_OUT} calibration rows to fit on)"
    return f"{total} calibration rows ({LEAST_ROWS} to learn from and {LEAST_HELD_OUT} to fit on)"


def with_reference(
    evidence: Evidence, training: ScoredRows | None, options: CalibrationOptions, rehearsing: bool
) -> Evidence:
    """Return the evidence with reference features: those of the training rows or, failing that, of half the `fit` rows.

    Where the `fit` rows have out-of-fold logits, they are all the reference, and the gate is cross-fitted on them.
    Where there can be no reference, tell the user why, and return the evidence as it was.
    """

    def go_without_reference(reason: str, say: Callable[[str], None] = warn) -> Evidence:
        """Return the evidence unchanged, after saying what is turned off for this reason."""
        if options.temperature == "adaptive":
            raise CalwrapError(
                f"{Flag('temperature', 'adaptive')} needs the novelty score, but {reason}. "
                f"Use {Flag('temperature', 'auto')}."
            )
        if has_columns or has_words:  # they have a gate of their own
            return evidence
        lost = "The novelty gate is off" if options.gate_rate else "Rehearsal is off"
        if options.gate_rate and rehearsing:
            lost += ", and so is rehearsal"
        say(f"{lost}: {reason}.")
        return evidence

    partition = evidence.partition
    classes = evidence.rows.scores.logits.shape[1]
    usable = int(evidence.valid[partition.fit].sum())
    has_columns = COLUMNS in evidence.rows.scores.columns and len(partition.fit) >= LEAST_HELD_OUT
    has_words = (
        WORDS in evidence.rows.scores.columns and not evidence.rows.scores.layer_features and usable >= LEAST_HELD_OUT
    )
    if COLUMNS in evidence.rows.scores.columns and not has_columns:
        return go_without_reference(
            f"it needs {LEAST_HELD_OUT} calibration rows to fit on, and has {len(partition.fit)}"
        )
    if not evidence.rows.scores.layer_features:
        if WORDS in evidence.rows.scores.columns and not has_words:
            return go_without_reference(f"it needs {LEAST_HELD_OUT} calibration rows to fit on, and has {usable}")
        return go_without_reference("the graph has no inner features to read", note)
    cross_fits = not training and evidence.rows.out_of_fold is not None
    needed = LEAST_HELD_OUT if training else LEAST_HELD_OUT + LEAST_ROWS
    if cross_fits:
        needed = LEAST_ROWS
    need = _describe_need(bool(training), cross_fits)
    if usable < needed:
        aside = f", since {options.promises[0]} keeps the others aside" if options.promises else ""
        return go_without_reference(f"it needs {need}, and has {usable} calibration rows{aside}")
    if training:
        features = training.load_features()
    elif cross_fits:
        features = evidence.rows.load_features(partition.fit[:MOST_ROWS])
        if np.bincount(partition.folds[features.positions]).max() > len(features) - LEAST_HELD_OUT:
            return go_without_reference("too many of the calibration rows repeat one input")
    else:
        labels = evidence.rows.labels
        reference_rows = min(MOST_ROWS, max(LEAST_ROWS, usable // 2))
        partition = partition.with_reference(reference_rows, labels if LabelKind.of(labels).is_exclusive else None)
        if min(len(partition.reference), len(partition.fit)) < LEAST_HELD_OUT:
            return go_without_reference("too many of the calibration rows repeat one input")
        features = evidence.rows.load_features(partition.reference)
    if len(features.labels) < LEAST_ROWS:
        return go_without_reference(f"it needs {need}, and has {len(features.labels)} to learn from")
    learned = replace(evidence, partition=partition, reference=features, cross_fits_gate=cross_fits)
    unlearned = learned.unlearned_classes
    if len(unlearned) > MOST_UNLEARNED * classes:
        return go_without_reference(
            f"{len(unlearned)} of the {classes} classes have too few rows to learn from, and would look novel"
        )
    if len(unlearned):
        warn(f"{len(unlearned)} classes have too few rows for the gate to learn, so it passes what is taken for them")
    return learned

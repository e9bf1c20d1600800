"""Choose the rows that novelty is learned from, or say why there can be no gate."""

from collections.abc import Callable
from dataclasses import replace

from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.stages.evidence import Evidence, ScoredRows
from calwrap.graph.names import COLUMNS, WORDS
from calwrap.schema.errors import CalwrapError
from calwrap.system.notices import note, warn

MOST_ROWS, LEAST_ROWS = 10_000, 100  # to learn from
MOST_UNLEARNED = 0.3  # of the classes
LEAST_HELD_OUT = 50  # to place a gate at 2% on


def with_reference(
    evidence: Evidence, training: ScoredRows | None, options: CalibrationOptions, rehearsing: bool
) -> Evidence:
    """With the training rows as its reference or, failing those, half of the `fit` rows."""

    def without(reason: str, say: Callable[[str], None] = warn) -> Evidence:
        if options.temperature == "adaptive":
            raise CalwrapError(f"--temperature adaptive needs the novelty score, but {reason}. Use --temperature auto.")
        if has_columns or has_words:  # they have a gate of their own
            return evidence
        lost = "The novelty gate is off" if options.gate_rate else "Rehearsal is off"
        if options.gate_rate and rehearsing:
            lost += ", and so is rehearsal"
        say(f"{lost}: {reason}.")
        return evidence

    partition, classes = evidence.partition, evidence.rows.scores.logits.shape[1]
    usable = int(evidence.valid[partition.fit].sum())
    has_columns = COLUMNS in evidence.rows.scores.columns and len(partition.fit) >= LEAST_HELD_OUT
    has_words = WORDS in evidence.rows.scores.columns and not evidence.rows.scores.taps and usable >= LEAST_HELD_OUT
    if COLUMNS in evidence.rows.scores.columns and not has_columns:
        return without(f"it needs {LEAST_HELD_OUT} calibration rows to fit on, and has {len(partition.fit)}")
    if not evidence.rows.scores.taps:
        return without("the graph has no inner features to read", note)
    if usable < (needed := LEAST_HELD_OUT + (0 if training else LEAST_ROWS)):
        aside = f", since {options.promises[0]} keeps the others aside" if options.promises else ""
        return without(f"it needs {needed} calibration rows to fit on, and has {usable}{aside}")
    if training:
        features = training.features()
    else:
        labels = evidence.rows.labels
        partition = partition.with_reference(
            min(MOST_ROWS, max(LEAST_ROWS, usable // 2)), labels if labels.ndim == 1 else None
        )
        if min(len(partition.reference), len(partition.fit)) < LEAST_HELD_OUT:
            return without("too many of the calibration rows repeat one input")
        features = evidence.rows.features(partition.reference)
    if len(features.labels) < LEAST_ROWS:
        return without(f"it needs {LEAST_ROWS} rows to learn from, and has {len(features.labels)}")
    learned = replace(evidence, partition=partition, reference=features)
    if len(unlearned := learned.unlearned_classes) > MOST_UNLEARNED * classes:
        return without(
            f"{len(unlearned)} of the {classes} classes have too few rows to learn from, and would look novel"
        )
    if len(unlearned):
        note(f"{len(unlearned)} classes have too few rows for the gate to learn, so it passes what is taken for them")
    return learned

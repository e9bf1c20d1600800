"""Fit a head on a backbone's cached scores, one stage after another."""

from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.logits import Logits
from calwrap.fitting.evidence import Evidence, ScoredRows
from calwrap.fitting.fit_confidence import fit_confidence
from calwrap.fitting.fit_decision import fit_decision
from calwrap.fitting.fit_novelty import fit_novelty
from calwrap.fitting.fit_scaling import fit_scaling
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.partition import Partition
from calwrap.fitting.reference import with_reference
from calwrap.graph.head.stages import Head
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import Rehearsal
from calwrap.scoring.outcomes import Outcomes
from calwrap.system.notices import warn

TIED_SHARE = 0.01


@dataclass(frozen=True)
class FittedHead:
    head: Head
    partition: Partition
    outcomes: Outcomes  # of the `fit` and `test` rows, each from stages that were fitted without it
    rehearsal: Rehearsal | None = None


def gather_evidence(
    rows: ScoredRows, training: ScoredRows | None, options: CalibrationOptions, rehearsing: bool = False
) -> Evidence:
    valid = _valid_rows(rows)
    partition = Partition.of(valid, options, gate_needs_rows=not training and bool(rows.scores.taps))
    evidence = Evidence(rows, valid, partition)
    return with_reference(evidence, training, options, rehearsing) if options.needs_novelty or rehearsing else evidence


def fit_head(evidence: Evidence, options: CalibrationOptions) -> FittedHead:
    """Beside the head that is shipped, which is the last of `heads`, one is fitted without each fold."""
    scores = evidence.rows.scores
    widths = tuple(tap.shape[1] for tap in scores.taps)
    scaled = [Head(scores.logits.shape[1], scaling, tap_widths=widths) for scaling in fit_scaling(evidence, options)]
    heads, rehearsal = _with_shift_stages(scaled, evidence, options)
    if rehearsal and not rehearsal["kept"]:
        heads, _ = _with_shift_stages(scaled, replace(evidence, rehearsal=None), options)
    return replace(_with_decision(heads, evidence, options), rehearsal=rehearsal)


def _with_shift_stages(
    heads: list[Head], evidence: Evidence, options: CalibrationOptions
) -> tuple[list[Head], Rehearsal | None]:
    novelty = fit_novelty(heads[-1], evidence, options)
    heads = [replace(head, novelty=novelty) for head in heads]
    stages, rehearsal = fit_confidence(heads, evidence, options)
    return [replace(head, confidence=stage) for head, stage in zip(heads, stages, strict=True)], rehearsal


def _with_decision(heads: list[Head], evidence: Evidence, options: CalibrationOptions) -> FittedHead:
    partition, own = evidence.partition, evidence.outcomes(heads[-1])
    # One temperature cannot flatter a threshold. And folds would part rows that tie, which the file cannot.
    flexible = heads[-1].scaling.score_map.weights is not None or (evidence.rehearsal and heads[-1].confidence)
    cross_fit = flexible and not _has_ties(own.decision_probability)
    placing = evidence.held_out_outcomes(heads) if cross_fit else own
    decision = fit_decision(placing[partition.threshold_rows], own[partition.test], options)
    heads = [replace(head, decision=decision) for head in heads]
    outcomes = evidence.held_out_outcomes(heads)
    if not cross_fit:
        outcomes = replace(outcomes, reason=evidence.outcomes(heads[-1]).reason)
    return FittedHead(heads[-1], partition, outcomes[partition.mask(partition.fit, partition.test)])


def _has_ties(confidence: np.ndarray) -> bool:
    """Apart from the rows that float32 rounds to certainty."""
    counts = np.unique(confidence[confidence < 0.999], return_counts=True)[1]
    return bool(counts.max(initial=0) > max(2, TIED_SHARE * len(confidence)))


def _valid_rows(rows: ScoredRows) -> np.ndarray:
    valid = Logits.of(rows.scores.logits, rows.labels).valid().keep
    if not valid.any():
        raise CalwrapError("The model's scores are NaN or infinite on every calibration row.")
    if lost := int((~valid).sum()):
        warn(f"The scores of {lost:,} calibration rows are NaN or infinite. The file abstains on such rows.")
    return valid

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
from calwrap.scoring.outcomes import Outcomes
from calwrap.system.notices import warn


@dataclass(frozen=True)
class FittedHead:
    head: Head
    partition: Partition
    outcomes: Outcomes  # of the `fit` and `test` rows


def gather_evidence(rows: ScoredRows, training: ScoredRows | None, options: CalibrationOptions) -> Evidence:
    valid = _valid_rows(rows)
    partition = Partition.of(valid, options, gate_needs_rows=not training and bool(rows.scores.taps))
    evidence = Evidence(rows, valid, partition)
    return with_reference(evidence, training, options) if options.needs_novelty else evidence


def fit_head(evidence: Evidence, options: CalibrationOptions) -> FittedHead:
    partition = evidence.partition
    head = Head(evidence.rows.scores.logits.shape[1], fit_scaling(evidence, options))
    head = replace(head, novelty=fit_novelty(head, evidence, options))
    head = replace(head, confidence=fit_confidence(head, evidence, options))
    undecided = evidence.outcomes(head)
    head = replace(head, decision=fit_decision(undecided[partition.threshold_rows], undecided[partition.test], options))
    return FittedHead(head, partition, evidence.outcomes(head)[partition.mask(partition.fit, partition.test)])


def _valid_rows(rows: ScoredRows) -> np.ndarray:
    valid = Logits.of(rows.scores.logits, rows.labels).valid().keep
    if not valid.any():
        raise CalwrapError("The model's scores are NaN or infinite on every calibration row.")
    if lost := int((~valid).sum()):
        warn(f"The scores of {lost:,} calibration rows are NaN or infinite. The file abstains on such rows.")
    return valid

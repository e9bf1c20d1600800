"""Fit a head on a backbone's cached scores, one stage after another."""

from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.logits import Logits
from calwrap.fitting.evidence import Evidence, ScoredRows
from calwrap.fitting.fit_confidence import fit_confidence
from calwrap.fitting.fit_decision import fit_decision
from calwrap.fitting.fit_novelty import fit_column_gate, fit_novelty
from calwrap.fitting.fit_prior import fit_prior
from calwrap.fitting.fit_scaling import fit_scaling
from calwrap.fitting.goals import Goals
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.partition import Partition
from calwrap.fitting.reference import with_reference
from calwrap.graph.head.scaling import Scaling
from calwrap.graph.head.stages import Head
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import Promise, Rehearsal
from calwrap.scoring.outcomes import Outcomes
from calwrap.system.notices import warn


@dataclass(frozen=True)
class FittedHead:
    head: Head
    partition: Partition
    outcomes: Outcomes  # of every calibration row, from stages that were fitted without it
    threshold: float
    promises: list[Promise]
    rehearsal: Rehearsal | None = None

    def reported_rows(self) -> np.ndarray:
        """All but the `reference` rows. Under a prior, they are thinned to its class mix."""
        rows = np.flatnonzero(~self.partition.mask(self.partition.reference))
        if self.head.prior is None:
            return rows
        ratios = self.head.prior.ratios[self.outcomes.labels[rows]]
        return rows[np.random.default_rng(0).random(len(rows)) * ratios.max() <= ratios]


def gather_evidence(
    rows: ScoredRows,
    cases: np.ndarray,
    training: ScoredRows | None,
    goals: Goals,
    options: CalibrationOptions,
    rehearsing: bool = False,
) -> Evidence:
    valid, gate_needs_rows = _valid_rows(rows), not training and bool(rows.scores.taps)
    evidence = Evidence(rows, valid, Partition.of(valid, rows.labels, cases, goals, gate_needs_rows, options.seed))
    return with_reference(evidence, training, options, rehearsing) if options.needs_novelty or rehearsing else evidence


def fit_head(evidence: Evidence, goals: Goals, options: CalibrationOptions) -> FittedHead:
    """Beside the head that is shipped, which is the last of `heads`, one is fitted without each fold."""
    partition = evidence.partition
    maps = fit_scaling(evidence.logits(partition.reference, partition.fit), partition.folds, options)
    scaled = [Head(len(goals.classes), Scaling(each), tap_widths=evidence.tap_widths) for each in maps]
    heads, rehearsal = _with_shift_stages(scaled, evidence, options)
    if rehearsal and not rehearsal["kept"]:
        heads, _ = _with_shift_stages(scaled, replace(evidence, rehearsal=None), options)
    prior = fit_prior(heads[-1], evidence, goals.classes, options)
    heads = [replace(head, prior=prior) for head in heads]
    decided = fit_decision(heads, evidence, goals, flexible=bool(maps[-1].steps or (rehearsal and rehearsal["kept"])))
    head = replace(heads[-1], decision=decided.decision)
    return FittedHead(head, partition, decided.outcomes, decided.decision.threshold, decided.promises, rehearsal)


def _with_shift_stages(
    heads: list[Head], evidence: Evidence, options: CalibrationOptions
) -> tuple[list[Head], Rehearsal | None]:
    novelty = fit_novelty(heads[-1], evidence, options)
    heads = [replace(head, novelty=novelty) for head in heads]
    heads = [
        replace(each, column_gate=fit_column_gate(each, evidence, options, fold)) for fold, each in enumerate(heads)
    ]
    stages, rehearsal = fit_confidence(heads, evidence, options)
    return [replace(head, confidence=stage) for head, stage in zip(heads, stages, strict=True)], rehearsal


def _valid_rows(rows: ScoredRows) -> np.ndarray:
    valid = Logits.of(rows.scores.logits, rows.labels).valid().keep
    if not valid.any():
        raise CalwrapError("The model's scores are NaN or infinite on every calibration row.")
    if lost := int((~valid).sum()):
        warn(f"The scores of {lost:,} calibration rows are NaN or infinite. The file abstains on such rows.")
    return valid

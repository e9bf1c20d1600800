"""Fit the decision stage. The `fit` rows choose a rule, and the `test` rows certify what it promises."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.threshold import for_coverage
from calwrap.fitting.certifying import certify_errors, certify_misses, certify_sets
from calwrap.fitting.evidence import Evidence
from calwrap.fitting.goals import Goals
from calwrap.graph.head.decision import Decision
from calwrap.graph.head.stages import Head
from calwrap.schema.manifest import Promise
from calwrap.scoring.outcomes import Outcomes

TIED_SHARE = 0.01


@dataclass(frozen=True)
class Decided:
    decision: Decision
    promises: list[Promise]
    outcomes: Outcomes  # of every calibration row, from stages that were fitted without it


def fit_decision(heads: Sequence[Head], evidence: Evidence, goals: Goals, flexible: bool) -> Decided:
    """`flexible` heads fit their own rows too well to place a threshold on. One temperature does not."""
    partition, decision = evidence.partition, Decision(overrules=goals.overrules, costs=goals.costs)
    own = evidence.outcomes(replace(heads[-1], decision=decision))
    # Folds would part rows that tie, which the file cannot.
    cross_fit = flexible and not _has_ties(own.decision_probability)

    def judged(rule: Decision) -> Outcomes:
        """A `test` row always meets the head that is shipped."""
        if cross_fit:
            return evidence.held_out_outcomes([replace(head, decision=rule) for head in heads])
        return evidence.outcomes(replace(heads[-1], decision=rule))

    promises: list[Promise] = []
    miss_rows, error_rows = partition.miss_and_error_rows(goals)
    if goals.max_miss:
        cutoffs, promises = certify_misses(own[miss_rows], evidence.class_cases(), goals)
        decision = replace(decision, miss_cutoffs=cutoffs)
    rows = judged(decision) if goals.max_miss or cross_fit else own
    placing = rows[partition.threshold_rows]
    if goals.tests_errors:
        threshold, by_class, found = certify_errors(placing, rows[error_rows], goals)
        decision, promises = replace(decision, threshold=threshold, class_thresholds=by_class), promises + found
    elif goals.coverage:
        weights = heads[-1].prior.ratios[placing.labels] if heads[-1].prior else None
        decision = replace(
            decision, threshold=for_coverage(placing.decision_probability, placing.answered, goals.coverage, weights)
        )
    if goals.set_coverage:
        sets, found = certify_sets(own[partition.fit], own[partition.test], evidence.class_cases(), goals)
        decision, promises = replace(decision, sets=sets), promises + found

    outcomes = judged(decision)
    if not cross_fit:
        held_out = evidence.held_out_outcomes([replace(head, decision=decision) for head in heads])
        outcomes = replace(outcomes, calibrated=held_out.calibrated)
    return Decided(decision, promises, outcomes)


def _has_ties(confidence: np.ndarray) -> bool:
    """Apart from the rows that float32 rounds to certainty."""
    counts = np.unique(confidence[confidence < 0.999], return_counts=True)[1]
    return bool(counts.max(initial=0) > max(2, TIED_SHARE * len(confidence)))

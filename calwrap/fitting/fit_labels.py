"""Fit the head of a multi-label model. Each label is calibrated as a problem of two classes."""

import warnings
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from calwrap.calibration.logits import Logits
from calwrap.calibration.score_map import ScoreMap
from calwrap.calibration.threshold import for_coverage
from calwrap.fitting.certifying import certify_errors, certify_misses
from calwrap.fitting.evidence import Evidence
from calwrap.fitting.fit_head import FittedHead
from calwrap.fitting.fit_novelty import fit_column_gate, fit_novelty
from calwrap.fitting.fit_scaling import fit_scaling
from calwrap.fitting.goals import Goals
from calwrap.fitting.options import CalibrationOptions
from calwrap.graph.head.decision import NEVER
from calwrap.graph.head.multi_label import LOG_ODDS_RANGE, LabelDecisions
from calwrap.graph.head.scaling import Scaling
from calwrap.graph.head.stages import Head
from calwrap.plugin.steps import Curves
from calwrap.schema.errors import CalwrapWarning
from calwrap.schema.manifest import Promise
from calwrap.scoring.outcomes import Outcomes

KNOTS, FAR = 48, 1e4
MOST_CELLS = 2**24
PRIOR_ROWS = 2.0  # how firmly the row's confidence starts out as the product


def fit_multi_label_head(evidence: Evidence, goals: Goals, options: CalibrationOptions) -> FittedHead:
    partition, count = evidence.partition, len(goals.classes)
    never = np.full(count, NEVER)
    stages = [LabelDecisions(curves, never, -never) for curves in _curves(evidence, options)]
    head = Head(count, Scaling(ScoreMap(1.0)), decision=stages[-1], tap_widths=evidence.tap_widths)
    head = replace(head, novelty=fit_novelty(head, evidence, options))
    head = replace(head, column_gate=fit_column_gate(head, evidence, options))

    def held_out() -> Outcomes:
        return evidence.held_out_outcomes([replace(head, decision=stage) for stage in stages])

    rows, folds = held_out()[partition.fit], partition.folds[partition.fit]
    stages = [_with_row_calibration(stage, rows[folds != fold]) for fold, stage in enumerate(stages)]
    lower, upper, threshold, promises = _thresholds(replace(head, decision=stages[-1]), stages[-1], evidence, goals)
    stages = [replace(stage, lower=lower, upper=upper) for stage in stages]
    head = replace(head, decision=stages[-1])
    outcomes = replace(evidence.outcomes(head), calibrated=held_out().calibrated)
    return FittedHead(head, partition, outcomes, threshold, promises)


def _curves(evidence: Evidence, options: CalibrationOptions) -> list[Curves]:
    """Whatever calibrates a label is a function of its logit alone, so all go into the graph as one set of curves."""
    fitting = evidence.logits(evidence.partition.reference, evidence.partition.fit)
    sample = fitting.thinned(MOST_CELLS // fitting.classes)
    rows, folds, knots, values = sample.in_memory(), evidence.partition.folds[sample.keep], [], []
    for logits, labels in zip(rows.matrix.T.clip(-FAR / 2, FAR / 2), rows.labels.T, strict=True):
        with warnings.catch_warnings():  # a label without mistakes keeps its probabilities, and the figures show it
            warnings.simplefilter("ignore", CalwrapWarning)
            maps = fit_scaling(Logits.of(_as_two_classes(logits), labels), folds, options)
        spread = np.linspace(min(logits.min(), -1), max(logits.max(), 1), KNOTS // 2)
        inner = np.sort(np.r_[spread, np.quantile(logits, np.linspace(0, 1, KNOTS // 2))])
        knots.append(np.r_[-FAR, inner + 1e-3 * np.arange(KNOTS), FAR])  # apart even where the logits tie
        values.append([np.diff(each.apply(_as_two_classes(knots[-1])))[:, 0] for each in maps])
    return [Curves(np.array(knots), each) for each in np.swapaxes(values, 0, 1)]


def _as_two_classes(logits: np.ndarray) -> np.ndarray:
    return np.stack([np.zeros_like(logits), logits], 1)


def _with_row_calibration(stage: LabelDecisions, rows: Outcomes) -> LabelDecisions:
    """Logistic regression of a row's being right on the log-odds of the product."""
    odds = logit(rows.calibrated.confidence.astype(float)).clip(-LOG_ODDS_RANGE, LOG_ODDS_RANGE)
    design, right, start = np.stack([odds, np.ones_like(odds)], 1), ~rows.wrong, np.array([1.0, 0.0])

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores, away = design @ weights, weights - start
        value = (np.logaddexp(0, scores) - right * scores).sum() + PRIOR_ROWS * away @ away / 2
        return value, (expit(scores) - right) @ design + PRIOR_ROWS * away

    slope, bias = minimize(objective, start, jac=True, bounds=[(0.05, 4), (-10, 10)]).x
    return replace(stage, slope=float(slope), bias=float(bias))


def _thresholds(
    head: Head, stage: LabelDecisions, evidence: Evidence, goals: Goals
) -> tuple[np.ndarray, np.ndarray, float, list[Promise]]:
    """Each label's two thresholds, the probability of being right that every label needs, and the promises."""
    partition, rows, lower, threshold = evidence.partition, evidence.outcomes(head), stage.lower, 0.0
    promises: list[Promise] = []
    miss_rows, error_rows = partition.miss_and_error_rows(goals)
    if goals.max_miss:
        lower, promises = certify_misses(rows[miss_rows], evidence.class_cases(), goals)
        rows = evidence.outcomes(replace(head, decision=replace(stage, lower=lower)))
    placing = rows[partition.threshold_rows]
    if goals.tests_errors:
        threshold, _, found = certify_errors(placing, rows[error_rows], goals)
        promises += found
    elif goals.coverage:
        threshold = for_coverage(placing.decision_probability, placing.answered, goals.coverage)
    return np.minimum(lower, 1 - threshold) if threshold else lower, np.full(len(lower), threshold), threshold, promises

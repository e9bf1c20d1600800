"""The first stage of a multi-label model. Each label is calibrated as a problem of two classes."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from calwrap.calibration.logits import Logits
from calwrap.calibration.score_map import ScoreMap
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.stages.evidence import Evidence
from calwrap.fitting.stages.scaling import fit_scaling
from calwrap.graph.head.multi_label import LOG_ODDS_RANGE, LabelDecisions
from calwrap.graph.head.scaling import Scaling
from calwrap.graph.head.stages import Head
from calwrap.plugin.steps import Curves
from calwrap.scoring.outcomes import Outcomes
from calwrap.system.notices import quietly

KNOTS, FAR = 48, 1e4
MOST_CELLS = 2**24
PRIOR_ROWS = 2.0  # how firmly the row's confidence starts out as the product


def label_heads(evidence: Evidence, options: CalibrationOptions) -> list[Head]:
    """One without each fold, and last the one from all rows."""
    partition = evidence.partition
    plain = Head(evidence.rows.labels.shape[1], Scaling(ScoreMap(1.0)), tap_widths=evidence.tap_widths)
    stages = list(map(LabelDecisions, _curves(evidence, options)))
    rows = evidence.held_out_outcomes([replace(plain, decision=stage) for stage in stages])[partition.fit]
    folds = partition.folds[partition.fit]
    return [
        replace(plain, decision=_with_row_calibration(stage, rows[folds != fold])) for fold, stage in enumerate(stages)
    ]


def _curves(evidence: Evidence, options: CalibrationOptions) -> list[Curves]:
    """Whatever calibrates a label is a function of its logit alone, so all go into the graph as one set of curves."""
    fitting = evidence.logits(evidence.partition.reference, evidence.partition.fit)
    sample = fitting.thinned(MOST_CELLS // fitting.classes)
    rows, folds, knots, values = sample.in_memory(), evidence.partition.folds[sample.keep], [], []
    for logits, labels in zip(rows.matrix.T.clip(-FAR / 2, FAR / 2), rows.labels.T, strict=True):
        with quietly():  # a label without mistakes keeps its probabilities, and the figures show it
            maps = fit_scaling(Logits.of(_as_two_classes(logits), labels), folds, options)
        spread = np.linspace(min(logits.min(), -1), max(logits.max(), 1), KNOTS // 2)
        inner = np.sort(np.r_[spread, np.quantile(logits, np.linspace(0, 1, KNOTS // 2))]).round(
            2
        )  # so that none is a row's own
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

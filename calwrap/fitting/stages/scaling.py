"""Fit the scaling stage, on the `reference` and `fit` rows."""

from dataclasses import replace

import numpy as np

from calwrap.calibration.choosing import FoldedRows, cross_fitted
from calwrap.calibration.logits import Logits
from calwrap.calibration.score_map import ScoreMap, gaps_of
from calwrap.calibration.temperature import fit_temperature, grid_temperature, refit_temperature
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.stages.evidence import Evidence
from calwrap.fitting.stages.partition import FOLDS
from calwrap.graph.head.scaling import Scaling
from calwrap.graph.head.stages import Head
from calwrap.plugin.contract import Calibrator
from calwrap_calibrators.candidates import candidates

LEAST_ROWS = 10 * FOLDS  # to choose a calibrator on
MOST_ROWS, MOST_CELLS = 20_000, 2**22
FEW_ROWS, FEW_OF_TWO, FEW_SHARE = 20, 5, 0.1


def scaled_heads(evidence: Evidence, options: CalibrationOptions) -> list[Head]:
    partition = evidence.partition
    logits = evidence.logits(partition.reference, partition.fit)
    maps = fit_scaling(logits, partition.folds, options)
    return [Head(logits.classes, Scaling(each), tap_widths=evidence.tap_widths) for each in maps]


def fit_scaling(logits: Logits, folds: np.ndarray, options: CalibrationOptions) -> list[ScoreMap]:
    """One map without each fold, and last the one from all rows."""
    if not isinstance(options.temperature, str):
        return [ScoreMap(options.temperature)] * (FOLDS + 1)
    if options.temperature == "grid":
        return [ScoreMap(grid_temperature(rows)) for rows in (*_without_each_fold(logits, folds), logits)]
    scarce = scarce_classes(logits.class_counts())
    if options.correction == "none" or (~scarce).sum() < 2:
        return list(map(ScoreMap, _temperatures(logits, folds)))
    sample = logits.where(~scarce[logits.labels]).thinned(min(MOST_ROWS, MOST_CELLS // logits.classes))
    stored, present = sample.in_memory(), np.flatnonzero(~scarce)
    gaps, labels = gaps_of(stored.matrix[:, present].astype(np.float32)), np.searchsorted(present, stored.labels)
    # Where a class is left out, so is its column: every row that the model gave to it would count as a mistake.
    fitting = (Logits.of(gaps, labels), folds[sample.keep]) if scarce.any() else (logits, folds)
    rows = FoldedRows(gaps, labels, folds[sample.keep], _temperatures(*fitting))
    maps = cross_fitted(rows, _candidates(rows, options))
    return [replace(each, corrected=tuple(present.tolist())) for each in maps] if scarce.any() else maps


def scarce_classes(counts: np.ndarray) -> np.ndarray:
    """A mask of the classes with so few rows that a fit would learn that they never occur."""
    few = min(FEW_OF_TWO if len(counts) == 2 else FEW_ROWS, FEW_SHARE * float(np.median(counts[counts > 0])))
    return counts < few


def _candidates(rows: FoldedRows, options: CalibrationOptions) -> list[Calibrator | None]:
    if isinstance(options.correction, Calibrator):
        return [options.correction]
    right = rows.gaps.argmax(1) == rows.labels
    if len(right) < LEAST_ROWS or right.all() or not right.any():
        return [None]
    built_in = candidates(len(right), rows.gaps.shape[1], with_bias=options.changes_mix)
    return [*built_in] if options.changes_mix else [None, *built_in]


def _temperatures(logits: Logits, folds: np.ndarray) -> list[float]:
    final = fit_temperature(logits)
    return [*(refit_temperature(rows, final) for rows in _without_each_fold(logits, folds)), final]


def _without_each_fold(logits: Logits, folds: np.ndarray) -> list[Logits]:
    return [logits.where(folds != fold) or logits for fold in range(FOLDS)]

"""Fit calibrators fold by fold, and choose among them by their held-out log-loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calwrap.calibration.score_map import ScoreMap
from calwrap.plugin.contract import Calibrator
from calwrap.plugin.steps import LOG_FLOOR, Step, Temperature, fault, log_softmax
from calwrap.schema.errors import CalwrapError, cause

TOLERATED_LOSS = 0.002  # of accuracy, and never more than one standard error
PLAIN_GAIN, PLAIN_LOSS = 2.5, 2.0  # standard errors: so plain a gain in log-loss yields only to so plain a loss
OVER_SIMPLER = 0.5  # standard errors that a calibrator must gain on a simpler one


@dataclass(frozen=True)
class FoldedRows:
    gaps: np.ndarray  # float32 [N, K]: logits less their row's largest
    labels: np.ndarray
    folds: np.ndarray
    temperatures: Sequence[float]  # fitted without each fold, and last on all rows

    def fit(self, calibrator: Calibrator | None, without: int) -> ScoreMap:
        """On every fold but one. The last number stands for no fold."""
        temperature, rows = self.temperatures[without], self.folds != without
        if calibrator is None or not rows.any():
            return ScoreMap(temperature)
        match _steps(calibrator, self.gaps[rows], self.labels[rows], temperature):
            case (Temperature(value),):
                return ScoreMap(float(value), calibrator.name)
            case steps:
                return ScoreMap(temperature, calibrator.name, steps)

    def fit_folds(self, calibrator: Calibrator | None) -> list[ScoreMap]:
        return [self.fit(calibrator, fold) for fold in range(len(self.temperatures) - 1)]

    def losses(self, maps: Sequence[ScoreMap]) -> np.ndarray:
        """Each row's NLL under the map that was fitted without it. The floor keeps a few rows from deciding."""
        losses = np.empty(len(self.labels))
        for fold in np.unique(self.folds):
            held = self.folds == fold
            log_p = log_softmax(maps[fold].apply(self.gaps[held]))
            losses[held] = -log_p[np.arange(len(log_p)), self.labels[held]].clip(LOG_FLOOR)
        return losses

    def lose_accuracy(self, maps: Sequence[ScoreMap], plainly_better: bool) -> bool:
        """Whether the likeliest class is right less often than the source's own label, on rows that were held out."""
        right = np.empty(len(self.labels), bool)
        for fold in np.unique(self.folds):
            held = self.folds == fold
            right[held] = maps[fold].apply(self.gaps[held]).argmax(1) == self.labels[held]
        changes = right.astype(int) - (self.gaps.argmax(1) == self.labels)
        error = math.sqrt(changes @ changes)
        tolerated = PLAIN_LOSS * error if plainly_better else min(error, TOLERATED_LOSS * len(changes))
        return bool(changes.sum() < -tolerated)


def cross_fitted(rows: FoldedRows, candidates: Sequence[Calibrator | None]) -> list[ScoreMap]:
    """The maps of the best candidate: one without each fold, and last the one from all rows.

    Candidates come simplest first, with None for one temperature, and the simplest that ties with the best wins.
    """
    maps, chosen = [rows.fit_folds(each) for each in candidates], 0
    if len(candidates) > 1:
        losses = [rows.losses(each) for each in maps]
        if None in candidates:
            plain = losses[candidates.index(None)]
            losses = [
                np.full(len(own), 1e9) if rows.lose_accuracy(each, _clearly_lower(own, plain, PLAIN_GAIN)) else own
                for each, own in zip(maps, losses, strict=True)
            ]
        best = min(losses, key=np.mean)
        # The more candidates there are, the likelier one beats the temperature by chance.
        margins = [OVER_SIMPLER if each else max(1, 0.15 * len(candidates)) for each in candidates]
        chosen = next(at for at, margin in enumerate(margins) if not _clearly_lower(best, losses[at], margin))
    return [*maps[chosen], rows.fit(candidates[chosen], len(rows.temperatures) - 1)]


def _clearly_lower(losses: np.ndarray, than: np.ndarray, errors: float) -> bool:
    gain = than - losses
    return bool(gain.mean() > errors * gain.std() / math.sqrt(len(gain)) + 1e-5)


def _steps(calibrator: Calibrator, gaps: np.ndarray, labels: np.ndarray, temperature: float) -> tuple[Step, ...]:
    """Holds a plugin to its contract, and puts any failure down to it."""
    try:
        steps = tuple(calibrator.fit(gaps, labels, temperature))
        faults = [found for step in steps if (found := fault(step, gaps.shape[1]))] if steps else ["it gave no step"]
    except Exception as error:
        raise CalwrapError(
            f'The calibrator "{calibrator.name}" failed: {type(error).__name__}: {cause(error)}.'
        ) from error
    if faults:
        raise CalwrapError(f'The calibrator "{calibrator.name}" cannot go into a file: {faults[0]}.')
    return steps

"""Fit calibrators fold by fold, and choose among them by their held-out log-loss.

`auto` takes the simplest calibrator whose held-out log-loss ties with the best. It passes over one whose held-out
accuracy is lower than the model's by a standard error, or by 0.002. Where the calibrator plainly gains in log-loss,
that takes two standard errors.

The choice is made on at most 20,000 rows. A class with very few rows is left out of it, since a fit would learn that
the class never occurs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calwrap.calibration.score_map import ScoreMap
from calwrap.plugin.contract import Calibrator
from calwrap.plugin.steps import LOG_FLOOR, Step, Temperature, find_step_fault, log_softmax
from calwrap.schema.errors import CalwrapError, summarise_error

TOLERATED_LOSS = 0.002  # of accuracy, and never more than one standard error
PLAIN_GAIN = 2.5  # standard errors by which log-loss must fall for a calibrator to be plainly better
PLAIN_LOSS = 2.0  # standard errors of accuracy that a plainly better calibrator may lose
OVER_SIMPLER = 0.5  # standard errors that a calibrator must gain on a simpler one


@dataclass(frozen=True)
class FoldedRows:
    """Labelled logits, divided into folds for cross-validation."""

    gaps: np.ndarray  # float32 [N, K]: logits less their row's largest
    labels: np.ndarray
    folds: np.ndarray
    temperatures: Sequence[float]  # fitted without each fold, and last on all rows

    def fit(self, calibrator: Calibrator | None, without: int) -> ScoreMap:
        """Fit a calibrator, or one temperature if it is None, on every fold but `without`.

        The number after the last fold's leaves no row out.
        """
        temperature = self.temperatures[without]
        rows = self.folds != without
        if calibrator is None or not rows.any():
            return ScoreMap(temperature)
        match _fit_steps(calibrator, self.gaps[rows], self.labels[rows], temperature):
            case (Temperature(value),):
                return ScoreMap(float(value), calibrator.name)
            case steps:
                return ScoreMap(temperature, calibrator.name, steps)

    def fit_folds(self, calibrator: Calibrator | None) -> list[ScoreMap]:
        """Return one map for each fold, which was fitted without that fold."""
        return [self.fit(calibrator, fold) for fold in range(len(self.temperatures) - 1)]

    def losses(self, maps: Sequence[ScoreMap]) -> np.ndarray:
        """Return each row's NLL under the map that was fitted without it. A floor keeps a few rows from deciding."""
        losses = np.empty(len(self.labels))
        for fold in np.unique(self.folds):
            held = self.folds == fold
            log_p = log_softmax(maps[fold].apply(self.gaps[held]))
            losses[held] = -log_p[np.arange(len(log_p)), self.labels[held]].clip(LOG_FLOOR)
        return losses

    def loses_accuracy(self, maps: Sequence[ScoreMap], plainly_better: bool) -> bool:
        """Return whether these maps make held-out labels less accurate than the source's, beyond what is tolerated."""
        right = np.empty(len(self.labels), bool)
        for fold in np.unique(self.folds):
            held = self.folds == fold
            right[held] = maps[fold].apply(self.gaps[held]).argmax(1) == self.labels[held]
        changes = right.astype(int) - (self.gaps.argmax(1) == self.labels)
        standard_error = math.sqrt(changes @ changes)
        tolerated = (
            PLAIN_LOSS * standard_error if plainly_better else min(standard_error, TOLERATED_LOSS * len(changes))
        )
        return bool(changes.sum() < -tolerated)


def cross_fit_best_calibrator(rows: FoldedRows, candidates: Sequence[Calibrator | None]) -> list[ScoreMap]:
    """Return the maps of the best candidate: one that was fitted without each fold, and last the one from all rows.

    Candidates come simplest first, with None for one temperature, and the simplest that ties with the best wins.
    """
    fold_maps = [rows.fit_folds(candidate) for candidate in candidates]
    chosen = _choose_candidate(rows, candidates, fold_maps) if len(candidates) > 1 else 0
    return [*fold_maps[chosen], rows.fit(candidates[chosen], without=len(rows.temperatures) - 1)]


def _choose_candidate(
    rows: FoldedRows, candidates: Sequence[Calibrator | None], fold_maps: Sequence[Sequence[ScoreMap]]
) -> int:
    """Return the position of the simplest candidate that no other clearly beats, of those that keep the accuracy."""
    losses = [rows.losses(maps) for maps in fold_maps]
    if None in candidates:
        temperature_losses = losses[candidates.index(None)]
        for position, maps in enumerate(fold_maps):
            if rows.loses_accuracy(maps, _is_clearly_lower(losses[position], temperature_losses, PLAIN_GAIN)):
                losses[position] = np.full(len(rows.labels), 1e9)
    best = min(losses, key=np.mean)
    # The more candidates there are, the likelier one beats the temperature by chance.
    margins = [OVER_SIMPLER if candidate else max(1, 0.15 * len(candidates)) for candidate in candidates]
    return next(
        position for position, margin in enumerate(margins) if not _is_clearly_lower(best, losses[position], margin)
    )


def _is_clearly_lower(losses: np.ndarray, than: np.ndarray, standard_errors: float) -> bool:
    """Return whether the rows' losses are lower than the others on average, by more than so many standard errors."""
    gain = than - losses
    return bool(gain.mean() > standard_errors * gain.std() / math.sqrt(len(gain)) + 1e-5)


def _fit_steps(calibrator: Calibrator, gaps: np.ndarray, labels: np.ndarray, temperature: float) -> tuple[Step, ...]:
    """Fit a calibrator and return its steps. A failure, or a step that no file can hold, is put down to the plugin."""
    try:
        steps = tuple(calibrator.fit(gaps, labels, temperature))
        faults = list(filter(None, (find_step_fault(step, gaps.shape[1]) for step in steps)))
    except Exception as error:
        raise CalwrapError(
            f'The calibrator "{calibrator.name}" failed: {type(error).__name__}: {summarise_error(error)}.'
        ) from error
    if not steps:
        faults = ["it gave no step"]
    if faults:
        raise CalwrapError(f'The calibrator "{calibrator.name}" cannot go into a file: {faults[0]}.')
    return steps

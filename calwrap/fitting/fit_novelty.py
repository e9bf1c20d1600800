"""Choose the rows that novelty is learned from, or say why there can be no gate."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calwrap.calibration.logits import Logits
from calwrap.calibration.mahalanobis import Heat, Novelty, fit_gaussians, standardise
from calwrap.data.sources import blocks
from calwrap.fitting.options import CalibrationOptions
from calwrap.schema.errors import CalwrapError
from calwrap.scoring.backbone import Scores
from calwrap.system.notices import note, warn

MOST_ROWS, LEAST_ROWS = 10_000, 100  # to learn from
LEAST_HELD_OUT = 50  # to place a gate at 2% on


@dataclass(frozen=True)
class Familiar:
    """Rows to learn from: positions in some scores, and their labels."""

    scores: Scores
    positions: np.ndarray
    labels: np.ndarray


def fit_novelty(
    scores: Scores, fitting: Logits, training: Callable[[], Familiar] | None, options: CalibrationOptions
) -> tuple[Novelty | None, np.ndarray]:
    """The novelty score if one is wanted and can be had, and a mask of the calibration rows it learned from."""
    learned, adaptive = np.zeros_like(fitting.keep), options.temperature == "adaptive"
    if not options.gate_rate and not adaptive:
        return None, learned
    held_out = np.random.default_rng(options.seed).permutation(np.flatnonzero(fitting.keep))
    if not scores.taps:
        return _without("the graph has no inner features to read", adaptive, note), learned
    if len(held_out) < (needed := LEAST_HELD_OUT + (0 if training else LEAST_ROWS)):
        reason = f"it needs {needed} calibration rows to fit on, and has {len(held_out)}"
        if options.max_error or options.set_coverage:
            reason += f", since {'--max-error' if options.max_error else '--set-coverage'} keeps the others aside"
        return _without(reason, adaptive), learned
    if training:
        familiar = training()
    else:
        taken, held_out = np.split(held_out, [min(MOST_ROWS, max(LEAST_ROWS, len(held_out) // 2))])
        familiar = Familiar(scores, np.sort(taken), fitting.labels[np.sort(taken)])
    taps = [np.concatenate(list(blocks(tap, familiar.positions))) for tap in familiar.scores.taps]
    finite = np.logical_and.reduce([np.isfinite(tap).all(1) for tap in taps])
    if finite.sum() < LEAST_ROWS:
        return _without(f"it needs {LEAST_ROWS} rows to learn from, and has {finite.sum()}", adaptive), learned
    if absent := fitting.classes - len(np.unique(familiar.labels[finite])):
        reason = f"{absent} of the {fitting.classes} classes have no rows to learn from, and would look novel"
        return _without(reason, adaptive), learned
    if not training:
        learned[familiar.positions] = True
    taps = [tap[finite] for tap in taps]
    heat = Heat.fit(taps, fitting.error()) if adaptive else None
    gaussians = fit_gaussians(taps, familiar.labels[finite], fitting.classes)
    sample = np.sort(held_out[:MOST_ROWS])
    columns = [
        [each.log_distance(block) for block in blocks(tap, sample)]
        for each, tap in zip(gaussians, scores.taps, strict=True)
    ]
    distances = np.stack([np.concatenate(column) for column in columns], 1).astype(float)
    return standardise(gaussians, distances[np.isfinite(distances).all(1)], heat), learned


def _without(reason: str, adaptive: bool, say: Callable[[str], None] = warn) -> Novelty | None:
    if adaptive:
        raise CalwrapError(f"--temperature adaptive needs the novelty score, but {reason}. Use --temperature auto.")
    say(f"The novelty gate is off: {reason}.")
    return None

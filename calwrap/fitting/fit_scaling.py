"""Fit the scaling stage, on the `reference` and `fit` rows."""

from calwrap.calibration.correction import ScoreMap, correct, refitted
from calwrap.calibration.temperature import fit_temperature, grid_temperature
from calwrap.fitting.evidence import Evidence
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.partition import FOLDS
from calwrap.graph.head.scaling import Scaling


def fit_scaling(evidence: Evidence, options: CalibrationOptions) -> list[Scaling]:
    """One without each fold, and last the one from all rows."""
    logits, folds = evidence.logits(evidence.partition.reference, evidence.partition.fit), evidence.partition.folds
    others = [logits.where(folds != fold) or logits for fold in range(FOLDS)]
    if not isinstance(options.temperature, str):
        return [Scaling(ScoreMap(options.temperature))] * (FOLDS + 1)
    if options.temperature == "grid":
        return [Scaling(ScoreMap(grid_temperature(rows))) for rows in (*others, logits)]
    temperature = fit_temperature(logits)
    final = correct(logits, temperature) if options.correction == "auto" else ScoreMap(temperature)
    return [*(Scaling(refitted(final, rows)) for rows in others), Scaling(final)]

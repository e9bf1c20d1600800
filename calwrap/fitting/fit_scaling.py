"""Fit the scaling stage, on the `reference` and `fit` rows."""

from calwrap.calibration.correction import ScoreMap, correct
from calwrap.calibration.temperature import fit_temperature, grid_temperature
from calwrap.fitting.evidence import Evidence
from calwrap.fitting.options import CalibrationOptions
from calwrap.graph.head.scaling import Scaling


def fit_scaling(evidence: Evidence, options: CalibrationOptions) -> Scaling:
    logits = evidence.logits(evidence.partition.reference, evidence.partition.fit)
    if not isinstance(options.temperature, str):
        return Scaling(ScoreMap(options.temperature))
    if options.temperature == "grid":
        return Scaling(ScoreMap(grid_temperature(logits)))
    temperature = fit_temperature(logits)
    return Scaling(correct(logits, temperature) if options.correction == "auto" else ScoreMap(temperature))

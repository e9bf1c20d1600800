"""Fit a head on a backbone's cached scores. Each cut-off is set on what the graph itself puts out."""

from dataclasses import replace

import numpy as np

from calwrap.calibration.correction import Scaling, correct
from calwrap.calibration.logits import Logits
from calwrap.calibration.temperature import fit_temperature, grid_temperature
from calwrap.calibration.threshold import for_coverage
from calwrap.errors import CalwrapError
from calwrap.graph.head import Head, build_head
from calwrap.notices import warn
from calwrap.runtime.backbone import Scores
from calwrap.runtime.outcomes import run_head
from calwrap.wrapping.options import Options


def fit_head(scores: Scores, labels: np.ndarray, options: Options) -> Head:
    logits = _valid_rows(Logits.of(scores.logits, labels))
    head = Head(logits.classes, _scaling(logits, options))
    open_ = run_head(build_head(head), scores, labels)
    return replace(head, threshold=for_coverage(open_.calibrated.confidence, open_.answered, options.coverage))


def _valid_rows(logits: Logits) -> Logits:
    valid = logits.valid()
    if not len(valid):
        raise CalwrapError("The model's scores are NaN or infinite on every calibration row.")
    if lost := len(logits) - len(valid):
        warn(f"The scores of {lost:,} calibration rows are NaN or infinite. The file abstains on such rows.")
    return valid


def _scaling(logits: Logits, options: Options) -> Scaling:
    if not isinstance(options.temperature, str):
        return Scaling(options.temperature)
    if options.temperature == "grid":
        return Scaling(grid_temperature(logits))
    temperature = fit_temperature(logits)
    return correct(logits, temperature) if options.correction == "auto" else Scaling(temperature)

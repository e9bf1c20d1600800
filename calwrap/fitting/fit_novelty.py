"""Fit the novelty stage: its Gaussians on the reference features, and its scale and gate on the `fit` rows."""

from dataclasses import replace

import numpy as np

from calwrap.calibration.mahalanobis import fit_gaussians
from calwrap.calibration.threshold import gate_threshold
from calwrap.data.sources import blocks
from calwrap.fitting.evidence import Evidence
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.reference import MOST_ROWS
from calwrap.graph.head.novelty import Novelty
from calwrap.graph.head.stages import Head


def fit_novelty(head: Head, evidence: Evidence, options: CalibrationOptions) -> Novelty | None:
    if evidence.reference is None:
        return None
    gaussians = fit_gaussians(evidence.reference.taps, evidence.reference.labels, head.classes)
    rows = evidence.partition.fit[evidence.valid[evidence.partition.fit]]
    columns = [
        np.concatenate([each.log_distance(block) for block in blocks(tap, np.sort(rows[:MOST_ROWS]))])
        for each, tap in zip(gaussians, evidence.rows.scores.taps, strict=True)
    ]
    distances = np.stack(columns, 1).astype(float)
    novelty = Novelty.standardised(gaussians, distances[np.isfinite(distances).all(1)])
    if not options.gate_rate:
        return novelty
    familiar = evidence.outcomes(replace(head, novelty=novelty))[evidence.partition.threshold_rows]
    return replace(novelty, threshold=gate_threshold(familiar.novelty[familiar.answered], options.gate_rate))

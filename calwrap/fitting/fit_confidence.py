"""Fit the confidence stage, which says what a row's distance from familiar rows does to its confidence."""

from calwrap.fitting.evidence import Evidence
from calwrap.fitting.options import CalibrationOptions
from calwrap.graph.head.adaptive import AdaptiveTemperature
from calwrap.graph.head.signals import Stage
from calwrap.graph.head.stages import Head


def fit_confidence(head: Head, evidence: Evidence, options: CalibrationOptions) -> Stage | None:
    if evidence.reference is None or options.temperature != "adaptive":
        return None
    error = evidence.logits(evidence.partition.reference, evidence.partition.fit).error()
    return AdaptiveTemperature.fit(evidence.reference.taps, error, head.scaling.score_map.weights is not None)

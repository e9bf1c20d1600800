"""Calibration and selective-prediction metrics, in NumPy. Every figure is a fraction; sums run in float64.

`summary` gives all of them from logits or probabilities. Most of the others take each row's top-label
`confidence` and whether that label is `correct`.
"""

from calwrap.metrics.adaptive import adaptive_ece
from calwrap.metrics.binned import ece, mce, oe
from calwrap.metrics.ranking import aurc, auroc
from calwrap.metrics.row_scores import classwise_ece, summary

__all__ = ["adaptive_ece", "aurc", "auroc", "classwise_ece", "ece", "mce", "oe", "summary"]

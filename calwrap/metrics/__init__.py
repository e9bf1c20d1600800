"""Calibration and selective-prediction metrics, in NumPy. Every figure is a fraction; sums run in float64.

`summary` gives all of them from logits or probabilities. The others take each row's top-label
`confidence` and whether that label is `correct`.
"""

from calwrap.metrics.binned import ece, mce, oe
from calwrap.metrics.ranking import aurc, auroc
from calwrap.metrics.row_scores import summary

__all__ = ["aurc", "auroc", "ece", "mce", "oe", "summary"]

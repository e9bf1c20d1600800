"""What a plugin implements. See docs/plugins.md for a worked example."""

from calwrap.plugin.contract import BatchTransform, Calibrator, Context, Loss, LossFunction, TransformFunction, hookimpl
from calwrap.plugin.steps import Curves, Linear, Smoothing, Step, Temperature

__all__ = [
    "BatchTransform",
    "Calibrator",
    "Context",
    "Curves",
    "Linear",
    "Loss",
    "LossFunction",
    "Smoothing",
    "Step",
    "Temperature",
    "TransformFunction",
    "hookimpl",
]

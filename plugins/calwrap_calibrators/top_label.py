"""The `top-label` calibrator."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from calwrap.calibration.temperature import HIGHEST, LOWEST
from calwrap.plugin import Calibrator, Step, Temperature, hookimpl
from calwrap.plugin.steps import lay_out_by_class


@dataclass(frozen=True)
class TopLabel(Calibrator):
    """The temperature that best tells whether the label is right, which a few very wrong rows cannot drag away."""

    name = "top-label"

    def fit(self, logits: np.ndarray, labels: np.ndarray, temperature: float) -> list[Step]:
        right = logits.argmax(1) == labels
        logits = lay_out_by_class(logits)

        def compute_loss(log_temperature: float) -> float:
            """Return the log loss of the confidence, as a forecast of whether the label is right."""
            confidence = 1 / np.exp((logits / math.exp(log_temperature)).clip(-60)).sum(1, dtype=np.float64)
            return -np.log(np.where(right, confidence, 1 - confidence).clip(1e-7)).mean()

        # This loss need not be convex, so a coarse grid picks the valley.
        grid = np.linspace(math.log(LOWEST), math.log(HIGHEST), 21)
        best = int(np.argmin([compute_loss(point) for point in grid]))
        valley = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        return [Temperature(math.exp(minimize_scalar(compute_loss, bounds=valley, options={"xatol": 1e-3}).x))]


@hookimpl
def calwrap_plugins() -> list[type]:
    return [TopLabel]

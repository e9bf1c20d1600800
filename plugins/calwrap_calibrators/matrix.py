from dataclasses import dataclass

import numpy as np

from calwrap.plugin import Calibrator, Step, hookimpl
from calwrap_calibrators.regression import fit_prepared

FULL_CLASSES = 200  # beyond, the matrix is diagonal
DIAGONAL_RIDGE = 30.0


@dataclass(frozen=True)
class Matrix(Calibrator):
    """Matrix scaling on the centred logits: each class's score draws on all the others. MaxEnt models need it."""

    name = "matrix"
    ridge: float = 30.0

    def __post_init__(self) -> None:
        if self.ridge <= 0:
            raise ValueError("ridge must be above 0")

    def fit(self, logits: np.ndarray, labels: np.ndarray, temperature: float) -> list[Step]:
        classes, own = logits.shape[1], min(self.ridge, DIAGONAL_RIDGE)
        ridges = np.where(np.eye(classes), own, self.ridge) if classes <= FULL_CLASSES else np.full(classes, own)
        return fit_prepared(logits, labels, temperature, ridges, 1.0, centred=True)


@hookimpl
def calwrap_plugins() -> list[type]:
    return [Matrix]

"""How far a row's inner features lie from those of familiar rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

RIDGE, TEXT_RIDGE = 0.01, 0.3  # of the mean variance, added to each diagonal
ROWS_FOR_A_CLASS_MEAN = 10
SMALLEST = 1e-6  # keeps the log of a distance, and a division by a length, finite


@dataclass(frozen=True)
class Gaussian:
    """One tap's familiar features: one or more centres that share a covariance."""

    softness: float | None  # features are compressed to x / √(|x| + softness); None scales them to length 1
    mean: np.ndarray  # [D]
    whitening: np.ndarray  # [D, D]
    centres: np.ndarray  # [C, D], whitened
    shares: np.ndarray  # [C]: of the rows

    def whitened(self, tap: np.ndarray) -> np.ndarray:
        return (_transformed(tap, self.softness) - self.mean) @ self.whitening

    def nearer(self, white: np.ndarray) -> np.ndarray:
        """The squared distance to the nearest centre, less that to the mean."""
        return ((self.centres**2).sum(1) - 2 * white @ self.centres.T).min(1)

    def log_distance(self, tap: np.ndarray) -> np.ndarray:
        """The log of the squared Mahalanobis distance to the nearest centre."""
        white = self.whitened(tap)
        return np.log(np.maximum((white**2).sum(1) + self.nearer(white), SMALLEST))

    def between_classes(self) -> np.ndarray:
        """Q, such that nearer(w) + |w·Q|² is the relative Mahalanobis distance (Ren et al. 2021).

        That is the distance to the nearest class less the distance under one Gaussian of all classes. Whitened,
        its covariance is I plus that of the centres, so it needs no second whitening.
        """
        _, spreads, axes = np.linalg.svd(self.centres * np.sqrt(self.shares)[:, None], full_matrices=False)
        return (axes.T * spreads / np.sqrt(1 + spreads**2)).astype(np.float32)


@dataclass(frozen=True)
class TapDistances:
    """Each tap's log distance, in deviations of familiar rows."""

    gaussians: tuple[Gaussian, ...]
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def standardised(cls, gaussians: tuple[Gaussian, ...], taps: Sequence[np.ndarray]) -> "TapDistances":
        """Scaled on familiar rows that the Gaussians were not fitted on."""
        logs = cls(gaussians, np.zeros(1), np.ones(1)).of(taps)
        return cls(gaussians, logs.mean(0), logs.std(0).clip(1e-3))

    def of(self, taps: Sequence[np.ndarray]) -> np.ndarray:
        logs = np.stack([each.log_distance(tap) for each, tap in zip(self.gaussians, taps, strict=True)], 1)
        return (logs.astype(float) - self.mean) / self.deviation


def fit_gaussians(
    taps: Sequence[np.ndarray],
    labels: np.ndarray,
    classes: int,
    of_text: bool = False,
    excerpts: Sequence[np.ndarray] = (),
) -> tuple[Gaussian, ...]:
    """One Gaussian for each early tap; for the last, one for each class where every class has the rows.

    Text models have many classes and wide features for their rows, so they make do with fewer, and shrink more. Their
    early taps also learn from the taps of `excerpts`, or they would take any short text for a strange one.
    """
    by_class = np.bincount(labels, minlength=classes).min() >= (2 if of_text else ROWS_FOR_A_CLASS_MEAN)
    together, ridge = np.zeros_like(labels), max(RIDGE, of_text * taps[-1].shape[1] / len(labels))
    # Activations are skewed. Their roots are much nearer to Gaussian, which tightens the familiar range.
    early = []
    for at, tap in enumerate(taps[:-1]):
        tap = np.vstack([tap, excerpts[at]]) if excerpts else tap
        softness = max(0.01 * float(np.abs(tap).mean()), SMALLEST)
        early.append(_fit(tap, np.zeros(len(tap), int), softness, TEXT_RIDGE if of_text else RIDGE))
    return (*early, _fit(taps[-1], labels if by_class else together, None, ridge))


def _transformed(tap: np.ndarray, softness: float | None) -> np.ndarray:
    if softness is None:
        return tap / np.maximum(np.linalg.norm(tap, axis=1, keepdims=True), SMALLEST)
    return tap / np.sqrt(np.abs(tap) + softness)


def _fit(tap: np.ndarray, groups: np.ndarray, softness: float | None, ridge: float) -> Gaussian:
    features = _transformed(tap.astype(np.float32), softness)
    mean = features.mean(0, dtype=np.float64).astype(np.float32)
    features -= mean
    centres = np.stack([features[groups == group].mean(0) for group in range(groups.max() + 1)])
    features -= centres[groups]
    covariance = (features.T @ features).astype(np.float64) / len(features)
    covariance += np.eye(len(covariance)) * max(ridge * covariance.diagonal().mean(), SMALLEST**2)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T.astype(np.float32)
    return Gaussian(softness, mean, whitening, centres @ whitening, np.bincount(groups) / len(groups))

"""Combine what the taps say into one novelty, such that any one kind of evidence can fire the gate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.mahalanobis import SMALLEST, TapDistances

HARMFUL_DIRECTIONS, LEAST_HARMED_VIEWS = 12, 30
# Each witness is standardised, and then counts as slope × itself + offset. That for unknown classes leads among
# ordinary rows, which it ranks best, and yields in the tail, where it would spend false alarms on hard rows.
UNKNOWN_CLASS = 0.35, 1.6
TOPIC_TAPS, TOPIC_SLOPE = slice(-3, -1), 2.0
HARMFUL_DAMAGE = UNUSUAL_TEXT = 1.0, -0.7


@dataclass(frozen=True)
class Witnesses:
    """`novelty` is the largest of features · weights + offsets. The features are, in order:

    each tap's distance; the last tap's relative distance; how flat the logits are; and, after a rehearsal,
    each early tap's distance along the directions in which harmful damage moved it.
    """

    between_classes: np.ndarray  # [D, C]
    lowest_gap: float  # a logit further below the largest counts as this, so that a masked class is finite
    harmful: tuple[np.ndarray, ...]  # [D, HARMFUL_DIRECTIONS] for each early tap, or none
    weights: np.ndarray
    offsets: np.ndarray

    @classmethod
    def fit(
        cls,
        distances: TapDistances,
        logits: np.ndarray,
        taps: Sequence[np.ndarray],
        harmful: tuple[np.ndarray, ...],
        of_text: bool = False,
    ) -> "Witnesses":
        """Scaled on familiar rows that the Gaussians were not fitted on."""
        gaps = logits - logits.max(1, keepdims=True)
        lowest = float(np.quantile(gaps[gaps > -1e20], 0.001))
        unscaled = cls(distances.gaussians[-1].between_classes(), lowest, harmful, np.zeros(0), np.zeros(0))
        features = unscaled.features(distances, logits, taps)
        recipes, (slopes, offsets) = _recipes(len(taps), len(harmful), of_text)
        weights = recipes / features.std(0).clip(1e-3)[:, None]
        weights *= slopes / (features @ weights).std(0).clip(1e-3)
        offsets = offsets - features.mean(0) @ weights
        novelty = (features @ weights + offsets).max(1)
        deviation = max(novelty.std(), 1e-3)
        return replace(unscaled, weights=weights / deviation, offsets=(offsets - novelty.mean()) / deviation)

    def with_topic(self, usual: np.ndarray, bound: float, threshold: float) -> "Witnesses":
        """With one more, which reaches the gate's threshold where `topic_distance` reaches the bound."""
        taps = len(self.weights) - 2 - len(self.harmful)
        slope = TOPIC_SLOPE / max(float(usual.std()), 1e-3)
        weights = np.zeros(len(self.weights))
        weights[:taps][TOPIC_TAPS] = slope
        return replace(
            self,
            weights=np.column_stack([self.weights, weights]),
            offsets=np.r_[self.offsets, threshold - slope * bound],
        )

    def features(self, distances: TapDistances, logits: np.ndarray, taps: Sequence[np.ndarray]) -> np.ndarray:
        *early, last = (each.whitened(tap) for each, tap in zip(distances.gaussians, taps, strict=True))
        relative = distances.gaussians[-1].nearer(last) + ((last @ self.between_classes) ** 2).sum(1)
        flatness = np.maximum(logits - logits.max(1, keepdims=True), self.lowest_gap).mean(1)
        along = [
            np.log(((white @ axes) ** 2).sum(1) + SMALLEST) for white, axes in zip(early, self.harmful, strict=False)
        ]
        return np.column_stack([distances.of(taps), relative, flatness, *along])


def topic_distance(distances: TapDistances, taps: Sequence[np.ndarray]) -> np.ndarray:
    """Fine-tuning leaves little but the classes in the last tap. The two before it still say what a text is about."""
    return distances.of(taps)[:, TOPIC_TAPS].sum(1)


def harmful_directions(
    distances: TapDistances, clean: Sequence[np.ndarray], damaged: Sequence[np.ndarray]
) -> tuple[np.ndarray, ...]:
    """From the taps of images that were labelled rightly, and of views of them that were not."""
    if len(damaged[0]) < LEAST_HARMED_VIEWS:
        return ()
    directions = []
    for gaussian, before, after in zip(distances.gaussians[:-1], clean, damaged, strict=False):
        moves = gaussian.whitened(after) - gaussian.whitened(before)
        moves /= np.sqrt((moves**2).mean(1, keepdims=True)).clip(1)  # or the few wildest views would decide
        directions.append(np.linalg.eigh(moves.T @ moves)[1][:, -HARMFUL_DIRECTIONS:])
    return tuple(directions)


def _recipes(taps: int, harmful: int, of_text: bool) -> tuple[np.ndarray, np.ndarray]:
    """[features, witnesses]: what each witness sums, in the features' deviations. And their slopes and offsets."""
    none, depths = np.zeros(harmful), np.arange(taps)
    witnesses = [
        (np.r_[np.ones(taps), 1.5, 0, none], (1.0, 0.0)),  # unusual at every depth
        (np.r_[np.full(taps, 0.1), 1.5, 1, none], UNKNOWN_CLASS),
        (np.r_[0.5**depths * (depths < taps - 1), 0, 0, none], (1.0, 0.0)),  # noise, or another sensor
        (np.r_[np.zeros(taps + 2), none + 1], HARMFUL_DAMAGE),
    ]
    if of_text:  # its early taps tell a text's length and style, which do a model little harm
        witnesses = [(np.r_[np.zeros(taps), 1, 1], UNKNOWN_CLASS), (np.r_[depths == taps - 1, 0, 0], UNUSUAL_TEXT)]
    recipes, scales = zip(*(each for each in witnesses if each[0].any()), strict=True)
    return np.array(recipes).T, np.array(scales).T

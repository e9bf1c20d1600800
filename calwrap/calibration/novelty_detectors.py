"""Combine several novelty detectors into one novelty score, such that any one kind of evidence can fire the gate.

An image network has these detectors, each with what it reads.

- Unusual at every depth: All the distances, and the last feature layer's relative distance (Ren et al. 2021).
- An unknown class: The relative distance, and how flat the logits are.
- Noise, or another sensor: The early feature layers' distances.
- Corruption that causes errors: The early feature layers, along the directions in which rehearsed corruption caused
  mistakes.

A text model has other detectors. Two read its last feature layer and its logits. Fine-tuning leaves little but the
classes there, so a third reads the two feature layers before it, which are means over the tokens and still say what a
text is about. That one also tells a text's length. So where most calibration texts have several sentences, its
Gaussians learn from one sentence of each too, and it is placed to refuse a tenth of such sentences. The sentence has at
least six words where the text allows, since a gate that passes fragments passes short texts on any topic.

An encoder such as DINOv2, which `train` gives photos, stays right under changes that move its early layers far. So its
gate reads the embedding alone, and its Gaussian is shrunk until the distance to the nearest class's mean is nearly
Euclidean. A full covariance would magnify the directions in which a few hundred photos happen not to vary, and a new
camera moves along those.

It has two detectors. One reads how flat the logits are and, with half that weight, the distance. The other reads the
distance alone, less one deviation, since with few classes even noise can have a clear favourite.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.mahalanobis import SMALLEST, FeatureDistances
from calwrap.calibration.network_kinds import NetworkKind

# How many directions are kept for each early layer, of those in which corruptions that cause errors move it.
CORRUPTION_DIRECTIONS = 12
LEAST_WRONG_VIEWS = 30  # corrupted images with a wrong label that it takes to find those directions
# Each detector's score is standardised, and then counts as slope × itself + offset. These are such pairs. The detector
# of unknown classes leads among ordinary rows, which it ranks best, and yields in the tail, where it would spend false
# alarms on hard rows.
UNKNOWN_CLASS = 0.35, 1.6
HARMFUL_CORRUPTION = 1.0, -0.7
UNUSUAL_TEXT = 1.0, -0.7
FAR_EMBEDDING = 1.0, -1.0  # it yields by one deviation, since a new camera moves an embedding too
UNSCALED = 1.0, 0.0
TOPIC_LAYERS = slice(-3, -1)  # the feature layers that say what a text is about
TOPIC_SLOPE = 2.0


@dataclass(frozen=True)
class NoveltyDetectors:
    """Linear novelty detectors, one to a column of `weights`. A row's novelty is the largest of their scores.

    Each score is evidence · weights + offset. The evidence is, in order: each feature layer's distance; the last
    layer's relative distance; how flat the logits are; and, after a rehearsal, each early layer's distance along the
    directions in which the corruptions that caused errors moved it.
    """

    between_classes: np.ndarray  # [D, C]
    lowest_gap: float  # a logit further below the largest counts as this, so that a masked class is finite
    corruption_directions: tuple[np.ndarray, ...]  # [D, CORRUPTION_DIRECTIONS] for each early feature layer, or none
    weights: np.ndarray
    offsets: np.ndarray

    @classmethod
    def fit(
        cls,
        distances: FeatureDistances,
        logits: np.ndarray,
        layer_features: Sequence[np.ndarray],
        harmful: tuple[np.ndarray, ...],
        network: NetworkKind = NetworkKind.GENERAL,
    ) -> "NoveltyDetectors":
        """Standardise the detectors and the novelty, on familiar rows that the Gaussians were not fitted on."""
        gaps = logits - logits.max(1, keepdims=True)
        lowest = float(np.quantile(gaps[gaps > -1e20], 0.001))
        between_classes = distances.gaussians[-1].between_classes()
        unscaled = cls(between_classes, lowest, harmful, weights=np.zeros(0), offsets=np.zeros(0))
        evidence = unscaled.features(distances, logits, layer_features)
        recipes, (slopes, offsets) = _design_detectors(len(layer_features), len(harmful), network)
        weights = recipes / evidence.std(0).clip(1e-3)[:, None]
        weights *= slopes / (evidence @ weights).std(0).clip(1e-3)
        offsets = offsets - evidence.mean(0) @ weights
        novelty = (evidence @ weights + offsets).max(1)
        deviation = max(novelty.std(), 1e-3)
        return replace(unscaled, weights=weights / deviation, offsets=(offsets - novelty.mean()) / deviation)

    def with_topic(self, usual: np.ndarray, bound: float, threshold: float) -> "NoveltyDetectors":
        """Return these detectors and one more, which reaches the gate's threshold where a text's topic is `bound` away.

        `usual` holds the topic distances of familiar texts.
        """
        layers = len(self.weights) - 2 - len(self.corruption_directions)
        slope = TOPIC_SLOPE / max(float(usual.std()), 1e-3)
        weights = np.zeros(len(self.weights))
        weights[:layers][TOPIC_LAYERS] = slope
        return replace(
            self,
            weights=np.column_stack([self.weights, weights]),
            offsets=np.r_[self.offsets, threshold - slope * bound],
        )

    def features(
        self, distances: FeatureDistances, logits: np.ndarray, layer_features: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Return the evidence that the detectors weigh, as [N, evidence]."""
        *early, last = (
            gaussian.whiten(layer) for gaussian, layer in zip(distances.gaussians, layer_features, strict=True)
        )
        relative = distances.gaussians[-1].measure_centre_offset(last) + ((last @ self.between_classes) ** 2).sum(1)
        flatness = np.maximum(logits - logits.max(1, keepdims=True), self.lowest_gap).mean(1)
        along = [
            np.log(((white @ axes) ** 2).sum(1) + SMALLEST)
            for white, axes in zip(early, self.corruption_directions, strict=False)
        ]
        return np.column_stack([distances.measure(layer_features), relative, flatness, *along])


def measure_topic_distance(distances: FeatureDistances, layer_features: Sequence[np.ndarray]) -> np.ndarray:
    """Return how far each text's topic is from familiar ones, as the distances at the two layers before the last.

    Fine-tuning leaves little but the classes in the last layer, while those two still say what a text is about.
    """
    return distances.measure(layer_features)[:, TOPIC_LAYERS].sum(1)


def find_corruption_directions(
    distances: FeatureDistances, clean: Sequence[np.ndarray], corrupted: Sequence[np.ndarray]
) -> tuple[np.ndarray, ...]:
    """Return, for each early layer, the main directions in which the corruptions that caused errors moved its features.

    `clean` holds the features of images that were labelled rightly, and `corrupted` those of views of them that were
    not. With too few such views, there are no directions.
    """
    if len(corrupted[0]) < LEAST_WRONG_VIEWS:
        return ()
    directions = []
    for gaussian, before, after in zip(distances.gaussians[:-1], clean, corrupted, strict=False):
        moves = gaussian.whiten(after) - gaussian.whiten(before)
        moves /= np.sqrt((moves**2).mean(1, keepdims=True)).clip(1)  # or the few wildest views would decide
        directions.append(np.linalg.eigh(moves.T @ moves)[1][:, -CORRUPTION_DIRECTIONS:])
    return tuple(directions)


def _design_detectors(layers: int, corruption_layers: int, network: NetworkKind) -> tuple[np.ndarray, np.ndarray]:
    """Return each detector's weights on standardised evidence, as [evidence, detectors], and its slope and offset."""

    def weigh(
        distances: float | np.ndarray = 0, relative: float = 0, flatness: float = 0, corruption: float = 0
    ) -> np.ndarray:
        """Return one detector's weights, in the order of the evidence."""
        return np.r_[np.broadcast_to(distances, layers), relative, flatness, np.full(corruption_layers, corruption)]

    depths = np.arange(layers)
    last_layer = (depths == layers - 1).astype(float)
    if network is NetworkKind.TEXT:  # its early layers tell a text's length and style, which seldom cause errors
        detectors = [(weigh(relative=1, flatness=1), UNKNOWN_CLASS), (weigh(last_layer), UNUSUAL_TEXT)]
    elif network is NetworkKind.IMAGE_ENCODER:
        detectors = [
            (weigh(0.5 * last_layer, flatness=1), UNSCALED),  # like none of the classes
            (weigh(last_layer), FAR_EMBEDDING),  # with few classes, even noise can have a clear favourite
        ]
    else:
        early_layers = np.where(depths < layers - 1, 0.5**depths, 0)
        detectors = [
            (weigh(1, relative=1.5), UNSCALED),  # unusual at every depth
            (weigh(0.1, relative=1.5, flatness=1), UNKNOWN_CLASS),
            (weigh(early_layers), UNSCALED),  # noise, or another sensor
            (weigh(corruption=1), HARMFUL_CORRUPTION),
        ]
    recipes = [recipe for recipe, _ in detectors if recipe.any()]
    scales = [scale for recipe, scale in detectors if recipe.any()]
    return np.array(recipes).T, np.array(scales).T

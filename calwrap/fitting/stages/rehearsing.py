"""Learn from clean and damaged `fit` rows how confidence should fall, and measure what that gains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calwrap.calibration.harm import Harm, Trials, fit_harm
from calwrap.fitting.stages.evidence import Evidence, Features, ScoredViews
from calwrap.fitting.stages.partition import FOLDS
from calwrap.fitting.stages.scaling import scarce_classes
from calwrap.graph.head.stages import Head
from calwrap.inputs.images.damage import FAMILIES
from calwrap.metrics.binned import ece
from calwrap.plugin.steps import log_softmax
from calwrap.schema.manifest import ConfidenceFigures, Rehearsal

LEAST_GAIN = 0.001  # in the Brier score


@dataclass(frozen=True)
class _Lessons:
    """The rehearsed images, and then their views."""

    trials: Trials
    images: np.ndarray  # each one's position among the calibration rows
    folds: np.ndarray  # its image's
    families: np.ndarray  # bool [N, families]: none for a clean image
    scarce: np.ndarray  # bool [K]: with too few images to be right, so that their labels can teach nothing

    @property
    def damaged(self) -> np.ndarray:
        return self.families.sum(1) > 0

    def fit(self, rows: np.ndarray) -> Harm:
        """Clean images and views weigh the same in all. A view counts less the more families it has at once."""
        rows = rows & ~self.scarce[self.trials.label] if (rows & ~self.scarce[self.trials.label]).any() else rows
        weights = 1 / self.families.sum(1).clip(1)[rows] ** 2
        weights /= 2 * np.bincount(self.damaged[rows], weights)[self.damaged[rows].astype(int)]
        return fit_harm(self.trials[rows], weights, len(self.scarce), len(np.unique(self.images[rows])))


def rehearse(heads: Sequence[Head], evidence: Evidence, rehearsal: ScoredViews) -> tuple[list[Harm], Rehearsal]:
    """A fit without each fold, and last the one from all rows."""
    clean, views, kept = evidence.rows.features(rehearsal.views.sources), rehearsal.views, rehearsal.damaged.positions
    images = np.concatenate([clean.positions, views.sources[kept]])
    folds = evidence.partition.folds[images]
    parts = _trials(heads, clean, folds[: len(clean)]), _trials(heads, rehearsal.damaged, folds[len(clean) :])
    trials = Trials(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
    families = np.vstack([np.zeros((len(clean), len(FAMILIES)), bool), views.families[kept]])
    lessons = _Lessons(
        trials, images, folds, families, scarce_classes(evidence.logits(evidence.partition.fit).class_counts())
    )
    return [lessons.fit(folds != fold) for fold in range(FOLDS + 1)], _gain(lessons)


def _trials(heads: Sequence[Head], rows: Features, folds: np.ndarray) -> Trials:
    """With the confidence of a scaling that has not seen the image, as a new image's would be."""
    probabilities = np.empty(rows.logits.shape)
    novelty = heads[-1].novelty
    assert novelty
    for fold in np.unique(folds):
        scores = heads[fold].scaling.score_map.apply(rows.logits[folds == fold].astype(float))
        probabilities[folds == fold] = np.exp(log_softmax(scores))
    label = probabilities.argmax(1)
    return Trials(probabilities.max(1), novelty.distances.of(rows.taps), label, label == rows.labels)


def _gain(lessons: _Lessons) -> Rehearsal:
    """Each fold of images is judged under a quarter of the families, by a fit that has seen neither."""
    trials, after, judged = lessons.trials, lessons.trials.confidence.copy(), ~lessons.damaged
    for fold in range(FOLDS):
        own, unseen = lessons.folds == fold, lessons.families[:, fold::FOLDS].any(1)
        after[own] = lessons.fit(~own & ~unseen).confidence(trials[own])
        judged |= own & unseen
    gains = (trials.confidence - trials.right) ** 2 - (after - trials.right) ** 2
    views = judged & lessons.damaged
    # A loss on clean rows counts in full. The margin is slight, since these fits had only some of the views.
    gain = gains[views].mean() + min(0, gains[~lessons.damaged].mean())
    return Rehearsal(
        kept=bool(gain > LEAST_GAIN),
        families=[family.__name__ for family in FAMILIES],
        images=int((~lessons.damaged).sum()),
        views=int(lessons.damaged.sum()),
        held_out_views=int(views.sum()),
        accuracy=float(trials.right[views].mean()),
        before=_figures(trials.confidence[views], trials.right[views]),
        after=_figures(after[views], trials.right[views]),
    )


def _figures(confidence: np.ndarray, right: np.ndarray) -> ConfidenceFigures:
    brier = float(((confidence - right) ** 2).mean())
    return ConfidenceFigures(ece=ece(confidence, right), brier=brier, mean_confidence=float(confidence.mean()))

"""Learn from clean and corrupted `fit` images how confidence should fall, and measure what that gains.

The gain that is printed comes from views whose image, and whose family of corruption, were held out of the fit. Unless
their Brier score improves by 0.001, after any loss on clean images, the plain head is kept. Rehearsal needs a file that
sees pixels and has feature layers.

A frozen encoder is not rehearsed. The views would more than double the photos to encode, and in a trial they helped one
change of domain and harmed the reverse.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calwrap.calibration.corruption_model import CorruptionModel, CorruptionTrials, fit_corruption_model
from calwrap.fitting.stages.evidence import Evidence, Features, ScoredViews
from calwrap.fitting.stages.partition import FOLDS
from calwrap.fitting.stages.scaling import mark_scarce_classes
from calwrap.graph.head.stages import Head
from calwrap.inputs.images.corruptions import FAMILIES
from calwrap.metrics.binned import ece
from calwrap.plugin.steps import log_softmax
from calwrap.schema.manifest import ConfidenceFigures, Rehearsal

LEAST_GAIN = 0.001  # the fall in the Brier score for which a rehearsal is kept


@dataclass(frozen=True)
class _RehearsalSet:
    """The rows that a rehearsal learns from: the clean images, followed by their corrupted views."""

    trials: CorruptionTrials
    images: np.ndarray  # each one's position among the calibration rows
    folds: np.ndarray  # the fold of each row's image
    families: np.ndarray  # bool [N, families]: the families of corruption in each row, and none in a clean image
    scarce: np.ndarray  # bool [K]: the classes with too few images to be right, so that their labels can teach nothing

    @property
    def is_corrupted(self) -> np.ndarray:
        return self.families.sum(1) > 0

    def fit(self, rows: np.ndarray) -> CorruptionModel:
        """Return the model of how confidence should fall, fitted on the rows in this mask.

        Clean images and views weigh the same in all. A view counts less the more families it has at once.
        """
        of_common_classes = rows & ~self.scarce[self.trials.label]
        if of_common_classes.any():
            rows = of_common_classes
        is_corrupted = self.is_corrupted[rows]
        weights = 1 / self.families.sum(1).clip(1)[rows] ** 2
        weights /= 2 * np.bincount(is_corrupted, weights)[is_corrupted.astype(int)]
        return fit_corruption_model(self.trials[rows], weights, len(self.scarce), len(np.unique(self.images[rows])))


def rehearse(
    heads: Sequence[Head], evidence: Evidence, rehearsal: ScoredViews
) -> tuple[list[CorruptionModel], Rehearsal]:
    """Return models of how confidence should fall under corruption, and a record of what they gain.

    There is a model fitted without each fold, and last the one from all rows.
    """
    views = rehearsal.views
    clean = evidence.rows.load_features(views.sources)
    valid_views = rehearsal.corrupted.positions
    images = np.concatenate([clean.positions, views.sources[valid_views]])
    folds = evidence.partition.folds[images]
    clean_trials = _judge_rows(heads, clean, folds[: len(clean)])
    view_trials = _judge_rows(heads, rehearsal.corrupted, folds[len(clean) :])
    columns = {
        name: np.concatenate([column, getattr(view_trials, name)]) for name, column in vars(clean_trials).items()
    }
    rows = _RehearsalSet(
        trials=CorruptionTrials(**columns),
        images=images,
        folds=folds,
        families=np.vstack([np.zeros((len(clean), len(FAMILIES)), bool), views.families[valid_views]]),
        scarce=mark_scarce_classes(evidence.select_logits(evidence.partition.fit).class_counts()),
    )
    return [rows.fit(folds != fold) for fold in range(FOLDS + 1)], _measure_gain(rows)


def _judge_rows(heads: Sequence[Head], rows: Features, folds: np.ndarray) -> CorruptionTrials:
    """Return each row's confidence, feature distances and predicted class, and whether that class is right.

    The confidence is that of a scaling which has not seen the image, as a new image's would be.
    """
    probabilities = np.empty(rows.logits.shape)
    novelty = heads[-1].novelty
    assert novelty
    for fold in np.unique(folds):
        scores = heads[fold].scaling.score_map.apply(rows.logits[folds == fold].astype(float))
        probabilities[folds == fold] = np.exp(log_softmax(scores))
    label = probabilities.argmax(1)
    return CorruptionTrials(
        probabilities.max(1), novelty.distances.measure(rows.layer_features), label, label == rows.labels
    )


def _measure_gain(rows: _RehearsalSet) -> Rehearsal:
    """Return the manifest's record of the rehearsal, which says whether it gains enough to be kept.

    Each fold of images is judged under a quarter of the families of corruption, by a fit that has seen neither.
    """
    trials = rows.trials
    after = rows.trials.confidence.copy()
    judged = ~rows.is_corrupted
    for fold in range(FOLDS):
        in_fold = rows.folds == fold
        unseen = rows.families[:, fold::FOLDS].any(1)
        after[in_fold] = rows.fit(~in_fold & ~unseen).confidence(trials[in_fold])
        judged |= in_fold & unseen
    gains = (trials.confidence - trials.right) ** 2 - (after - trials.right) ** 2
    views = judged & rows.is_corrupted
    # A loss on clean rows counts in full. The margin is slight, since these fits had only some of the views.
    gain = gains[views].mean() + min(0, gains[~rows.is_corrupted].mean())
    return Rehearsal(
        kept=bool(gain > LEAST_GAIN),
        families=[family.__name__ for family in FAMILIES],
        images=int((~rows.is_corrupted).sum()),
        views=int(rows.is_corrupted.sum()),
        held_out_views=int(views.sum()),
        accuracy=float(trials.right[views].mean()),
        before=_measure_confidence(trials.confidence[views], trials.right[views]),
        after=_measure_confidence(after[views], trials.right[views]),
    )


def _measure_confidence(confidence: np.ndarray, right: np.ndarray) -> ConfidenceFigures:
    """Return the ECE, the Brier score and the mean of a confidence."""
    brier = float(((confidence - right) ** 2).mean())
    return ConfidenceFigures(ece=ece(confidence, right), brier=brier, mean_confidence=float(confidence.mean()))

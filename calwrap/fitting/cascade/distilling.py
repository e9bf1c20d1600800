"""Distil the large model into a first model's last layer. That needs no labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, softmax

from calwrap.calibration.last_layer import FLOOR, TrainingSet
from calwrap.data.rows import Rows
from calwrap.fitting.backbone.out_of_fold import OutOfFoldLogits
from calwrap.fitting.backbone.scored_model import ScoredFirstModel, ScoredModel
from calwrap.fitting.backbone.standardising import standardise
from calwrap.fitting.backbone.stored_scores import read_rows
from calwrap.fitting.backbone.uncalibrated import FirstModel
from calwrap.fitting.cascade.costs import CostCounter
from calwrap.fitting.stages.partition import FOLDS
from calwrap.graph import names
from calwrap.graph.first_models import attach_learned_layer
from calwrap.graph.layer import build_layer_graph
from calwrap.scoring.backbone import Backbone, BackboneOutputs

SOFTENING = 1.5  # on top of the large model's own temperature, so that its second choices teach too
RIDGES = (1.0, 0.1, 0.01)  # the penalties that are tried, strongest first
MOST_PRODUCTS = 2**31  # rows × features × classes, which sets the time of a step
TITLE = "Trying a first model"  # of the progress bar


@dataclass(frozen=True)
class Teacher:
    """The large model, and the rows on which a first model learns from it."""

    large: ScoredModel
    temperature: float  # that calibrates the large model
    other_rows: list[Rows]  # training or unlabelled rows. If there are any, they alone teach
    fit_only: np.ndarray  # otherwise these calibration rows do, which will certify nothing


@dataclass(frozen=True)
class _ScorePair:
    """Both models' scores on the same rows, and the positions of those that teach."""

    student: BackboneOutputs
    teacher: BackboneOutputs
    positions: np.ndarray


def distil(first: FirstModel, teacher: Teacher, costs: CostCounter) -> ScoredFirstModel:
    """Fit the first model's last layer to the large model's probabilities, and score the calibration rows with it.

    A calibration row that taught the layer gets out-of-fold logits.
    """
    large = teacher.large
    student = large.backbone.build_sibling(first.backbone)
    student_scores = student.compute_scores(large.data.rows, title=TITLE)
    if large.data.out_of_fold and names.EMBEDDING in student_scores.columns:
        # The student has the large model's trained layer, which is too sure of its own rows on a smaller image too.
        student_scores = large.data.out_of_fold.apply_to(student_scores)
    pairs = _pair_scores(student, student_scores, teacher)
    student_logits = np.concatenate([read_rows(pair.student.logits, pair.positions) for pair in pairs])
    last_layer_values = np.concatenate([read_rows(pair.student.layer_features[-1], pair.positions) for pair in pairs])
    teacher_logits = np.concatenate([read_rows(pair.teacher.logits, pair.positions) for pair in pairs])
    valid = np.isfinite(student_logits).all(1) & np.isfinite(teacher_logits.max(1))

    scaler, scaled_values = standardise(
        f"{names.FEATURES_PREFIX}{len(student_scores.layer_features) - 1}", last_layer_values[valid]
    )
    targets = softmax(teacher_logits[valid] / (SOFTENING * teacher.temperature), 1)
    training_set = TrainingSet(log_softmax(student_logits[valid], 1).clip(FLOOR), scaled_values, targets)
    if teacher.other_rows:
        # These rows need no logits of their own, so one held-out fold is enough to choose the ridge.
        ridges, _ = _choose_ridge(training_set, np.arange(len(targets)) % FOLDS, held_out_folds=1)
        out_of_fold = None
    else:
        positions = pairs[0].positions[valid]
        _, cluster_numbers = np.unique(large.clusters[positions], return_inverse=True)
        ridges, held_out_logits = _choose_ridge(training_set, cluster_numbers % FOLDS, held_out_folds=FOLDS)
        out_of_fold = OutOfFoldLogits(positions, held_out_logits)

    layer = build_layer_graph(training_set.path(ridges)[-1], scaler)
    scores = student_scores.apply_layer(layer)
    if out_of_fold:
        scores = out_of_fold.apply_to(scores)
    # Unlabelled rows may be labelled later, and then calibrate this model. Training rows never will.
    taught_apart = bool(teacher.other_rows) and not large.data.unlabelled
    distilled = replace(first, backbone=attach_learned_layer(first.backbone, layer), taught_apart=taught_apart)
    backbone = large.backbone.build_sibling(distilled.backbone)
    return ScoredFirstModel(distilled, backbone, scores, costs.compare_with_large(backbone))


def _pair_scores(student: Backbone, student_scores: BackboneOutputs, teacher: Teacher) -> list[_ScorePair]:
    """Return both models' scores on the rows that teach, of which there are no more than a quick fit can take."""
    pairs = [
        _ScorePair(
            student.compute_scores(rows, title=TITLE), teacher.large.backbone.compute_scores(rows), np.arange(len(rows))
        )
        for rows in teacher.other_rows
    ]
    if not pairs:
        pairs = [_ScorePair(student_scores, teacher.large.scores, teacher.fit_only)]
    weight_count = student_scores.layer_features[-1].shape[1] * student_scores.logits.shape[1]
    most_rows = max(1, MOST_PRODUCTS // (weight_count * len(pairs)))
    return [replace(pair, positions=np.sort(pair.positions[:most_rows])) for pair in pairs]


def _choose_ridge(
    training_set: TrainingSet, folds: np.ndarray, held_out_folds: int
) -> tuple[Sequence[float], np.ndarray]:
    """Choose the ridge whose layer best predicts the teacher, on the first `held_out_folds` folds in turn.

    Return the ridges down to that one, along which a fit proceeds, and the held-out rows' logits under it.
    """
    logits = np.zeros((len(RIDGES), *training_set.old.shape), np.float32)
    for fold in range(held_out_folds):
        held_out = training_set[folds == fold]
        for step, layer in enumerate(training_set[folds != fold].path(RIDGES)):
            logits[step, folds == fold] = layer.logits(held_out.old, held_out.features)
    judged = folds < held_out_folds
    log_likelihoods = (training_set.labels[judged] * log_softmax(logits[:, judged], 2)).sum((1, 2))
    best = int(log_likelihoods.argmax())
    return RIDGES[: best + 1], logits[best]

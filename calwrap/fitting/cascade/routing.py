"""Choose the rows that a cascade's first model keeps, and measure what that gains.

Only the `reference` and `fit` rows shape the rule. The decision is then fitted and certified on the whole cascade, as
on any head, so a promise holds whichever model answers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from scipy.special import log_softmax

from calwrap.calibration.cascade import LEAST_LOG, StagePredictions, choose_cut, fit_stage_temperature
from calwrap.calibration.threshold import choose_coverage_threshold, choose_error_threshold
from calwrap.fitting.backbone.scored_model import ScoredFirstModel, ScoredModel
from calwrap.fitting.cascade.costs import estimate_speed_up, measure_lengths
from calwrap.fitting.cascade.first_heads import FirstHeads
from calwrap.fitting.cascade.first_stage import find_routing_rows, warn_of_no_cascade
from calwrap.fitting.options.declared import AUTO, CalibrationOptions
from calwrap.fitting.options.goals import Goals
from calwrap.fitting.stages.evidence import Evidence
from calwrap.fitting.stages.head import FittedStages
from calwrap.graph.head.handing_over import HandOverRule
from calwrap.graph.head.stages import Head
from calwrap.metrics.row_scores import share
from calwrap.schema.flags import Flag
from calwrap.schema.manifest import Cascade
from calwrap.scoring.outcomes import Outcomes, compute_answers
from calwrap.system.notices import warn
from calwrap.system.processor import describe_processor

COUNTED_ROWS = 5000  # at most this many rows show what share of the work is handed over
LEAST_SPEED_UP = 1.2  # in operations, that is worth a second model


@dataclass(frozen=True)
class FittedCascade:
    """A cascade whose heads read both models, with the first model's graph and the manifest's record of it."""

    stages: FittedStages
    first: onnx.ModelProto
    record: Cascade


def fit_cascade(
    large: ScoredModel, stages: FittedStages, first_heads: FirstHeads | None, goals: Goals, options: CalibrationOptions
) -> FittedCascade | None:
    """Join both models' heads by a rule for handing over.

    Return None if there is no first model, or if the one that `--first auto` made saves too few operations.
    """
    first = large.first
    if first is None or first_heads is None:
        return None
    rules = _fit_rules(stages, first_heads, goals, options)
    heads = [
        replace(large_head, first=(first_head, rule))
        for large_head, first_head, rule in zip(stages.heads, first_heads.heads, rules, strict=True)
    ]
    evidence = _add_first_scores(stages.evidence, large, first, options)
    cascade_stages = FittedStages(heads, evidence, stages.rehearsal, flexible=True)

    outcomes = evidence.judge_held_out(heads)
    assert outcomes.handed is not None
    counted = np.sort(evidence.partition.fit[:COUNTED_ROWS])
    lengths = measure_lengths(large.backbone, large.data.rows.take(counted))
    speed_up = estimate_speed_up(first.cost, outcomes.handed[counted], lengths)
    record = _describe_cascade(first, cascade_stages, rules[-1], outcomes, speed_up, options.max_loss)
    if speed_up < LEAST_SPEED_UP:
        finding = f"keeps {record['kept']:.0%} of the rows, so the whole takes {1 / speed_up:.0%} of the operations"
        if options.first == AUTO:
            warn_of_no_cascade(f"{first.model.description} {finding}")
            return None
        warn(
            f"The first model hardly pays: it {finding}. Check how its inputs are prepared, or raise "
            f"{Flag('max_loss')}."
        )
    if options.gate_rate and heads[-1].novelty and rules[-1].novelty_offset is None:
        warn("The first model has no inner features for a gate, so it answers any unfamiliar row that it is sure of.")
    return FittedCascade(cascade_stages, first.model.backbone, record)


def _fit_rules(
    stages: FittedStages, first: FirstHeads, goals: Goals, options: CalibrationOptions
) -> list[HandOverRule]:
    """Return a rule for handing over without each fold, and last the one from all rows."""
    evidence = stages.evidence
    positions = find_routing_rows(evidence.partition, len(goals.classes))
    first_log_probabilities, familiar = _predict_held_out(first.heads, first.evidence, positions)
    large_log_probabilities, answerable = _predict_held_out(stages.heads, evidence, positions)
    labels = evidence.rows.labels[positions]
    predictions = StagePredictions(
        first_log_probabilities, large_log_probabilities, familiar, labels, np.ones(len(positions))
    )
    # A row that is less sure than the large model's own threshold deserves a second opinion.
    least_cut = _estimate_threshold(large_log_probabilities, answerable, goals, options)
    folds = evidence.partition.folds[positions]
    return [
        _fit_rule(predictions[folds != fold], large_head, first_head, least_cut, options.max_loss)
        for fold, (large_head, first_head) in enumerate(zip(stages.heads, first.heads, strict=True))
    ]


def _predict_held_out(
    heads: Sequence[Head], evidence: Evidence, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return these rows' log-probabilities before any prior, and a mask of those that pass the gate.

    Each row meets the head that was fitted without its fold.
    """
    folds = evidence.partition.folds[positions]
    probabilities = np.empty((len(positions), heads[-1].classes))
    passes_gate = np.empty(len(positions), bool)
    for fold in np.unique(folds):
        in_fold = folds == fold
        answers = compute_answers(
            replace(heads[fold].without_fold(fold), prior=None).build(), evidence.rows.scores, positions[in_fold]
        )
        probabilities[in_fold] = answers.probabilities
        passes_gate[in_fold] = answers.reason == 0
    return np.log(probabilities.clip(np.exp(LEAST_LOG))), passes_gate


def _estimate_threshold(
    log_probabilities: np.ndarray, answerable: np.ndarray, goals: Goals, options: CalibrationOptions
) -> float:
    """Return about the confidence below which a model with these log-probabilities would abstain by itself."""
    confidence = np.exp(log_probabilities.max(1)).astype(np.float32)
    if options.error_limits and options.error_limits.plain:
        return choose_error_threshold(confidence, answerable, options.error_limits.plain) or 0.0
    return choose_coverage_threshold(confidence, answerable, goals.coverage) if goals.coverage else 0.0


def _fit_rule(
    predictions: StagePredictions, large: Head, first: Head, least_cut: float, max_loss: float
) -> HandOverRule:
    """Choose the confidence from which the first model keeps a row, and a temperature for each model's rows."""
    routed = predictions
    if prior := large.prior:
        weights = prior.ratios[predictions.labels]
        routed = replace(
            predictions,
            first=log_softmax(predictions.first + prior.log_ratios, 1),
            large=log_softmax(predictions.large + prior.log_ratios, 1),
            weights=weights / weights.mean(),
        )
    cut = max(choose_cut(routed, max_loss), least_cut)
    is_kept = routed.mask_kept_rows(cut)
    temperatures = (
        fit_stage_temperature(predictions.first[is_kept], predictions.labels[is_kept]),
        fit_stage_temperature(predictions.large[~is_kept], predictions.labels[~is_kept]),
    )
    first_gate = first.novelty.threshold if first.novelty else None
    large_gate = large.novelty.threshold if large.novelty else None
    novelty_offset = None if first_gate is None or large_gate is None else large_gate - first_gate
    return HandOverRule(cut, temperatures, novelty_offset)


def _add_first_scores(
    evidence: Evidence, large: ScoredModel, first: ScoredFirstModel, options: CalibrationOptions
) -> Evidence:
    """Return the large model's evidence with the first model's scores beside its own, for a cascade's head."""
    rows = replace(evidence.rows, scores=evidence.rows.scores.add_first_stage(first.scores))
    mistakes = evidence.mistakes
    if mistakes and large.data.mistakes:
        first_scores = first.backbone.compute_scores(large.data.mistakes, options.shift, options.seed)
        mistakes = replace(mistakes, scores=mistakes.scores.add_first_stage(first_scores))
    return replace(evidence, rows=rows, mistakes=mistakes)


def _describe_cascade(
    first: ScoredFirstModel,
    stages: FittedStages,
    rule: HandOverRule,
    outcomes: Outcomes,
    speed_up: float,
    max_loss: float,
) -> Cascade:
    """Return the manifest's record of a cascade, with figures from the held-out outcomes of the calibration rows."""
    assert outcomes.handed is not None and outcomes.large_label is not None and outcomes.large_refuses is not None
    partition = stages.evidence.partition
    judged = ~partition.mask(partition.reference)
    prior = stages.heads[-1].prior
    weights = prior.ratios[outcomes.labels[judged]] if prior else None
    is_kept = ~outcomes.handed
    accuracy_lost = (outcomes.large_label == outcomes.labels).astype(float) - outcomes.calibrated.correct
    return Cascade(
        first=first.model.description,
        made=first.model.made,
        taught_apart=first.model.taught_apart,
        cut=rule.cut,
        temperatures=list(rule.temperatures),
        max_loss=max_loss,
        rows=int(judged.sum()),
        kept=float(np.average(is_kept[judged], weights=weights)),
        accuracy_lost=float(np.average(accuracy_lost[judged], weights=weights)),
        only_large_refuses=share((outcomes.large_refuses & is_kept)[judged]),
        speed_up=round(speed_up, 2),
        counted=True,
        processor=describe_processor(),
    )

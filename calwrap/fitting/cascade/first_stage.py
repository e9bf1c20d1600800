"""Choose the first model of a cascade: the one that the user brought, or the best that can be made."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from calwrap.calibration.cascade import StagePredictions, choose_cut
from calwrap.calibration.logits import Logits
from calwrap.calibration.temperature import refit_temperature
from calwrap.calibration.threshold import choose_coverage_threshold
from calwrap.data.rows import Rows
from calwrap.fitting.backbone.calibration_rows import CalibrationData
from calwrap.fitting.backbone.extra_outputs import expose_features
from calwrap.fitting.backbone.scored_model import ScoredFirstModel, ScoredModel
from calwrap.fitting.backbone.stored_scores import read_rows
from calwrap.fitting.backbone.to_int8 import convert_to_int8
from calwrap.fitting.backbone.uncalibrated import FirstModel
from calwrap.fitting.cascade.candidates import propose_first_models
from calwrap.fitting.cascade.costs import CostCounter
from calwrap.fitting.cascade.distilling import Teacher, distil
from calwrap.fitting.options.declared import AUTO, DEFAULT_COVERAGE, CalibrationOptions
from calwrap.fitting.stages.evidence import Evidence
from calwrap.fitting.stages.gathering import split_training_rows
from calwrap.fitting.stages.partition import Partition
from calwrap.graph.feature_layers import find_cuts
from calwrap.graph.quantizing import is_quantized
from calwrap.inputs.images.shifts import CLEAN
from calwrap.schema.errors import CalwrapError
from calwrap.schema.flags import Flag
from calwrap.scoring.backbone import BackboneOutputs
from calwrap.system.notices import warn

LEAST_ROWS = 100  # independent ones, to choose the cut on
MOST_CELLS = 2**22  # rows × classes, to choose the cut on
MOST_UNLABELLED = 20_000  # rows that a first model is distilled on


def choose_first_model(scored: ScoredModel, evidence: Evidence, options: CalibrationOptions) -> ScoredModel:
    """Return the model with a first model beside it, or as it is without `--first` or if none can be made.

    Only rows that will certify nothing teach or choose the first model.
    """
    if not options.first:
        return scored
    brought = scored.model.first
    fit_only = _find_fit_only_rows(evidence.partition)
    count = len(np.unique(scored.clusters[fit_only]))
    if count < LEAST_ROWS:
        shortage = f"needs {LEAST_ROWS} calibration rows that no promise is tested on, and has {count}"
        if brought:
            raise CalwrapError(f"{Flag('first')} {shortage}.")
        warn_of_no_cascade(f"it {shortage}")
        return scored
    if brought:
        return replace(scored, first=_score_brought_model(brought, scored, fit_only, options))
    return replace(scored, first=_make_first_model(scored, evidence.partition, options))


def find_routing_rows(partition: Partition, classes: int) -> np.ndarray:
    """Return the ascending positions of the calibration rows that choose which model answers. None certifies."""
    return np.sort(_find_fit_only_rows(partition)[: MOST_CELLS // classes])


def warn_of_no_cascade(reason: str) -> None:
    warn(f"{Flag('first', AUTO)} made no cascade, so the file is a plain one: {reason}.")


def _find_fit_only_rows(partition: Partition) -> np.ndarray:
    """Return the positions of the calibration rows that certify nothing."""
    return np.concatenate([partition.fit, partition.reference])


def _score_brought_model(
    first: FirstModel, large: ScoredModel, fit_only: np.ndarray, options: CalibrationOptions
) -> ScoredFirstModel:
    """Prepare the user's first model as the large one was prepared, and score the calibration rows with it."""
    rows = large.data.rows
    graph = first.backbone
    if not first.made:
        if options.quantize and find_cuts(graph.graph) and not is_quantized(graph.graph):
            graph = convert_to_int8(large.backbone.build_sibling(graph), large.data, fit_only).backbone
        graph = expose_features(graph, large.backbone.feeder, rows)
    backbone = large.backbone.build_sibling(graph)
    scores = backbone.compute_scores(rows, options.shift, options.seed, "Scoring with the first model")
    cost = CostCounter(large.backbone, rows.take(np.sort(fit_only))).compare_with_large(backbone)
    return ScoredFirstModel(replace(first, backbone=graph), backbone, scores, cost)


def _make_first_model(large: ScoredModel, partition: Partition, options: CalibrationOptions) -> ScoredFirstModel | None:
    """Distil each first model that suits the large one, and return the one that gives the cheapest cascade."""
    if options.shift != CLEAN:
        raise CalwrapError(f"{Flag('first', AUTO)} learns from clean rows. Leave out {Flag('shift')}.")
    rows = large.data.rows
    classes = len(large.model.classes)
    fit_only = _find_fit_only_rows(partition)
    routing_rows = find_routing_rows(partition, classes)
    large_log_probabilities, temperature = _scale_by_temperature(large.scores, rows.labels, routing_rows)
    teacher = Teacher(large, temperature, _find_other_rows(large.data, len(fit_only)), fit_only)
    costs = CostCounter(large.backbone, rows.take(routing_rows))
    contenders = [distil(first, teacher, costs) for first in propose_first_models(large.backbone, rows, classes)]
    if not contenders:
        warn_of_no_cascade(f"{_explain_no_contender(large)}. Name a small model with {Flag('first')}")
        return None
    if len(contenders) == 1:
        return contenders[0]
    return _choose_cheapest(contenders, large, large_log_probabilities, routing_rows, options.max_loss)


def _explain_no_contender(large: ScoredModel) -> str:
    """Return why no first model can be cut from this one."""
    if large.model.input_spec.preprocessing:
        return "this network cannot be run on a smaller image"
    return "it needs a network of images, or of text with a tokenizer"


def _find_other_rows(data: CalibrationData, least: int) -> list[Rows]:
    """Return the training and unlabelled rows that can teach a first model, or none if they are fewer than `least`."""
    if data.out_of_fold:  # the training rows also place the cut, so they teach a fold at a time
        return []
    parts = split_training_rows(data.training) if data.training else []
    if data.unlabelled:
        parts.append(data.unlabelled.sample(MOST_UNLABELLED))
    return parts if sum(map(len, parts)) >= least else []


def _choose_cheapest(
    contenders: Sequence[ScoredFirstModel],
    large: ScoredModel,
    large_log_probabilities: np.ndarray,
    positions: np.ndarray,
    max_loss: float,
) -> ScoredFirstModel:
    """Return the first model whose own operations, plus the large model's on the rows handed over, are fewest."""
    rows = large.data.rows
    all_familiar = np.ones(len(positions), bool)
    weights = np.ones(len(positions))
    # A row that the large model would abstain on is handed over too. The choice is the same for any level of a goal,
    # so it assumes the usual one.
    least_cut = choose_coverage_threshold(np.exp(large_log_probabilities.max(1)), all_familiar, DEFAULT_COVERAGE)
    cascade_costs = []
    for contender in contenders:
        log_probabilities, _ = _scale_by_temperature(contender.scores, rows.labels, positions)
        predictions = StagePredictions(
            log_probabilities, large_log_probabilities, all_familiar, rows.labels[positions], weights
        )
        cut = max(choose_cut(predictions, max_loss), least_cut)
        handed_share = 1 - predictions.mask_kept_rows(cut).mean()
        cascade_costs.append(contender.cost + handed_share)
    return contenders[int(np.argmin(cascade_costs))]


def _scale_by_temperature(
    scores: BackboneOutputs, labels: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return these rows' log-probabilities under their best temperature, and that temperature."""
    logits = read_rows(scores.logits, positions)
    logits = np.where(np.isfinite(logits.max(1, keepdims=True)), logits, 0)
    temperature = refit_temperature(Logits.from_matrix(logits, labels[positions]), 1.0)
    return log_softmax(logits / temperature, 1), temperature

"""A model together with its scores on the calibration rows. The steps that change a model take and return this."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calwrap.data.groups import find_band_edges
from calwrap.data.rows import Rows
from calwrap.fitting.backbone.calibration_rows import CalibrationData, read_new_rows
from calwrap.fitting.backbone.extra_outputs import build_backbone
from calwrap.fitting.backbone.out_of_fold import OutOfFoldLogits
from calwrap.fitting.backbone.uncalibrated import FirstModel, UncalibratedModel
from calwrap.fitting.checks.sampling import check_labelled_sample
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.options.goals import Goals
from calwrap.fitting.stages.partition import find_always_fit_rows
from calwrap.scoring.backbone import Backbone, BackboneOutputs
from calwrap.scoring.clusters import find_labelled_clusters
from calwrap.system.notices import quietly


@dataclass(frozen=True)
class ScoredFirstModel:
    """The first model of a cascade, ready to run, with its scores on the calibration rows."""

    model: FirstModel
    backbone: Backbone
    scores: BackboneOutputs
    cost: float  # its operations for a row, as a share of the large model's


@dataclass(frozen=True)
class ScoredModel:
    """A model, the rows that it is calibrated on, and what its backbone makes of them."""

    model: UncalibratedModel
    data: CalibrationData
    backbone: Backbone  # ready to run, with the outputs that a head reads
    backbone_scores: BackboneOutputs  # of the calibration rows: out of fold where trained on, before any new layer
    clusters: np.ndarray  # the cluster of each calibration row
    bands: list[float]  # the edges that cut a numeric `--by` column into groups
    new_rows: Rows | None  # the unlabelled rows of `--adapt` or `--prior-from`
    out_of_fold: OutOfFoldLogits | None = None  # of the rows that taught a new last layer
    first: ScoredFirstModel | None = None

    @cached_property
    def scores(self) -> BackboneOutputs:
        """The scores that a head is fitted on: through any learned layer, and out of fold where a row taught it."""
        scores = self.backbone_scores.apply_layer(self.model.layer)
        return self.out_of_fold.apply_to(scores) if self.out_of_fold else scores

    def resolve_goals(self, options: CalibrationOptions) -> Goals:
        """Return what the options ask of this model's decision stage."""
        return _resolve_goals(self.model, self.data, options)

    def find_fit_only_rows(self, options: CalibrationOptions) -> np.ndarray:
        """Return the positions of the calibration rows that will certify nothing, and so may change the model."""
        trained = self.data.out_of_fold.mask if self.data.out_of_fold else None
        goals = self.resolve_goals(options)
        return find_always_fit_rows(self.data.rows.labels, self.clusters, goals, options.seed, trained)

    def mark_out_of_fold_rows(self, options: CalibrationOptions) -> np.ndarray | None:
        """Return a mask of the rows that the model or its new layer could learn from, or None if neither did."""
        if not (self.out_of_fold or self.data.out_of_fold):
            return None
        return np.isin(np.arange(len(self.clusters)), self.find_fit_only_rows(options))


def score_model(model: UncalibratedModel, data: CalibrationData, options: CalibrationOptions) -> ScoredModel:
    """Run the model's backbone over the calibration rows, and find which of those rows belong together."""
    model = _record_numbering(model, data)
    # These two may refuse what the user gave, so they come before the slow pass over the rows.
    _resolve_goals(model, data, options)
    new_rows = read_new_rows(model.reader, options)

    backbone = build_backbone(model, data.rows, options)
    scores = score_calibration_rows(backbone, data, options)
    check_labelled_sample(model, backbone, data, scores, options)
    return ScoredModel(
        model=model,
        data=data,
        backbone=backbone,
        backbone_scores=scores,
        clusters=_find_clusters(model, data, scores, options),
        bands=list(find_band_edges(data.rows.by[options.by])) if options.by else [],
        new_rows=new_rows,
    )


def score_calibration_rows(backbone: Backbone, data: CalibrationData, options: CalibrationOptions) -> BackboneOutputs:
    """Return the backbone's outputs for the calibration rows, under any `--shift`, with any out-of-fold logits."""
    scores = backbone.compute_scores(data.rows, options.shift, options.seed, "Scoring the calibration rows")
    return data.out_of_fold.apply_to(scores) if data.out_of_fold else scores


def _find_clusters(
    model: UncalibratedModel, data: CalibrationData, scores: BackboneOutputs, options: CalibrationOptions
) -> np.ndarray:
    """Return each calibration row's cluster. No cluster has both held-out rows and rows that were trained on."""

    def find_among(rows: Rows, logits: np.ndarray) -> np.ndarray:
        return find_labelled_clusters(rows, model.reader, logits, "calibration rows", options.is_promising)

    if not data.out_of_fold:
        return find_among(data.rows, scores.logits)
    is_trained = data.out_of_fold.mask
    clusters = np.zeros(len(data.rows), int)
    with quietly():  # the warnings are about the rows that certify
        clusters[is_trained] = find_among(data.rows.take(is_trained), scores.logits[is_trained])
    if len(data.held_out):
        clusters[~is_trained] = clusters.max() + 1 + find_among(data.held_out, scores.logits[~is_trained])
    return clusters


def _record_numbering(model: UncalibratedModel, data: CalibrationData) -> UncalibratedModel:
    """Return the model with a reader that numbers the classes as the calibration rows' labels do."""
    reading = replace(model.reader.reading, label_numbers=data.reading.label_numbers)
    return replace(model, reader=replace(model.reader, reading=reading))


def _resolve_goals(model: UncalibratedModel, data: CalibrationData, options: CalibrationOptions) -> Goals:
    """Return the goals of the head that is fitted on the labelled rows."""
    goals = Goals.from_options(options, model.classes, model.tuned_threshold)
    if data.sheet:
        # Each round of review is another look at the promise, and δ/2 + δ/4 + … never exceeds δ.
        goals = replace(goals, delta=goals.delta / 2**data.sheet.round, pool_rows=data.sheet.pool_rows)
    if options.adapts:
        # This head is only where adapting starts from. The adapted one gets the costs and the tuned threshold.
        goals = replace(goals, costs=None, tuned=None, overrules=False)
    return goals

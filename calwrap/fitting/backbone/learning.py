"""`--learn`: fit a new last layer on the labelled rows, and keep it if it is more accurate.

The layer is kept only if its out-of-fold logits are right more often than the old ones, and better in log-loss by a
standard error. Rows that certify a promise never teach it. The file remembers the rows that did, and refuses to be
calibrated on them without `--learn`. Such a run does no rehearsal. An estimator's own threshold is moved so that it
decides its class for the same share of the rows as before.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax

from calwrap.calibration.last_layer import FLOOR, TrainingSet, cross_fit, is_improvement
from calwrap.calibration.offsets import fit_share_offsets
from calwrap.data import provenance
from calwrap.data.rows import Rows
from calwrap.fitting.backbone.out_of_fold import OutOfFoldLogits
from calwrap.fitting.backbone.scored_model import ScoredModel
from calwrap.fitting.backbone.standardising import standardise
from calwrap.fitting.backbone.stored_scores import read_rows
from calwrap.fitting.backbone.uncalibrated import LearnedLayer, UncalibratedModel
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.stages.partition import FOLDS
from calwrap.graph import names
from calwrap.graph.layer import build_layer_graph
from calwrap.schema.errors import CalwrapError
from calwrap.schema.flags import Flag
from calwrap.schema.manifest import Learning, TaughtRows, TunedThreshold
from calwrap.scoring.backbone import BackboneOutputs
from calwrap.system.notices import note, warn

# How many rows a layer is fitted on.
LEAST_ROWS = 20
MOST_ROWS = 20_000


@dataclass(frozen=True)
class _TeachingRows:
    """Some labelled rows that a layer is fitted on, with the backbone's scores and a fold for each."""

    rows: Rows
    scores: BackboneOutputs  # of all of `rows`
    positions: np.ndarray  # of those among `rows` that teach
    folds: np.ndarray  # one for each position


def remove_seen_layer(model: UncalibratedModel, rows: Rows, options: CalibrationOptions) -> UncalibratedModel:
    """Deal with an earlier learned layer that was fitted on some of these calibration rows.

    A layer is too sure of the rows that taught it, so they can neither calibrate it nor judge it. With `--learn` the
    model is returned without the layer. Otherwise the rows are refused or, if few and nothing is promised, warned of.
    """
    seen = provenance.find_taught_overlap(rows, model.taught)
    if seen and options.learn:
        note("Some of these rows taught the file's last layer, so that is replaced")
        return replace(model, learned=None, tuned_threshold=_restore_threshold(model.tuned_threshold))
    if seen.serious or (seen and options.is_promising):
        raise CalwrapError(
            "These rows taught the file's last layer, so they would make it overconfident, and no file was written. "
            f"Add {Flag('learn', True)} to fit the layer again, or give rows that it has not seen."
        )
    if seen:
        warn(f"{seen.rows.sum():,} of the {len(seen.rows):,} calibration rows taught the file's last layer.")
    return model


def learn_last_layer(scored: ScoredModel, options: CalibrationOptions) -> ScoredModel:
    """Return the model with a new last layer if that is clearly more accurate, or as it is without `--learn`.

    Only calibration rows that will certify nothing teach the layer, and they get out-of-fold logits. Labelled rows from
    outside the random sample teach it too, but only the sample judges whether it gains.
    """
    if not options.learn:
        return scored
    model = scored.model
    input_name = _choose_layer_input(scored.backbone_scores)
    fit_only = scored.find_fit_only_rows(options)
    sample = _choose_sample_rows(scored, fit_only)
    outside = _choose_outside_rows(scored, fit_only, sample)
    parts = [sample, outside] if outside else [sample]

    backbone_logits = np.concatenate([read_rows(part.scores.logits, part.positions) for part in parts])
    values = np.concatenate([read_rows(part.scores.columns[input_name], part.positions) for part in parts])
    labels = np.concatenate([part.rows.labels[part.positions] for part in parts])
    scaler, scaled_values = standardise(input_name, values)
    training_set = TrainingSet(log_softmax(backbone_logits, 1).clip(FLOOR), scaled_values, labels)
    fit = cross_fit(training_set, np.concatenate([part.folds for part in parts]))

    sample_size = len(sample.positions)
    judged_set = training_set[np.arange(sample_size)]
    held_out_logits = fit.held_out[:sample_size]
    old_logits = read_rows(scored.scores.logits, sample.positions)
    record = Learning(
        kept=is_improvement(judged_set, held_out_logits, old_logits),
        reads="columns" if input_name == names.COLUMNS else "features",
        rows=len(labels),
        ridge=fit.ridge,
        accuracy_before=float((old_logits.argmax(1) == judged_set.labels).mean()),
        accuracy_after=float((held_out_logits.argmax(1) == judged_set.labels).mean()),
    )
    if not record["kept"]:
        return replace(scored, model=replace(model, learned=LearnedLayer(record, model.layer, model.taught)))

    layer = build_layer_graph(fit.layer, scaler)
    tuned_threshold = model.tuned_threshold
    if tuned_threshold:
        new_logits = scored.backbone_scores.apply_layer(layer).logits[sample.positions]
        tuned_threshold = _carry_threshold(tuned_threshold, model.classes, old_logits, new_logits)
    new_model = replace(
        model, learned=LearnedLayer(record, layer, _record_rows(parts)), tuned_threshold=tuned_threshold
    )
    return replace(scored, model=new_model, out_of_fold=OutOfFoldLogits(sample.positions, held_out_logits))


def _choose_layer_input(scores: BackboneOutputs) -> str:
    """Return the name of the output that a new layer reads: a table's columns, or else the last feature layer."""
    if names.COLUMNS in scores.columns:
        return names.COLUMNS
    if not scores.layer_features:
        raise CalwrapError(
            "There is nothing to learn from: this model gives only its scores, with no inner features or columns. "
            f"Wrap the model itself, or leave out {Flag('learn', True)} to calibrate the scores."
        )
    return f"{names.FEATURES_PREFIX}{len(scores.layer_features) - 1}"


def _choose_sample_rows(scored: ScoredModel, fit_only: np.ndarray) -> _TeachingRows:
    """Return the calibration rows that teach the layer. The rows of one cluster share a fold."""
    positions = _keep_finite_rows(scored.backbone_scores, np.sort(fit_only[:MOST_ROWS]))
    distinct_clusters, cluster_numbers = np.unique(scored.clusters[positions], return_inverse=True)
    if len(distinct_clusters) < LEAST_ROWS:
        raise CalwrapError(
            f"{Flag('learn', True)} needs {LEAST_ROWS} labelled rows that no promise is tested on, and has "
            f"{len(positions)}."
        )
    folds = np.random.default_rng(0).permutation(len(distinct_clusters))[cluster_numbers] % FOLDS
    return _TeachingRows(scored.data.rows, scored.backbone_scores, positions, folds)


def _choose_outside_rows(scored: ScoredModel, fit_only: np.ndarray, sample: _TeachingRows) -> _TeachingRows | None:
    """Return the labelled rows from outside the random sample that teach the layer too, if there are any."""
    rows = scored.data.find_teaching_rows(scored.model.classes, fit_only)
    if not rows:
        return None
    scores = scored.backbone.compute_scores(rows, title="Scoring the other labelled rows")
    room = MOST_ROWS - len(sample.positions)
    positions = _keep_finite_rows(scores, np.arange(len(rows))[:room])
    if not len(positions):
        return None
    folds = _find_folds(rows.take(positions), sample.rows.take(sample.positions), sample.folds)
    return _TeachingRows(rows, scores, positions, folds)


def _keep_finite_rows(scores: BackboneOutputs, positions: np.ndarray) -> np.ndarray:
    """Return the positions whose rows have a finite largest logit."""
    if not len(positions):
        return positions
    return positions[np.isfinite(read_rows(scores.logits, positions).max(1))]


def _find_folds(rows: Rows, sample: Rows, sample_folds: np.ndarray) -> np.ndarray:
    """Return a fold for each row: that of a row of the sample with the same id or input, or else one by its input."""
    fold_by_hash = dict(zip(sample.hashes.tolist(), sample_folds.tolist(), strict=True))
    folds = [fold_by_hash.get(row_hash, row_hash % FOLDS) for row_hash in rows.hashes.tolist()]
    if rows.ids is not None and sample.ids is not None:
        fold_by_id = dict(zip(sample.ids.tolist(), sample_folds.tolist(), strict=True))
        folds = [fold_by_id.setdefault(row_id, fold) for row_id, fold in zip(rows.ids.tolist(), folds, strict=True)]
    return np.array(folds)


def _record_rows(parts: Sequence[_TeachingRows]) -> TaughtRows:
    """Return the record by which a file later knows the rows that taught its layer. All parts share one source."""
    index = np.unique(np.concatenate([part.rows.index[part.positions] for part in parts]))
    return provenance.record_taught_rows(Rows(parts[0].rows.source, index, np.zeros(len(index), int)))


def _carry_threshold(tuned: TunedThreshold, classes: Sequence[str], old: np.ndarray, new: np.ndarray) -> TunedThreshold:
    """Return the threshold under the new logits that decides its class for as many rows as it did under the old.

    The new layer ranks the rows better, so at the same share it finds more of the class, with fewer false alarms.
    """
    if "offsets" in tuned:
        shares = np.bincount((old + tuned["offsets"]).argmax(1), minlength=len(classes)) / len(old)
        return {**tuned, "offsets": fit_share_offsets(new, shares).tolist()}
    positive = classes.index(tuned["class"])
    old_lead = old[:, positive] - old[:, 1 - positive]
    new_lead = new[:, positive] - new[:, 1 - positive]
    share_below = float((old_lead < tuned["log_odds"]).mean())
    source_log_odds = tuned.get("source_log_odds", tuned["log_odds"])
    return {**tuned, "log_odds": float(np.quantile(new_lead, share_below)), "source_log_odds": source_log_odds}


def _restore_threshold(tuned: TunedThreshold | None) -> TunedThreshold | None:
    """Return the threshold as it was on the estimator's own scores, before any layer moved it."""
    if tuned is None:
        return None
    if "offsets" in tuned:
        return {**tuned, "offsets": [0.0] * len(tuned["offsets"])}
    return {**tuned, "log_odds": tuned.get("source_log_odds", tuned["log_odds"])}

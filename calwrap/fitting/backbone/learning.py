"""`--learn`: a new last layer, and the logits that the head is then fitted on."""

import warnings
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from calwrap.calibration.last_layer import FLOOR, Lessons, cross_fit, gains
from calwrap.calibration.mahalanobis import SMALLEST
from calwrap.data import provenance
from calwrap.data.rows import Rows
from calwrap.data.sources import blocks
from calwrap.fitting.backbone.uncalibrated import Learned, UncalibratedModel
from calwrap.fitting.stages.partition import FOLDS
from calwrap.graph import names
from calwrap.graph.builder import Builder, tensor
from calwrap.graph.layer import Standardising, layer_graph
from calwrap.runtime.sessions import Session
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import Learning
from calwrap.scoring.backbone import Scores
from calwrap.system.notices import note, warn

LEAST_ROWS, MOST_ROWS = 20, 20_000


def without_seen_layer(model: UncalibratedModel, rows: Rows, learning: bool, promising: bool) -> UncalibratedModel:
    """A layer is too sure of the rows that taught it, so they can neither calibrate it nor judge it."""
    found = provenance.taught_overlap(rows.take(rows.originals), model.taught)
    if found and learning:
        note("Some of these rows taught the file's last layer, so that is replaced")
        return replace(model, learned=None)
    if found.serious or (found and promising):
        raise CalwrapError(
            "These rows taught the file's last layer, so they would make it overconfident, and no file was written. "
            "Add --learn to fit the layer again, or give rows that it has not seen."
        )
    if found:
        warn(f"{found.rows.sum():,} of the {len(found.rows):,} calibration rows taught the file's last layer.")
    return model


def learn(
    model: UncalibratedModel, rows: Rows, scores: Scores, cases: np.ndarray, allowed: np.ndarray
) -> tuple[UncalibratedModel, Scores]:
    """`scores` are the backbone's own. Only the `allowed` rows teach, and they get logits from the other folds."""
    name = _features_name(scores)
    taught = np.sort(allowed[rows.originals[allowed]][:MOST_ROWS])
    own, values = (np.concatenate(list(blocks(each, taught))) for each in (scores.logits, scores.columns[name]))
    valid = np.isfinite(own.max(1))
    taught, own, values = taught[valid], own[valid], values[valid]
    if len(np.unique(cases[taught])) < LEAST_ROWS:
        raise CalwrapError(
            f"--learn needs {LEAST_ROWS} labelled rows that no promise is tested on, and has {len(taught)}."
        )
    copy_of = np.arange(len(rows)) if rows.copy_of is None else rows.copy_of
    weights = np.bincount(copy_of)[copy_of[taught]].astype(float)
    standardising, features = standardised(name, values)
    lessons = Lessons(log_softmax(own, 1).clip(FLOOR), features, rows.labels[taught], weights / weights.mean())
    which = np.unique(cases[taught], return_inverse=True)[1]
    fitted = cross_fit(lessons, np.random.default_rng(0).permutation(which.max() + 1)[which] % FOLDS)

    before = scores.through(model.layer)
    old = np.concatenate(list(blocks(before.logits, taught)))
    accuracies = [
        float(np.average(each.argmax(1) == lessons.labels, weights=weights)) for each in (old, fitted.held_out)
    ]
    record = Learning(
        kept=gains(lessons, fitted.held_out, old),
        reads="columns" if name == names.COLUMNS else "features",
        rows=len(taught),
        ridge=fitted.ridge,
        accuracy_before=accuracies[0],
        accuracy_after=accuracies[1],
    )
    if not record["kept"]:
        return replace(model, learned=Learned(record, model.layer, model.taught)), before
    layer = layer_graph(fitted.layer, standardising)
    logits = scores.through(layer).logits
    copies = np.flatnonzero(np.isin(copy_of, copy_of[taught]))
    logits[copies] = fitted.held_out[np.searchsorted(copy_of[taught], copy_of[copies])]
    learned = Learned(record, layer, provenance.taught_record(rows.take(taught)))
    return replace(model, learned=learned, tuned_threshold=None), scores.with_logits(logits)


def _features_name(scores: Scores) -> str:
    if names.COLUMNS in scores.columns:
        return names.COLUMNS
    if not scores.taps:
        raise CalwrapError(
            "There is nothing to learn from: this model gives only its scores, with no inner features or columns. "
            "Wrap the model itself, or leave out --learn to calibrate the scores."
        )
    return f"{names.TAP}{len(scores.taps) - 1}"


def standardised(name: str, values: np.ndarray) -> tuple[Standardising, np.ndarray]:
    """The values of a tap, or of a table's columns, as a layer's features."""
    standardising = _standardising(name, values)
    return standardising, _features(standardising, values)


def _standardising(name: str, values: np.ndarray) -> Standardising:
    values = np.where(np.isfinite(values), values, np.nan).astype(float)
    if name != names.COLUMNS:
        values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), SMALLEST)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a column may be all missing
        centre, variance = np.nan_to_num(np.nanmean(values, 0)), np.nan_to_num(np.nanvar(values, 0))
    if name != names.COLUMNS:
        return Standardising(name, centre, np.full(len(centre), np.sqrt(variance.sum()).clip(1e-6)))
    return Standardising(name, centre, np.where(variance > 0, np.sqrt(variance), np.finfo(np.float32).max))


def _features(standardising: Standardising, values: np.ndarray) -> np.ndarray:
    """By the file's own operators."""
    add = Builder(names.LAYER)
    output = standardising.build(add)
    shape = ["N", values.shape[1]]
    graph = add.model([tensor(standardising.tensor, np.float32, shape)], [tensor(output, np.float32, shape)])
    return Session(graph.SerializeToString()).run({standardising.tensor: values})[output]

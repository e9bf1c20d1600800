"""The one way to a calibrated file: score, fit, assemble, check, write."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from calwrap.data.rows import Rows
from calwrap.data.splits import stratified
from calwrap.fitting.adapting import Calibration, adapted
from calwrap.fitting.advice import advise
from calwrap.fitting.baseline import Baseline, ClassMedians
from calwrap.fitting.calibration_rows import CalibrationData, unlabelled_rows
from calwrap.fitting.evidence import Evidence, ScoredRows, ScoredViews
from calwrap.fitting.fit_head import FittedHead, fit_head, gather_evidence
from calwrap.fitting.fit_labels import fit_multi_label_head
from calwrap.fitting.goals import Goals
from calwrap.fitting.input_checks import check_categories, check_class_order, check_normalisation, check_numbering
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.partition import never_certifying
from calwrap.fitting.record import data_record, expectation_of, manifest_of
from calwrap.fitting.reference import MOST_ROWS
from calwrap.fitting.repeats import cases_of
from calwrap.fitting.tapping import tapped_backbone
from calwrap.fitting.to_int8 import quantized
from calwrap.fitting.uncalibrated import UncalibratedModel
from calwrap.graph.assembly import assemble
from calwrap.inputs.images.shifts import CLEAN
from calwrap.runtime.sessions import Session
from calwrap.schema.manifest import BASELINE_KEY, EXPECTATION_KEY, HISTORY_KEY, KEY, ROWS_KEY
from calwrap.schema.migrations.manifests import manifest_from
from calwrap.schema.results import ExportResult, manifest_json
from calwrap.scoring.backbone import Backbone
from calwrap.system import ranks
from calwrap.system.notices import note
from calwrap.system.outputs import write_atomically


def calibrate(model: UncalibratedModel, data: CalibrationData, options: CalibrationOptions, out: Path) -> ExportResult:
    data = data.unseen(promising=bool(options.promises))
    multi_label = data.rows.multi_label
    if multi_label:
        options.check_multi_label()
    reading = replace(model.modality.reading, label_numbers=data.reading.label_numbers)
    model = replace(model, modality=replace(model.modality, reading=reading))
    goals = Goals.of(options, model.classes)
    unlabelled = unlabelled_rows(model.modality, options)
    # The head that is adapted is fitted as if nothing else had been asked.
    first_goals = replace(goals, costs=None, overrules=False) if options.adapts else goals
    cases = cases_of(data.rows, model.modality, promising=bool(options.promises))
    if options.quantize:
        allowed = never_certifying(data.rows.labels, cases, first_goals, options.seed)
        model, backbone = quantized(model, data, allowed, options)
    else:
        backbone = tapped_backbone(model, data.rows, options)
    evidence = _evidence(model, backbone, data, cases, unlabelled, first_goals, options)
    fitted = (fit_multi_label_head if multi_label else fit_head)(evidence, first_goals, options)

    manifest = manifest_of(model, fitted, data_record(data, model.modality, backbone, options), first_goals, options)
    advise(manifest, fitted, first_goals, model.modality)
    head = fitted.head.build()
    baseline = None if multi_label else _baseline(fitted)
    expectation = expectation_of(head, evidence.rows, fitted.reported_rows(), manifest, options)
    calibration = Calibration(manifest, head, baseline, data.fitted_rows(), expectation)
    if options.adapts and unlabelled and evidence.unlabelled:
        calibration = adapted(calibration, evidence.unlabelled, _cases(backbone, unlabelled, options), goals, options)
    return _written(model, backbone, calibration, evidence.rows.scores.cached, out, data.left_out)


def adapt_alone(model: UncalibratedModel, earlier: Calibration, options: CalibrationOptions, out: Path) -> ExportResult:
    """With no labelled rows: what a file remembers of its own stands in for them."""
    goals = Goals.of(options, model.classes)
    unlabelled = unlabelled_rows(model.modality, options)
    assert unlabelled
    backbone = tapped_backbone(model, unlabelled, options)
    rows = _scored(backbone, unlabelled, "Scoring the new rows")
    manifest = replace(
        earlier.manifest,
        classes=model.classes,
        input=model.input_spec,
        reading=model.modality.reading,
        quantization=model.quantization,
    )
    earlier = replace(earlier, manifest=manifest)
    calibration = adapted(earlier, rows, _cases(backbone, unlabelled, options), goals, options)
    return _written(model, backbone, calibration, rows.scores.cached, out)


def _baseline(fitted: FittedHead) -> Baseline:
    judged = fitted.outcomes[~fitted.partition.mask(fitted.partition.reference)]
    return Baseline(fitted.head.scaling.score_map, ClassMedians.of(judged, fitted.head.classes))


def _cases(backbone: Backbone, rows: Rows, options: CalibrationOptions) -> np.ndarray:
    return cases_of(rows, backbone.modality, promising=bool(options.promises))


def _scored(backbone: Backbone, rows: Rows, title: str) -> ScoredRows:
    return ScoredRows(backbone.scores(rows, title=title), rows.labels)


def _evidence(
    model: UncalibratedModel,
    backbone: Backbone,
    data: CalibrationData,
    cases: np.ndarray,
    unlabelled: Rows | None,
    goals: Goals,
    options: CalibrationOptions,
) -> Evidence:
    """Every pass of the backbone that the stages need."""
    scores = backbone.scores(data.rows, options.shift, options.seed, "Scoring the calibration rows")
    if scores.cached:
        note("The calibration rows' scores came from the cache")
    rows = ScoredRows(scores, data.rows.labels)
    if options.shift == CLEAN:
        check_normalisation(model, backbone, data.rows, rows)
        check_categories(model.modality, rows)
        check_numbering(model, rows)
        check_class_order(model, rows)
    rehearsing = options.rehearses and backbone.takes_pixels(data.rows) and not data.rows.multi_label
    training = None
    if data.training and scores.taps and (options.needs_novelty or rehearsing):
        sample = data.training.take(~stratified(data.training, max(0, len(data.training) - MOST_ROWS)))
        training = _scored(backbone, sample, "Learning what is familiar")
    evidence = gather_evidence(rows, cases, training, goals, options, rehearsing)
    if unlabelled:
        evidence = replace(evidence, unlabelled=_scored(backbone, unlabelled, "Scoring the new rows"))
    if not (rehearsing and evidence.reference):
        return evidence
    allowed = evidence.partition.fit[evidence.valid[evidence.partition.fit]]
    scored_rows = len(data.rows) + (len(training.labels) if training else 0)
    if (views := model.modality.views(data.rows, allowed, scored_rows, options.seed)) is None:
        return evidence
    damaged = ScoredRows(backbone.view_scores(views), data.rows.labels[views.sources]).features()
    return replace(evidence, rehearsal=ScoredViews(views, damaged))


def _written(
    model: UncalibratedModel,
    backbone: Backbone,
    calibration: Calibration,
    cached: bool,
    out: Path,
    left_out: Sequence[str] = (),
) -> ExportResult:
    manifest = manifest_json(calibration.manifest)
    metadata = {**model.modality.metadata} | {
        KEY: json.dumps(manifest),
        HISTORY_KEY: json.dumps(model.history),
        ROWS_KEY: msgspec.json.encode(calibration.fitted_rows).decode(),
        EXPECTATION_KEY: msgspec.json.encode(calibration.expectation).decode(),
    }
    if calibration.baseline:
        metadata[BASELINE_KEY] = calibration.baseline.to_text()
    content = assemble(backbone.model, model.modality.prefix, calibration.head, metadata)
    manifest_from(Session(content).metadata, out)  # never write a file that does not load
    if ranks.is_leader():
        write_atomically(out, content)
    return {
        "format": 1,
        "path": str(out),
        "model": manifest,
        "provider": backbone.provider,
        "cached": cached,
        "left_out": list(left_out),
    }

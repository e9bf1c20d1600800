"""The one way to a calibrated file: score, fit, assemble, check, write."""

import json
from dataclasses import replace
from pathlib import Path

import msgspec

from calwrap.data.rows import Rows
from calwrap.data.splits import stratified
from calwrap.data.views import Views
from calwrap.fitting.adapting import Calibration, adapted
from calwrap.fitting.advice import advise
from calwrap.fitting.baseline import Baseline, Typical
from calwrap.fitting.calibration_rows import CalibrationData, unlabelled_rows
from calwrap.fitting.evidence import Evidence, ScoredRows, ScoredViews
from calwrap.fitting.fit_head import fit_head, gather_evidence
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.record import data_record, manifest_of
from calwrap.fitting.reference import MOST_ROWS
from calwrap.fitting.tapping import tapped
from calwrap.graph.assembly import assemble
from calwrap.graph.uncalibrated import UncalibratedModel
from calwrap.runtime.sessions import Session
from calwrap.schema.manifest import BASELINE_KEY, HISTORY_KEY, KEY, ROWS_KEY, Manifest
from calwrap.schema.results import ExportResult, manifest_json
from calwrap.scoring.backbone import Backbone
from calwrap.system import ranks
from calwrap.system.files import write_atomically
from calwrap.system.notices import note


def calibrate(model: UncalibratedModel, data: CalibrationData, options: CalibrationOptions, out: Path) -> ExportResult:
    data = data.unseen(promising=bool(options.promises))
    unlabelled = unlabelled_rows(model, data.rows.source.headings, options)
    backbone = _backbone(model, data.rows, options)
    evidence = _evidence(backbone, data, options)
    fitted = fit_head(evidence, options)
    advise(fitted.outcomes, model.classes, options)

    manifest = manifest_of(model, fitted, data_record(data, len(model.classes), backbone, options), options)
    baseline = Baseline(fitted.head.scaling.score_map, Typical.of(fitted.outcomes, len(model.classes)))
    calibration = Calibration(manifest, fitted.head.build(), baseline, data.fitted_rows())
    if unlabelled:
        calibration = adapted(calibration, _scored(backbone, unlabelled, "Scoring the new rows"), options)
    return _written(model, backbone, calibration, evidence.rows.scores.cached, out)


def adapt_alone(model: UncalibratedModel, earlier: Calibration, options: CalibrationOptions, out: Path) -> ExportResult:
    """With no labelled rows: what a file remembers of its own stands in for them."""
    unlabelled = unlabelled_rows(model, earlier.manifest.data.columns, options)
    assert unlabelled
    backbone = _backbone(model, unlabelled, options)
    rows = _scored(backbone, unlabelled, "Scoring the new rows")
    earlier = replace(earlier, manifest=replace(earlier.manifest, classes=model.classes, input=model.input_spec))
    return _written(model, backbone, adapted(earlier, rows, options), rows.scores.cached, out)


def _backbone(model: UncalibratedModel, rows: Rows, options: CalibrationOptions) -> Backbone:
    return Backbone(
        tapped(model.backbone, model.input_spec, rows), model.input_spec, options.device, options.batch_size
    )


def _scored(backbone: Backbone, rows: Rows, title: str) -> ScoredRows:
    return ScoredRows(backbone.scores(rows, title=title), rows.labels)


def _evidence(backbone: Backbone, data: CalibrationData, options: CalibrationOptions) -> Evidence:
    """Every pass of the backbone that the stages need."""
    scores = backbone.scores(data.rows, options.shift, options.seed, "Scoring the calibration rows")
    if scores.cached:
        note("The calibration rows' scores came from the cache")
    rehearsing, training = options.rehearses and backbone.takes_pixels(data.rows), None
    if data.training and scores.taps and (options.needs_novelty or rehearsing):
        sample = data.training.take(~stratified(data.training, max(0, len(data.training) - MOST_ROWS)))
        training = _scored(backbone, sample, "Learning what is familiar")
    evidence = gather_evidence(ScoredRows(scores, data.rows.labels), training, options, rehearsing)
    if not (rehearsing and evidence.reference and backbone.input_spec.preprocessing):
        return evidence
    allowed = evidence.partition.fit[evidence.valid[evidence.partition.fit]]
    scored_rows = len(data.rows) + (len(training.labels) if training else 0)
    views = Views.of(data.rows, allowed, scored_rows, backbone.input_spec.preprocessing.size, options.seed)
    damaged = ScoredRows(backbone.view_scores(views), data.rows.labels[views.sources]).features()
    return replace(evidence, rehearsal=ScoredViews(views, damaged))


def _written(
    model: UncalibratedModel, backbone: Backbone, calibration: Calibration, cached: bool, out: Path
) -> ExportResult:
    manifest = manifest_json(calibration.manifest)
    metadata = {
        KEY: json.dumps(manifest),
        HISTORY_KEY: json.dumps(model.history),
        ROWS_KEY: msgspec.json.encode(calibration.fitted_rows).decode(),
        BASELINE_KEY: calibration.baseline.to_text(),
    }
    prefix = model.input_spec.preprocessing if model.input_spec.kind == "image" else None
    content = assemble(backbone.model, prefix, calibration.head, metadata)
    Manifest.from_metadata(Session(content).metadata, out)  # never write a file that does not load
    if ranks.is_leader():
        write_atomically(out, content)
    return {"format": 1, "path": str(out), "model": manifest, "provider": backbone.provider, "cached": cached}

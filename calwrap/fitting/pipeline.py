"""The one way to a calibrated file: score, fit, assemble, check, write."""

import json
from pathlib import Path

import msgspec

from calwrap.data.rows import Rows
from calwrap.data.splits import stratified
from calwrap.fitting.advice import advise
from calwrap.fitting.calibration_rows import CalibrationData
from calwrap.fitting.evidence import ScoredRows
from calwrap.fitting.fit_head import fit_head, gather_evidence
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.record import data_record, manifest_of
from calwrap.fitting.reference import MOST_ROWS
from calwrap.fitting.tapping import tapped
from calwrap.graph.assembly import assemble
from calwrap.graph.uncalibrated import UncalibratedModel
from calwrap.runtime.sessions import Session
from calwrap.schema.manifest import HISTORY_KEY, KEY, ROWS_KEY, Manifest
from calwrap.schema.results import ExportResult, manifest_json
from calwrap.scoring.backbone import Backbone
from calwrap.system import ranks
from calwrap.system.files import write_atomically
from calwrap.system.notices import note


def calibrate(model: UncalibratedModel, data: CalibrationData, options: CalibrationOptions, out: Path) -> ExportResult:
    data = data.unseen(promising=bool(options.promises))
    graph = tapped(model.backbone, model.input_spec, data.rows)
    backbone = Backbone(graph, model.input_spec, options.device, options.batch_size)
    scores = backbone.scores(data.rows, options.shift, options.seed, "Scoring the calibration rows")
    if scores.cached:
        note("The calibration rows' scores came from the cache")
    training = (
        _scored_sample(backbone, data.training) if data.training and scores.taps and options.needs_novelty else None
    )

    fitted = fit_head(gather_evidence(ScoredRows(scores, data.rows.labels), training, options), options)
    advise(fitted.outcomes, model.classes, options)

    manifest = manifest_json(manifest_of(model, fitted, data_record(data, backbone, options), options))
    metadata = {KEY: manifest, HISTORY_KEY: model.history, ROWS_KEY: msgspec.to_builtins(data.fitted_rows())}
    prefix = model.input_spec.preprocessing if model.input_spec.kind == "image" else None
    content = assemble(graph, prefix, fitted.head.build(), {key: json.dumps(each) for key, each in metadata.items()})
    Manifest.from_metadata(Session(content).metadata, out)  # never write a file that does not load
    if ranks.is_leader():
        write_atomically(out, content)
    return {"format": 1, "path": str(out), "model": manifest, "provider": backbone.provider, "cached": scores.cached}


def _scored_sample(backbone: Backbone, training: Rows) -> ScoredRows:
    rows = training.take(~stratified(training, max(0, len(training) - MOST_ROWS)))
    return ScoredRows(backbone.scores(rows, title="Learning what is familiar"), rows.labels)

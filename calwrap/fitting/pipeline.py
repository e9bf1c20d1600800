"""The one way to a calibrated file: score, fit, assemble, check, write."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from calwrap import __version__
from calwrap.calibration.threshold import clopper_pearson
from calwrap.data import provenance
from calwrap.data.splits import stratified
from calwrap.fitting.advice import advise
from calwrap.fitting.calibration_rows import CalibrationData
from calwrap.fitting.fit_novelty import MOST_ROWS, Familiar
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.stages import fit_head
from calwrap.fitting.tapping import tapped
from calwrap.graph.assembly import assemble
from calwrap.graph.head import build_head
from calwrap.metrics.binned import DEFAULT_BINS
from calwrap.runtime.sessions import Session
from calwrap.schema.manifest import HISTORY_KEY, KEY, DataRecord, InputSpec, Manifest
from calwrap.scoring.backbone import Backbone
from calwrap.scoring.outcomes import Outcomes, run_head
from calwrap.system import ranks
from calwrap.system.files import write_atomically
from calwrap.system.notices import note


@dataclass(frozen=True)
class UncalibratedModel:
    """An uncalibrated model, and what is known about it."""

    backbone: onnx.ModelProto
    input_spec: InputSpec
    classes: tuple[str, ...]
    source: dict[str, Any]
    history: list[dict[str, Any]] = field(default_factory=list)


def calibrate(
    uncalibrated: UncalibratedModel, data: CalibrationData, options: CalibrationOptions, out: Path
) -> dict[str, Any]:
    """Write the file, and return what `export --json` and `wrap --json` print."""
    data.check_unseen(promising=bool(options.max_error or options.set_coverage))
    model = tapped(uncalibrated.backbone, uncalibrated.input_spec, data.rows)
    backbone = Backbone(model, uncalibrated.input_spec, options.device, options.batch_size)
    scores = backbone.scores(data.rows, options.shift, options.seed, "Scoring the calibration rows")
    if scores.cached:
        note("The calibration rows' scores came from the cache")

    def training() -> Familiar:
        assert data.training
        rows = data.training.take(~stratified(data.training, max(0, len(data.training) - MOST_ROWS)))
        return Familiar(backbone.scores(rows, title="Learning what is familiar"), np.arange(len(rows)), rows.labels)

    fit = fit_head(scores, data.rows.labels, training if data.training else None, options)
    head = fit.head
    graph = build_head(head)
    outcomes = run_head(graph, scores, data.rows.labels)[fit.judged]
    advise(outcomes, uncalibrated.classes, options)
    manifest = Manifest(
        classes=uncalibrated.classes,
        temperature=float(head.scaling.temperature),
        correction=head.scaling.correction,
        threshold=head.threshold,
        expected_coverage=float(outcomes.answered.mean()),
        novelty_threshold=head.novelty_threshold,
        guarantee=fit.guarantee,
        set_coverage=options.set_coverage,
        taps=len(graph.graph.input) - 1,
        input=uncalibrated.input_spec,
        source=uncalibrated.source | {"calwrap": __version__},
        data=_record(data, backbone, options),
        calibration=_figures(outcomes, options),
    ).to_json()
    metadata = {KEY: json.dumps(manifest), HISTORY_KEY: json.dumps(uncalibrated.history)}
    prefix = uncalibrated.input_spec.preprocessing if uncalibrated.input_spec.kind == "image" else None
    content = assemble(model, prefix, graph, metadata)
    Session(content)  # never write a file that does not load
    if ranks.is_leader():
        write_atomically(out, content)
    return {"format": 1, "path": str(out), "model": manifest, "provider": backbone.provider, "cached": scores.cached}


def _figures(outcomes: Outcomes, options: CalibrationOptions) -> dict[str, Any]:
    answered = int(outcomes.answered.sum())
    mistakes = int((outcomes.answered & ~outcomes.calibrated.correct).sum())
    method = options.temperature if isinstance(options.temperature, str) else "fixed"
    interval = clopper_pearson(mistakes, answered)
    return {"method": method, "n": len(outcomes.labels), "selective_error_interval": interval} | outcomes.figures(
        DEFAULT_BINS
    )


def _record(data: CalibrationData, backbone: Backbone, options: CalibrationOptions) -> DataRecord:
    fitted = {data.split: data.rows} | ({"train": data.training} if data.training else {})
    fingerprints = {name: rows.fingerprint for name, rows in fitted.items()} | data.earlier
    mean = std = None
    sketch = training_sketch = ""
    if backbone.input_spec.preprocessing and data.rows.source.has_images:
        # Rows of scores or of a table repeat by chance, so only for images does a partial overlap mean anything.
        sketch, training_sketch = provenance.sketch(fitted.values()), data.training_sketch
        height, width = backbone.input_spec.preprocessing.size
        pixels = backbone.pixels((data.training or data.rows).sample(max(32, 2**21 // (height * width))))
        channels = pixels.reshape(-1, pixels.shape[3]).T
        mean, std = ([round(float(stat(each)) / 255, 4) for each in channels] for stat in (np.mean, np.std))
    columns = list(data.rows.source.headings) if backbone.input_spec.kind == "own" else []
    known = fingerprints, sketch, mean, std, training_sketch, columns
    return DataRecord(data.name, data.split, len(data.rows), options.shift, data.val_share, *known)

"""Put what a fit found into the file's manifest."""

import numpy as np

from calwrap import __version__
from calwrap.calibration.threshold import clopper_pearson
from calwrap.data import provenance
from calwrap.fitting.calibration_rows import CalibrationData
from calwrap.fitting.fit_head import FittedHead
from calwrap.fitting.options import CalibrationOptions
from calwrap.graph.uncalibrated import UncalibratedModel
from calwrap.metrics.binned import DEFAULT_BINS
from calwrap.schema.figures import CalibrationFigures
from calwrap.schema.manifest import DataRecord, Guarantee, Manifest
from calwrap.scoring.backbone import Backbone
from calwrap.scoring.outcomes import Outcomes


def manifest_of(
    model: UncalibratedModel, fitted: FittedHead, data: DataRecord, options: CalibrationOptions
) -> Manifest:
    head, figures, guarantee = fitted.head, _figures(fitted.outcomes, options), None
    if options.max_error:
        tested = len(fitted.partition.test)
        guarantee = Guarantee(max_error=options.max_error, delta=options.delta, rows=data.rows, tested_rows=tested)
    return Manifest(
        classes=model.classes,
        temperature=head.scaling.score_map.temperature,
        correction=head.scaling.score_map.correction,
        threshold=head.decision.threshold,
        expected_coverage=figures["coverage"],
        novelty_threshold=head.novelty.threshold if head.novelty else None,
        guarantee=guarantee,
        set_coverage=options.set_coverage,
        taps=len(head.tap_widths) if head.novelty else 0,
        rehearsal=fitted.rehearsal,
        input=model.input_spec,
        source={**model.source, "calwrap": __version__},
        data=data,
        calibration=figures,
    )


def _figures(outcomes: Outcomes, options: CalibrationOptions) -> CalibrationFigures:
    mistakes, answered = int((outcomes.answered & outcomes.wrong).sum()), int(outcomes.answered.sum())
    return {
        "method": options.temperature if isinstance(options.temperature, str) else "fixed",
        "n": len(outcomes.labels),
        "cross_fitted": True,
        "selective_error_interval": list(clopper_pearson(mistakes, answered)),
        **outcomes.figures(DEFAULT_BINS),
    }


def data_record(data: CalibrationData, classes: int, backbone: Backbone, options: CalibrationOptions) -> DataRecord:
    splits = {data.split: data.rows} | ({"train": data.training} if data.training else {})
    fingerprints = {name: rows.fingerprint for name, rows in splits.items()}
    if data.trained_on.fingerprint:
        fingerprints["train"] = data.trained_on.fingerprint
    images = backbone.takes_pixels(data.rows)
    mean, std = _pixel_statistics(data, backbone) if images else (None, None)
    return DataRecord(
        name=data.name,
        split=data.split,
        rows=len(data.rows),
        shift=options.shift,
        val_share=data.trained_on.val_share,
        fingerprints=fingerprints,
        sketch=provenance.sketch(splits.values()) if images else "",
        training_sketch=data.trained_on.sketch if images else "",
        class_mix=(np.bincount(data.rows.labels, minlength=classes) / len(data.rows)).tolist(),
        pixel_mean=mean,
        pixel_std=std,
        columns=list(data.rows.source.headings) if backbone.input_spec.kind == "own" else [],
    )


def _pixel_statistics(data: CalibrationData, backbone: Backbone) -> tuple[list[float], list[float]]:
    assert backbone.input_spec.preprocessing
    height, width = backbone.input_spec.preprocessing.size
    pixels = backbone.pixels((data.training or data.rows).sample(max(32, 2**21 // (height * width))))
    channels = pixels.reshape(-1, pixels.shape[3]).T
    mean, std = ([round(float(statistic(each)) / 255, 4) for each in channels] for statistic in (np.mean, np.std))
    return mean, std

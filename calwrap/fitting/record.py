"""Put what a fit found into the file's manifest."""

import numpy as np
import onnx

from calwrap import __version__
from calwrap.data import provenance
from calwrap.fitting.calibration_rows import CalibrationData
from calwrap.fitting.evidence import ScoredRows
from calwrap.fitting.fit_head import FittedHead
from calwrap.fitting.goals import Goals
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.remembered import asked
from calwrap.fitting.uncalibrated import UncalibratedModel
from calwrap.graph.head.decision import Costs
from calwrap.graph.head.prior import Prior
from calwrap.inputs.modality import Modality
from calwrap.metrics.binned import DEFAULT_BINS
from calwrap.monitoring.expectation import Expectation
from calwrap.schema.figures import CalibrationFigures
from calwrap.schema.manifest import CostTable, DataRecord, Guarantee, Manifest, PriorRecord
from calwrap.scoring.backbone import Backbone
from calwrap.scoring.breakdown import alerts, class_figures, set_intervals
from calwrap.scoring.outcomes import answers_of

MOST_CELLS = 2**22


def manifest_of(
    model: UncalibratedModel, fitted: FittedHead, data: DataRecord, goals: Goals, options: CalibrationOptions
) -> Manifest:
    head, multi_label, guarantee = fitted.head, fitted.outcomes.labels.ndim == 2, None
    if options.error_limits and options.error_limits.plain:
        tested = sum(each["rows"] for each in fitted.promises if each["kind"] == "max_error")
        guarantee = Guarantee(
            max_error=options.error_limits.plain, delta=options.delta, rows=data.rows, tested_rows=tested
        )
    judged = fitted.outcomes[~fitted.partition.mask(fitted.partition.reference)]
    weights = head.prior.ratios[judged.labels] if head.prior else None
    return Manifest(
        format=max(2 if multi_label or goals.overrules else 1, model.modality.least_format),
        classes=model.classes,
        multi_label=multi_label,
        temperature=head.scaling.score_map.temperature,
        correction="per label" if multi_label else head.scaling.score_map.correction,
        threshold=fitted.threshold,
        expected_coverage=float(np.average(judged.answered, weights=weights)),
        novelty_threshold=head.novelty_threshold,
        column_gate=bool(head.column_gate),
        guarantee=guarantee,
        set_coverage=options.set_coverage,
        promises=fitted.promises,
        costs=cost_table(goals.costs),
        prior=_prior_record(head.prior) if head.prior else None,
        options=asked(options),
        quantization=model.quantization,
        taps=len(head.tap_widths) if head.novelty else 0,
        rehearsal=fitted.rehearsal,
        input=model.input_spec,
        reading=model.modality.reading,
        source={**model.source, "calwrap": __version__},
        data=data,
        calibration=_figures(fitted, goals, options),
    )


def expectation_of(
    head: onnx.ModelProto, scored: ScoredRows, rows: np.ndarray, manifest: Manifest, options: CalibrationOptions
) -> Expectation:
    some = np.sort(np.random.default_rng(0).permutation(rows)[: max(2000, MOST_CELLS // len(manifest.classes))])
    labels = None if manifest.adaptation else scored.labels[some]
    return Expectation.fit(answers_of(head, scored.scores, some), manifest, options.gate_rate, labels)


def _prior_record(prior: Prior) -> PriorRecord:
    return PriorRecord(class_mix=prior.mix.tolist(), estimated_from=prior.estimated_from)


def cost_table(costs: Costs | None) -> CostTable | None:
    if costs is None:
        return None
    return CostTable(
        decisions=costs.decisions.tolist(), abstain=None if costs.abstain is None else costs.abstain.tolist()
    )


def _figures(fitted: FittedHead, goals: Goals, options: CalibrationOptions) -> CalibrationFigures:
    rows = fitted.reported_rows()
    outcomes, once = (
        fitted.outcomes[rows],
        fitted.outcomes[rows[np.unique(fitted.partition.cases[rows], return_index=True)[1]]],
    )
    by_class = class_figures(once, goals.classes, DEFAULT_BINS)
    return {
        "method": options.temperature if isinstance(options.temperature, str) else "fixed",
        "n": len(rows),
        "cross_fitted": True,
        "reference_rows": len(fitted.partition.reference),
        "alerts": alerts(by_class, fitted.promises),
        "selective_error_interval": set_intervals(once)["selective_error"],
        **outcomes.figures(DEFAULT_BINS, cost_table(goals.costs)),
    }


def data_record(
    data: CalibrationData, modality: Modality, backbone: Backbone, options: CalibrationOptions
) -> DataRecord:
    splits = {data.split: data.rows} | ({"train": data.training} if data.training else {})
    fingerprints = {name: rows.fingerprint for name, rows in splits.items()}
    if data.trained_on.fingerprint:
        fingerprints["train"] = data.trained_on.fingerprint
    labels, images = data.rows.labels, backbone.takes_pixels(data.rows)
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
        class_mix=(
            labels.mean(0) if labels.ndim == 2 else np.bincount(labels, minlength=len(modality.classes)) / len(labels)
        ).tolist(),
        label_columns=list(modality.reading.label_columns),
        id_column=modality.reading.id_column,
        pixel_mean=mean,
        pixel_std=std,
        columns=list(modality.reading.columns if modality.column_names else ()),
    )


def _pixel_statistics(data: CalibrationData, backbone: Backbone) -> tuple[list[float], list[float]]:
    assert backbone.input_spec.preprocessing
    height, width = backbone.input_spec.preprocessing.size
    pixels = backbone.pixels((data.training or data.rows).sample(max(32, 2**21 // (height * width))))
    channels = pixels.reshape(-1, pixels.shape[3]).T
    mean, std = ([round(float(statistic(each)) / 255, 4) for each in channels] for statistic in (np.mean, np.std))
    return mean, std

"""Put what a fit found into the file's manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calwrap import __version__
from calwrap.data import provenance
from calwrap.fitting.backbone.calibration_rows import CalibrationData
from calwrap.fitting.backbone.uncalibrated import UncalibratedModel
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.options.goals import Goals
from calwrap.fitting.options.remembered import record_options
from calwrap.fitting.record.baseline import AdaptationBaseline, Calibration, ClassMedians
from calwrap.fitting.stages.head import FittedHead
from calwrap.graph.head.decision import Costs
from calwrap.graph.head.prior import Prior
from calwrap.graph.layer import prepend_layer
from calwrap.inputs.reader import Reader
from calwrap.metrics.binned import DEFAULT_BINS
from calwrap.monitoring.expectation import Expectation
from calwrap.schema.figures import CalibrationFigures
from calwrap.schema.manifest import (
    FORMAT,
    LEAST_NAMED,
    Adaptation,
    CostTable,
    DataRecord,
    FittedRows,
    Guarantee,
    Manifest,
    PriorRecord,
)
from calwrap.scoring.backbone import Backbone
from calwrap.scoring.breakdown import compute_set_intervals, list_class_alerts, measure_classes, measure_relabelling

MOST_CELLS = 2**22  # the most probabilities that the expectation for monitoring is fitted on


@dataclass(frozen=True)
class LabelledRowsRecord:
    """What a file records of its labelled rows. An adapted file repeats what the earlier file recorded."""

    data: DataRecord
    figures: CalibrationFigures
    fitted_rows: FittedRows
    bands: Sequence[float] = ()  # the edges of the bands into which a numeric `--by` column is cut


def build_manifest(
    model: UncalibratedModel,
    fitted: FittedHead,
    labelled: LabelledRowsRecord,
    goals: Goals,
    options: CalibrationOptions,
    adaptation: Adaptation | None = None,
) -> Manifest:
    """Return the manifest of a fitted head. Every new head's manifest is made here."""
    head = fitted.head
    multi_label = not fitted.decision.outcomes.label_kind.is_exclusive
    return Manifest(
        format=FORMAT,
        classes=model.classes,
        multi_label=multi_label,
        temperature=head.scaling.score_map.temperature,
        correction="per label" if multi_label else head.scaling.score_map.correction,
        threshold=head.decision.threshold,
        expected_coverage=measure_coverage(fitted),
        novelty_threshold=head.novelty_threshold,
        column_gate=bool(head.column_gate),
        guarantee=record_guarantee(fitted, labelled.data.rows, labelled.bands, options),
        set_coverage=options.set_coverage,
        promises=fitted.decision.promises,
        costs=_record_costs(goals.costs),
        prior=_record_prior(head.prior) if head.prior else None,
        adaptation=adaptation,
        tuned_threshold=model.tuned_threshold if goals.tuned else None,
        learning=model.learned.record if model.learned else None,
        options=record_options(options),
        quantization=model.quantization,
        taps=len(head.feature_widths) if head.novelty else 0,
        rehearsal=fitted.rehearsal,
        input=model.input_spec,
        reading=replace(model.reader.reading, group_column=options.by),
        source={**model.source, "calwrap": __version__},
        data=labelled.data,
        calibration=labelled.figures,
    )


def build_calibration(
    model: UncalibratedModel,
    fitted: FittedHead,
    labelled: LabelledRowsRecord,
    goals: Goals,
    options: CalibrationOptions,
    adaptation: Adaptation | None = None,
) -> Calibration:
    """Return a fitted head's graph with the manifest and the other records that its file will hold."""
    manifest = build_manifest(model, fitted, labelled, goals, options, adaptation)
    head = fitted.head
    graph = head.build()
    baseline = None
    if not manifest.multi_label:
        baseline = AdaptationBaseline(head.scaling.score_map, ClassMedians.from_outcomes(fitted.judged, head.classes))
    fitted_rows = (
        labelled.fitted_rows if labelled.data.sketch else provenance.replace_hashes_with_filters(labelled.fitted_rows)
    )
    fitted_rows = replace(fitted_rows, taught=model.taught)
    head_with_layer = prepend_layer(graph, model.layer) if model.layer else graph
    return Calibration(
        manifest=manifest,
        head=head_with_layer,
        baseline=baseline,
        fitted_rows=fitted_rows,
        expectation=fit_expectation(fitted, manifest, options.gate_rate),
    )


def measure_coverage(fitted: FittedHead) -> float:
    """Return the share of the calibration rows that are answered, in the class mix of any prior."""
    rows = fitted.evidence.take_part(fitted.decision.outcomes, fitted.judged_rows, fitted.head)
    prior = fitted.head.prior
    return float(np.average(rows.answered, weights=prior.weigh(rows.labels) if prior else None))


def record_guarantee(
    fitted: FittedHead, rows: int, bands: Sequence[float], options: CalibrationOptions
) -> Guarantee | None:
    """Return the manifest's record of a plain `--max-error`, with any groups that it holds in, or None without one."""
    if not (options.error_limits and options.error_limits.plain):
        return None
    tested = sum(promise["rows"] for promise in fitted.decision.promises if promise["kind"] == "max_error")
    guarantee = Guarantee(max_error=options.error_limits.plain, delta=options.delta, rows=rows, tested_rows=tested)
    if options.by:
        small = _count_small_groups(fitted)
        named = [name for name, clusters in small.items() if clusters >= LEAST_NAMED]
        guarantee |= {
            "by": options.by,
            "bands": list(bands),
            "groups": fitted.decision.groups,
            "small_groups": named,
            "unnamed_groups": len(small) - len(named),
        }
    return guarantee


def _count_small_groups(fitted: FittedHead) -> dict[str, int]:
    """Return the groups that are not certified, and how many clusters each has."""
    groups = fitted.evidence.rows.groups
    assert groups is not None
    clusters = fitted.evidence.partition.clusters
    names = sorted(set(groups.tolist()) - set(fitted.decision.groups))
    return {name: len(np.unique(clusters[groups == name])) for name in names}


def fit_expectation(fitted: FittedHead, manifest: Manifest, gate_rate: float) -> Expectation:
    """Return what `monitor` should expect of the file's answers, from a sample of the calibration rows."""
    rows = fitted.evidence.rows
    most = max(2000, MOST_CELLS // len(manifest.classes))
    sample = np.sort(np.random.default_rng(0).permutation(fitted.reported_rows())[:most])
    labels = None if manifest.adaptation else rows.labels[sample]
    clusters = None if rows.clusters is None else rows.clusters[sample]
    return Expectation.fit(fitted.evidence.compute_answers(fitted.head, sample), manifest, gate_rate, labels, clusters)


def _record_prior(prior: Prior) -> PriorRecord:
    """Return a prior as the manifest holds it."""
    return PriorRecord(class_mix=prior.mix.tolist(), estimated_from=prior.estimated_from)


def _record_costs(costs: Costs | None) -> CostTable | None:
    """Return the costs as the manifest holds them, or None if there are none."""
    if costs is None:
        return None
    return CostTable(
        decisions=costs.decisions.tolist(), abstain=None if costs.abstain is None else costs.abstain.tolist()
    )


def measure_calibration_figures(fitted: FittedHead, goals: Goals, options: CalibrationOptions) -> CalibrationFigures:
    """Return the figures that the manifest reports of the calibration rows, such as accuracy, ECE and coverage."""
    outcomes = fitted.reported_outcomes()
    figures: CalibrationFigures = {
        "method": options.temperature if isinstance(options.temperature, str) else "fixed",
        "n": len(outcomes.labels),
        "cross_fitted": fitted.decision.cross_fitted,
        "reference_rows": len(fitted.evidence.partition.reference),
        "alerts": list_class_alerts(measure_classes(outcomes, goals.classes, DEFAULT_BINS), fitted.decision.promises),
        "selective_error_interval": compute_set_intervals(outcomes)["selective_error"],
        **outcomes.figures(DEFAULT_BINS, _record_costs(goals.costs)),
    }
    trained = fitted.evidence.trained
    if trained is not None and trained.any():
        figures["out_of_fold_rows"] = int(trained.sum())
    if changed := measure_relabelling(outcomes, goals.classes):
        figures["relabelled"] = changed
    return figures


def build_data_record(
    data: CalibrationData, reader: Reader, backbone: Backbone, options: CalibrationOptions
) -> DataRecord:
    """Return the manifest's record of the calibration rows: their source, their fingerprints and their class mix."""
    splits = {data.split: data.held_out or data.rows}
    if data.training:
        splits["train"] = data.training
    fingerprints = {name: rows.fingerprint for name, rows in splits.items()}
    if data.trained_on.fingerprint:
        fingerprints["train"] = data.trained_on.fingerprint
    labels = data.rows.labels
    images = backbone.takes_pixels(data.rows)
    mean, std = _measure_pixels(data, backbone) if images else (None, None)
    return DataRecord(
        name=data.name,
        split=data.split,
        rows=len(splits[data.split]),
        shift=options.shift,
        val_share=data.trained_on.val_share,
        fingerprints=fingerprints,
        sketch=provenance.make_sketch(splits.values()) if images else "",
        training_sketch=data.trained_on.sketch if images else "",
        class_mix=(data.rows.label_kind.count_classes(labels, len(reader.classes)) / len(labels)).tolist(),
        label_columns=list(reader.reading.label_columns),
        id_column=reader.reading.id_column,
        pixel_mean=mean,
        pixel_std=std,
        columns=list(reader.reading.columns if reader.column_names else ()),
    )


def _measure_pixels(data: CalibrationData, backbone: Backbone) -> tuple[list[float], list[float]]:
    """Return each channel's mean and standard deviation on a sample of the images, on a scale of 0 to 1."""
    assert backbone.input_spec.preprocessing
    height, width = backbone.input_spec.preprocessing.size
    pixels = backbone.pixels((data.training or data.rows).sample(max(32, 2**21 // (height * width))))
    channels = pixels.reshape(-1, pixels.shape[3]).T
    mean = [round(float(np.mean(channel)) / 255, 4) for channel in channels]
    std = [round(float(np.std(channel)) / 255, 4) for channel in channels]
    return mean, std

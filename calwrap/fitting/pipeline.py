"""The one way to a calibrated file: score, fit, check, record, write."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from calwrap.data.groups import bands_of, grouped
from calwrap.data.rows import Rows
from calwrap.data.splits import stratified
from calwrap.fitting.backbone.calibration_rows import CalibrationData, unlabelled_rows
from calwrap.fitting.backbone.learning import learn, without_seen_layer
from calwrap.fitting.backbone.tapping import tapped_backbone
from calwrap.fitting.backbone.to_int8 import quantized
from calwrap.fitting.backbone.uncalibrated import UncalibratedModel
from calwrap.fitting.checks.advice import advise
from calwrap.fitting.checks.inputs import check_categories, check_class_order, check_normalisation, check_numbering
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.options.goals import Goals
from calwrap.fitting.record.baseline import Calibration
from calwrap.fitting.record.manifest import Labelled, calibration_of, data_record, figures_of
from calwrap.fitting.record.writing import written
from calwrap.fitting.stages.adapting import adapted_head, goals_after
from calwrap.fitting.stages.evidence import Evidence, ScoredRows, ScoredViews
from calwrap.fitting.stages.head import fit_head, gather_evidence
from calwrap.fitting.stages.labels import label_heads
from calwrap.fitting.stages.partition import FOLDS, never_certifying
from calwrap.fitting.stages.reference import LEAST_ROWS, MOST_ROWS
from calwrap.fitting.stages.scaling import scaled_heads
from calwrap.inputs.images.shifts import CLEAN
from calwrap.metrics.row_scores import share
from calwrap.monitoring.columns import MOST_SUMMED, TableSummary
from calwrap.schema.manifest import Adaptation
from calwrap.schema.results import ExportResult
from calwrap.scoring.backbone import Backbone
from calwrap.scoring.cases import cases_of, labelled_cases, unless_single
from calwrap.scoring.outcomes import run_head
from calwrap.scoring.samples import OTHER_ROWS, check_not_only_abstained, check_sample
from calwrap.system.notices import note


def calibrate(model: UncalibratedModel, data: CalibrationData, options: CalibrationOptions, out: Path) -> ExportResult:
    data = data.unseen(promising=bool(options.promises))
    model = without_seen_layer(model, data.rows, options.learn, bool(options.promises))
    as_given, data = data, data.representative(bool(options.promises), options.seed)
    if data.rows.multi_label:
        options.check_multi_label()
    reading = replace(model.modality.reading, label_numbers=data.reading.label_numbers)
    model = replace(model, modality=replace(model.modality, reading=reading))
    goals = Goals.of(options, model.classes, model.tuned_threshold)
    if options.adapts:  # the head that is adapted is fitted as if nothing else had been asked
        goals = replace(goals, costs=None, tuned=None, overrules=False)
    unlabelled = unlabelled_rows(model.modality, options)

    backbone = tapped_backbone(model, data.rows, options)
    rows = _scored(backbone, data.rows, "Scoring the calibration rows", options)
    _check_sample(model, backbone, as_given, rows)
    cases = labelled_cases(data.rows, model.modality, rows.scores.logits, "calibration rows", bool(options.promises))
    if options.quantize:
        model, backbone = quantized(model, data, never_certifying(rows.labels, cases, goals, options.seed), options)
        rows = _scored(backbone, data.rows, "Scoring the calibration rows", options)
    if options.learn:
        allowed = never_certifying(rows.labels, cases, goals, options.seed)
        model, scores = learn(model, data.rows, rows.scores, cases, allowed)
        goals = Goals.of(options, model.classes, model.tuned_threshold)
    rows = replace(rows, scores=scores if options.learn else rows.scores.through(model.layer))
    bands = bands_of(data.rows.by[options.by]) if options.by else []
    groups = grouped(options.by, data.rows.by[options.by], bands) if options.by else None
    rows = replace(rows, cases=unless_single(cases), groups=groups)

    evidence = _evidence(model, backbone, data, rows, goals, options)
    if unlabelled:
        evidence = replace(evidence, unlabelled=_new_rows(model, backbone, unlabelled))
    first_stage = label_heads if data.rows.multi_label else scaled_heads
    fitted = fit_head(first_stage(evidence, options), evidence, goals, options)
    record = data_record(data, model.modality, backbone, options)
    labelled = Labelled(record, figures_of(fitted, goals, options, data.rows.originals), data.fitted_rows(), bands)
    calibration = calibration_of(model, fitted, labelled, goals, options)
    advise(calibration.manifest, fitted, goals, model.modality)
    if options.adapts and unlabelled:
        calibration = _adapted(model, backbone, calibration, unlabelled, options)
    else:
        calibration = _with_columns(calibration, model, as_given.unlabelled, data.rows, rows.cases)
    return written(model, backbone, calibration, out, rows.scores.cached, data.left_out)


def adapt_alone(model: UncalibratedModel, earlier: Calibration, options: CalibrationOptions, out: Path) -> ExportResult:
    """With no labelled rows: what a file remembers of its own stands in for them."""
    unlabelled = unlabelled_rows(model.modality, options)
    assert unlabelled
    backbone = tapped_backbone(model, unlabelled, options)
    cached = _scored(backbone, unlabelled, "Scoring the new rows").scores.cached
    earlier = replace(earlier, manifest=replace(earlier.manifest, classes=model.classes))
    return written(model, backbone, _adapted(model, backbone, earlier, unlabelled, options), out, cached)


def _adapted(
    model: UncalibratedModel, backbone: Backbone, earlier: Calibration, unlabelled: Rows, options: CalibrationOptions
) -> Calibration:
    rows = _new_rows(model, backbone, unlabelled)
    adapted = adapted_head(earlier, rows, options)
    goals = goals_after(earlier.manifest, Goals.of(options, model.classes, model.tuned_threshold), options)
    # The gate learns each class from the rows of which it is the likeliest.
    likeliest = run_head(adapted.head.build(), rows.scores, rows.labels).decision
    rows = ScoredRows(rows.scores, likeliest, unless_single(cases_of(unlabelled, model.modality)))
    fitted = fit_head([adapted.head] * (FOLDS + 1), gather_evidence(rows, None, goals, options), goals, options)
    adaptation = Adaptation(
        rows=len(unlabelled),
        class_mix=adapted.mix.tolist(),
        shifted=adapted.shifted,
        overruled=share(fitted.judged.decision != fitted.judged.source_label),
        mean_confidence=share(fitted.judged.calibrated.confidence),
    )
    labelled = Labelled(earlier.manifest.data, earlier.manifest.calibration, earlier.fitted_rows)
    calibration = calibration_of(model, fitted, labelled, goals, options, adaptation)
    return _with_columns(calibration, model, None, unlabelled, rows.cases)


def _check_sample(model: UncalibratedModel, backbone: Backbone, data: CalibrationData, rows: ScoredRows) -> None:
    """An earlier file's answers may show that only the rows which it doubted were labelled."""
    if model.earlier and model.earlier_head and data.rows.chance is None and rows.scores.feeds(model.earlier_head):
        check_sample(model.earlier_head, backbone, data.rows, data.unlabelled)
        check_not_only_abstained(model.earlier_head, model.earlier.threshold, rows.scores)


def _with_columns(
    calibration: Calibration, model: UncalibratedModel, unlabelled: Rows | None, rows: Rows, cases: np.ndarray | None
) -> Calibration:
    """A table's columns are summed up on the calibration rows or, where those are a small sample, on the rest."""
    modality = model.modality
    if (categories := modality.gate_categories) is None or calibration.expectation is None:
        return calibration
    count = len(rows) if cases is None else int(cases.max()) + 1
    if unlabelled and len(unlabelled) > 4 * len(rows):
        rows, count = unlabelled, len(unlabelled)
    some = rows.sample(MOST_SUMMED)
    summary = TableSummary.fit(
        modality.column_values(modality.feeds(some.source.columns, some.index)), categories, count
    )
    return replace(calibration, expectation=replace(calibration.expectation, table=summary))


def _new_rows(
    model: UncalibratedModel, backbone: Backbone, rows: Rows, title: str = "Scoring the new rows"
) -> ScoredRows:
    return ScoredRows(backbone.scores(rows, title=title).through(model.layer), rows.labels)


def _scored(backbone: Backbone, rows: Rows, title: str, shifting: CalibrationOptions | None = None) -> ScoredRows:
    shift, seed = (shifting.shift, shifting.seed) if shifting else (CLEAN, 0)
    return ScoredRows(backbone.scores(rows, shift, seed, title), rows.labels)


def _evidence(
    model: UncalibratedModel,
    backbone: Backbone,
    data: CalibrationData,
    rows: ScoredRows,
    goals: Goals,
    options: CalibrationOptions,
) -> Evidence:
    """With every further pass of the backbone that the stages need."""
    if rows.scores.cached:
        note("The calibration rows' scores came from the cache")
    if options.shift == CLEAN:
        if not model.learned:
            check_normalisation(model, backbone, data.rows, rows)
        check_categories(model.modality, rows)
        check_numbering(model, rows)
        check_class_order(model, rows)
    rehearsing = options.rehearses and backbone.takes_pixels(data.rows) and not data.rows.multi_label
    rehearsing = rehearsing and not (options.learn and model.layer)  # the layer has seen the images to be damaged
    training = None
    if data.training and rows.scores.taps and (options.needs_novelty or rehearsing):
        sample = data.training.take(~stratified(data.training, max(0, len(data.training) - MOST_ROWS)))
        training = _new_rows(model, backbone, sample, "Learning what is familiar")
    elif data.unlabelled and len(data.unlabelled) >= LEAST_ROWS and rows.scores.taps and options.needs_novelty:
        training = _new_rows(model, backbone, data.unlabelled.sample(OTHER_ROWS), "Learning what is familiar")
        guessed = np.zeros((len(training.labels), len(model.classes)), int)
        training = replace(training, labels=guessed if data.rows.multi_label else training.scores.logits[:].argmax(1))
    evidence = gather_evidence(rows, training, goals, options, rehearsing)
    if not (rehearsing and evidence.reference):
        return evidence
    allowed = evidence.partition.fit[evidence.valid[evidence.partition.fit]]
    scored_rows = len(data.rows) + (len(training.labels) if training else 0)
    if (views := model.modality.views(data.rows, allowed, scored_rows, options.seed)) is None:
        return evidence
    damaged = ScoredRows(backbone.view_scores(views).through(model.layer), data.rows.labels[views.sources]).features()
    return replace(evidence, rehearsal=ScoredViews(views, damaged))

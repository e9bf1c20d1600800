"""Record a file that differs from an earlier one only in its threshold, and in what that threshold promises."""

from dataclasses import replace

from calwrap import __version__
from calwrap.data import provenance
from calwrap.fitting.checks.advice import advise
from calwrap.fitting.fitted_models import FittedModel
from calwrap.fitting.kept_stages import is_own_val_split
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.options.remembered import record_options
from calwrap.fitting.record.baseline import Calibration
from calwrap.fitting.record.manifest import (
    fit_expectation,
    measure_calibration_figures,
    measure_coverage,
    record_guarantee,
)
from calwrap.fitting.record.parts import FileParts, add_table_summary
from calwrap.schema.manifest import Manifest

THRESHOLD_OPTIONS = ("coverage", "max_error", "by", "delta")  # the recorded options that set the threshold


def build_moved_manifest(earlier: Manifest, fitted: FittedModel, options: CalibrationOptions) -> Manifest:
    """Return the earlier manifest with the new threshold and its promises. Prediction sets keep theirs."""
    fitted_head = fitted.fitted_head
    data = fitted.scored.data
    set_promises = [promise for promise in earlier.promises if promise["kind"] == "set_coverage"]
    kept_options = {name: value for name, value in earlier.options.items() if name not in THRESHOLD_OPTIONS}
    new_options = {name: value for name, value in record_options(options).items() if name in THRESHOLD_OPTIONS}
    id_column = data.reading.id_column or earlier.reading.id_column
    return replace(
        earlier,
        threshold=fitted_head.head.decision.threshold,
        expected_coverage=measure_coverage(fitted_head),
        guarantee=record_guarantee(fitted_head, len(data.rows), fitted.scored.bands, options),
        promises=[*fitted_head.decision.promises, *set_promises],
        options=kept_options | new_options,
        reading=replace(earlier.reading, id_column=id_column, group_column=options.by),
        source={**earlier.source, "calwrap": __version__},
    )


def record_moved_threshold(earlier: Calibration, fitted: FittedModel, options: CalibrationOptions) -> FileParts:
    """Return the parts of the new file. Its figures are those of the new rows, which it will know as fitted on."""
    scored = fitted.scored
    rows = scored.data.rows
    fitted_head = fitted.fitted_head
    manifest = build_moved_manifest(earlier.manifest, fitted, options)

    figures = measure_calibration_figures(fitted_head, fitted.goals, options)
    figures["method"] = manifest.calibration["method"]
    if manifest.costs:
        figures["cost"] = fitted_head.reported_outcomes().mean_cost(manifest.costs)
    fingerprints = manifest.data.fingerprints
    fitted_rows = earlier.fitted_rows
    if is_own_val_split(earlier.manifest, rows):
        figures["cross_fitted"] = False
    else:
        figures["threshold_only"] = True
        fingerprints = fingerprints | {"threshold": rows.fingerprint}
        fitted_rows = provenance.add_fitted_rows(fitted_rows, rows)
    data_record = replace(manifest.data, fingerprints=fingerprints, id_column=manifest.reading.id_column)
    manifest = replace(manifest, calibration=figures, data=data_record)
    advise(manifest, fitted_head, fitted.goals, scored.model.reader)

    gate_rate = earlier.manifest.options.get("novelty_rate", CalibrationOptions().gate_rate)
    assert isinstance(gate_rate, int | float)
    calibration = replace(
        earlier,
        manifest=manifest,
        head=fitted_head.head.build(),
        fitted_rows=fitted_rows,
        expectation=fit_expectation(fitted_head, manifest, gate_rate),
    )
    return FileParts(
        model=scored.model,
        backbone=scored.backbone,
        calibration=add_table_summary(calibration, scored.model.feeder, rows, scored.clusters),
        cached=scored.backbone_scores.cached,
        left_out=scored.data.left_out,
        turned_off=(),
    )

"""`calwrap monitor`: is a deployed file still right?"""

from dataclasses import replace
from pathlib import Path

from calwrap.api.calls import report_file, taking
from calwrap.data.roles import Roles, column_names
from calwrap.evaluation.options import MonitorOptions
from calwrap.evaluation.watched_rows import history_of
from calwrap.graph.model_file import CalibratedFile
from calwrap.monitoring.assessment import in_runs
from calwrap.monitoring.expectation import Expectation
from calwrap.monitoring.windows import bounds, window_of
from calwrap.schema.errors import CalwrapError, check_count
from calwrap.schema.monitor_results import Expected, MonitorResult
from calwrap.schema.results import manifest_json
from calwrap.scoring.backbone import Backbone
from calwrap.system.notices import note
from calwrap.system.outputs import write_atomically

LEAST_WINDOW = 10


@taking(MonitorOptions)
def monitor(options: MonitorOptions) -> MonitorResult:
    """Estimate accuracy and look for drift, window by window.

    Labels are used where rows have them, and those must be a random sample.

    Returns:
        What `calwrap monitor --json` prints: the figures of each of the `windows`, and `overall`.

    Example:
        >>> result = calwrap.monitor("model.onnx", data="answers.jsonl")
        >>> result["overall"]["estimated_accuracy"]
        0.91
    """
    model = options.model
    check_count("--window", options.window, LEAST_WINDOW)
    if options.data is None:
        raise CalwrapError("Pass --data: rows in the order of time, or the log that `calwrap serve --log` wrote.")
    target = report_file(options.report, model, options.data)
    file = CalibratedFile.read(model)
    manifest = file.manifest
    expected = Expectation.of_file(file.metadata, manifest)
    if not expected.class_mix:
        note("This file records little of its calibration rows. Once it is wrapped again, more kinds of drift are seen")
    backbone = Backbone.of_file(file, options.device, options.batch_size)
    history = history_of(file, backbone, options.data, Roles(column_names(options.label), options.id), options.download)
    history = replace(history, cases=in_runs(history.answers, options.window, history.cases))
    parts = [*bounds(len(history.answers), options.window), slice(0, len(history.answers))]
    looks = len(parts) if len(parts) > 2 else 1
    columns = backbone.modality.column_names
    *windows, overall = (window_of(history, each, expected, manifest, columns, looks) for each in parts)
    mix = dict(zip(manifest.classes, expected.class_mix, strict=False))
    result = MonitorResult(
        format=1,
        model=manifest_json(manifest),
        expected=Expected(mean_confidence=expected.mean_confidence, coverage=expected.coverage, class_mix=mix),
        windows=windows,
        overall=overall,
    )
    if target:
        from calwrap.report.monitor_page import monitor_page

        write_atomically(target, monitor_page(Path(model).name, result))
    return result

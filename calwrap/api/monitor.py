"""`calwrap monitor`: is a deployed file still right?"""

from collections.abc import Sequence
from pathlib import Path

from calwrap.api.calls import public, report_file
from calwrap.data.intake import Intake
from calwrap.data.roles import Roles
from calwrap.evaluation.watched_rows import history_of
from calwrap.graph.builder import ports_of
from calwrap.graph.model_file import CalibratedFile
from calwrap.monitoring.expectation import Expectation
from calwrap.monitoring.windows import bounds, window_of
from calwrap.schema.errors import check_count
from calwrap.schema.monitor_results import Expected, MonitorResult
from calwrap.schema.results import manifest_json
from calwrap.scoring.backbone import Backbone
from calwrap.system.files import PathLike
from calwrap.system.notices import note
from calwrap.system.outputs import write_atomically

LEAST_WINDOW = 10


@public
def monitor(
    model: PathLike,
    *,
    data: object,
    window: int = 1000,
    label: str | Sequence[str] | None = None,
    report: PathLike | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    download: bool = False,
) -> MonitorResult:
    """Estimate accuracy and look for drift, window by window. Returns what `calwrap monitor --json` prints.

    `data` is rows in the order of time, or the log that `calwrap serve --log` wrote. Labels are used where rows have
    them, and those must be a random sample.
    """
    check_count("--window", window, LEAST_WINDOW)
    target, file = report_file(report, model, data), CalibratedFile.read(model)
    manifest, expected = file.manifest, Expectation.of_file(file.metadata, file.manifest)
    if not expected.class_mix:
        note("This file records little of its calibration rows. Once it is wrapped again, more kinds of drift are seen")
    backbone = Backbone(file.backbone, manifest.input, device, batch_size)
    history = history_of(file, backbone, data, Roles.of(label, None), download)
    intake, rows = Intake.of_file(ports_of(file.backbone.graph), file.metadata, manifest), len(history.answers)
    *windows, overall = (
        window_of(history, each, expected, manifest, intake.names if intake else ())
        for each in (*bounds(rows, window), slice(0, rows))
    )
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

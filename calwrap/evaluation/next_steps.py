"""What to do about what `monitor` found, with the commands."""

import itertools
import os
from pathlib import Path

from calwrap.evaluation.options import MonitorOptions
from calwrap.formatting.commands import command
from calwrap.formatting.monitor_wording import first_trouble
from calwrap.monitoring.answer_log import is_log
from calwrap.schema.monitor_results import MonitorResult
from calwrap.schema.results import ManifestJson

BUDGET, PROMISE_BUDGET = 200, 1000  # labels


def next_steps(options: MonitorOptions, result: MonitorResult) -> list[tuple[str, str]]:
    """A step that calwrap cannot take has no command."""
    trouble, steps, labels = first_trouble(result), list[tuple[str, str]](), options.labels
    if trouble:
        steps.append(("Look at recent inputs first. A changed unit or a broken source needs mending at its cause.", ""))
    if not (trouble and labels):
        labels = next(
            name for name in (f"review{each or ''}.csv" for each in itertools.count()) if not Path(name).exists()
        )
        steps += _labelling(options, labels, PROMISE_BUDGET if trouble and result["model"]["guarantee"] else BUDGET)
    return [*steps, _renewing(options, labels, result["model"])] if trouble else steps


def _labelling(options: MonitorOptions, sheet: str, budget: int) -> list[tuple[str, str]]:
    rows = {"data": options.data, "id": options.id}
    windows = {"time": options.time, "window": options.window if "window" in options.given() else None}
    picking = command("review", [options.model], {**rows, "budget": budget, "csv": sheet})
    measuring = command("monitor", [options.model], {**rows, **windows, "labels": sheet})
    return [
        (f"Pick rows to label, and fill in the label column of {sheet}.", picking),
        ("Measure the file on those labels.", measuring),
    ]


def _renewing(options: MonitorOptions, labels: object, manifest: ManifestJson) -> tuple[str, str]:
    data = options.data
    if isinstance(data, str | os.PathLike) and Path(data).is_file() and is_log(Path(data)):
        return "A log holds no inputs. To renew the file, give the rows themselves to wrap --same.", ""
    can_learn = (manifest["taps"] or manifest["column_gate"]) and not (manifest["cascade"] or manifest["multi_label"])
    keywords = {"same": True, "data": data, "id": options.id, "labels": labels, "learn": True if can_learn else None}
    text = "If the change is there to stay, renew the file. If a promise needs more labels, it will say how many."
    return text, command("wrap", [options.model], keywords | {"out": Path(options.model).with_suffix(".new.onnx")})

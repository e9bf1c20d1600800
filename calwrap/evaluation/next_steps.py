"""What to do about what `monitor` found, with the commands."""

import os
from pathlib import Path

from calwrap.evaluation.options import MonitorOptions
from calwrap.formatting.commands import command
from calwrap.formatting.monitor_wording import first_trouble
from calwrap.monitoring.answer_log import is_log
from calwrap.schema.monitor_results import MonitorResult


def next_steps(options: MonitorOptions, result: MonitorResult) -> list[tuple[str, str]]:
    """A step that calwrap cannot take has no command."""
    model, data = options.model, options.data
    sheet = next(name for name in (f"review{number or ''}.csv" for number in range(10_000)) if not Path(name).exists())
    rows = {"data": data, "id": options.id}
    picking = command("review", [model], {**rows, "budget": 200, "csv": sheet})
    windows = {"time": options.time, "window": options.window if "window" in options.given() else None}
    measuring = command("monitor", [model], {**rows, **windows, "labels": sheet})
    steps = [(f"Pick rows to label, and fill in the label column of {sheet}.", picking)]
    steps.append(("Measure the file on those labels.", measuring))
    if not first_trouble(result):
        return steps
    steps.insert(0, ("Look at recent inputs first. A changed unit or a broken source needs mending at its cause.", ""))
    if isinstance(data, str | os.PathLike) and Path(data).is_file() and is_log(Path(data)):
        return [*steps, ("A log holds no inputs. To renew the file, give the rows themselves to `wrap --same`.", "")]
    manifest, new = result["model"], Path(model).with_suffix(".new.onnx")
    can_learn = (manifest["taps"] or manifest["column_gate"]) and not (manifest["cascade"] or manifest["multi_label"])
    renewing = {"same": True, **rows, "labels": sheet, "learn": True if can_learn else None, "out": new}
    text = "If the change is there to stay, renew the file. A promise may need more labels: it will say how many."
    return [*steps, (text, command("wrap", [model], renewing))]

"""What `monitor` found, in the same words in the terminal and in its report.

"The file" is the calibrated ONNX model that calwrap writes. A promise is a statistical guarantee that a calibrated file
records, such as a limit on the error among its answers. A window is a run of consecutive answers that is judged as one,
such as a day's.
"""

from collections.abc import Iterator

from calwrap.formatting.moves import Move, trace_moves
from calwrap.formatting.promise_wording import describe_promise_check, sort_worst_first
from calwrap.formatting.wording import format_percent, format_share_with_interval
from calwrap.schema.errors import join_names
from calwrap.schema.monitor_results import MonitorResult, RecentLabels, StillRight, Window

MOST_COLUMNS = 3  # how many of the columns that moved are described one by one


def tabulate_windows(result: MonitorResult) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of a table with a row for each window."""
    header = ["from", "rows", "labels", "accuracy (95% interval)", "answered", "novel"]
    if result["model"]["cascade"]:
        header.append("handed over")
    return [*header, ""], [_format_window_row(window) for window in result["windows"]]


def _format_window_row(window: Window) -> list[str]:
    """Return one window's cells. An accuracy that cannot be trusted is marked with a question mark."""
    doubt = "" if window["trusted"] else "?"
    cells = [
        name_window(window),
        f"{window['n']:,}",
        f"{window['labelled']:,}",
        _format_accuracy(window) + doubt,
        format_percent(window["coverage"]),
        format_percent(window["novel"]),
    ]
    if window["handed_over"] is not None:
        cells.append(format_percent(window["handed_over"]))
    return [*cells, _describe_status(window)]


def name_window(window: Window | RecentLabels) -> str:
    """Return where a window begins: its time in UTC, or else the number of its first row."""
    if not window["time"]:
        return f"row {window['start']:,}"
    return window["time"][:19].replace("T", " ").removesuffix(" 00:00:00") + " UTC"


def tabulate_moves(windows: list[Window]) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of a table of each column and signal that moved, with when it first did."""
    rows = []
    for move in trace_moves(windows):
        text = f"{move.texts[0][0].upper()}{move.texts[0][1:]}."
        if len(move.windows) > 1:
            text += (
                f" It differs in {len(move.windows):,} windows. In the last of them, from "
                f"{name_window(move.windows[-1])}, {move.texts[-1]}."
            )
        rows.append([name_window(move.windows[0]), text + _describe_return(move, windows)])
    return ["first moved", "what"], rows


def _has_returned(move: Move, windows: list[Window]) -> bool:
    """Return whether something that moved no longer differs in the latest whole window, or after it."""
    return move.windows[-1]["start"] < _find_last_whole(windows)["start"]


def _describe_return(move: Move, windows: list[Window]) -> str:
    """Return a sentence to append if something that moved no longer differs, and otherwise an empty text."""
    return " That is no longer seen." if _has_returned(move, windows) else ""


def _describe_moves(windows: list[Window]) -> str:
    """Return sentences on what moved, each dated by the window in which it first did.

    Only a few columns are described: those that still differ, and of those the ones that moved most.
    """
    moves = trace_moves(windows)
    columns = [move for move in moves if move.column is not None]
    columns.sort(key=lambda move: (_has_returned(move, windows), -move.size))
    other_columns = columns[MOST_COLUMNS:]
    signals = [move for move in moves if move.column is None]
    texts: dict[tuple[str, str], list[str]] = {}  # by the date, and by what is said of a return
    for move in sorted(columns[:MOST_COLUMNS] + signals, key=lambda move: move.windows[0]["start"]):
        texts.setdefault((name_window(move.windows[0]), _describe_return(move, windows)), []).append(move.texts[0])
    sentences = [f"From {date}, {'; '.join(parts)}.{ending}" for (date, ending), parts in texts.items()]
    if other_columns:
        dated = (f"{move.column} (from {name_window(move.windows[0])})" for move in other_columns)
        sentences.append(f"These moved too: {join_names(dated, 5)}.")
    return " ".join(sentences)


def is_fully_labelled(result: MonitorResult) -> bool:
    """Return whether every row has a label, so that there is none left to ask for."""
    return result["overall"]["labelled"] == result["overall"]["n"]


def find_first_trouble(result: MonitorResult) -> Window | None:
    """Return the window that begins the current run of drift or of broken promises, or None if there is no such run.

    A promise that is broken only over all rows together counts from the first window.
    """
    windows = result["windows"]
    troubled = [bool(window["drift"] or window["guarantee_broken"]) for window in windows]
    latest = windows.index(_find_last_whole(windows))
    if not any(troubled[latest:]):
        return windows[0] if result["overall"]["guarantee_broken"] else None
    start = troubled.index(True, latest)
    while start > 0 and troubled[start - 1]:
        start -= 1
    return windows[start]


def _find_last_whole(windows: list[Window]) -> Window:
    """Return the last of these windows that is full, or the very last if none is."""
    return next((window for window in reversed(windows) if window["whole"]), windows[-1])


def judge(result: MonitorResult) -> tuple[StillRight, str]:
    """Return the verdict on whether the file is still right, and its words. No reassuring figure may precede them."""
    broken = [window for window in result["windows"] if window["guarantee_broken"]]
    if broken:
        return "no", f"No. Its guarantee is broken, first from {name_window(broken[0])}."
    if result["overall"]["guarantee_broken"]:
        return "no", "No. Over all these rows, its guarantee is broken."
    labels = result["recent_labels"]
    trouble = find_first_trouble(result)
    drift = f" The rows have drifted since {name_window(trouble)}." if trouble else ""
    usual = f"the {format_percent(result['expected']['mean_confidence'])} that it estimated when it was made"
    if labels and labels["finding"] == "fallen":
        return "no", f"No. Its accuracy has fallen from {usual}.{drift}"
    if labels and labels["finding"] == "unsure":
        advice = "wait for more rows" if is_fully_labelled(result) else "label more"
        return "perhaps", f"Perhaps. The labels leave open a large fall from {usual}, so {advice}.{drift}"
    if trouble and labels and labels["current"]:
        return "perhaps", f"Perhaps.{drift}"
    if trouble:
        return "unknown", f"Only labels can tell.{drift}"
    return "yes", "Yes, as far as these rows show."


def _describe_labels(labels: RecentLabels) -> str:
    """Return a sentence on the accuracy that the recent labels show."""
    accuracy = format_share_with_interval(labels["accuracy"], labels["interval"])
    blank = f" and {labels['blank']:,} left blank" if labels["blank"] else ""
    return (
        f"By {labels['labelled']:,} labels{blank} on the {labels['n']:,} rows from {name_window(labels)}, its accuracy "
        f"is {accuracy}."
    )


def _describe_accuracy(result: MonitorResult, latest: str) -> str:
    """Return sentences on the file's current accuracy and what it rests on. `latest` names the last window."""
    last = _find_last_whole(result["windows"])
    labels = result["recent_labels"]
    if labels and labels["current"]:
        return _describe_labels(labels)
    older = f"{_describe_labels(labels)} Those labels do not speak for the {latest}. " if labels else ""
    if last["trusted"]:
        return (
            f"{older}The {latest}'s accuracy is estimated at {_format_accuracy(last)}. That rests on confidence, which "
            "cannot see a change in what the right answer is, so label a random sample now and then."
        )
    return (
        f"{older}The {latest} has drifted, so its estimate, {_format_accuracy(last)}, cannot be trusted. Labels on "
        f"{last['labels_needed']:,} more of its rows, drawn by the review command, would settle it to 5 points."
    )


def list_monitor_findings(result: MonitorResult) -> Iterator[tuple[str, str]]:
    """Yield each question that a user of `monitor` has, with its answer."""
    windows = result["windows"]
    model = result["model"]
    last = _find_last_whole(windows)
    latest = "latest window" if last is windows[-1] else "latest whole window"
    _, verdict = judge(result)
    yield "Is it still right?", f"{verdict} {_describe_accuracy(result, latest)}"
    if model["guarantee"] or any(promise["delta"] for promise in model["promises"]):
        yield "Does its guarantee hold?", _describe_promises(result)
    yield "Have the rows drifted?", _describe_drift(windows)
    if model["cascade"] and last["handed_over"] is not None:
        yield (
            "How much does the large model run?",
            f"The {latest} handed it {format_percent(last['handed_over'])} of the rows, against "
            f"{format_percent(1 - model['cascade']['kept'])} of the calibration rows. The time of an answer "
            "rises with that "
            "share.",
        )


def _describe_drift(windows: list[Window]) -> str:
    """Return sentences on how many windows have drifted, and on what moved when."""
    drifted = [window for window in windows if window["drift"]]
    if not drifted:
        return "No window differs from the calibration rows by more than chance."
    text = f"Yes, in {len(drifted):,} of {len(windows):,} windows. {_describe_moves(windows)}"
    if not all(window["trusted"] for window in drifted):
        text += " An estimate that is marked ? cannot be trusted."
    return text


def _describe_promises(result: MonitorResult) -> str:
    """Return sentences on whether the file's promises hold on these rows, the worst first."""
    windows = result["windows"]
    checks = result["overall"]["promises"]
    if not checks:
        if any(window["drift"] for window in windows):
            return "Only labels can tell. It was given for rows like the calibration rows, so drift voids it."
        return "Only labels can tell."
    sentences = ["Over all rows:", *map(describe_promise_check, sort_worst_first(checks)[:3])]
    if broken := sum(bool(window["guarantee_broken"]) for window in windows):
        sentences.insert(0, f"It is broken in {broken:,} of {len(windows):,} windows.")
    return " ".join(sentences)


def _format_accuracy(window: Window) -> str:
    return format_share_with_interval(window["estimated_accuracy"], window["interval"])


def _describe_status(window: Window) -> str:
    """Return a few words on what is wrong in a window, or an empty text if nothing is."""
    remarks = []
    if window["drift"]:
        columns = [f'"{column["column"]}"' for column in window["columns"]]
        signals = [moved["signal"].replace("_", " ") for moved in window["moved"] if moved["signal"] != "columns"]
        remarks.append("drift in " + (join_names(columns, MOST_COLUMNS) if columns else ", ".join(signals)))
    if window["guarantee_broken"]:
        remarks.append("guarantee broken")
    return "; ".join(remarks)

"""The report on a file's answers over time."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import MaxNLocator, PercentFormatter

from calwrap.formatting.monitor_wording import findings, what_moved, window_name, window_table
from calwrap.report.pages import Steps, Table, render
from calwrap.report.panels import COLOURS, Draw, Figure, coloured
from calwrap.schema.monitor_results import MonitorResult, Window

DRIFTED, MOST_CLASSES = "#F6DCC8", 6


def monitor_page(name: str, result: MonitorResult, steps: Sequence[tuple[str, str]]) -> str:
    windows, expected = result["windows"], result["expected"]

    def series(key: str) -> dict[str, list[float]]:
        return {COLOURS[0]: [dict(each)[key] for each in windows]}  # type: ignore[misc]

    panels = [
        (
            "Accuracy",
            _over_time(
                windows,
                series("estimated_accuracy"),
                expected["mean_confidence"],
                [each["interval"] for each in windows],
            ),
        ),
        *_error_panel(result),
        ("Mean confidence", _over_time(windows, series("mean_confidence"), expected["mean_confidence"])),
        ("Share answered", _over_time(windows, series("coverage"), expected["coverage"])),
        ("Share novel", _over_time(windows, series("novel"), expected["novel"])),
    ]
    caption = (
        "The band is the 95% interval, and the dashed line is the calibration rows' level, or for the error "
        "any promised limit. An open point is "
        "an estimate that cannot be trusted."
    )
    spans = {each: np.ptp([window["class_mix"][each] for window in windows]) for each in windows[0]["class_mix"]}
    colours = coloured(sorted(spans, key=lambda each: -spans[each])[:MOST_CLASSES])
    mixes = {colour: [window["class_mix"][each] for window in windows] for each, colour in colours.items()}
    moved = [[window_name(each), what_moved(each)] for each in windows if each["drift"]]
    header, rows = window_table(result)
    blocks = [
        Steps("What to do next", steps),
        Figure("Over time", caption, panels, [("drifted", DRIFTED)]),
        *_column_figure(windows),
        Figure(
            "Class mix",
            "Of the answers, for the classes that move most.",
            [("Share of rows", _over_time(windows, mixes))],
            list(colours.items()),
        ),
        Table(
            "Window by window",
            "An estimate marked ? cannot be trusted. One from labels holds if they are a random sample.",
            header,
            rows,
        ),
        Table("What moved", "Against the calibration rows.", ["from", "what"], moved, text_columns=2),
    ]
    subtitle = (
        f"{result['overall']['n']:,} rows in {len(windows):,} windows, with {result['overall']['labelled']:,} labels."
    )
    return render(f"Monitoring report: {name}", subtitle, list(findings(result)), blocks, glossary=False)


def _error_panel(result: MonitorResult) -> list[tuple[str, Draw]]:
    """Only labels show it."""
    windows, model = result["windows"], result["model"]
    errors = [np.nan if each["selective_error"] is None else each["selective_error"] for each in windows]
    bands = [each["selective_error_interval"] or [np.nan] * 2 for each in windows]
    level = model["guarantee"]["max_error"] if model["guarantee"] else model["calibration"]["selective_error"]
    draw = _over_time(windows, {COLOURS[0]: errors}, level, bands)
    return [] if np.isnan(errors).all() else [("Error among the answers", draw)]


def _has_dates(windows: list[Window]) -> bool:
    """Rows that all came within a few seconds are drawn by their numbers."""
    first, last = windows[0]["time"], windows[-1]["until"]
    return bool(first and last and (datetime.fromisoformat(last) - datetime.fromisoformat(first)).total_seconds() > 10)


def _extents(windows: list[Window]) -> np.ndarray:
    """Where each window starts, and where each stops."""
    if not _has_dates(windows):
        return np.array([(each["start"], each["start"] + each["n"]) for each in windows]).T
    times = [(str(each["time"]), str(each["until"])) for each in windows]
    return np.array([date2num(list(map(datetime.fromisoformat, pair))) for pair in times]).T


def _column_figure(windows: list[Window]) -> list[Figure]:
    sizes = [{each["column"]: each["size"] for each in window["columns"]} for window in windows]
    largest = {name: max(own.get(name, 0) for own in sizes) for own in sizes for name in own}
    colours = coloured(sorted(largest, key=lambda name: -largest[name])[:MOST_CLASSES])
    series = {colour: [own.get(name, 0.0) for own in sizes] for name, colour in colours.items()}
    caption = "The share of the rows that has moved, for the columns that moved most. It is 0 within chance."
    panels = [("Share moved", _over_time(windows, series))]
    return [Figure("Columns that moved", caption, panels, list(colours.items()))] if largest else []


def _over_time(
    windows: list[Window],
    series: dict[str, list[float]],
    level: float | None = None,
    intervals: Sequence[Sequence[float]] = (),
) -> Draw:
    def draw(axes: Axes) -> None:
        starts, stops = _extents(windows)
        middles = (starts + stops) / 2
        for at in np.flatnonzero([each["drift"] for each in windows]):
            axes.axvspan(starts[at], stops[at], color=DRIFTED, linewidth=0)
        if intervals:
            low, high = np.array(intervals).T
            axes.bar(starts, high - low, stops - starts, low, align="edge", color=COLOURS[0], alpha=0.25, linewidth=0)
            axes.use_sticky_edges = False
        for colour, values in series.items():
            axes.plot(middles, values, color=colour, linewidth=1.2)
            faces = [colour if each["trusted"] or not intervals else "white" for each in windows]
            axes.scatter(middles, values, 14 if len(windows) < 60 else 3, faces, edgecolors=colour, zorder=3)
        if level is not None:
            axes.axhline(level, color="#555555", linewidth=0.8, linestyle="--")
        axes.set(xlim=(starts[0], stops[-1]), ylim=np.clip(axes.get_ylim(), -0.002, 1.002))
        if _has_dates(windows):
            locator = AutoDateLocator(minticks=2, maxticks=5)
            axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
            axes.set(xlabel="UTC")
        else:
            axes.set(xlabel="row")
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    return draw

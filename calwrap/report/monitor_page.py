"""The report on a calibrated file's answers over time."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import MaxNLocator, PercentFormatter

from calwrap.formatting.monitor_wording import list_monitor_findings, tabulate_moves, tabulate_windows
from calwrap.report.pages import Steps, Table, render
from calwrap.report.panels import COLOURS, Draw, Figure, assign_colours
from calwrap.schema.monitor_results import MonitorResult, Window

DRIFTED = "#F6DCC8"  # the background of a window that has drifted
MOST_LINES = 6  # of classes or of columns, in one panel


def render_monitor_page(name: str, result: MonitorResult, steps: Sequence[tuple[str, str]]) -> str:
    """Return the HTML report on what `monitor` found. `steps` says what to do next, each with its command."""
    windows = result["windows"]
    overall = result["overall"]
    caption = "An estimate marked ? cannot be trusted. One from labels holds if they are a random sample."
    blocks = [
        Steps("What to do next", steps),
        Table("What moved", "Against the calibration rows.", *tabulate_moves(windows), text_columns=2),
        _plot_signals(result),
        _plot_moved_columns(windows),
        _plot_class_mix(windows),
        Table("Window by window", caption, *tabulate_windows(result)),
    ]
    subtitle = f"{overall['n']:,} rows in {len(windows):,} windows, with {overall['labelled']:,} labels."
    return render(f"Monitoring report: {name}", subtitle, list(list_monitor_findings(result)), blocks, glossary=False)


def _plot_signals(result: MonitorResult) -> Figure:
    """Return a figure of accuracy, error, confidence, coverage and novelty over time."""
    windows = result["windows"]
    expected = result["expected"]

    def plot(values: list[float], level: float, intervals: Sequence[Sequence[float]] = ()) -> Draw:
        return _plot_over_time(windows, {COLOURS[0]: values}, level, intervals)

    accuracies = [window["estimated_accuracy"] for window in windows]
    intervals = [window["interval"] for window in windows]
    panels = [
        ("Accuracy", plot(accuracies, expected["mean_confidence"], intervals)),
        *_plot_error(result),
        ("Mean confidence", plot([window["mean_confidence"] for window in windows], expected["mean_confidence"])),
        ("Share answered", plot([window["coverage"] for window in windows], expected["coverage"])),
        ("Share novel", plot([window["novel"] for window in windows], expected["novel"])),
    ]
    caption = (
        "The band is the 95% interval, and the dashed line is the calibration rows' level, or for the error "
        "any promised limit. An open point is an estimate that cannot be trusted."
    )
    return Figure("Over time", caption, panels, legend=[("drifted", DRIFTED)])


def _plot_class_mix(windows: list[Window]) -> Figure:
    """Return a figure of each class's share of the answers over time, for the classes whose share moves most."""
    shares = {name: [window["class_mix"][name] for window in windows] for name in windows[0]["class_mix"]}
    most_moved = sorted(shares, key=lambda name: -np.ptp(shares[name]))[:MOST_LINES]
    colours = assign_colours(most_moved)
    series = {colour: shares[name] for name, colour in colours.items()}
    panels = [("Share of rows", _plot_over_time(windows, series))]
    return Figure("Class mix", "Of the answers, for the classes that move most.", panels, list(colours.items()))


def _plot_error(result: MonitorResult) -> list[tuple[str, Draw]]:
    """Return a list with the panel of the error among the answers, or an empty list if no window has labels."""
    windows = result["windows"]
    model = result["model"]
    errors = [np.nan if window["selective_error"] is None else window["selective_error"] for window in windows]
    if np.isnan(errors).all():
        return []
    intervals = [window["selective_error_interval"] or [np.nan, np.nan] for window in windows]
    level = model["guarantee"]["max_error"] if model["guarantee"] else model["calibration"]["selective_error"]
    return [("Error among the answers", _plot_over_time(windows, {COLOURS[0]: errors}, level, intervals))]


def _has_dates(windows: list[Window]) -> bool:
    """Return whether the windows have times that span over ten seconds. If not, they are drawn by row number."""
    start = windows[0]["time"]
    end = windows[-1]["until"]
    if not (start and end):
        return False
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds() > 10


def _find_extents(windows: list[Window]) -> np.ndarray:
    """Return two rows of positions on the horizontal axis: where each window starts, and where each stops."""
    if not _has_dates(windows):
        return np.array([(window["start"], window["start"] + window["n"]) for window in windows]).T
    starts = [datetime.fromisoformat(str(window["time"])) for window in windows]
    stops = [datetime.fromisoformat(str(window["until"])) for window in windows]
    return np.array([date2num(starts), date2num(stops)])


def _plot_moved_columns(windows: list[Window]) -> Figure:
    """Return a figure of how far a table's columns have moved over time. It has no panel if none has moved."""
    sizes: dict[str, list[float]] = {}  # by column, for each window
    for position, window in enumerate(windows):
        for column in window["columns"]:
            sizes.setdefault(column["column"], [0.0] * len(windows))[position] = column["size"]
    colours = assign_colours(sorted(sizes, key=lambda name: -max(sizes[name]))[:MOST_LINES])
    series = {colour: sizes[name] for name, colour in colours.items()}
    caption = "The share of the rows that has moved, for the columns that moved most. It is 0 within chance."
    panels = [("Share moved", _plot_over_time(windows, series))] if sizes else []
    return Figure("Columns that moved", caption, panels, list(colours.items()))


def _plot_over_time(
    windows: list[Window],
    series: dict[str, list[float]],
    level: float | None = None,
    intervals: Sequence[Sequence[float]] = (),
) -> Draw:
    """Return a plot of shares against time, with a point for each window and the drifted windows shaded.

    `series` is keyed by colour, `level` is drawn as a dashed line, and `intervals` as a band.
    """

    def draw(axes: Axes) -> None:
        starts, stops = _find_extents(windows)
        middles = (starts + stops) / 2
        for drifted in np.flatnonzero([window["drift"] for window in windows]):
            axes.axvspan(starts[drifted], stops[drifted], color=DRIFTED, linewidth=0)
        if intervals:
            low, high = np.array(intervals).T
            axes.bar(starts, high - low, stops - starts, low, align="edge", color=COLOURS[0], alpha=0.25, linewidth=0)
            axes.use_sticky_edges = False
        for colour, values in series.items():
            axes.plot(middles, values, color=colour, linewidth=1.2)
            faces = [colour if window["trusted"] or not intervals else "white" for window in windows]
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

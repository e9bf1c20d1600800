"""The report on a file's answers over time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from calwrap.formatting.monitor_wording import findings, what_moved, window_name, window_table
from calwrap.report.pages import Table, render
from calwrap.report.panels import COLOURS, Draw, Figure, coloured
from calwrap.schema.monitor_results import MonitorResult, Window

DRIFTED, MOST_CLASSES = "#F6DCC8", 6


def monitor_page(name: str, result: MonitorResult) -> str:
    windows, expected = result["windows"], result["expected"]

    def series(key: str) -> dict[str, list[float]]:
        return {COLOURS[0]: [dict(each)[key] for each in windows]}  # type: ignore[misc]

    panels = [
        ("Accuracy", _over_time(windows, series("estimated_accuracy"), expected["mean_confidence"], intervals=True)),
        ("Mean confidence", _over_time(windows, series("mean_confidence"), expected["mean_confidence"])),
        ("Share answered", _over_time(windows, series("coverage"), expected["coverage"])),
        ("Share novel", _over_time(windows, series("novel"))),
    ]
    caption = (
        "The band is the 95% interval, and the dashed line is the calibration rows' level. An open point is "
        "an estimate that cannot be trusted."
    )
    spans = {each: np.ptp([window["class_mix"][each] for window in windows]) for each in windows[0]["class_mix"]}
    colours = coloured(sorted(spans, key=lambda each: -spans[each])[:MOST_CLASSES])
    mixes = {colour: [window["class_mix"][each] for window in windows] for each, colour in colours.items()}
    moved = [[window_name(each), what_moved(each)] for each in windows if each["drift"]]
    header, rows = window_table(result)
    blocks = [
        Figure("Over time", caption, panels, [("drifted", DRIFTED)]),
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


def _over_time(
    windows: list[Window], series: dict[str, list[float]], level: float | None = None, intervals: bool = False
) -> Draw:
    def draw(axes: Axes) -> None:
        edges = np.array([*(each["start"] for each in windows), windows[-1]["start"] + windows[-1]["n"]])
        middles = (edges[:-1] + edges[1:]) / 2
        for at in np.flatnonzero([each["drift"] for each in windows]):
            axes.axvspan(edges[at], edges[at + 1], color=DRIFTED, linewidth=0)
        if intervals:
            low, high = np.array([each["interval"] for each in windows]).T
            axes.stairs(high, edges, baseline=low, fill=True, color=COLOURS[0], alpha=0.25)
        for colour, values in series.items():
            axes.plot(middles, values, color=colour, linewidth=1.2)
            faces = [colour if each["trusted"] or not intervals else "white" for each in windows]
            axes.scatter(middles, values, 14 if len(windows) < 60 else 3, faces, edgecolors=colour, zorder=3)
        if level is not None:
            axes.axhline(level, color="#555555", linewidth=0.8, linestyle="--")
        axes.set(xlabel="row", xlim=(0, edges[-1]), ylim=np.clip(axes.get_ylim(), -0.002, 1.002))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    return draw

"""Draw with matplotlib: whole figures as picture files, and the panels that are not plain charts."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import matplotlib.figure
import matplotlib.patches
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from calwrap.report.charts import Background, Bars, Chart, Dots, Line, Mark

PANEL_INCHES = 3.2, 2.7
# Fixed margins, since a layout engine would draw every figure once more. All are in inches.
PANEL_MARGINS = {"left": 0.7, "right": 0.45, "bottom": 0.5, "top": 0.3}
TITLE_INCHES = 0.3
LEGEND_LINE_INCHES = 0.22
LETTER_INCHES = 0.075  # about the width of a letter
SAVE_OPTIONS: dict[str, dict[str, Any]] = {"png": {"dpi": 90}, "pdf": {"metadata": {"CreationDate": None}}}
STYLE: Any = {
    "pdf.fonttype": 42,  # TrueType, since many publishers refuse Type 3 fonts
    "axes.titley": 1.0,  # or matplotlib would measure every tick to place the title
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "svg.fonttype": "none",
    "svg.hashsalt": "calwrap",
    "text.parse_math": False,  # a $ in a user's name stays a $
}


def draw_panel_svg(title: str, draw: Callable[[Axes], None]) -> bytes:
    """Return an SVG file of one panel."""
    with _open_canvas(*PANEL_INCHES) as canvas:
        draw(canvas.add_subplot(title=title))
        canvas.subplots_adjust(left=0.22, right=0.87, bottom=0.17, top=0.89)
        return _encode_canvas(canvas, format="svg", metadata={"Date": None})


def draw_figure_files(
    title: str,
    panels: Sequence[tuple[str, Chart | Callable[[Axes], None]]],
    legend: Sequence[tuple[str, str]],
    most_columns: int,
    formats: Sequence[str],
) -> dict[str, bytes]:
    """Return a file in each of the formats, with the panels in a grid and the legend below."""
    columns = min(most_columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    width = PANEL_INCHES[0] * max(columns, 2)
    entry_inches = 0.7 + LETTER_INCHES * max((len(name) for name, _ in legend), default=0)
    legend_columns = max(1, int(width / entry_inches))
    height = TITLE_INCHES + PANEL_INCHES[1] * rows + LEGEND_LINE_INCHES * math.ceil(len(legend) / legend_columns) + 0.1
    with _open_canvas(width, height) as canvas:
        canvas.suptitle(title, y=1 - 0.08 / height)
        for number, (panel_title, panel) in enumerate(panels):
            row, column = divmod(number, columns)
            axes = canvas.add_axes(_place_panel(row, column, columns, width, height), title=panel_title)
            if isinstance(panel, Chart):
                _draw_chart(axes, panel)
            else:
                panel(axes)
        if legend:
            handles = [matplotlib.patches.Patch(color=colour) for _, colour in legend]
            names = [name for name, _ in legend]
            canvas.legend(handles, names, loc="lower center", ncols=legend_columns, frameon=False)
        return {name: _encode_canvas(canvas, format=name, **SAVE_OPTIONS[name]) for name in formats}


def _place_panel(row: int, column: int, columns: int, width: float, height: float) -> tuple[float, float, float, float]:
    """Return the left, bottom, width and height of a panel's axes, as shares of a canvas of this size in inches."""
    panel_width, panel_height = PANEL_INCHES
    left = (width - columns * panel_width) / 2 + column * panel_width + PANEL_MARGINS["left"]
    bottom = height - TITLE_INCHES - (row + 1) * panel_height + PANEL_MARGINS["bottom"]
    axes_width = panel_width - PANEL_MARGINS["left"] - PANEL_MARGINS["right"]
    axes_height = panel_height - PANEL_MARGINS["bottom"] - PANEL_MARGINS["top"]
    return left / width, bottom / height, axes_width / width, axes_height / height


def _draw_chart(axes: Axes, chart: Chart) -> None:
    """Draw a chart's marks, ticks and notes on the axes."""
    for mark in chart.marks:
        _draw_mark(axes, chart, mark)
    axes.set_xticks(list(chart.x.ticks), list(chart.x.ticks.values()))
    axes.set_yticks(list(chart.y.ticks), list(chart.y.ticks.values()))
    axes.set(xlabel=chart.x.label, xlim=(chart.x.low, chart.x.high))
    axes.set(ylabel=chart.y.label, ylim=(chart.y.low, chart.y.high))
    if chart.grid:
        axes.grid(axis="y", color="#eeeeee")
    for height, text in chart.side_notes.items():
        axes.text(1.02, height, text, transform=axes.get_yaxis_transform(), va="center", fontsize=7, color="#555555")


def _draw_mark(axes: Axes, chart: Chart, mark: Mark) -> None:
    """Draw one of a chart's marks."""
    match mark:
        case Line():
            axes.plot(mark.x, mark.y, "--" if mark.dashed else "-", color=mark.colour, linewidth=mark.width)
        case Dots():
            axes.scatter(mark.x, mark.y, mark.sizes, mark.colour, alpha=mark.opacity, linewidths=0, zorder=3)
        case Bars():
            # One collection is drawn many times faster than a rectangle for each bar.
            x = mark.left[:, None] + mark.width * np.array([0, 0, 1, 1])
            y = np.nan_to_num(mark.heights)[:, None] * np.array([0, 1, 1, 0])
            bars = PolyCollection(list(np.dstack([x, y])), facecolors=mark.colour, alpha=mark.opacity, linewidths=0)
            axes.add_collection(bars, autolim=False)
        case Background():
            extent = chart.x.low, chart.x.high, chart.y.low, chart.y.high
            axes.imshow(mark.pixels, extent=extent, aspect="auto", interpolation="none")


@contextmanager
def _open_canvas(width: float, height: float) -> Iterator[matplotlib.figure.Figure]:
    """Yield an empty matplotlib figure in calwrap's style, of this size in inches."""
    with matplotlib.rc_context(STYLE):
        yield matplotlib.figure.Figure((width, height))


def _encode_canvas(canvas: matplotlib.figure.Figure, **options: Any) -> bytes:
    """Return the bytes of a matplotlib figure, saved with these options of `savefig`."""
    buffer = io.BytesIO()
    canvas.savefig(buffer, **options)
    return buffer.getvalue()

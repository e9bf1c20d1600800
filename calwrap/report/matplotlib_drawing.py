"""Draw with matplotlib: whole figures as picture files, and the panels that are not plain charts."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import matplotlib.figure
import matplotlib.patches
from matplotlib.axes import Axes

from calwrap.report.charts import Background, Bars, Chart, Dots, Line, Mark

PANEL_INCHES = 3.2, 2.7
STYLE: Any = {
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
    with _open_canvas(1, 1) as canvas:
        draw(canvas.add_subplot(title=title))
        canvas.subplots_adjust(left=0.22, right=0.87, bottom=0.17, top=0.89)
        return _encode_canvas(canvas, format="svg", metadata={"Date": None})


def draw_figure_png(
    title: str,
    panels: Sequence[tuple[str, Chart | Callable[[Axes], None]]],
    legend: Sequence[tuple[str, str]],
    most_columns: int,
) -> bytes:
    """Return a PNG file with the panels in a grid, and the legend below."""
    columns = min(most_columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    legend_lines = math.ceil(len(legend) / 3)
    with _open_canvas(max(columns, 2), rows + 0.1 + 0.08 * legend_lines) as canvas:
        canvas.set_layout_engine("constrained")
        canvas.suptitle(title)
        for number, (panel_title, panel) in enumerate(panels, 1):
            axes = canvas.add_subplot(rows, columns, number, title=panel_title)
            if isinstance(panel, Chart):
                _draw_chart(axes, panel)
            else:
                panel(axes)
        if legend:
            handles = [matplotlib.patches.Patch(color=colour, label=name) for name, colour in legend]
            canvas.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
        return _encode_canvas(canvas, format="png", dpi=90)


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
            axes.bar(mark.left, mark.heights, mark.width, align="edge", color=mark.colour, alpha=mark.opacity)
        case Background():
            extent = chart.x.low, chart.x.high, chart.y.low, chart.y.high
            axes.imshow(mark.pixels, extent=extent, aspect="auto", interpolation="none")


@contextmanager
def _open_canvas(columns: float, rows: float) -> Iterator[matplotlib.figure.Figure]:
    """Yield an empty matplotlib figure in calwrap's style, with room for this many panels across and down."""
    with matplotlib.rc_context(STYLE):
        yield matplotlib.figure.Figure((PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows))


def _encode_canvas(canvas: matplotlib.figure.Figure, **options: Any) -> bytes:
    """Return the bytes of a matplotlib figure, saved with these options of `savefig`."""
    buffer = io.BytesIO()
    canvas.savefig(buffer, **options)
    return buffer.getvalue()

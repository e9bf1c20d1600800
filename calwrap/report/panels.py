"""A figure is a row of small panels. A page shows them one by one, so that they wrap on a phone."""

import base64
import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import matplotlib.figure
import matplotlib.patches
from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay apart under colour blindness, and then some more.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222", "#999933", "#882255", "#999999")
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

Draw = Callable[[Axes], None]


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    panels: Sequence[tuple[str, Draw]]
    legend: Sequence[tuple[str, str]] = ()  # name and colour
    columns: int = 4

    def pictures(self) -> Iterator[tuple[str, str]]:
        """Each panel's title, and its SVG in base64."""
        for title, draw in self.panels:
            with _canvas(1, 1) as canvas:
                _panel(canvas.add_subplot(), title, draw)
                canvas.subplots_adjust(left=0.22, right=0.87, bottom=0.17, top=0.89)
                yield title, base64.b64encode(_saved(canvas, format="svg", metadata={"Date": None})).decode()

    def png(self) -> bytes:
        columns = min(self.columns, len(self.panels))
        rows = math.ceil(len(self.panels) / columns)
        with _canvas(max(columns, 2), rows + 0.1 + 0.08 * math.ceil(len(self.legend) / 3)) as canvas:
            canvas.set_layout_engine("constrained")
            canvas.suptitle(self.title)
            for number, (title, draw) in enumerate(self.panels, 1):
                _panel(canvas.add_subplot(rows, columns, number), title, draw)
            if self.legend:
                handles = [matplotlib.patches.Patch(color=colour, label=name) for name, colour in self.legend]
                canvas.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
            return _saved(canvas, format="png", dpi=90)


def coloured(names: Sequence[str]) -> dict[str, str]:
    return {name: COLOURS[number % len(COLOURS)] for number, name in enumerate(names)}


@contextmanager
def _canvas(columns: float, rows: float) -> Iterator[matplotlib.figure.Figure]:
    with matplotlib.rc_context(STYLE):
        yield matplotlib.figure.Figure((PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows))


def _panel(axes: Axes, title: str, draw: Draw) -> None:
    axes.set_title(title if len(title) <= 40 else "…" + title[-39:])
    draw(axes)


def _saved(canvas: matplotlib.figure.Figure, **options: Any) -> bytes:
    buffer = io.BytesIO()
    canvas.savefig(buffer, **options)
    return buffer.getvalue()

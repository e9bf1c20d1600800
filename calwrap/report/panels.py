"""A figure is a row of small panels. A page shows them one by one, so that they wrap on a phone."""

import base64
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from calwrap.report.charts import Chart
from calwrap.report.svg import draw_svg

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay apart under colour blindness, and then some more.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222", "#999933", "#882255", "#999999")
TITLE_LETTERS = 40

Draw = Callable[["Axes"], None]  # draws a panel that no `Chart` can describe, on the axes that it is given


@dataclass(frozen=True)
class Figure:
    """Small plots that share a title, a caption and a legend. Each panel has a title of its own."""

    title: str
    caption: str
    panels: Sequence[tuple[str, Chart | Draw]]
    legend: Sequence[tuple[str, str]] = ()  # name and colour
    columns: int = 4  # the most panels side by side in a file

    def render_panels(self) -> Iterator[tuple[str, str]]:
        """Yield each panel's title, and its SVG in base64."""
        for title, panel in self.panels:
            if isinstance(panel, Chart):
                svg = draw_svg(_shorten(title), panel)
            else:
                from calwrap.report.matplotlib_drawing import draw_panel_svg

                svg = draw_panel_svg(_shorten(title), panel)
            yield title, base64.b64encode(svg).decode()

    def draw_files(self, formats: Sequence[str]) -> dict[str, bytes]:
        """Return the whole figure as a file in each of these formats, which are "png" and "pdf"."""
        from calwrap.report.matplotlib_drawing import draw_figure_files

        panels = [(_shorten(title), panel) for title, panel in self.panels]
        return draw_figure_files(self.title, panels, self.legend, self.columns, formats)


def assign_colours(names: Sequence[str]) -> dict[str, str]:
    """Return a colour for each name, in the palette's order."""
    return {name: COLOURS[number % len(COLOURS)] for number, name in enumerate(names)}


def _shorten(title: str) -> str:
    """Return a panel's title, or only its end if it is long."""
    return title if len(title) <= TITLE_LETTERS else "…" + title[1 - TITLE_LETTERS :]

"""Draw a chart as SVG, in points."""

import base64
import io
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from PIL import Image

from calwrap.formatting.plain_text import escape_controls
from calwrap.report.charts import Background, Bars, Chart, Dots, Line, Mark

WIDTH = 230
HEIGHT = 194
# The edges of the space between the axes.
LEFT = 46
RIGHT = 200
TOP = 22
BOTTOM = 161
TICK = 3.5
FONT_SIZE = 9
LETTER_WIDTH = 0.6  # as a share of the font's size, which is about the most that common fonts take on average


def draw_svg(title: str, chart: Chart) -> bytes:
    """Return an SVG file that shows the chart under this title."""
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {WIDTH} {HEIGHT}")
    svg.attrib |= {"width": f"{WIDTH}pt", "height": f"{HEIGHT}pt", "font-family": "sans-serif"}
    _add(svg, "rect", width=WIDTH, height=HEIGHT, fill="white")
    if chart.grid:
        heights = _place_y(chart, np.array(list(chart.y.ticks)))
        _add(svg, "path", d="".join(f"M{LEFT} {y:.1f}H{RIGHT}" for y in heights), stroke="#eeeeee", stroke_width=0.8)
    for mark in chart.marks:
        _draw_mark(svg, chart, mark)
    _draw_axes(svg, chart)
    _write(svg, title, WIDTH / 2, TOP - 8, size=_fit_size(title, WIDTH - 4, FONT_SIZE + 0.5))
    return bytes(tostring(svg))


def _place_x(chart: Chart, values: np.ndarray) -> np.ndarray:
    """Return how far from the picture's left edge these values lie."""
    return LEFT + (values - chart.x.low) / (chart.x.high - chart.x.low) * (RIGHT - LEFT)


def _place_y(chart: Chart, values: np.ndarray) -> np.ndarray:
    """Return how far from the picture's top edge these values lie."""
    return BOTTOM - (values - chart.y.low) / (chart.y.high - chart.y.low) * (BOTTOM - TOP)


def _draw_mark(svg: Element, chart: Chart, mark: Mark) -> None:
    """Add one mark's elements to the picture. Values that are not finite are left out."""
    match mark:
        case Line():
            path = _trace_path(_place_x(chart, mark.x), _place_y(chart, mark.y))
            dashes = "3 1.5" if mark.dashed else "none"
            _add(svg, "path", d=path, fill="none", stroke=mark.colour, stroke_width=mark.width, stroke_dasharray=dashes)
        case Dots():
            circles = np.column_stack([_place_x(chart, mark.x), _place_y(chart, mark.y), np.sqrt(mark.sizes) / 2])
            for x, y, radius in circles[np.isfinite(circles).all(1)]:
                _add(svg, "circle", cx=x, cy=y, r=radius, fill=mark.colour, opacity=mark.opacity)
        case Bars():
            base = _place_y(chart, np.zeros(1))[0]
            lefts = _place_x(chart, mark.left)
            rights = _place_x(chart, mark.left + mark.width)
            edges = np.column_stack([lefts, _place_y(chart, mark.heights), rights])
            edges = edges[np.isfinite(edges).all(1)]
            path = "".join(f"M{left:.1f} {base:.1f}V{top:.1f}H{right:.1f}V{base:.1f}Z" for left, top, right in edges)
            _add(svg, "path", d=path, fill=mark.colour, opacity=mark.opacity)
        case Background():
            png = io.BytesIO()
            Image.fromarray(mark.pixels).save(png, "PNG")
            source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
            box = {"x": LEFT, "y": TOP, "width": RIGHT - LEFT, "height": BOTTOM - TOP}
            _add(svg, "image", href=source, preserveAspectRatio="none", **box)


def _trace_path(x: np.ndarray, y: np.ndarray) -> str:
    """Return the path through these points, which lifts the pen at any that is not finite."""
    is_finite = np.isfinite(x) & np.isfinite(y)
    is_joined = np.concatenate([[False], is_finite[:-1]])
    return "".join(f"{'L' if is_joined[k] else 'M'}{x[k]:.1f} {y[k]:.1f}" for k in np.flatnonzero(is_finite))


def _draw_axes(svg: Element, chart: Chart) -> None:
    """Add the two axes with their ticks and labels, and any notes on the right."""
    path = f"M{LEFT} {TOP}V{BOTTOM}H{RIGHT}"
    room = (RIGHT - LEFT) / max(1, len(chart.x.ticks))
    size = _fit_size(max(chart.x.ticks.values(), key=len, default=""), room, FONT_SIZE)
    for x, text in zip(_place_x(chart, np.array(list(chart.x.ticks))), chart.x.ticks.values(), strict=True):
        path += f"M{x:.1f} {BOTTOM}v{TICK}"
        _write(svg, text, x, BOTTOM + 14, size=size)
    for y, text in zip(_place_y(chart, np.array(list(chart.y.ticks))), chart.y.ticks.values(), strict=True):
        path += f"M{LEFT} {y:.1f}h{-TICK}"
        _write(svg, text, LEFT - 6, y + 3, anchor="end")
    _add(svg, "path", d=path, fill="none", stroke="black", stroke_width=0.8)
    _write(svg, chart.x.label, (LEFT + RIGHT) / 2, BOTTOM + 27)
    _write(svg, chart.y.label, -(TOP + BOTTOM) / 2, 11).set("transform", "rotate(-90)")
    for y, text in zip(_place_y(chart, np.array(list(chart.side_notes))), chart.side_notes.values(), strict=True):
        for number, line in enumerate(text.splitlines()):
            _write(svg, line, RIGHT + 2, y + 2 + 8 * number, anchor="start", size=7).set("fill", "#555555")


def _fit_size(text: str, room: float, largest: float) -> float:
    """Return the font size at which the text fits in this width."""
    return min(largest, room / (LETTER_WIDTH * max(1, len(text))))


def _write(svg: Element, text: str, x: float, y: float, anchor: str = "middle", size: float = FONT_SIZE) -> Element:
    """Add a line of text, and return its element. XML cannot hold control characters, so they are spelt out."""
    element = _add(svg, "text", x=x, y=y, text_anchor=anchor, font_size=size)
    element.text = escape_controls(text)
    return element


def _add(svg: Element, tag: str, **attributes: str | float) -> Element:
    """Add an element, and return it. An underscore in an attribute's name stands for a hyphen."""
    element = SubElement(svg, tag)
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:.4g}")
    return element

"""The kinds of panel. Each function takes plain numbers, and returns a chart.

Where there are several series, they are keyed by their colour.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from calwrap.report.charts import Axis, Background, Bars, Chart, Dots, Line, Mark

Bins = Mapping[str, Sequence[float]]  # count, confidence and accuracy

GREY = "#888888"
CONFIDENCE = Axis.between("confidence", -0.02, 1.06)
ACCURACY = Axis.between("accuracy", -0.02, 1.06)
DIAGONAL = Line(np.array([0, 1]), np.array([0, 1]), GREY, width=0.8, dashed=True)  # of perfect calibration
TALLEST_COUNT = 1 / 3  # the height, on the axis of accuracy, of the bar of the fullest bin
DENSEST_COLOUR = np.array([8, 69, 148])


def _drop_empty_bins(bins: Bins) -> tuple[np.ndarray, ...]:
    """Return the count, the confidence and the accuracy of the bins that hold any rows."""
    count = np.array(bins["count"])
    filled = count > 0
    return count[filled], np.array(bins["confidence"], float)[filled], np.array(bins["accuracy"], float)[filled]


def plot_reliability(series: Mapping[str, Bins], counts: bool = True) -> Chart:
    """Return a reliability diagram, in which each point's area is in proportion to the rows in its bin.

    With `counts`, bars along the bottom show those rows too.
    """
    marks: list[Mark] = [DIAGONAL]
    side_notes = {}
    if counts:
        most = max(max(bins["count"]) for bins in series.values())
        marks += _mark_bin_counts(series, most)
        side_notes = {0: "0", TALLEST_COUNT: f"{most:,.0f}\nrows"}
    for colour, bins in series.items():
        count, confidence, accuracy = _drop_empty_bins(bins)
        if len(bins["count"]) <= 30:
            steady = count >= count.sum() / 500  # a bin of a row or two would send the line anywhere
            marks.append(Line(confidence[steady], accuracy[steady], colour, width=1))
        marks.append(Dots(confidence, accuracy, 4 + 260 * count / count.sum(), colour, opacity=0.75))
    return Chart(CONFIDENCE, ACCURACY, marks, side_notes=side_notes)


def _mark_bin_counts(series: Mapping[str, Bins], most: float) -> Iterator[Bars]:
    """Yield each series' number of rows in each bin, as bars in the lowest third of a reliability diagram."""
    for number, (colour, bins) in enumerate(series.items()):
        count = np.array(bins["count"])
        width = 1 / len(count) / len(series)
        left = np.arange(len(count)) / len(count) + number * width
        yield Bars(left, TALLEST_COUNT * count / most, width, colour, opacity=0.3)


def plot_density(bins: Bins) -> Chart:
    """Return a smoothed heat map of where the rows lie, by their bin's confidence and accuracy."""
    count, confidence, accuracy = _drop_empty_bins(bins)
    # Each bin is a Gaussian bump.
    across = np.exp(-0.5 * ((np.linspace(CONFIDENCE.low, CONFIDENCE.high, 60) - confidence[:, None]) / 0.04) ** 2)
    down = np.exp(-0.5 * ((np.linspace(ACCURACY.high, ACCURACY.low, 60) - accuracy[:, None]) / 0.04) ** 2)
    mass = np.sqrt(np.einsum("b,by,bx->yx", count / count.sum(), down, across))
    pixels = 255 + mass[..., None] * (DENSEST_COLOUR - 255)
    return Chart(CONFIDENCE, ACCURACY, [Background(pixels.round().astype(np.uint8)), DIAGONAL])


def plot_lines(series: Mapping[str, tuple[Any, ...]], x_label: str, y_label: str, marker: str = "") -> Chart:
    """Return a line plot. Each series holds x and y, and perhaps the deviation of y, which is drawn as error bars."""
    lines = []
    dots = []
    for colour, values in series.items():
        x, y, *deviations = (np.array(column, float) for column in values)
        lines.append(Line(x, y, colour))
        if marker or len(x) == 1:
            dots.append(Dots(x, y, np.full(len(x), 16), colour))
        if deviations:
            lines.append(_mark_errors(x, y, deviations[0], colour))
    x_axis = Axis.around(x_label, [line.x for line in lines], least_step=1 if x_label == "epoch" else 0)
    y_axis = Axis.around(y_label, [line.y for line in lines])
    return Chart(x_axis, y_axis, [*lines, *dots], grid=True)


def _mark_errors(x: np.ndarray, y: np.ndarray, deviations: np.ndarray, colour: str) -> Line:
    """Return error bars, as one line that breaks after each."""
    ends = np.column_stack([y - deviations, y + deviations, np.full(len(y), np.nan)])
    return Line(np.repeat(x, 3), ends.ravel(), colour, width=0.8)


def plot_risk_coverage(
    curves: Mapping[str, Sequence[float]], points: Mapping[str, tuple[float, float | None]]
) -> Chart:
    """Return a plot of the error among the answers against the share answered, with a dot for each of `points`."""
    marks: list[Line | Dots] = []
    for colour, risk in curves.items():
        marks.append(Line(np.arange(1, len(risk) + 1) / len(risk), np.array(risk, float), colour))
    for colour, (coverage, error) in points.items():
        marks.append(Dots(np.array([coverage]), np.array([error], float), np.array([36]), colour))
    y_axis = Axis.around("error among the answered", [mark.y for mark in marks], from_zero=True)
    return Chart(Axis.between("share answered", 0, 1.02), y_axis, marks, grid=True)


def plot_histograms(series: Mapping[str, Sequence[float]], threshold: float | None = None) -> Chart:
    """Return histograms of confidence from counts in equal bins, with a dashed line at any threshold."""
    fills = []
    lines = []
    for colour, counts in series.items():
        shares = np.array(counts) / sum(counts)
        edges = np.linspace(0, 1, len(counts) + 1)
        lines.append(Line(np.repeat(edges, 2), np.pad(np.repeat(shares, 2), 1), colour))
        if len(series) <= 3:
            fills.append(Bars(edges[:-1], shares, 1 / len(counts), colour, opacity=0.15))
    y_axis = Axis.around("share of rows", [line.y for line in lines], from_zero=True)
    if threshold is not None:
        lines.append(Line(np.full(2, threshold), np.array([0, y_axis.high]), GREY, width=0.8, dashed=True))
    return Chart(CONFIDENCE, y_axis, [*fills, *lines])


def plot_bars(groups: Sequence[str], series: Mapping[str, tuple[Any, ...]], y_label: str) -> Chart:
    """Return a grouped bar chart. Each series holds a height for each group, and perhaps their deviations."""
    width = 0.84 / len(series)
    bars = []
    errors = []
    for number, (colour, values) in enumerate(series.items()):
        heights, *deviations = (np.array(column, float) for column in values)
        left = np.arange(len(groups)) - 0.42 + number * width
        bars.append(Bars(left, heights, width, colour))
        if deviations:
            errors.append(_mark_errors(left + width / 2, heights, deviations[0], "black"))
    x_axis = Axis("", -0.55, len(groups) - 0.45, dict(enumerate(groups)))
    y_axis = Axis.around(y_label, [*(each.heights for each in bars), *(each.y for each in errors)], from_zero=True)
    return Chart(x_axis, y_axis, [*bars, *errors], grid=True)

"""The kinds of panel. Each takes plain numbers, keyed by colour where there are several series."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from calwrap.report.panels import Draw

Bins = Mapping[str, Sequence[float]]  # count, confidence and accuracy


def _unit_square(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color="#888888", linewidth=0.8, linestyle="--")
    axes.set(xlim=(-0.02, 1.04), ylim=(-0.02, 1.06), xlabel="confidence", ylabel="accuracy")


def _filled(bins: Bins) -> tuple[np.ndarray, ...]:
    count = np.array(bins["count"])
    return count[count > 0], np.array(bins["confidence"])[count > 0], np.array(bins["accuracy"])[count > 0]


def reliability(series: Mapping[str, Bins], counts: bool = True) -> Draw:
    """Accuracy against confidence, with each point's area in proportion to its bin, over bars of bin counts."""

    def draw(axes: Axes) -> None:
        _unit_square(axes)
        for colour, bins in series.items():
            count, confidence, accuracy = _filled(bins)
            if len(bins["count"]) <= 30:
                steady = count >= count.sum() / 500  # a bin of a row or two would send the line anywhere
                axes.plot(confidence[steady], accuracy[steady], color=colour, linewidth=1)
            axes.scatter(confidence, accuracy, 4 + 260 * count / count.sum(), colour, alpha=0.75, linewidths=0)
        if not counts:
            return
        below, most = axes.twinx(), max(max(bins["count"]) for bins in series.values())
        for number, (colour, bins) in enumerate(series.items()):
            width = 1 / len(bins["count"]) / len(series)
            left = np.arange(len(bins["count"])) / len(bins["count"]) + number * width
            below.bar(left, bins["count"], width, align="edge", color=colour, alpha=0.3)
        below.set(ylim=(-0.06 * most, 3 * most))
        below.set_yticks([0, most], ["0", f"{most:,.0f}\nrows"], fontsize=7, color="#555555")

    return draw


def density(bins: Bins) -> Draw:
    """Where the rows lie in the plane of their bin's confidence and accuracy, smoothed."""

    def draw(axes: Axes) -> None:
        count, confidence, accuracy = _filled(bins)
        grid = np.linspace(-0.02, 1.06, 60)
        across, up = (np.exp(-0.5 * ((grid - values[:, None]) / 0.04) ** 2) for values in (confidence, accuracy))
        mass = np.sqrt(np.einsum("b,by,bx->yx", count / count.sum(), up, across))
        axes.imshow(
            mass,
            "Blues",
            origin="lower",
            extent=(-0.02, 1.06, -0.02, 1.06),
            aspect="auto",
            vmax=1,
            interpolation="none",
        )
        _unit_square(axes)

    return draw


def lines(series: Mapping[str, tuple[Any, ...]], across: str, up: str, marker: str = "") -> Draw:
    """Each series is x and y, and perhaps the deviation of y."""

    def draw(axes: Axes) -> None:
        for colour, values in series.items():
            x, y, *spread = (np.array(each, float) for each in values)
            axes.plot(x, y, color=colour, linewidth=1.3, marker=marker or ("o" if len(x) == 1 else ""), markersize=3)
            for deviation in spread:
                axes.errorbar(x, y, deviation, fmt="none", ecolor=colour, elinewidth=1)
        if across == "epoch":
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set(xlabel=across, ylabel=up)
        axes.grid(color="#eeeeee")

    return draw


def risk_coverage(curves: Mapping[str, Sequence[float]], points: Mapping[str, tuple[float, float | None]]) -> Draw:
    def draw(axes: Axes) -> None:
        series = {colour: (np.arange(1, len(risk) + 1) / len(risk), risk) for colour, risk in curves.items()}
        lines(series, "share answered", "error among the answered")(axes)
        for colour, (coverage, error) in points.items():
            if error is not None:
                axes.plot(coverage, error, "o", color=colour, markeredgecolor="white")
        axes.set(xlim=(0, 1.02), ylim=(0, None))

    return draw


def histograms(series: Mapping[str, Sequence[float]], threshold: float | None = None) -> Draw:
    def draw(axes: Axes) -> None:
        for colour, counts in series.items():
            shares, edges = np.array(counts) / sum(counts), np.linspace(0, 1, len(counts) + 1)
            axes.stairs(shares, edges, color=colour, linewidth=1.3)
            if len(series) <= 3:
                axes.stairs(shares, edges, color=colour, fill=True, alpha=0.15)
        if threshold is not None:
            axes.axvline(threshold, color="#888888", linewidth=0.8, linestyle="--")
        axes.set(xlabel="confidence", ylabel="share of rows")

    return draw


def bars(groups: Sequence[str], series: Mapping[str, tuple[Any, ...]], up: str) -> Draw:
    """Each series is a height for each group, and perhaps their deviations."""

    def draw(axes: Axes) -> None:
        width = 0.84 / len(series)
        for number, (colour, values) in enumerate(series.items()):
            heights, *spread = (np.array(each, float) for each in values)
            left = np.arange(len(groups)) - 0.42 + number * width
            errors: dict[str, Any] = {"yerr": spread[0], "error_kw": {"linewidth": 0.7}} if spread else {}
            axes.bar(left, heights, width, align="edge", color=colour, **errors)
        axes.set_xticks(range(len(groups)), groups)
        axes.set(ylabel=up)
        axes.grid(axis="y", color="#eeeeee")

    return draw

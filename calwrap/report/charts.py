"""A chart as plain data: two axes, and the marks between them.

`svg.py` draws a chart for a page, and `matplotlib_drawing.py` for a picture file. Pages do without matplotlib because
it takes as long to load and to draw with as a table's whole evaluation does.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

MARGIN = 0.05  # the share of the values' range that an axis adds at each end
MOST_INTERVALS = 6  # between the ticks of an axis
ROUND_STEPS = (1, 2, 5, 10)


@dataclass(frozen=True)
class Line:
    """A line through some points, which breaks wherever one is NaN."""

    x: np.ndarray
    y: np.ndarray
    colour: str
    width: float = 1.3
    dashed: bool = False


@dataclass(frozen=True)
class Dots:
    """Filled circles. Each one's size is the square of its diameter, in points."""

    x: np.ndarray
    y: np.ndarray
    sizes: np.ndarray
    colour: str
    opacity: float = 1.0


@dataclass(frozen=True)
class Bars:
    """Bars of one width that rise from zero."""

    left: np.ndarray
    heights: np.ndarray
    width: float
    colour: str
    opacity: float = 1.0


@dataclass(frozen=True)
class Background:
    """A picture that fills the space between the axes."""

    pixels: np.ndarray  # uint8 [H, W, 3], with the top row first


Mark = Line | Dots | Bars | Background


@dataclass(frozen=True)
class Axis:
    """An axis: its label, the values at its ends, and the text of each tick by its value."""

    label: str
    low: float
    high: float
    ticks: Mapping[float, str]

    @classmethod
    def between(cls, label: str, low: float, high: float, least_step: float = 0) -> "Axis":
        """Return an axis with these ends, and with ticks at round numbers."""
        widest_gap = max((high - low) / MOST_INTERVALS, least_step)
        power = 10.0 ** math.floor(math.log10(widest_gap))
        step = next(power * factor for factor in ROUND_STEPS if power * factor >= widest_gap * (1 - 1e-9))
        decimals = max(0, -math.floor(math.log10(step)))
        multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
        return cls(label, low, high, {step * each: f"{step * each:,.{decimals}f}" for each in multiples})

    @classmethod
    def around(cls, label: str, values: Sequence[np.ndarray], from_zero: bool = False, least_step: float = 0) -> "Axis":
        """Return an axis that holds all the finite values, with a margin."""
        joined = np.concatenate([np.zeros(int(from_zero)), *values])
        finite = joined[np.isfinite(joined)].tolist() or [0.0]
        low = min(finite)
        high = max(finite)
        span = high - low
        if span <= 1e-6 * abs(high):
            span = abs(high) or 1.0
        start = 0.0 if from_zero and low == 0 else low - MARGIN * span
        return cls.between(label, start, high + MARGIN * span, least_step)


@dataclass(frozen=True)
class Chart:
    """One small plot. Later marks lie over earlier ones."""

    x: Axis
    y: Axis
    marks: Sequence[Mark]
    grid: bool = False
    side_notes: Mapping[float, str] = field(default_factory=dict)  # small texts on the right, by their height

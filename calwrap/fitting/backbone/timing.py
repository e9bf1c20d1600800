"""Measure how long backbones take on this machine."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from calwrap.data.rows import Rows
from calwrap.scoring.backbone import Backbone
from calwrap.system import ranks

# Timing goes on until both of these are reached.
LEAST_ROUNDS = 2
LEAST_SECONDS = 0.3

# The size of the sample that is timed. It has fewer rows where each is large, as long texts are.
LEAST_ROWS = 8
MOST_ROWS = 512
MOST_VALUES = 2**13


def measure_seconds_per_row(backbones: Sequence[Backbone], rows: Rows) -> list[float]:
    """Return the time that each backbone takes for one row, on a sample of these rows."""
    samples = [_draw_sample(backbone, rows) for backbone in backbones]
    tasks = [partial(backbone.run, backbone.feeds(sample)) for backbone, sample in zip(backbones, samples, strict=True)]
    return [seconds / len(sample) for seconds, sample in zip(_measure_best_times(tasks), samples, strict=True)]


def _draw_sample(backbone: Backbone, rows: Rows) -> Rows:
    """Return few enough of the rows that the backbone can be timed on them quickly."""
    sample = rows.sample(min(backbone.feeder.scoring_rows, MOST_ROWS))
    first_input = next(iter(backbone.feeds(sample.sample(LEAST_ROWS)).values()))
    return sample.sample(max(LEAST_ROWS, MOST_VALUES // first_input[0].size))


def _measure_best_times(tasks: Sequence[Callable[[], object]]) -> list[float]:
    """Return the shortest time of each task, in seconds.

    The tasks take turns, so that a busy moment slows none of them alone. Every rank gets the first rank's times.
    """
    best_times = [np.inf] * len(tasks)
    rounds = 0
    end = time.perf_counter() + LEAST_SECONDS
    while rounds < LEAST_ROUNDS or time.perf_counter() < end:
        for position, task in enumerate(tasks):
            started = time.perf_counter()
            task()
            best_times[position] = min(best_times[position], time.perf_counter() - started)
        rounds += 1
    return ranks.gather(best_times)[0]

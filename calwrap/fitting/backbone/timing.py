"""How long backbones take on this machine."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from calwrap.data.rows import Rows
from calwrap.scoring.backbone import Backbone
from calwrap.system import ranks

LEAST_ROUNDS, LEAST_SECONDS = 2, 0.3
MOST_ROWS, MOST_VALUES = 256, 2**12  # to time. Of long texts there are fewer


def seconds_for_a_row(runs: Sequence[tuple[Backbone, Rows]]) -> list[float]:
    samples = [_sample(*each) for each in runs]
    works = [_running(backbone, rows) for (backbone, _), rows in zip(runs, samples, strict=True)]
    return [best / len(rows) for best, rows in zip(_best_times(works), samples, strict=True)]


def seconds_to_prepare(backbone: Backbone, rows: Rows) -> float:
    """To decode and resize, or to tokenise, one row."""
    sample = _sample(backbone, rows)
    return _best_times([lambda: backbone.feeds(sample)])[0] / len(sample)


def _sample(backbone: Backbone, rows: Rows) -> Rows:
    sample = rows.sample(min(backbone.modality.scoring_rows, MOST_ROWS))
    values = next(iter(backbone.feeds(sample.sample(8)).values()))[0].size
    return sample.sample(max(8, MOST_VALUES // values))


def _running(backbone: Backbone, rows: Rows) -> Callable[[], object]:
    feeds = backbone.feeds(rows)
    return lambda: backbone.run(feeds)


def _best_times(works: Sequence[Callable[[], object]]) -> list[float]:
    """They take turns, and each has its best time, so that a busy moment slows none. All ranks get the first's."""
    best, rounds, end = [np.inf] * len(works), 0, time.perf_counter() + LEAST_SECONDS
    while rounds < LEAST_ROUNDS or time.perf_counter() < end:
        for at, work in enumerate(works):
            started = time.perf_counter()
            work()
            best[at] = min(best[at], time.perf_counter() - started)
        rounds += 1
    return ranks.gather(best)[0]

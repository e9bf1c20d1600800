"""Time calwrap and a peer in turns, so that both meet the same machine."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    work: str
    against: str
    ratios: Sequence[float]  # empty if it was not run
    at_least: float | None = None  # the target, for a speed-up
    at_most: float | None = None  # the target, for a cost

    def __str__(self) -> str:
        target = f"≥ {self.at_least:g}× as fast" if self.at_least else f"≤ {self.at_most:g}×"
        if not self.ratios:
            return f"| {self.work} | {self.against} | {target} | not run | |"
        ratio = statistics.median(self.ratios)
        low, _, high = statistics.quantiles(self.ratios, method="inclusive") if len(self.ratios) > 1 else [ratio] * 3
        met = ratio >= self.at_least if self.at_least else ratio <= (self.at_most or 0)
        spread = f" ({low:.3g}–{high:.3g})" if len(self.ratios) > 1 else ""
        return f"| {self.work} | {self.against} | {target} | {ratio:.3g}×{spread} | {'yes' if met else '**no**'} |"


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def time_ratios(first: Callable[[], object], second: Callable[[], object], rounds: int) -> list[float]:
    """The first's time over the second's in each round. Who goes first alternates."""
    ratios = []
    for turn in range(rounds):
        times = {work: seconds(work) for work in ((first, second) if turn % 2 else (second, first))}
        ratios.append(times[first] / times[second])
    return ratios

"""What one process has counted of a model's requests and answers. Those of several processes add up."""

import bisect
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np

from calwrap.monitoring.answers import Answered

WINDOW = 500  # the recent rows
LATENCY = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
CONFIDENCE = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
NOVELTY = (-1, 0, 1, 1.5, 2, 2.5, 3, 4, 6, 10)
BUCKETS = {"seconds": LATENCY, "confidence": CONFIDENCE, "novelty": NOVELTY}

Key = tuple[str, object]  # what is counted, and its label or bucket
Batch = tuple[float, str, Answered]  # when, and by which file


@dataclass
class Snapshot:
    counts: Counter[Key] = field(default_factory=Counter)
    sums: dict[str, float] = field(default_factory=lambda: dict.fromkeys(BUCKETS, 0.0))
    recent: list[Batch] = field(default_factory=list)

    def __add__(self, other: "Snapshot") -> "Snapshot":
        sums = {name: total + other.sums[name] for name, total in self.sums.items()}
        return Snapshot(self.counts + other.counts, sums, sorted(self.recent + other.recent, key=lambda each: each[0]))

    def latest(self, file: str) -> Answered | None:
        parts = [answers for _, own, answers in self.recent if own == file]
        return Answered.joined(parts)[-WINDOW:] if parts else None


class Tally:
    def __init__(self) -> None:
        self._totals, self._recent, self._recent_rows = Snapshot(), deque[Batch](), 0
        self._lock = threading.Lock()

    def count(self, what: str, label: object) -> None:
        with self._lock:
            self._totals.counts[what, label] += 1

    def request(self, status: int, seconds: float) -> None:
        with self._lock:
            self._totals.counts["requests", status] += 1
            self._observe("seconds", [seconds])

    def answers(self, answers: Answered, file: str, classes: tuple[str, ...]) -> None:
        given = answers.decision[answers.reason == 0]
        with self._lock:
            counts = self._totals.counts
            counts.update(("reasons", code) for code in answers.reason.tolist())
            counts.update(
                ("answers", classes[k]) for k in (np.nonzero(given)[1] if given.ndim == 2 else given).tolist()
            )
            counts["handed_over", None] += int(answers.stage.sum())
            self._observe("confidence", answers.confidence.tolist())
            self._observe("novelty", answers.novelty.tolist())
            self._recent.append((time.time(), file, answers))
            self._recent_rows += len(answers)
            while self._recent_rows - len(self._recent[0][2]) >= WINDOW:
                self._recent_rows -= len(self._recent.popleft()[2])

    def _observe(self, name: str, values: list[float]) -> None:
        self._totals.counts.update((name, bisect.bisect_left(BUCKETS[name], value)) for value in values)
        self._totals.sums[name] += sum(values)

    def snapshot(self) -> Snapshot:
        with self._lock:
            return Snapshot(self._totals.counts.copy(), self._totals.sums.copy(), list(self._recent))

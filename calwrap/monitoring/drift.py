"""Two-sample, two-sided tests of whether some answers are like those on the calibration rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.rates import Rate
from calwrap.calibration.shares import deviations
from calwrap.graph.names import NOVEL
from calwrap.monitoring.answers import Answered
from calwrap.monitoring.expectation import Cut, Expectation

DRIFT = 3.3  # deviations. Chance passes it once in 1,000 for one share, and the shares that are tested go together
TAIL = 0.0005  # on each side of that


@dataclass(frozen=True)
class Move:
    signal: str  # confidence, coverage, novelty, class_mix or columns
    subject: str  # in words
    expected: float
    observed: float
    deviations: float

    def __str__(self) -> str:
        verb = "rose" if self.observed > self.expected else "fell"
        return f"{self.subject} {verb} from {self.expected:.1%} to {self.observed:.1%}"


def moves(
    answers: Answered, expected: Expectation, classes: Sequence[str], cases: np.ndarray | None = None
) -> list[Move]:
    """Each signal's largest, and the largest first."""
    largest: dict[str, Move] = {}
    for move in sorted(_moves(answers, expected, classes, cases), key=lambda each: -each.deviations):
        largest.setdefault(move.signal, move)
    return list(largest.values())


def _sure_of(confidence: float) -> str:
    digits = 0 if confidence < 0.99 else 2
    return f"the share that is over {min(confidence, 0.9999):.{digits}%} sure"


def _moves(
    answers: Answered, expected: Expectation, classes: Sequence[str], cases: np.ndarray | None
) -> Iterator[Move]:
    def move(signal: str, subject: str, before: float, values: np.ndarray, among: int = 1) -> Move:
        """The largest of several shares is further out by chance, and that is taken off."""
        now = Rate.of(values, cases)
        rows = now.worth(TAIL / among)
        if cases is not None and now.share * (1 - now.share) < before * (1 - before):
            # A share that has fallen by chance has also lost the cases that would show its spread.
            rows = min(rows, by_confidence.worth(TAIL / among))
        found = deviations(now.share, rows, before, expected.rows)
        return Move(signal, subject, before, now.share, math.sqrt(max(0.0, found**2 - 2 * math.log(among))))

    def across(signal: str, values: np.ndarray, cuts: list[Cut]) -> Iterator[Move]:
        for cut in cuts:
            subject = (
                _sure_of(cut.value) if signal == "confidence" else f"the share with a novelty above {cut.value:.3g}"
            )
            yield move(signal, subject, cut.share_above, values > cut.value, len(cuts))

    by_confidence = Rate.of(answers.confidence, cases)
    yield move("coverage", "the share answered", expected.coverage, answers.reason == 0)
    yield move("confidence", "mean confidence", expected.mean_confidence, answers.confidence)
    if (novel := answers.reason >= NOVEL).mean() > expected.novel:
        found = move("novelty", "the share that is novel or invalid", expected.novel, novel)
        yield replace(found, expected=expected.usually_novel)
    yield from across("confidence", answers.confidence, expected.confidence)
    yield from across("novelty", answers.novelty, expected.novelty)
    for k, (name, before) in enumerate(zip(classes, expected.class_mix, strict=False)):
        given = answers.decision[:, k] if answers.decision.ndim == 2 else answers.decision == k
        yield move("class_mix", f'the share of "{name}"', before, given, len(classes))

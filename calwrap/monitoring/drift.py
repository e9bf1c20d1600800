"""Two-sample, two-sided tests of whether some answers are like those on the calibration rows.

A signal is a statistic of the answers that is watched for drift, such as the share that is answered.

A cut is a fixed value of confidence or novelty, above which the share of the rows is watched.

A signal has drifted beyond 3.3 standard deviations, after an allowance for testing several shares. A move of under 0.03
of one row's deviation is ignored, however many rows show it.

Without ids, as at the server, clusters show as runs of like answers. Each window's one clearest change is set aside
first, since that is drift.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.rates import Rate
from calwrap.calibration.shares import measure_share_deviations
from calwrap.graph.names import NOVEL
from calwrap.monitoring.answers import AnswerArrays
from calwrap.monitoring.expectation import Expectation

# A share has drifted if it lies this many standard deviations from the expected one. Chance does that once in 1,000
# for one share, and the shares that are tested tend to move together.
DRIFT = 3.3
TAIL = 0.0005  # the chance of passing DRIFT on one side


@dataclass(frozen=True)
class Move:
    """How far one watched share lies from its value on the calibration rows."""

    signal: str  # confidence, coverage, novelty, class_mix or columns
    subject: str  # in words
    expected: float
    observed: float
    deviations: float

    def __str__(self) -> str:
        verb = "rose" if self.observed > self.expected else "fell"
        return f"{self.subject} {verb} from {self.expected:.1%} to {self.observed:.1%}"


def find_moves(
    answers: AnswerArrays, expected: Expectation, classes: Sequence[str], clusters: np.ndarray | None = None
) -> list[Move]:
    """Return the largest move of each signal, largest first, whether or not it counts as drift."""
    largest: dict[str, Move] = {}
    for move in sorted(_compare_shares(answers, expected, classes, clusters), key=lambda move: -move.deviations):
        largest.setdefault(move.signal, move)
    return list(largest.values())


def _describe_confidence_cut(confidence: float) -> str:
    """Return words for the share of the rows whose confidence is above this one."""
    digits = 0 if confidence < 0.99 else 2
    return f"the share that is over {min(confidence, 0.9999):.{digits}%} sure"


def _compare_shares(
    answers: AnswerArrays, expected: Expectation, classes: Sequence[str], clusters: np.ndarray | None
) -> Iterator[Move]:
    """Yield a move for each watched share: of answers, of novel rows, above each cut, and of each class."""
    confidence_rate = Rate.from_values(answers.confidence, clusters)

    def compare(signal: str, subject: str, before: float, values: np.ndarray, among: int = 1) -> Move:
        """Compare the mean of `values` with `before`, less what the largest `among` so many shares has by chance."""
        now = Rate.from_values(values, clusters)
        effective_rows = now.effective_size(TAIL / among)
        if clusters is not None and now.share * (1 - now.share) < before * (1 - before):
            # A share that has fallen by chance has also lost the clusters that would show its spread.
            effective_rows = min(effective_rows, confidence_rate.effective_size(TAIL / among))
        distance = measure_share_deviations(now.share, effective_rows, before, expected.rows)
        corrected = math.sqrt(max(0.0, distance**2 - 2 * math.log(among)))
        return Move(signal, subject, expected=before, observed=now.share, deviations=corrected)

    yield compare("coverage", "the share answered", expected.coverage, answers.reason == 0)
    yield compare("confidence", "mean confidence", expected.mean_confidence, answers.confidence)
    novel = answers.reason >= NOVEL
    if novel.mean() > expected.novel:
        move = compare("novelty", "the share that is novel or invalid", expected.novel, novel)
        yield replace(move, expected=expected.usually_novel)
    for cut in expected.confidence:
        subject = _describe_confidence_cut(cut.value)
        yield compare("confidence", subject, cut.share_above, answers.confidence > cut.value, len(expected.confidence))
    for cut in expected.novelty:
        subject = f"the share with a novelty above {cut.value:.3g}"
        yield compare("novelty", subject, cut.share_above, answers.novelty > cut.value, len(expected.novelty))
    label_kind = answers.label_kind
    for k, (name, before) in enumerate(zip(classes, expected.class_mix, strict=False)):
        has_class = label_kind.has_class(answers.decision, k)
        yield compare("class_mix", f'the share that it calls "{name}"', before, has_class, len(classes))

"""Cut a run of answers into windows, and give each its figures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calwrap.data.rows import NO_LABEL
from calwrap.graph.names import NOVEL
from calwrap.monitoring.answers import Answered
from calwrap.monitoring.assessment import assess
from calwrap.monitoring.expectation import Expectation
from calwrap.monitoring.promises import LabelledAnswers, is_right, judge_promises
from calwrap.monitoring.spot_checks import labels_to_settle, powered_accuracy
from calwrap.schema.manifest import Manifest
from calwrap.schema.monitor_results import Moved, Window

LEAST_LABELS = 30  # with fewer, an interval from labels says less than confidence does, unless they refute that


@dataclass(frozen=True)
class History:
    answers: Answered
    truth: np.ndarray  # NO_LABEL throughout a row that has none
    times: Sequence[str] = ()
    cases: np.ndarray | None = None
    groups: np.ndarray | None = None  # those that a promise is about


def bounds(rows: int, size: int) -> list[slice]:
    """A last window of under a tenth of the size joins the one before."""
    starts = list(range(0, max(1, rows - size // 10), size))
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], rows], strict=True)]


def window_of(
    history: History, rows: slice, expected: Expectation, manifest: Manifest, columns: Sequence[str], looks: int = 1
) -> Window:
    """`looks` is the number of windows in the run, each of which could call a kept promise broken."""
    answers, truth = history.answers[rows], history.truth[rows]
    known = truth.reshape(len(truth), -1)[:, 0] != NO_LABEL
    cases, groups = (None if each is None else each[rows] for each in (history.cases, history.groups))
    found = assess(answers, expected, manifest, cases)
    accuracy, interval, method, checks = found.accuracy, found.interval, found.method, []
    if labelled := int(known.sum()):
        sample = answers[known]
        cases, groups = (None if each is None else each[known] for each in (cases, groups))
        right = is_right(sample.label, truth[known], sample.reason)
        measured, valid = powered_accuracy(
            right, sample.confidence.astype(float), answers.confidence.astype(float), cases
        )
        if labelled >= LEAST_LABELS or found.moved or not valid[0] <= accuracy <= valid[1]:
            accuracy, interval, method = measured, valid, "labels"
        judged = LabelledAnswers(sample.decision, sample.reason, truth[known], sample.probabilities, cases, groups)
        checks = judge_promises(judged, manifest, looks)
    blamed = np.bincount(answers.column[answers.column >= 0], minlength=len(columns))
    return Window(
        start=rows.start,
        time=history.times[rows.start] if history.times else None,
        n=len(answers),
        estimated_accuracy=accuracy,
        interval=list(interval),
        method=method,
        trusted=method == "labels" or not found.moved,
        labelled=labelled,
        labels_needed=max(0, labels_to_settle(len(answers)) - labelled) if found.moved else 0,
        mean_confidence=float(answers.confidence.mean()),
        coverage=float((answers.reason == 0).mean()),
        novel=float((answers.reason == NOVEL).mean()),
        novel_columns={columns[at]: int(blamed[at]) for at in np.argsort(-blamed, kind="stable") if blamed[at]},
        class_mix=dict(zip(manifest.classes, (answers.class_counts() / len(answers)).tolist(), strict=True)),
        drift=bool(found.moved),
        drift_score=found.score,
        moved=[
            Moved(
                signal=each.signal,
                expected=each.expected,
                observed=each.observed,
                deviations=each.deviations,
                text=str(each),
            )
            for each in found.moved
        ],
        guarantee_broken=any(each["verdict"] == "broken" for each in checks) if checks else None,
        promises=checks,
    )

"""Give each window of a run of answers its figures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.rates import Rate
from calwrap.calibration.sampling import sample_fault
from calwrap.data.rows import NO_LABEL
from calwrap.data.times import time_text
from calwrap.data.weighting import copies_for
from calwrap.graph.names import NOVEL
from calwrap.monitoring.answers import Answered
from calwrap.monitoring.assessment import assess
from calwrap.monitoring.drift import Move
from calwrap.monitoring.expectation import Expectation
from calwrap.monitoring.promises import LabelledAnswers, is_right, judge_promises
from calwrap.monitoring.spans import Span
from calwrap.monitoring.spot_checks import labels_to_settle, powered_accuracy, weighed_accuracy
from calwrap.schema.manifest import Manifest
from calwrap.schema.monitor_results import Moved, MovedColumn, Window

LEAST_LABELS = 30  # with fewer, an interval from labels says less than confidence does, unless they refute that


@dataclass(frozen=True)
class History:
    answers: Answered
    truth: np.ndarray  # NO_LABEL throughout a row that has none
    times: np.ndarray | None = None  # in seconds since 1970, ascending
    cases: np.ndarray | None = None
    groups: np.ndarray | None = None  # those that a promise is about
    chance: np.ndarray | None = None  # that each row had of being labelled, where they differ

    def __getitem__(self, rows: np.ndarray | slice) -> "History":
        return History(**{name: each[rows] for name, each in vars(self).items() if each is not None})

    @property
    def labelled(self) -> np.ndarray:
        return self.truth.reshape(len(self.truth), -1)[:, 0] != NO_LABEL

    def sample_fault(self) -> str | None:
        if self.chance is not None:
            return None
        return sample_fault(self.answers.confidence, self.answers.reason != 0, self.labelled)

    def measured_accuracy(self) -> tuple[float, tuple[float, float]]:
        sample = self[self.labelled]
        right = is_right(sample.answers.label, sample.truth, sample.answers.reason)
        sure, every = (each.answers.confidence.astype(float) for each in (sample, self))
        if sample.chance is None:
            return powered_accuracy(right, sure, every, sample.cases)
        return weighed_accuracy(right, sure, every, sample.chance, sample.cases)

    def error_among_answers(self) -> Rate | None:
        rows = self.labelled_answers()
        answered = rows.reason == 0
        wrong = ~is_right(rows.decision, rows.truth, rows.reason)
        return (
            Rate.of(wrong[answered], None if rows.cases is None else rows.cases[answered]) if answered.any() else None
        )

    def labelled_answers(self) -> LabelledAnswers:
        """A row is weighed by its copies, which are one case."""
        sample, originals = self[self.labelled], None
        if sample.chance is not None:
            copies = copies_for(sample.chance)
            rows = np.arange(len(copies))
            repeated = np.repeat(rows, copies)
            originals = np.diff(repeated, prepend=-1) != 0
            sample = replace(sample, cases=rows if sample.cases is None else sample.cases)[repeated]
        own = sample.answers
        return LabelledAnswers(
            own.decision, own.reason, sample.truth, own.probabilities, sample.cases, sample.groups, originals=originals
        )


def window_of(
    history: History, span: Span, expected: Expectation, manifest: Manifest, columns: Sequence[str], looks: int = 1
) -> Window:
    """`looks` is the number of windows in the run, each of which could call a kept promise broken."""
    own = history[span.rows]
    answers = own.answers
    found = assess(answers, expected, manifest, own.cases)
    accuracy, interval, method, checks = found.accuracy, found.interval, found.method, []
    error = None
    # Each window's labels may be a fair sample of it, and together still be none of the whole run.
    if (labelled := int(own.labelled.sum())) and not own.sample_fault():
        measured, valid = own.measured_accuracy()
        if labelled >= LEAST_LABELS or found.moved or not valid[0] <= accuracy <= valid[1]:
            accuracy, interval, method = measured, valid, "labels"
        checks = judge_promises(own.labelled_answers(), manifest, looks)
        error = own.error_among_answers()
    blamed = np.bincount(answers.column[answers.column >= 0], minlength=len(columns))
    return Window(
        start=span.rows.start,
        time=None if span.begins is None else time_text(span.begins),
        until=None if span.ends is None else time_text(span.ends),
        whole=span.whole,
        n=len(answers),
        estimated_accuracy=accuracy,
        interval=list(interval),
        method=method,
        trusted=method == "labels" or not found.moved,
        labelled=labelled,
        labels_needed=max(0, labels_to_settle(len(answers)) - labelled) if found.moved else 0,
        mean_confidence=float(answers.confidence.mean()),
        coverage=float((answers.reason == 0).mean()),
        selective_error=error.share if error else None,
        selective_error_interval=list(error.interval()) if error else None,
        novel=float((answers.reason == NOVEL).mean()),
        handed_over=float(answers.stage.mean()) if manifest.cascade else None,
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
        columns=[
            MovedColumn(
                column=columns[each.column],
                size=each.size,
                change=each.change,
                expected=each.expected,
                observed=each.observed,
                text=str(Move("columns", f"the share {each.subject}", each.expected, each.observed, each.deviations)),
            )
            for each in found.columns
        ],
        guarantee_broken=any(each["verdict"] == "broken" for each in checks) if checks else None,
        promises=checks,
    )

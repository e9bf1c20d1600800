"""Turn the promises that were asked for into cut-offs, on the `test` rows."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from calwrap.calibration.guarantee import JudgedRows, certify, miss_cutoff, rows_to_certify, rows_to_cover, set_cutoff
from calwrap.fitting.goals import Goals
from calwrap.graph.head.decision import NEVER, Sets
from calwrap.schema.errors import CalwrapError, listing
from calwrap.schema.manifest import Promise
from calwrap.scoring.outcomes import Outcomes
from calwrap.system.notices import warn


def certify_misses(test: Outcomes, totals: np.ndarray, goals: Goals) -> tuple[np.ndarray, list[Promise]]:
    """The cut-offs. Later abstentions can only lower a miss rate. `totals` counts each class's cases in all parts."""
    cutoffs, promises, by_label = np.full(len(goals.classes), NEVER), [], test.labels.ndim == 2
    own = {k: test.labels[:, k] > 0 if by_label else test.labels == k for k in goals.max_miss}
    needed = {k: rows_to_certify(level, goals.delta) for k, level in goals.max_miss.items()}
    _check_rows("--max-miss", needed, {k: int(rows.sum()) for k, rows in own.items()}, totals, goals)
    for k, level in goals.max_miss.items():
        if by_label:  # a label's promise holds whatever the row's other labels do
            at_risk = test.own_probability[own[k] & ~test.decision[:, k], k]
        else:
            at_risk = test.own_probability[own[k] & test.wrong & test.answered]
        cutoff = miss_cutoff(at_risk, int(own[k].sum()), level, goals.delta)
        cutoffs[k] = NEVER if cutoff is None else cutoff
        promises.append(_promise("max_miss", goals.classes[k], level, goals.delta, int(own[k].sum()), cutoff))
    return cutoffs, promises


def certify_errors(fit: Outcomes, test: Outcomes, goals: Goals) -> tuple[float, np.ndarray | None, list[Promise]]:
    """The threshold and, if classes have their own, each class's. The outcomes hold every other reason to abstain."""
    threshold, promises = 0.0, []
    if goals.max_error:
        others = [
            each[~np.isin(each.decision, list(goals.class_errors))] if goals.class_errors else each
            for each in (fit, test)
        ]
        threshold = _certified(others, goals.max_error, goals.delta, "")
        promises.append(_promise("max_error", None, goals.max_error, goals.delta, len(others[1].labels), threshold))
    thresholds = np.full(len(goals.classes), threshold)
    for k, level in goals.class_errors.items():
        own = [each[each.decision == k] for each in (fit, test)]
        thresholds[k] = _certified(own, level, goals.delta, goals.classes[k])
        promises.append(
            _promise("max_error", goals.classes[k], level, goals.delta, len(own[1].labels), float(thresholds[k]))
        )
    return threshold, thresholds if goals.class_errors else None, promises


def certify_sets(fit: Outcomes, test: Outcomes, totals: np.ndarray, goals: Goals) -> tuple[Sets, list[Promise]]:
    """Where the source gives some true classes no chance at all, as a few neighbours' votes do, sets must take in
    such classes. By probability, the surest rows would take them first, so then the share of the largest counts.
    """
    coverage = goals.set_coverage
    assert coverage and fit.own_ties_last is not None and test.own_share is not None
    relative = bool(fit.own_ties_last.any())
    scores = test.own_share if relative else test.own_probability
    if goals.per_class:
        found = dict(enumerate(np.bincount(test.labels, minlength=len(totals)).tolist()))
        _check_rows("--set-coverage --per-class", dict.fromkeys(found, rows_to_cover(coverage)), found, totals, goals)
    own = [scores[test.labels == k] for k in range(len(totals))] if goals.per_class else [scores]
    cutoffs, titles = [set_cutoff(each, coverage) for each in own], goals.classes if goals.per_class else [None]
    if not any(cutoffs):
        warn(f"At --set-coverage {coverage}, these rows only allow sets that hold every class.")
    promises = [
        _promise("set_coverage", name, coverage, None, len(rows), cutoff)
        for name, rows, cutoff in zip(titles, own, cutoffs, strict=True)
    ]
    return Sets(np.array(cutoffs), relative), promises


def _certified(parts: Sequence[Outcomes], level: float, delta: float, of: str) -> float:
    fit, test = (JudgedRows(each.decision_probability, each.wrong, each.answered) for each in parts)
    if (of or not len(fit.wrong)) and (len(test.wrong) < rows_to_certify(level, delta) or not len(fit.wrong)):
        decided = f'"{of}"' if of else "another class"
        raise CalwrapError(
            f"--max-error {level:g} needs at least {rows_to_certify(level, delta):,} test rows that are decided as "
            f"{decided}, and some to fit on. There are {len(test.wrong):,} and {len(fit.wrong):,}, so no file was "
            "written."
        )
    return certify(fit, test, level, delta, of)


def _check_rows(option: str, needed: dict[int, int], found: dict[int, int], totals: np.ndarray, goals: Goals) -> None:
    def shortfall(k: int) -> str:
        aside = f" left to test on, of {totals[k]:,}" if totals[k] >= needed[k] else ""
        return f'"{goals.classes[k]}" needs {needed[k]:,} rows and has {found[k] if aside else totals[k]:,}{aside}'

    if short := [shortfall(k) for k in needed if found[k] < needed[k]]:
        raise CalwrapError(f"There are too few rows for {option}, so no file was written: {listing(short, 4)}.")


def _promise(
    kind: Literal["max_error", "max_miss", "set_coverage"],
    name: str | None,
    level: float,
    delta: float | None,
    rows: int,
    cutoff: float | None,
) -> Promise:
    survives = kind != "max_error" and name is not None
    return {
        "kind": kind,
        "class": name,
        "level": level,
        "delta": delta,
        "rows": rows,
        "cutoff": cutoff,
        "survives_mix": survives,
    }

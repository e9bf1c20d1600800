"""Fit a head on a backbone's cached scores. Each cut-off is set on what the graph itself puts out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calwrap.calibration.correction import Scaling, correct
from calwrap.calibration.guarantee import Part, certify, set_cutoff
from calwrap.calibration.logits import Logits
from calwrap.calibration.temperature import fit_temperature, grid_temperature
from calwrap.calibration.threshold import for_coverage, gate_threshold
from calwrap.fitting.fit_novelty import Familiar, fit_novelty
from calwrap.fitting.options import CalibrationOptions
from calwrap.graph.head import Head, build_head
from calwrap.schema.errors import CalwrapError
from calwrap.scoring.backbone import Scores
from calwrap.scoring.outcomes import run_head
from calwrap.system.notices import warn

FIRST_SHARE, FIRST_ROWS = 0.2, 200  # a guarantee is tighter the more rows are left to test it on


@dataclass(frozen=True)
class Fit:
    head: Head
    judged: np.ndarray  # the rows whose outcome is fair to report: all but those that the gate learned from
    guarantee: dict[str, Any] | None


def fit_head(
    scores: Scores, labels: np.ndarray, training: Callable[[], Familiar] | None, options: CalibrationOptions
) -> Fit:
    logits = _valid_rows(Logits.of(scores.logits, labels))
    first = _first_part(len(labels), options, shares_with_gate=training is None and bool(scores.taps))
    fitting = logits.where(first)
    novelty, learned = fit_novelty(scores, fitting, training, options)
    head = Head(logits.classes, _scaling(fitting, options), novelty=novelty)
    before = run_head(build_head(head), scores, labels)
    confidence, eligible = before.calibrated.confidence, before.answered
    rule = ~learned & (first if options.max_error else True)
    if novelty and options.gate_rate:
        head = replace(head, novelty_threshold=gate_threshold(before.novelty[rule & eligible], options.gate_rate))
        eligible = eligible & (before.novelty <= np.float32(head.novelty_threshold))
    if options.set_coverage:
        head = replace(head, set_cutoff=set_cutoff(before.own_probability[~first], options.set_coverage))
        if not head.set_cutoff:
            warn(f"At --set-coverage {options.set_coverage}, these rows only allow sets that hold every class.")
    if not options.max_error:
        threshold = for_coverage(confidence[rule], eligible[rule], options.target_coverage)
        return Fit(replace(head, threshold=threshold), ~learned, None)
    parts = (Part(confidence[rows], ~before.calibrated.correct[rows], eligible[rows]) for rows in (rule, ~first))
    threshold = certify(next(parts), next(parts), options.max_error, options.delta)
    guarantee = {"max_error": options.max_error, "delta": options.delta, "rows": len(labels)}
    return Fit(replace(head, threshold=threshold), ~learned, guarantee | {"tested_rows": int((~first).sum())})


def first_part_size(rows: int, shares_with_gate: bool = False) -> int:
    return min(rows // 2, round(max(FIRST_ROWS, FIRST_SHARE * rows) * (1.5 if shares_with_gate else 1)))


def _first_part(rows: int, options: CalibrationOptions, shares_with_gate: bool) -> np.ndarray:
    """The rows that fit. A guarantee needs the others untouched; without one, every row fits."""
    if not options.max_error and not options.set_coverage:
        return np.ones(rows, bool)
    size = first_part_size(rows, shares_with_gate) if options.max_error else rows // 2
    return np.random.default_rng(options.seed).permutation(rows) < max(size, 1)


def _valid_rows(logits: Logits) -> Logits:
    valid = logits.valid()
    if not len(valid):
        raise CalwrapError("The model's scores are NaN or infinite on every calibration row.")
    if lost := len(logits) - len(valid):
        warn(f"The scores of {lost:,} calibration rows are NaN or infinite. The file abstains on such rows.")
    return valid


def _scaling(logits: Logits, options: CalibrationOptions) -> Scaling:
    if not isinstance(options.temperature, str):
        return Scaling(options.temperature)
    if options.temperature == "grid":
        return Scaling(grid_temperature(logits))
    temperature = fit_temperature(logits)
    return correct(logits, temperature) if options.correction == "auto" else Scaling(temperature)

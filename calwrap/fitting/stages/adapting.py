"""`--adapt`: a new first stage from unlabelled rows of a new domain, whose class mix is taken to be known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calwrap.calibration.class_mix import estimate_mix
from calwrap.calibration.score_map import ScoreMap
from calwrap.calibration.transport import ROWS_FOR_A_CLASS, Rebalancing, class_bias, self_trained
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.options.goals import EarlierAnswers, Goals
from calwrap.fitting.record.baseline import Calibration
from calwrap.fitting.stages.evidence import Features, ScoredRows
from calwrap.graph.head.scaling import Scaling
from calwrap.graph.head.stages import Head
from calwrap.plugin.steps import log_softmax
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import Manifest
from calwrap.scoring.outcomes import run_head
from calwrap.system.notices import warn

OTHER_MIX = 0.03  # of the rows, beyond chance, that would have to change class
LEAST_ROWS, MOST_ROWS, MOST_CELLS = 20, 10_000, 2**23


@dataclass(frozen=True)
class Adapted:
    head: Head  # with only its first stage
    mix: np.ndarray  # that the rows are assumed to have
    shifted: bool  # they look unlike the calibration rows


def adapted_head(earlier: Calibration, rows: ScoredRows, options: CalibrationOptions) -> Adapted:
    manifest, baseline = earlier.manifest, earlier.baseline
    assert baseline
    mix = np.array(manifest.data.class_mix)
    if options.class_shares:
        mix = options.class_shares.as_mix(manifest.classes, mix)
    elif not mix.all():
        raise CalwrapError(
            "--adapt takes the class mix to be that of the calibration rows, and those have no "
            f'"{manifest.classes[mix.argmin()]}". Calibrate on rows of every class, or give the mix with --prior.'
        )
    shifted = baseline.typical.differs_from(run_head(earlier.head, rows.scores, rows.labels))
    shifted |= bool(manifest.adaptation and manifest.adaptation["shifted"])
    mix_rows = math.inf if options.class_shares else manifest.data.rows
    scaling = Scaling(baseline.score_map, _rebalancing(baseline.score_map, rows, mix, mix_rows, shifted))
    if not shifted:
        _check_mix(baseline.score_map, rows, np.array(manifest.data.class_mix), mix, mix_rows, manifest.classes)
        warn("The --adapt rows look like the calibration rows, so adapting has little to gain.")
    widths = tuple(tap.shape[1] for tap in rows.scores.taps)
    return Adapted(Head(len(mix), scaling, tap_widths=widths), mix, shifted)


def goals_after(earlier: Manifest, goals: Goals, options: CalibrationOptions) -> Goals:
    """A shift makes rows harder, so to answer as many of them as before would let far more mistakes out."""
    if options.coverage or not goals.coverage:
        return goals
    figures = earlier.calibration
    error = figures["selective_error"] or figures["selective_error_interval"][1]
    return replace(goals, coverage=None, earlier=EarlierAnswers(error, earlier.threshold))


def _check_mix(
    score_map: ScoreMap,
    rows: ScoredRows,
    before: np.ndarray,
    assumed: np.ndarray,
    mix_rows: float,
    classes: Sequence[str],
) -> None:
    """Rows that look as they did show their own mix. To force another on them would make the file worse."""
    probabilities = np.exp(log_softmax(score_map.apply(_sample(rows, len(classes)).logits).astype(float)))
    found = estimate_mix(probabilities, before.clip(1e-6))
    chance = np.sqrt(assumed * (1 - assumed) * (1 / len(probabilities) + 1 / mix_rows))
    gaps = (np.abs(found - assumed) - 4 * chance).clip(0)
    if gaps.sum() / 2 > OTHER_MIX:
        k = int(gaps.argmax())
        raise CalwrapError(
            f"The --adapt rows look like the calibration rows, but in another mix: about {found[k]:.0%} are "
            f'"{classes[k]}", and not {assumed[k]:.0%}. Adapting would make the file worse, so none was written. '
            "Use --prior-from."
        )


def _sample(rows: ScoredRows, classes: int) -> Features:
    return rows.features(
        np.random.default_rng(0).permutation(len(rows.labels))[: min(MOST_ROWS, MOST_CELLS // classes)]
    )


def _rebalancing(score_map: ScoreMap, rows: ScoredRows, mix: np.ndarray, mix_rows: float, shifted: bool) -> Rebalancing:
    sample = _sample(rows, len(mix))
    if len(sample) < (needed := max(LEAST_ROWS, len(mix))):
        raise CalwrapError(
            f"--adapt needs {needed:,} rows that the model can score, and has {len(sample):,}. Aim for thousands."
        )
    scores = score_map.apply(sample.logits).astype(float)
    if shifted and sample.taps and len(sample) >= ROWS_FOR_A_CLASS * len(mix):
        return self_trained(scores, sample.taps[-1], mix, mix_rows)
    return Rebalancing(class_bias(scores, mix, mix_rows, caution=0.5 if shifted else 2))

"""`--adapt`: a new head from unlabelled rows of a new domain, on the assumption that their class mix is known."""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx

from calwrap.calibration.score_map import ScoreMap
from calwrap.calibration.threshold import for_coverage
from calwrap.calibration.transport import ROWS_FOR_A_CLASS, Rebalancing, class_bias, self_trained
from calwrap.fitting.baseline import Baseline, ClassMedians
from calwrap.fitting.evidence import ScoredRows
from calwrap.fitting.fit_head import gather_evidence
from calwrap.fitting.fit_novelty import fit_column_gate, fit_novelty
from calwrap.fitting.goals import Goals
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.record import cost_table, expectation_of
from calwrap.fitting.remembered import asked
from calwrap.graph.head.decision import Decision
from calwrap.graph.head.scaling import Scaling
from calwrap.graph.head.stages import Head
from calwrap.metrics.row_scores import share
from calwrap.monitoring.expectation import Expectation
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import Adaptation, FittedRows, Manifest
from calwrap.scoring.outcomes import run_head
from calwrap.system.notices import warn

LEAST_ROWS, MOST_ROWS, MOST_CELLS = 20, 10_000, 2**23


@dataclass(frozen=True)
class Calibration:
    """All of a file but its backbone."""

    manifest: Manifest
    head: onnx.ModelProto
    baseline: Baseline | None  # a multi-label file has none
    fitted_rows: FittedRows
    expectation: Expectation | None = None


def adapted(
    earlier: Calibration, rows: ScoredRows, cases: np.ndarray, goals: Goals, options: CalibrationOptions
) -> Calibration:
    manifest, baseline, scores = earlier.manifest, earlier.baseline, rows.scores
    assert baseline
    mix, classes = np.array(manifest.data.class_mix), len(manifest.classes)
    if options.class_shares:
        mix = options.class_shares.as_mix(manifest.classes, mix)
    elif not mix.all():
        raise CalwrapError(
            "--adapt takes the class mix to be that of the calibration rows, and those have no "
            f'"{manifest.classes[mix.argmin()]}". Calibrate on rows of every class, or give the mix with --prior.'
        )
    shifted = baseline.typical.differs_from(run_head(earlier.head, scores, rows.labels))
    shifted |= bool(manifest.adaptation and manifest.adaptation["shifted"])
    if not shifted:
        warn(
            "The --adapt rows look like the calibration rows. If their classes are only in another mix, adapting "
            "makes the file worse: it forces the assumed mix on them. Use --prior-from for that."
        )
    mix_rows = math.inf if options.class_shares else manifest.data.rows
    scaling = Scaling(baseline.score_map, _rebalancing(baseline.score_map, rows, mix, mix_rows, shifted))
    decision = Decision(overrules=True, costs=goals.costs)
    widths = tuple(tap.shape[1] for tap in scores.taps)
    head = Head(classes, scaling, decision=Decision(overrules=True), tap_widths=widths)

    # The gate learns each class from the rows of which it is the likeliest.
    evidence = gather_evidence(
        ScoredRows(scores, run_head(head.build(), scores, rows.labels).decision), cases, None, goals, options
    )
    head = replace(head, novelty=fit_novelty(head, evidence, options), decision=decision)
    head = replace(head, column_gate=fit_column_gate(head, evidence, options))
    placing = evidence.outcomes(head)[evidence.partition.fit]
    threshold = for_coverage(placing.decision_probability, placing.answered, goals.coverage) if goals.coverage else 0.0
    head = replace(head, decision=replace(decision, threshold=threshold))
    outcomes = evidence.outcomes(head)[evidence.partition.fit]
    assert outcomes.overruled is not None
    adaptation = Adaptation(
        rows=len(rows.labels),
        class_mix=mix.tolist(),
        shifted=shifted,
        overruled=share(outcomes.overruled),
        mean_confidence=share(outcomes.calibrated.confidence),
    )
    graph = head.build()
    manifest = replace(
        manifest,
        format=2,
        threshold=threshold,
        expected_coverage=share(outcomes.answered),
        novelty_threshold=head.novelty_threshold,
        column_gate=bool(head.column_gate),
        taps=len(graph.graph.input) - 1 - bool(head.column_gate),
        guarantee=None,
        set_coverage=None,
        rehearsal=None,
        promises=[],
        prior=None,
        options=asked(options),
        costs=cost_table(goals.costs),
        adaptation=adaptation,
    )
    expectation = expectation_of(graph, rows, evidence.partition.fit, manifest, options)
    baseline = replace(baseline, typical=ClassMedians.of(outcomes, classes))
    return Calibration(manifest, graph, baseline, earlier.fitted_rows, expectation)


def _rebalancing(score_map: ScoreMap, rows: ScoredRows, mix: np.ndarray, mix_rows: float, shifted: bool) -> Rebalancing:
    sample = rows.features(
        np.random.default_rng(0).permutation(len(rows.labels))[: min(MOST_ROWS, MOST_CELLS // len(mix))]
    )
    if len(sample) < (needed := max(LEAST_ROWS, len(mix))):
        raise CalwrapError(
            f"--adapt needs {needed:,} rows that the model can score, and has {len(sample):,}. Aim for thousands."
        )
    scores = score_map.apply(sample.logits).astype(float)
    if shifted and sample.taps and len(sample) >= ROWS_FOR_A_CLASS * len(mix):
        return self_trained(scores, sample.taps[-1], mix, mix_rows)
    return Rebalancing(class_bias(scores, mix, mix_rows, caution=0.5 if shifted else 2))

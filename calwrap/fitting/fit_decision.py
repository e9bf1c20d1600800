"""Fit the decision stage. The `fit` rows choose a rule, and the `test` rows certify what it promises."""

from calwrap.calibration.guarantee import JudgedRows, certify, set_cutoff
from calwrap.calibration.threshold import for_coverage
from calwrap.fitting.options import CalibrationOptions
from calwrap.graph.head.decision import Decision
from calwrap.scoring.outcomes import Outcomes
from calwrap.system.notices import warn


def fit_decision(fit: Outcomes, test: Outcomes, options: CalibrationOptions) -> Decision:
    """The outcomes are those of the stages before, with no threshold."""
    cutoff = set_cutoff(test.own_probability, options.set_coverage) if options.set_coverage else None
    if cutoff == 0:
        warn(f"At --set-coverage {options.set_coverage}, these rows only allow sets that hold every class.")
    if options.max_error:
        return Decision(certify(_judged(fit), _judged(test), options.max_error, options.delta), cutoff)
    return Decision(for_coverage(fit.decision_probability, fit.answered, options.target_coverage), cutoff)


def _judged(outcomes: Outcomes) -> JudgedRows:
    return JudgedRows(outcomes.decision_probability, outcomes.wrong, outcomes.answered)

"""Choose the other targets for coverage and error that a report offers: those that the file can really reach."""

import math
from collections.abc import Iterator

from calwrap.api.trials import Trial, Trials
from calwrap.evaluation.harness import Evaluation
from calwrap.inputs.images.shifts import CLEAN
from calwrap.metrics.row_scores import mean, share
from calwrap.report.targets import Preview, SetPreview, Targets
from calwrap.scoring.breakdown import compute_set_intervals
from calwrap.system.notices import note

COVERAGES = (0.9, 0.95, 0.8, 0.7, 0.5)
COVERAGE_STEPS = 20  # the highest coverage within reach is rounded down to one of so many
COVERAGE_SLACK = 0.02  # a coverage is reached if it is this near, beyond what chance explains
ERRORS = (0.3, 0.2, 0.15, 0.1, 0.05, 0.03, 0.02, 0.01, 0.005, 0.001)
USUAL_ERRORS = (0.1, 0.05)  # these are candidates even where the model's own error is far lower
MOST_ERRORS = 4  # how many levels of error are tried


def find_targets(evaluation: Evaluation, trials: Trials) -> Targets:
    """Return a preview of each target that `wrap` can meet, and that the evaluated rows do not belie."""
    note("Trying other targets for the report")
    coverage_trials = {level: trial for level in COVERAGES if (trial := trials.run({"coverage": level}))}
    most_answered = _find_most_answered(coverage_trials)
    if most_answered is not None:
        level = math.floor(most_answered * COVERAGE_STEPS) / COVERAGE_STEPS
        if level and level not in coverage_trials and (trial := trials.run({"coverage": level})):
            coverage_trials = {level: trial} | coverage_trials
    previews = [
        _make_preview(f"{level:.0%} answered", trial, evaluation)
        for level, trial in coverage_trials.items()
        if _reaches_coverage(trial, level)
    ]
    previews += _preview_errors(evaluation, trials)
    return Targets(previews, most_answered, evaluation.file.manifest.source["kind"] == "checkpoint")


def _find_most_answered(trials: dict[float, Trial]) -> float | None:
    """Return the largest share of the rows that any threshold lets through, or None if every target is below it."""
    trial = trials.get(max(COVERAGES))
    if trial is None or trial.threshold or _reaches_coverage(trial, max(COVERAGES)):
        return None
    return share(trial.sets.get(CLEAN, trial.calibration).answered)


def _reaches_coverage(trial: Trial, level: float) -> bool:
    """Return whether the new file would answer about this share of its calibration rows, and of the clean set."""
    calibration = trial.calibration
    if abs(share(calibration.answered) - level) > max(COVERAGE_SLACK, 2 / len(calibration.labels)):
        return False
    clean = trial.sets.get(CLEAN, calibration)
    deviation = math.sqrt(level * (1 - level) * (1 / calibration.cluster_count + 1 / clean.cluster_count))
    return abs(share(clean.answered) - level) <= COVERAGE_SLACK + 3 * deviation


def _preview_errors(evaluation: Evaluation, trials: Trials) -> Iterator[Preview]:
    """Yield a preview of each limit on the error that can be certified, from the loosest that is worth having."""
    model_error = share(next(iter(evaluation.sets.values())).outcomes.wrong)
    levels = [level for level in ERRORS if level < 2 * model_error or level in USUAL_ERRORS][:MOST_ERRORS]
    for level in levels:
        trial = trials.run({"max_error": level})
        if trial and _keeps_error(trial, level):
            yield _make_preview(f"at most {100 * level:g}% error", trial, evaluation)


def _keeps_error(trial: Trial, level: float) -> bool:
    """Return whether the new file would answer some of the clean set, and not clearly break this limit on it."""
    clean = trial.sets.get(CLEAN, trial.calibration)
    return bool(clean.answered.any()) and compute_set_intervals(clean)["selective_error"][0] <= level


def _make_preview(name: str, trial: Trial, evaluation: Evaluation) -> Preview:
    """Return a trial's coverage and error on each set. Out-of-distribution rows have no error."""
    sets = {}
    for set_name, outcomes in trial.sets.items():
        error = None if evaluation.sets[set_name].ood else mean(outcomes.wrong[outcomes.answered])
        sets[set_name] = SetPreview(share(outcomes.answered), error)
    return Preview(name, trial.command, trial.threshold, sets, trial.losses, trial.spends_rows)

"""Warnings about a fitted file that works, but that its owner should not ship unawares."""

from collections.abc import Sequence

import numpy as np

from calwrap.calibration.threshold import clopper_pearson
from calwrap.fitting.options import CalibrationOptions
from calwrap.schema.errors import listing
from calwrap.schema.manifest import Manifest
from calwrap.scoring.outcomes import Outcomes
from calwrap.system.notices import warn

WORRYING_ECE = 0.05
FEW_ROWS = 100
NEAR_CHANCE = 0.15  # of the way from chance to perfect


def warn_of_lost_options(earlier: Manifest, options: CalibrationOptions) -> None:
    lost = {
        f"--max-error {earlier.guarantee and earlier.guarantee['max_error']}": earlier.guarantee
        and not options.max_error,
        f"--set-coverage {earlier.set_coverage}": earlier.set_coverage and not options.set_coverage,
        "--temperature adaptive": earlier.calibration["method"] == "adaptive" != options.temperature,
        "--adapt": earlier.adaptation and not options.adapts,
    }
    if flags := " ".join(flag for flag, is_lost in lost.items() if is_lost):
        warn(f"The earlier file was made with {flags}, and this one is not. Options are not remembered.")


def advise(outcomes: Outcomes, classes: Sequence[str], options: CalibrationOptions) -> None:
    rows, answered = len(outcomes.labels), outcomes.answered
    accuracy, chance = outcomes.raw.correct.mean(), 1 / len(classes)
    if accuracy < chance + NEAR_CHANCE * (1 - chance):
        warn(
            f"Accuracy is {accuracy:.1%}, near or below chance. Check the class order (--classes), the normalisation "
            "(--mean, --std) and the channel order (images are fed as RGB), or train for longer."
        )
    if rows < FEW_ROWS:
        warn(f"{rows} calibration rows give only a rough temperature and threshold. Aim for 1,000 or more.")
    if (left := outcomes.calibrated.reliability(15).ece) > WORRYING_ECE:
        warn(f"The ECE left on the calibration rows is {left:.3f}: read confidence as a ranking, not a probability.")
    if not options.max_error and abs(answered.mean() - options.target_coverage) > max(0.02, 1 / rows):
        warn(
            f"The file answers {answered.mean():.1%} of the calibration rows, not {options.target_coverage:.1%}: "
            "many of them share one confidence, or are refused for another reason."
        )
    counts = np.bincount(outcomes.labels, minlength=len(classes))
    hits = np.bincount(outcomes.labels[answered], minlength=len(classes))
    neglected = [
        f"{name} ({hit / count:.0%})"
        for name, hit, count in zip(classes, hits, counts, strict=True)
        if 0 < count < rows and clopper_pearson(hit, count)[1] < 0.7 * (hits.sum() - hit) / (rows - count)
    ]
    if neglected:
        warn(f"These classes are answered far less often than the rest: {listing(neglected)}.")

"""What another threshold would give, for each of the usual targets, and the command that makes that file."""

import shlex
from collections.abc import Iterator
from pathlib import PurePath

import numpy as np

from calwrap.calibration.threshold import for_coverage
from calwrap.evaluation.harness import Evaluation
from calwrap.formatting.wording import percent
from calwrap.graph.names import NOVEL
from calwrap.metrics.row_scores import mean
from calwrap.report.pages import Choice, Chooser, Table
from calwrap.scoring.outcomes import Outcomes

COVERAGES = (0.9, 0.98, 0.95, 0.85, 0.8, 0.7, 0.6, 0.5)
ERRORS = (0.001, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3)
STEPS = 200


def chooser(model: str, evaluation: Evaluation) -> Chooser:
    name, first = next(iter(evaluation.sets.items()))
    manifest, outcomes = evaluation.file.manifest, first.outcomes
    eligible = outcomes.reason < NOVEL
    targets = [
        (f"{each:.0%} answered", f"--coverage {each}", for_coverage(outcomes.decision_probability, eligible, each))
        for each in COVERAGES
        if each <= eligible.mean()
    ]
    if not (manifest.prior or manifest.adaptation):  # they refuse --max-error
        targets += [
            (f"at most {100 * level:g}% error", f"--max-error {level}", at) for level, at in _for_errors(outcomes)
        ]
    rows = "" if manifest.data.name else " --data CALIBRATION_ROWS"
    start = (
        f"calwrap wrap {shlex.quote('./' * model.startswith('-') + model)} --same{rows}"
        + " --adapt NEW_ROWS" * bool(manifest.adaptation)
    )
    out = shlex.quote(str(PurePath(model).with_suffix(".new.onnx")))
    choices = [
        Choice(
            title,
            f"The file would abstain below a threshold of about {at:.3f}.",
            _table(evaluation, at),
            f"{start} {flag} --out={out}",
        )
        for title, flag, at in targets
    ]
    caption = (
        f"A preview: each threshold is chosen on the rows of {name} themselves. The command sets its own on the "
        "calibration rows, and is stricter where few of those certify an error. Targets out of reach are not offered."
    )
    if manifest.costs or any(each["class"] and each["delta"] for each in manifest.promises):
        caption += " This file's rules for single classes would abstain on more rows than are shown."
    return Chooser("Choose a target", caption, choices)


def _for_errors(outcomes: Outcomes) -> Iterator[tuple[float, float]]:
    """The lowest threshold at which the error is under each level, with 95% confidence."""
    eligible = outcomes[outcomes.reason < NOVEL]
    if not len(eligible.reason):
        return
    sure, wrong = eligible.decision_probability, eligible.wrong
    places = np.unique(np.quantile(sure, np.arange(STEPS) / STEPS, method="lower")).tolist()
    highest = [eligible.rate(wrong, sure >= at).interval(0.9)[1] for at in places]
    for level in ERRORS:
        if kept := [at for at, error in zip(places, highest, strict=True) if error <= level]:
            yield level, kept[0]


def _table(evaluation: Evaluation, threshold: float) -> Table:
    rows = []
    for name, scored in evaluation.sets.items():
        answered = (scored.outcomes.reason < NOVEL) & (scored.outcomes.decision_probability >= threshold)
        error = None if scored.foreign else mean(scored.outcomes.wrong[answered])
        rows.append([name, percent(float(answered.mean())), percent(error)])
    return Table("", "", ["set", "answered", "error if answered"], rows)

"""Judge which of two files serves better. Of four rules, the first that applies decides.

1. The new file clearly breaks its promise, or has lost something that the old one has: it is worse.
2. The old file clearly breaks its promise, or hardly answers: the new one passes unless it hardly answers.
3. Both have the same options for answering: the paired tests, and clearly fewer right answers is worse too.
4. Otherwise, the paired tests.

Under every rule, a new file that hardly answers is worse.
Blank rows count for the old file and against the new one, so that skipping hard rows cannot get a file through.

"The file" is the calibrated ONNX model that calwrap writes. A promise is a statistical guarantee that a calibrated file
records, such as a limit on the error among its answers. A blank row is one that was drawn for labelling and left
without a label.
"""

from collections.abc import Iterator, Mapping, Sequence

from calwrap.evaluation.differences import WORSE_DIRECTION, WorseningTests, compare_sets
from calwrap.evaluation.harness import Evaluation, ScoredSet
from calwrap.evaluation.promise_checks import check_promises, could_be_broken
from calwrap.formatting.promise_wording import describe_promise_check, list_lost_safeguards
from calwrap.formatting.wording import format_percent
from calwrap.inputs.images.shifts import CLEAN
from calwrap.inputs.succession import find_reasons_to_restart
from calwrap.schema.compare_results import ComparedSet, CompareResult
from calwrap.schema.errors import join_names
from calwrap.schema.figures import PromiseCheck
from calwrap.schema.flags import Flag

LEAST_COVERAGE = 0.1  # a file that answers less is of no use
MOST_PROMISES = 3  # broken promises that a reason names
WORSENING_WORDS = {
    "accuracy": "is clearly less accurate",
    "brier": "is clearly worse at telling when it is right",
    "wrong_and_answered": "gives clearly more wrong answers",
    "right_and_answered": "gives clearly fewer right answers",
}


def judge_replacement(
    old: Evaluation, new: Evaluation, margin: float, *, same_options: bool, same_file: bool
) -> CompareResult:
    """Apply the module's rules to two calibrated files that were scored on the same rows, and return the verdict.

    A file that is compared with itself is never found worse because of blank rows.
    """
    gone = list_lost_safeguards(old.file.manifest, new.file.manifest)
    new_faults = list(_find_new_faults(new, gone))
    old_faults = list(_find_old_faults(old))
    if new_faults:
        rule = 1
    elif old_faults:
        rule = 2
    elif same_options:
        rule = 3
    else:
        rule = 4
    tested = []
    if rule != 2:
        tested = [key for key in WORSE_DIRECTION if same_options or key != "right_and_answered"]
    sets = compare_sets(old, new, WorseningTests(tested, margin, with_blanks=not same_file))

    objections = new_faults or list(_object_to_few_answers(new))
    if not objections and any(each["worse"] for each in sets.values()):
        objections = _describe_worse_figures(
            compare_sets(old, new, WorseningTests(tested, margin, with_blanks=False)), sets
        )
        objections += _explain_wrong_answers(sets.get(CLEAN))
    return CompareResult(
        format=1,
        worse=bool(objections),
        rule=rule,
        reasons=[*objections, *old_faults],
        lost=gone,
        restart=find_reasons_to_restart(old.reader, new.reader),
        sets=sets,
    )


def _find_new_faults(new: Evaluation, gone: Sequence[str]) -> Iterator[str]:
    """Yield the reasons that rule out the new file: something that it has lost, or a promise that it breaks.

    Promises say nothing of shifted rows, so only the clean ones are looked at.
    """
    if gone:
        yield f"The new file has lost {join_names(gone, 5)}."
    scored = new.sets.get(CLEAN)
    if scored is None:
        return
    if broken := _describe_broken(check_promises(scored, new.file.manifest)):
        yield f"The new file breaks a promise. {broken}"
    elif could_be_broken(scored, new.file.manifest):
        yield "The blank rows could hide that the new file breaks a promise. Label them, and compare again."


def _find_old_faults(old: Evaluation) -> Iterator[str]:
    """Yield why the old file is no standard to meet: it breaks a promise on clean rows, or hardly answers."""
    scored = old.sets.get(CLEAN)
    if scored is None:
        return
    coverage = _compute_coverage(scored, blanks_answered=True)
    if broken := _describe_broken(check_promises(scored, old.file.manifest)):
        yield f"The old file breaks a promise. {broken}"
    elif coverage < LEAST_COVERAGE:
        yield f"The old file answers only {format_percent(coverage)} of the rows."


def _object_to_few_answers(new: Evaluation) -> Iterator[str]:
    """Yield an objection if the new file hardly answers the clean rows."""
    scored = new.sets.get(CLEAN)
    if scored is None:
        return
    coverage = _compute_coverage(scored, blanks_answered=False)
    if coverage < LEAST_COVERAGE:
        yield f"The new file answers only {format_percent(coverage)} of the rows."


def _compute_coverage(scored: ScoredSet, blanks_answered: bool) -> float:
    """Return the share of the sample that is answered, with its blank rows taken to be all answered, or none."""
    answered = int(scored.outcomes.answered.sum())
    if blanks_answered:
        answered += scored.blank_rows
    return answered / (len(scored.rows) + scored.blank_rows)


def _describe_broken(checks: Sequence[PromiseCheck]) -> str:
    """Return a sentence for each of the first few broken promises, or "" if none is broken."""
    return " ".join([describe_promise_check(each) for each in checks if each["verdict"] == "broken"][:MOST_PROMISES])


def _describe_worse_figures(labelled: Mapping[str, ComparedSet], with_blanks: Mapping[str, ComparedSet]) -> list[str]:
    """Return a sentence for each figure that the labelled rows show to be worse, or else one that blames the blanks."""
    shown = [
        f"On {name}, the new file {WORSENING_WORDS[key]}: {figure['new']:.3f}, against {figure['old']:.3f}."
        for name, each in labelled.items()
        for key, figure in each["figures"].items()
        if figure["worse"]
    ]
    blanks = max(each["blank_rows"] for each in with_blanks.values())
    return shown or [f"The {blanks:,} blank rows could hide that the new file is worse. Label them, and compare again."]


def _explain_wrong_answers(compared: ComparedSet | None) -> list[str]:
    """Return the cause and the mend, where the new file gives more wrong answers only because it answers more rows.

    That is common after a drift, when the old file's gate refuses many rows and the renewed one knows them.
    """
    if compared is None:
        return []
    wrong = compared["figures"]["wrong_and_answered"]
    answered = compared["figures"]["coverage"]
    if not wrong["worse"] or answered["new"] <= answered["old"] or not answered["old"]:
        return []
    old_error = wrong["old"] / answered["old"]
    new_error = wrong["new"] / answered["new"]
    if new_error > old_error:
        return []
    explanation = (
        f"That is because it answers {format_percent(answered['new'])} of the rows, against "
        f"{format_percent(answered['old'])}. Of its answers {format_percent(new_error)} are wrong, against "
        f"{format_percent(old_error)}. If you can bear that many wrong answers, deploy it all the same. Otherwise make "
        f"it again with a lower {Flag('coverage')} or {Flag('max_error')}, and compare on other rows."
    )
    return [explanation]

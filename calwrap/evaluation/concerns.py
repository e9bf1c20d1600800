"""Find what speaks against shipping a calibrated file, in the order of cause and effect.

The first concern is the main cause. One that merely follows from it, such as a class with no answers where most rows
are refused, is left out.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from calwrap.calibration.rates import clopper_pearson
from calwrap.data.new_classes import describe_class_counts
from calwrap.evaluation.requirements import describe_missed_limit
from calwrap.formatting.promise_wording import describe_promise_check
from calwrap.formatting.wording import format_percent
from calwrap.schema.figures import PromiseCheck
from calwrap.schema.results import ManifestJson, Requirement
from calwrap.scoring.breakdown import find_class_alerts

COLLAPSED = 0.1  # a class that is right less often than this has collapsed
LEAST_ROWS = 5  # that a class needs, before it is said to have collapsed
RARE = 0.25  # a class is rare if it has less than this much of an even share of the rows
MOST_NAMED = 3  # of the classes, groups or promises that share one fault
ROUGH_ECE = 0.08  # a larger calibration error is a doubt
MANY_REFUSED = 0.15  # so much more of the rows refused than in calibration is a doubt
MOST_REFUSED = 0.5  # and this much rules the file out
REFUSALS = {
    "novel": "It refuses {} of these rows as novel: they are unlike the rows that it was calibrated on.",
    "low_confidence": "It is too unsure to answer {} of these rows.",
    "invalid": "The model gives no usable scores for {} of these rows.",
}

Figures = Mapping[str, Any]  # of one set, with its classes as a list


class Remedy(Enum):
    """What would remove a concern."""

    CALIBRATE = auto()  # fit the head again, on rows like these
    CERTIFY = auto()  # test the file's promises again, on rows like these
    CERTIFY_GROUPS = auto()
    LIMIT_MISSES = auto()
    LIMIT_CLASS_ERRORS = auto()
    CHECK_INPUTS = auto()
    RETRAIN = auto()


@dataclass(frozen=True)
class Concern:
    """One fault of a file, in words."""

    text: str
    rules_out: bool  # the file should not ship. Otherwise the user must weigh it
    remedy: Remedy | None = None
    subjects: Sequence[str] = ()  # the classes or groups that it names


def find_concerns(
    figures: Figures,
    model: ManifestJson,
    checks: Sequence[PromiseCheck],
    requirements: Sequence[Requirement],
    has_groups: bool,
) -> list[Concern]:
    """Return the concerns about a file on one set. Root causes come first, then the rest that rule the file out."""
    causes = [*_find_refusals(figures, model), *_find_inverted_accuracy(figures, model)]
    others = [
        *_find_broken_promises(checks),
        *_find_missed_limits(requirements),
        *_find_lost_classes(figures, is_explained=any(cause.rules_out for cause in causes)),
        *_find_weak_accuracy(figures, model),
        *_find_blank_rows(figures),
        *_find_unpromised_groups(figures, model, has_groups),
    ]
    named = {subject for concern in others for subject in concern.subjects}
    others += [concern for concern in _find_class_alerts(figures, model) if named.isdisjoint(concern.subjects)]
    for concern in _find_new_classes(figures):
        new_share = sum(figures["new_classes"].values()) / figures["n"]
        if new_share >= max(figures["refused"]["novel"], 1 - figures["calibrated"]["accuracy"]) / 2:
            causes.insert(0, concern)
        else:
            others.append(concern)
    if (ece := figures["calibrated"]["ece"]) > ROUGH_ECE:
        text = f"Its confidence is {100 * ece:.1f} points from its accuracy, on average."
        others.append(Concern(text, False, Remedy.CALIBRATE))
    return [*causes, *sorted(others, key=lambda concern: not concern.rules_out)]


def _find_refusals(figures: Figures, model: ManifestJson) -> Iterator[Concern]:
    """Yield a concern if the file answers nothing, or refuses far more of these rows than of its calibration rows."""
    coverage = figures["coverage"]
    usually_refused = model["calibration"]["refused"]
    excess = {reason: share - usually_refused.get(reason, 0) for reason, share in figures["refused"].items()}
    reason = max(excess, key=excess.__getitem__)
    refused = figures["refused"][reason]
    least_refused = clopper_pearson(round(refused * figures["n"]), figures["n"])[0]
    is_far_more = least_refused - usually_refused.get(reason, 0) > MANY_REFUSED
    is_far_fewer = model["expected_coverage"] - figures["intervals"]["coverage"][1] > MANY_REFUSED
    # A prior or an adaptation changes how often the file is unsure, so there its expected coverage is the guide.
    if coverage and not is_far_fewer and (reason == "low_confidence" or not is_far_more):
        return
    answered = format_percent(coverage) if coverage else "none"
    sentences = [
        REFUSALS[reason].format(format_percent(refused)),
        f"It answers {answered}, where {format_percent(model['expected_coverage'])} was expected.",
    ]
    rules_out = not coverage or max(excess[reason], sum(excess.values())) > MOST_REFUSED
    yield Concern(" ".join(sentences), rules_out, Remedy.CHECK_INPUTS if reason == "invalid" else Remedy.CALIBRATE)


def _find_new_classes(figures: Figures) -> Iterator[Concern]:
    if new := figures["new_classes"]:
        share = format_percent(sum(new.values()) / figures["n"])
        text = f"It lacks the classes of {share} of these rows, and cannot be right on them"
        yield Concern(f"{text}: {describe_class_counts(new)}.", False, Remedy.RETRAIN)


def _is_below_chance(figures: Figures, model: ManifestJson) -> bool:
    """Return whether a file that picks one class is right clearly less often than a guess, on the classes it has."""
    known_share = 1 - sum(figures["new_classes"].values()) / figures["n"]
    return not model["multi_label"] and figures["intervals"]["accuracy"][1] < known_share / len(model["classes"])


def _find_inverted_accuracy(figures: Figures, model: ManifestJson) -> Iterator[Concern]:
    if _is_below_chance(figures, model):
        yield Concern("It is right less often than a guess would be.", True, Remedy.CHECK_INPUTS)


def _find_weak_accuracy(figures: Figures, model: ManifestJson) -> Iterator[Concern]:
    """Yield a concern for each rare class whose answers are mostly wrong, and one if a constant answer would do."""
    for each in find_rare_classes(figures):
        if each["intervals"]["answer_error"][0] > 0.5 and not model["costs"]:
            text = f"Most answers that name “{each['name']}” are wrong."
            yield Concern(text, True, Remedy.LIMIT_CLASS_ERRORS, [each["name"]])
    if model["multi_label"] or _is_below_chance(figures, model):
        return
    if figures["intervals"]["accuracy"][0] <= find_commonest_class(figures)["n"] / figures["n"]:
        text = "It is not clearly more accurate than always answering the commonest class."
        yield Concern(text, True, Remedy.RETRAIN)


def _find_broken_promises(checks: Sequence[PromiseCheck]) -> Iterator[Concern]:
    broken = [check for check in checks if check["verdict"] == "broken"]
    for check in broken[:MOST_NAMED]:
        yield Concern(describe_promise_check(check), True, Remedy.CERTIFY)


def _find_missed_limits(requirements: Sequence[Requirement]) -> Iterator[Concern]:
    for limit in requirements:
        if not limit["met"]:
            yield Concern(f"The requirement {limit['requirement']} is not met. {describe_missed_limit(limit)}", True)


def _find_lost_classes(figures: Figures, is_explained: bool) -> Iterator[Concern]:
    """Yield a concern for the classes that the model hardly knows, and one for those that it knows and never answers.

    Neither is a fault of its own where `is_explained` says that the whole set fares badly.
    """
    if is_explained:
        return
    classes = [each for each in figures["classes"] if each["n"] >= LEAST_ROWS]
    if collapsed := list(filter(_has_collapsed, classes)):
        entries = [
            f"“{each['name']}” ({format_percent(each['accuracy'])} of {each['n']:,} rows right)" for each in collapsed
        ]
        text = f"The model hardly ever recognises {_list_briefly(entries)}."
        yield Concern(text, True, Remedy.RETRAIN, [each["name"] for each in collapsed])
    if unanswered := [each for each in classes if not each["answers"] and not _has_collapsed(each)]:
        entries = [
            f"“{each['name']}” (it abstains on {format_percent(1 - each['coverage'])} of its {each['n']:,} rows)"
            for each in unanswered
        ]
        text = f"The file never gives the answer {_list_briefly(entries)}."
        yield Concern(text, True, Remedy.CALIBRATE, [each["name"] for each in unanswered])


def _has_collapsed(class_figures: Figures) -> bool:
    """Return whether a class is hardly ever the model's label or a right answer, and is missed or never answered."""
    answered_rightly = class_figures["coverage"] - class_figures["missed"]
    if max(class_figures["accuracy"], answered_rightly) >= COLLAPSED:
        return False
    return bool(class_figures["missed"] > COLLAPSED or not class_figures["answers"])


def _list_briefly(entries: Sequence[str]) -> str:
    """Return the first few entries as a list in a sentence, with a count of any more."""
    shown = list(entries[:MOST_NAMED])
    if more := len(entries) - len(shown):
        shown.append(f"{more:,} more")
    return f"{', '.join(shown[:-1])} or {shown[-1]}" if len(shown) > 1 else shown[0]


def _find_blank_rows(figures: Figures) -> Iterator[Concern]:
    if blanks := figures["blank_rows"]:
        low, high = map(format_percent, figures["intervals"]["selective_error"])
        text = (
            f"Of the {figures['n'] + blanks:,} rows of the sample, {blanks:,} {'is' if blanks == 1 else 'are'} blank, "
            f"so the error among its answers could be anything from {low} to {high}. Label them to narrow that."
        )
        yield Concern(text, False)


def _find_unpromised_groups(figures: Figures, model: ManifestJson, has_groups: bool) -> Iterator[Concern]:
    """Yield one concern for all the groups whose error is clearly above a limit that is not promised of them."""
    if not (guarantee := model["guarantee"]):
        return
    if "by" in guarantee and not has_groups:
        yield Concern(f"These rows have no column {guarantee['by']}, so nothing is known of its groups.", False)
    errors = {}  # of the groups that are above the limit
    for name, group in figures.get("groups", {}).items():
        is_promised = name.removeprefix(f"{guarantee.get('by')}=") in guarantee.get("groups", ())
        if group["intervals"]["selective_error"][0] > guarantee["max_error"] and not is_promised:
            errors[name] = format_percent(group["selective_error"])
    if errors:
        clauses = [f"the group {name or '(empty)'}, {error} of answers are wrong" for name, error in errors.items()]
        limit = f"The limit of {100 * guarantee['max_error']:g}% is promised only overall."
        yield Concern(f"In {'; in '.join(clauses[:MOST_NAMED])}. {limit}", False, Remedy.CERTIFY_GROUPS, list(errors))


def _find_class_alerts(figures: Figures, model: ManifestJson) -> Iterator[Concern]:
    """Yield a concern for each class that is missed, or is a wrong answer, far more often than the others."""
    by_name = {each["name"]: each for each in figures["classes"]}
    for alert in find_class_alerts(by_name, model["promises"]):
        remedy = Remedy.LIMIT_MISSES if alert.kind == "max_miss" else Remedy.LIMIT_CLASS_ERRORS
        yield Concern(alert.finding, False, remedy, [alert.name])


def find_commonest_class(figures: Figures) -> Figures:
    """Return the figures of the class that has the most rows."""
    return max(figures["classes"], key=lambda each: each["n"])


def find_rare_classes(figures: Figures) -> list[Figures]:
    """Return the figures of the few rare classes whose answers are most surely wrong."""
    bound = RARE * figures["n"] / len(figures["classes"])
    rare = [each for each in figures["classes"] if each["n"] < bound and each["answers"]]
    return sorted(rare, key=lambda each: -each["intervals"]["answer_error"][0])[:MOST_NAMED]

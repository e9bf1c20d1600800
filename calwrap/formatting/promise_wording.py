"""A file's promises, and what became of them, in the same words everywhere.

A promise is a statistical guarantee that a calibrated file records, such as a limit on the error among its answers.
"""

from collections.abc import Sequence

from calwrap.formatting.wording import format_percent
from calwrap.schema.errors import join_names
from calwrap.schema.figures import PromiseCheck
from calwrap.schema.manifest import Manifest

VERDICTS = {"broken": "is broken", "unsettled": "is not contradicted", "holds": "holds"}  # the worst first


def _state_promise(kind: str, name: str | None, level: float, group: str | None = None) -> str:
    """Return a promise as a clause, such as "at most 5% of answers are wrong". `name` is its class, if it has one."""
    share = f"{100 * level:g}%"
    if kind == "set_coverage":
        return f"sets hold {'the true class' if name is None else name} {share} of the time"
    if kind == "max_miss":
        return f"at most {share} of {name} is missed"
    which = "answers" if name is None else f"the answers that name {name}"
    where = "" if group is None else f" in the group {group}"
    return f"at most {share} of {which}{where} are wrong"


def describe_promise_check(check: PromiseCheck) -> str:
    """Return a sentence on whether a promise holds on labelled rows, with the evidence."""
    promise = f"The promise that {_state_promise(check['kind'], check['class'], check['level'], check['group'])}"
    if check["observed"] is None:
        return f"{promise} has no rows here to judge it."
    low, high = map(format_percent, check["interval"])
    evidence = f"{check['rows']:,} labelled rows give {format_percent(check['observed'])} ({low} to {high})"
    return f"{promise} {VERDICTS[check['verdict']]}: {evidence}."


def sort_worst_first(checks: list[PromiseCheck]) -> list[PromiseCheck]:
    """Return the checks in order: the broken promises, then the unsettled ones, then those that hold."""
    order = list(VERDICTS)
    return sorted(checks, key=lambda check: order.index(check["verdict"]))


def describe_losses(losses: Sequence[str]) -> str:
    """Return a sentence on what a new file would lack, or nothing if it would lack nothing."""
    return f"It would lose {join_names(losses, 5)}." if losses else ""


def list_lost_safeguards(old: Manifest, new: Manifest) -> list[str]:
    """Return in words the novelty gate, the promises and the way of deciding that only the old file has."""
    losses = []
    if old.novelty_threshold is not None and new.novelty_threshold is None:
        losses.append("the novelty gate")
    return losses + _list_lost_promises(old, new) + _list_lost_decisions(old, new)


def _list_lost_promises(old: Manifest, new: Manifest) -> list[str]:
    """Return the old file's promises that the new one lacks, or makes only at a looser level."""
    losses = []
    new_levels = _collect_levels(new)
    for (kind, name), old_level in _collect_levels(old).items():
        new_level = new_levels.get((kind, name))
        if new_level is None or _is_looser(kind, new_level, old_level):
            losses.append(f"the promise that {_state_promise(kind, name, old_level)}")
    if old.guarantee and new.guarantee:
        groups = set(old.guarantee.get("groups", ())) - set(new.guarantee.get("groups", ()))
        if groups:
            losses.append(f"the promise for the groups {join_names(sorted(groups), 6)}")
    return losses


def _is_looser(kind: str, level: float, other_level: float) -> bool:
    """Return whether a level promises less than another: a lower coverage of sets, or a higher limit on errors."""
    return level < other_level if kind == "set_coverage" else level > other_level


def _list_lost_decisions(old: Manifest, new: Manifest) -> list[str]:
    """Return the tuned threshold, the costs and the class mix that only the old file decides by.

    An adaptation does not count: it stands in for labels, and ends when the file is renewed with some.
    """
    losses = []
    if (tuned := old.tuned_threshold) and not new.tuned_threshold:
        if "balanced_by" in tuned:
            losses.append(f"the decisions that {tuned['balanced_by']} balanced")
        else:
            losses.append(f"the tuned threshold of {tuned['score']:.3g} for deciding on {tuned['class']}")
    if old.costs and not new.costs:
        losses.append("the costs that chose its decisions")
    if old.prior and not (new.prior or new.adaptation):
        losses.append("the class mix that its decisions assumed")
    return losses


def _collect_levels(manifest: Manifest) -> dict[tuple[str, str | None], float]:
    """Return the level of each of a file's promises, by its kind and its class. The class None means all classes."""
    levels: dict[tuple[str, str | None], float] = {
        (promise["kind"], promise["class"]): promise["level"]
        for promise in manifest.promises
        if promise["class"] is not None
    }
    if manifest.guarantee:
        levels["max_error", None] = manifest.guarantee["max_error"]
    if manifest.set_coverage:
        levels["set_coverage", None] = manifest.set_coverage
    return levels

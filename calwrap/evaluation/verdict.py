"""Reach the one verdict on a calibrated file, which the terminal, the JSON and the report all give."""

from collections.abc import Callable, Collection, Iterator, Sequence

from calwrap.evaluation.concerns import (
    MOST_NAMED,
    Concern,
    Figures,
    find_commonest_class,
    find_concerns,
    find_rare_classes,
)
from calwrap.evaluation.harness import Evaluation
from calwrap.evaluation.promise_checks import check_promises
from calwrap.formatting.promise_wording import describe_promise_check, sort_worst_first
from calwrap.formatting.wording import format_percent
from calwrap.schema.results import EvaluateResult, ManifestJson, Mend, Verdict


def reach_verdict(
    evaluation: Evaluation, result: EvaluateResult, find_mend: Callable[[Sequence[Concern]], Mend | None]
) -> Verdict:
    """Return whether the file is fit to ship, judged on the first set, with the reasons in words.

    `find_mend` is given the concerns, with the main cause first, and says what to do about it.
    """
    name, first = next(iter(result["sets"].items()))
    figures: Figures = {**first, "classes": [{"name": key, **each} for key, each in first["classes"].items()]}
    scored = evaluation.sets[name]
    model = result["model"]
    checks = sort_worst_first(check_promises(scored, evaluation.file.manifest))
    concerns = find_concerns(figures, model, checks, result.get("requirements", []), scored.outcomes.groups is not None)
    objections = [concern.text for concern in concerns if concern.rules_out]
    if objections:
        ship = "no"
        opening = "Not as it is."
    elif concerns:
        ship = "doubtful"
        opening = "Only if you can live with what follows."
    else:
        error = format_percent(figures["selective_error"])
        low, high = map(format_percent, figures["intervals"]["selective_error"])
        ship = "yes"
        opening = (
            f"Yes, for inputs like these, if an error of {error} among its answers (95% interval {low} to {high}) is "
            "low enough for you."
        )
    kept_promises = [describe_promise_check(each) for each in checks if each["verdict"] != "broken"]
    named = {subject for concern in concerns for subject in concern.subjects}
    sentences = [
        opening,
        *(concern.text for concern in concerns),
        *kept_promises[:MOST_NAMED],
        *_describe_context(figures, model, named),
    ]
    return Verdict(
        ship=ship, text=" ".join(sentences), promises=checks, objections=objections, mend=find_mend(concerns)
    )


def _describe_context(figures: Figures, model: ManifestJson, named: Collection[str]) -> Iterator[str]:
    """Yield sentences that put the accuracy in context: a trivial baseline, the worst class, and the rare classes."""
    if not model["multi_label"]:
        commonest = find_commonest_class(figures)
        yield (
            f"It is right on {format_percent(figures['calibrated']['accuracy'])} of these rows. Always answering the "
            f"commonest class, “{commonest['name']}”, would score {format_percent(commonest['n'] / figures['n'])}."
        )
    kind = "label" if model["multi_label"] else "class"
    yield from _describe_worst(figures, f"known {kind}" if figures["new_classes"] else kind, named)
    for each in find_rare_classes(figures):
        yield (
            f"Of the {each['answers']:,} answers that name the rare class “{each['name']}”, "
            f"{format_percent(each['answer_error'])} are wrong, against "
            f"{format_percent(figures['selective_error'])} of all answers."
        )


def _describe_worst(figures: Figures, kind: str, named: Collection[str]) -> Iterator[str]:
    """Yield a sentence on the worst class, and one on the worst group, unless a concern has `named` it already.

    They are ranked by the lower end of an interval, so that a class of two rows does not lose by chance.
    """
    worst = max(figures["classes"], key=lambda each: each["intervals"]["missed"][0])
    if worst["missed"] and worst["name"] not in named:
        yield (
            f"The worst {kind} is “{worst['name']}”: it misses {format_percent(worst['missed'])} of its "
            f"{worst['n']:,} rows."
        )
    for name, group in list(figures.get("groups", {}).items())[:1]:
        if (error := group["selective_error"]) and name not in named:
            yield f"The worst group is {name or '(empty)'}, where {format_percent(error)} of answers are wrong."

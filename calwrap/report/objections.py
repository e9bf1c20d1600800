"""The reasons not to ship a file that its headline figures hide."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from calwrap.formatting.wording import number, percent
from calwrap.schema.results import ManifestJson, Requirement

COLLAPSED, LEAST_ROWS = 0.1, 5  # a class that is right less often, on at least so many rows
RARE = 0.25  # of an even share
MOST_RARE = 3

Figures = Mapping[str, Any]  # of one set, with its classes as a list


def objections(figures: Figures, model: ManifestJson, requirements: Sequence[Requirement]) -> Iterator[str]:
    for limit in requirements:
        if not limit["met"]:
            yield f"The requirement {limit['requirement']} is not met: it is {number(limit['value'])}."
    collapsed = [
        f"“{each['name']}” ({percent(each['accuracy'])} of {each['n']:,} rows right, {each['answers']:,} answers)"
        for each in figures["classes"]
        if each["n"] >= LEAST_ROWS
        and (not each["answers"] or (each["accuracy"] < COLLAPSED and each["missed"] > COLLAPSED))
    ]
    if collapsed:
        yield f"These classes have collapsed, and are hardly ever answered rightly: {', '.join(collapsed)}."
    for each in _rare(figures):
        if each["intervals"]["answer_error"][0] > 0.5 and not model["costs"]:
            yield f"Most answers that name “{each['name']}” are wrong."
    if (guarantee := model["guarantee"]) and figures["intervals"]["selective_error"][0] > guarantee["max_error"]:
        error, most = percent(figures["selective_error"]), percent(guarantee["max_error"])
        yield f"Its error of {error} here breaks its guarantee of {most}."
    if not model["multi_label"] and figures["intervals"]["accuracy"][0] <= _commonest(figures)["n"] / figures["n"]:
        yield "It is not clearly more accurate than always answering the commonest class."
    if not figures["coverage"]:
        yield "It answers nothing."


def yardsticks(figures: Figures, model: ManifestJson) -> Iterator[str]:
    if not model["multi_label"]:
        commonest = _commonest(figures)
        yield (
            f"It is right on {percent(figures['raw']['accuracy'])} of these rows. Always answering the commonest "
            f"class, “{commonest['name']}”, would score {percent(commonest['n'] / figures['n'])}."
        )
    for each in _rare(figures):
        yield (
            f"Of the {each['answers']:,} answers that name the rare class “{each['name']}”, "
            f"{percent(each['answer_error'])} are wrong, against {percent(figures['selective_error'])} of all answers."
        )


def _commonest(figures: Figures) -> Figures:
    return max(figures["classes"], key=lambda each: each["n"])


def _rare(figures: Figures) -> list[Figures]:
    """Those whose answers are most surely wrong."""
    bound = RARE * figures["n"] / len(figures["classes"])
    rare = [each for each in figures["classes"] if each["n"] < bound and each["answers"]]
    return sorted(rare, key=lambda each: -each["intervals"]["answer_error"][0])[:MOST_RARE]

"""Figures as text, the same in the terminal, in tables and in reports."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from calwrap.schema.errors import listing
from calwrap.schema.manifest import Adaptation

UNDEFINED = "–"
Sets = Mapping[str, Mapping[str, Any]]
Columns = dict[str, Callable[[Mapping[str, Any]], str]]


def number(value: float | None, digits: int = 3) -> str:
    return UNDEFINED if value is None else f"{value:.{digits}f}"


def percent(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.1%}"


def guarantee_text(guarantee: Mapping[str, Any]) -> str:
    error, sure = 100 * guarantee["max_error"], 100 * (1 - guarantee["delta"])
    return f"at most {error:g}% of answers are wrong, with {sure:g}% confidence, from {guarantee['rows']:,} rows"


def mix_text(shares: Sequence[float], classes: Sequence[str]) -> str:
    return listing((f"{name} {percent(share)}" for name, share in zip(classes, shares, strict=False)), 4)


def adaptation_text(adaptation: Adaptation, classes: Sequence[str]) -> str:
    mix = mix_text(adaptation["class_mix"], classes)
    return f"on {adaptation['rows']:,} unlabelled rows, assuming that their class mix is {mix}"


def rehearsed_text(sets: Sets) -> str:
    """Empty if no set was."""
    names = [name for name, figures in sets.items() if figures.get("rehearsed")]
    return (
        f"Rehearsed: {listing(names)}. The file learned from such damage, so that is no test of an unseen shift."
        * bool(names)
    )


def set_title(name: str, figures: Mapping[str, Any]) -> str:
    return name + " (rehearsed)" * figures.get("rehearsed", False)


def own_and_foreign(sets: Sets) -> tuple[Sets, Sets]:
    own = {name: figures for name, figures in sets.items() if "selective_error" in figures}
    return own, {name: figures for name, figures in sets.items() if name not in own}


def abstention_table(own: Sets) -> tuple[list[str], list[list[str]]]:
    first = next(iter(own.values()))
    columns: Columns = {
        "error if answered": lambda each: percent(each["selective_error"]),
        "wrong and answered": lambda each: percent(each["wrong_and_answered"]),
    }
    extras: Columns = {}
    if any("auroc" in each for each in own.values()):
        extras["AUROC"] = lambda each: number(each.get("auroc"))
    if "decision_accuracy" in first:
        extras["decision accuracy"] = lambda each: number(each["decision_accuracy"])
    if "set_size" in first:
        extras["set size"] = lambda each: number(each["set_size"], 2)
        extras["set coverage"] = lambda each: percent(each["set_coverage"])
    if "official" in first:
        extras[first["official"]["name"]] = lambda each: number(each["official"]["value"])
    return _table("set", own, columns | _refusals(own) | extras)


def foreign_table(foreign: Sets) -> tuple[list[str], list[list[str]]]:
    columns: Columns = {
        "raw confidence": lambda each: number(each["raw"]["mean_confidence"]),
        "calibrated": lambda each: number(each["calibrated"]["mean_confidence"]),
        "AUROC": lambda each: number(each["auroc"]),
        "by confidence": lambda each: number(each["auroc_confidence"]),
    }
    if any("set_size" in each for each in foreign.values()):
        columns["set size"] = lambda each: number(each["set_size"], 2)
    return _table("foreign set", foreign, _refusals(foreign) | columns)


def _refusals(sets: Sets) -> Columns:
    def column(reason: str) -> Callable[[Mapping[str, Any]], str]:
        return lambda each: percent(each["refused"][reason])

    words = {"low_confidence": "unsure", "novel": "novel", "invalid": "invalid"}
    seen = [reason for reason in words if any(each["refused"][reason] for each in sets.values())]
    return {words[reason]: column(reason) for reason in seen}


def _table(title: str, sets: Sets, columns: Columns) -> tuple[list[str], list[list[str]]]:
    rows = [
        [set_title(name, each), f"{each['n']:,}", percent(each["coverage"]), *(cell(each) for cell in columns.values())]
        for name, each in sets.items()
    ]
    return [title, "rows", "answered", *columns], rows

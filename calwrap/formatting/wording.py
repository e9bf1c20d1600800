"""Figures as text, the same in the terminal, in tables and in reports."""

from collections.abc import Callable, Mapping
from typing import Any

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
        [name, f"{each['n']:,}", percent(each["coverage"]), *(cell(each) for cell in columns.values())]
        for name, each in sets.items()
    ]
    return [title, "rows", "answered", *columns], rows

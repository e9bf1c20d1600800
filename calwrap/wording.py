"""Figures as text, the same in the terminal, in tables and in reports."""

UNDEFINED = "–"


def number(value: float | None, digits: int = 3) -> str:
    return UNDEFINED if value is None else f"{value:.{digits}f}"


def percent(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.1%}"

"""Printing to stdout. Users' text is never read as markup or as terminal codes."""

import json
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import click

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: object) -> str:
    return CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def print_alerts(alerts: Sequence[str], warned: bool = True) -> None:
    """These come first. A terminal has just shown them as warnings, but whoever reads a saved output has not."""
    if alerts and not (warned and sys.stdout.isatty()):
        click.echo(printable("\n".join(alerts)) + "\n")


def print_pairs(pairs: Iterable[tuple[str, object]]) -> None:
    print_table(None, list(pairs), text_columns=(0, 1))


def print_table(
    header: Sequence[str] | None, rows: Sequence[Sequence[object]], text_columns: Collection[int] = (0,)
) -> None:
    """Plain aligned columns that are never cut to the terminal's width, so that no path or figure is lost."""
    cells = [[printable(cell) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        padded = (
            cell.ljust(width) if column in text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        click.secho("  ".join(padded).rstrip(), bold=bool(header and number == 0) or None)

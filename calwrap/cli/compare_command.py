import sys
from pathlib import Path
from typing import Any

import click

import calwrap
from calwrap.cli import flags
from calwrap.cli.output import print_json, print_table, printable
from calwrap.evaluation.options import CompareOptions
from calwrap.formatting.wording import number
from calwrap.schema.errors import listing
from calwrap.schema.monitor_results import ComparedSet

WORDS = {"brier": "Brier score of confidence", "wrong_and_answered": "wrong and answered", "coverage": "answered"}
SHOWN_ROWS = 10


@click.command("compare", cls=flags.InSections)
@click.argument("old", type=flags.PATH)
@click.argument("new", type=flags.PATH)
@flags.declared(CompareOptions)
@flags.as_json
def command(old: Path, new: Path, as_json: bool, **chosen: Any) -> None:
    """Test whether a new file is worse than an old one, on the same rows.

    The exit status is 3 if it is.
    """
    result = calwrap.compare(old, new, **flags.given(chosen))
    if as_json:
        print_json(result)
    else:
        for name, found in result["sets"].items():
            _print_set(name, found)
        if result["lost"]:
            click.echo(printable(f"{new} has lost {listing(result['lost'], 5)}."))
        click.echo(printable(f"{new} is {'worse' if result['worse'] else 'not shown to be worse'} than {old}."))
    if result["worse"]:
        sys.exit(flags.FAILED_CHECK)


def _print_set(name: str, found: ComparedSet) -> None:
    rows = [
        [
            WORDS.get(key, key),
            *map(number, (each["old"], each["new"])),
            f"{each['difference']:+.3f}",
            "{:+.3f} to {:+.3f}".format(*each["interval"]),
            "worse" if each["worse"] else "",
        ]
        for key, each in found["figures"].items()
    ]
    print_table([f"{name}, {found['n']:,} rows", "old", "new", "change", "95% interval", ""], rows, (0, 5))
    changed = found["changed"]
    click.echo(f"\n{len(changed):,} answers changed{'. --json lists them all:' if changed else '.'}")
    if changed:
        rows = [
            [each["row"], each["true"] or "", each["old"] or "(abstains)", each["new"] or "(abstains)"]
            for each in changed[:SHOWN_ROWS]
        ]
        print_table(["row", "truth", "old", "new"], rows, range(4))
    click.echo()

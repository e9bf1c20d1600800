from pathlib import Path
from typing import Any

import click

import calwrap
from calwrap.cli import flags
from calwrap.cli.output import print_json, printable
from calwrap.evaluation.options import ReviewOptions


@click.command("review", cls=flags.InSections)
@click.argument("model", type=flags.PATH)
@flags.declared(ReviewOptions)
@flags.as_json
def command(model: Path, as_json: bool, **chosen: Any) -> None:
    """Pick the rows that are worth labelling.

    Doubtful rows are picked more often, and the file records each one's chance, so that its label is weighed rightly.
    """
    result = calwrap.review(model, **flags.given(chosen))
    if as_json:
        print_json(result)
        return
    click.echo(printable(f"Wrote {result['picked']:,} of {result['rows']:,} rows to {result['path']}."))
    click.echo("Fill in their labels from the top, and pass the file as --labels to monitor, evaluate or wrap.")

"""The `calwrap study` command."""

from pathlib import Path
from typing import Any

import click

from calwrap.cli import flags
from calwrap.cli.output import print_json
from calwrap.formatting.plain_text import escape_controls
from calwrap.schema.errors import CalwrapError


@click.command("study")
@click.argument("file", type=flags.PATH)
@click.option("--out", type=flags.PATH, help="The folder for runs and results. [default: FILE's name + -results]")
@click.option("--plugin", multiple=True, help="Add this plugin setting to every grid. Repeatable.")
@click.option("--epochs", type=int, help="Replace every run's epochs: 1 tries a study out.")
@click.option("--shard", metavar="I/N", help="Do every Nth run from the Ith, to share a study between machines.")
@flags.download
@flags.compute
@flags.as_json
def command(file: Path, as_json: bool, **chosen: Any) -> None:
    """Run a grid of data × architecture × plugin × seed, and compare the results.

    Run it again to resume. --batch-size and --seed replace the file's.
    """
    from calwrap.studies.study import study

    result = study(file, **flags.keep_given(chosen))
    if as_json:
        print_json(result)
    else:
        click.echo(escape_controls(f"{result['finished']} of {result['runs']} runs have finished."))
        click.echo(
            escape_controls(f"Wrote report.html, figures and results (.md, .csv, .json, .tex) in {result['path']}")
        )
    if failed := result["failed"]:
        raise CalwrapError(f"{len(failed)} of the runs failed. The first: {next(iter(failed.values()))}")

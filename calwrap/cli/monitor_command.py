from pathlib import Path
from typing import Any

import click

import calwrap
from calwrap.cli import flags
from calwrap.cli.output import print_json, print_table, printable
from calwrap.formatting.monitor_wording import findings, window_table


@click.command("monitor")
@click.argument("model", type=flags.PATH)
@click.option(
    "--data", required=True, metavar="NAME|PATH", help="Rows in the order of time, or a log from serve --log."
)
@click.option("--window", type=int, metavar="ROWS", help="Rows in each window. [default: 1000]")
@click.option("--label", metavar="COLUMN[,…]", help="The column in which some rows have a label. [default: label]")
@click.option("--report", type=flags.PATH, metavar="FILE.html", help="Also write a report.")
@flags.download
@flags.compute
@flags.as_json
def command(model: Path, as_json: bool, seed: int | None, **chosen: Any) -> None:
    """Estimate a file's accuracy on new rows, and look for drift.

    Labels on a random sample of the rows are used, and never needed. The exit status is 0 on drift too.
    """
    result = calwrap.monitor(model, **flags.given(chosen))
    if as_json:
        print_json(result)
        return
    print_table(*window_table(result), text_columns=(0, 6))
    for question, answer in findings(result):
        click.echo(printable(f"\n{question} {answer}"))
    if chosen["report"]:
        click.echo(f"\nWrote {printable(chosen['report'])}")

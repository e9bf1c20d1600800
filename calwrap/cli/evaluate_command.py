"""`calwrap evaluate`: print the verdict on a calibrated file, and its figures on each set of rows."""

import sys
from pathlib import Path
from typing import Any

import click

import calwrap
from calwrap.cli import flags
from calwrap.cli.output import print_json, print_table
from calwrap.evaluation.options import EvaluateOptions
from calwrap.evaluation.requirements import describe_missed_limit
from calwrap.formatting.cascade_wording import tabulate_handovers
from calwrap.formatting.plain_text import escape_controls
from calwrap.formatting.wording import (
    describe_adaptation,
    describe_rehearsed_sets,
    explain_wide_intervals,
    format_figure,
    split_labelled_and_ood,
    tabulate_abstentions,
    tabulate_classes,
    tabulate_groups,
    tabulate_ood_sets,
)
from calwrap.schema.results import EvaluateResult

MOST_CLASSES = 10  # that are printed
# The metrics that are printed, each with its heading.
METRICS = {
    "accuracy": "accuracy",
    "mean_confidence": "confidence",
    "ece": "ECE",
    "mce": "MCE",
    "oe": "OE",
    "brier": "Brier",
    "nll": "NLL",
    "aurc": "AURC",
}


@click.command("evaluate", cls=flags.SectionedCommand)
@click.argument("model", type=flags.PATH)
@flags.add_declared_flags(EvaluateOptions)
@flags.as_json
def command(model: Path, as_json: bool, **chosen: Any) -> None:
    """Score a calibrated file on clean, shifted and out-of-distribution data."""
    chosen["by"] = ",".join(chosen["by"]) or None
    result = calwrap.evaluate(model, distributed=True, **flags.keep_given(chosen))
    if as_json:
        print_json(result)
    else:
        _print_tables(result)
        for path in filter(None, (chosen["report"], chosen["card"])):
            click.echo(f"\nWrote {escape_controls(path)}")
    unmet = [requirement for requirement in result.get("requirements", []) if not requirement["met"]]
    for requirement in unmet:
        click.echo(
            escape_controls(f"Not met: {requirement['requirement']}. {describe_missed_limit(requirement)}"), err=True
        )
    if unmet:
        sys.exit(flags.FAILED_CHECK)
    if chosen["require"] and not as_json:
        click.echo("\nEvery requirement is met.")


def _print_tables(result: EvaluateResult) -> None:
    """Print the verdict, the tables that have a row for each set, and the first set's classes and groups."""
    sets = result["sets"]
    labelled, ood_sets = split_labelled_and_ood(sets)
    name, first = next(iter(labelled.items()))
    click.echo(escape_controls(f"Should it ship? {result['verdict']['text']}\n"))
    if mend := result["verdict"]["mend"]:
        command = f"\n  {mend['command']}" if mend["command"] else ""
        click.echo(escape_controls(f"What would mend it? {mend['text']}{command}\n"))
    for header, rows in tabulate_abstentions(labelled), tabulate_ood_sets(ood_sets), tabulate_handovers(sets):
        if rows:
            print_table(header, rows)
            click.echo()
    cached = ", ".join(name for name, figures in sets.items() if figures["cached"]) or "nothing"
    click.echo(
        escape_controls(
            f"Split: {result['data']['split']}. Provider: {result['provider']}. From the cache: {cached}.\n"
        )
    )
    rows = [
        [name if stage == "raw" else "", stage, *(format_figure(figures[stage][key]) for key in METRICS)]
        for name, figures in labelled.items()
        for stage in ("raw", "calibrated")
    ]
    print_table(["set", "", *METRICS.values()], rows, text_columns=(0, 1))
    header, rows = tabulate_classes(first["classes"])
    shown = f", the {MOST_CLASSES} most missed of {len(rows):,}" if len(rows) > MOST_CLASSES else ""
    click.echo(f"\nClass by class on {name}{shown}, with 95% intervals:")
    print_table(header, rows[:MOST_CLASSES])
    if explanation := explain_wide_intervals(first["classes"]):
        click.echo(escape_controls(explanation))
    if "groups" in first:
        click.echo(f"\nGroup by group on {name}, the worst first:")
        print_table(*tabulate_groups(first["groups"]))
    if remark := describe_rehearsed_sets(labelled):
        click.echo(f"\n{remark}")
    if adaptation := result["model"]["adaptation"]:
        click.echo(
            escape_controls(f"\nThe file was adapted {describe_adaptation(adaptation, result['model']['classes'])}.")
        )

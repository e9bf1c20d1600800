import sys

import click

from calwrap.cli import flags
from calwrap.cli.output import print_json, print_pairs, printable


@click.command("doctor")
@flags.as_json
def command(as_json: bool) -> None:
    """Check the installation, and say how to repair it."""
    from calwrap.runtime.diagnosis import diagnose

    found = diagnose()
    if as_json:
        print_json(found)
    else:
        facts = {**found["versions"], **found["devices"], **found["folders"]}
        print_pairs((name, value or "not installed") for name, value in facts.items())
        for line in [f"Problem: {problem}" for problem in found["problems"]] or ["No problems found."]:
            click.echo(f"\n{printable(line)}")
    sys.exit(1 if found["problems"] else 0)

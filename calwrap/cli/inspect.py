from pathlib import Path

import click

import calwrap
from calwrap.cli import options
from calwrap.cli.describe import print_manifest
from calwrap.cli.output import print_json


@click.command("inspect")
@click.argument("model", type=options.PATH)
@options.as_json
def command(model: Path, as_json: bool) -> None:
    """Show what a calibrated file holds."""
    manifest = calwrap.Predictor(model, device="cpu").manifest
    (print_json if as_json else print_manifest)(manifest)

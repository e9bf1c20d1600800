from pathlib import Path
from typing import Any

import click

import calwrap
from calwrap.cli import flags
from calwrap.cli.describe import print_written


@click.command("export")
@click.argument("model", type=flags.PATH)
@click.option("--data", metavar="NAME|PATH", help="What to calibrate on. [default: the checkpoint's validation split]")
@click.option(
    "--input", type=click.Choice(["image", "tensor"]), help="tensor leaves preprocessing to you. [default: image]"
)
@flags.calibration
@click.option("--out", type=flags.PATH, help="[default: MODEL's name, ending in .onnx]")
@flags.as_json
def command(model: Path, as_json: bool, **chosen: Any) -> None:
    """Turn a checkpoint into a calibrated ONNX file."""
    print_written(calwrap.export(model, distributed=True, **flags.given(chosen)), as_json)

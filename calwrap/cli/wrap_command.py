from pathlib import Path
from typing import Any

import click

import calwrap
from calwrap.cli import flags
from calwrap.cli.describe import print_written


@click.command("wrap")
@click.argument("model", type=flags.PATH, required=False)
@click.option("--data", metavar="NAME|PATH", help="Labelled rows that the model was not trained on.")
@click.option("--same", is_flag=True, help="Start from the options that this calwrap file was made with.")
@flags.classes
@flags.tokenizer
@click.option("--size", metavar="N|HxW", help="The model's image size. With it, the file takes raw images.")
@click.option("--resize", metavar="N|HxW", help="Before the centre crop: N is the short side, HxW stretches.")
@click.option(
    "--interpolation", type=click.Choice(["bilinear", "bicubic"]), help="How images are resized. [default: bilinear]"
)
@click.option("--mean", metavar="R,G,B", help="Subtracted from pixels that run from 0 to 1. [default: 0]")
@click.option("--std", metavar="R,G,B", help="What they are then divided by. [default: 1]")
@click.option("--source-output", metavar="NAME", help="The output that holds the class scores.")
@click.option(
    "--scores", type=click.Choice(["auto", "logits", "probabilities"]), help="What the model puts out. [default: auto]"
)
@flags.calibration
@click.option("--out", type=flags.PATH, help="The file to write. [default: MODEL's name, ending in .calibrated.onnx]")
@flags.as_json
def command(model: Path | None, as_json: bool, **chosen: Any) -> None:
    """Calibrate your own ONNX classifier.

    Given a calwrap file, this replaces its head. With no MODEL, --data holds saved scores and labels, and the
    file that is written takes such scores.
    """
    print_written(calwrap.wrap(model, distributed=True, **flags.given(chosen)), as_json)

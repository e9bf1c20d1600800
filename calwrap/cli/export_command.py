from typing import Any

import click

import calwrap
from calwrap.cli import flags
from calwrap.cli.describe import print_written


@click.command("export")
@click.argument("model")
@click.option("--data", metavar="NAME|PATH", help="What to calibrate on. [default: the checkpoint's validation split]")
@click.option(
    "--input", type=click.Choice(["image", "tensor"]), help="tensor leaves preprocessing to you. [default: image]"
)
@flags.classes
@flags.tokenizer
@flags.calibration
@click.option(
    "--out", type=flags.PATH, help="The file to write. [default: the checkpoint's name ending in .onnx, or model.onnx]"
)
@flags.as_json
def command(model: str, as_json: bool, **chosen: Any) -> None:
    """Turn a checkpoint, or a Hugging Face classifier, into a calibrated ONNX file.

    MODEL is the checkpoint's path, or hf:NAME_OR_FOLDER.
    """
    print_written(calwrap.export(model, distributed=True, **flags.given(chosen)), as_json)

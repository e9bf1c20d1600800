"""What `wrap` and `export` take, beside the calibration options."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Any, Literal

from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.schema.options import ANSWERS, IMAGES, MODEL, OUTPUT, ROWS, Names, Numbers, PathLike, option


@dataclass(frozen=True, kw_only=True)
class ModelOptions(CalibrationOptions):
    """The calibration options, and those that say what a user's own model takes and gives."""

    text: Names = option(
        None,
        ROWS,
        "The column of text, or the two of a pair. [default: text, and text_pair]",
        metavar="COLUMN[,COLUMN]",
    )
    classes: PathLike | Iterable[object] | None = option(
        None,
        MODEL,
        "The model's classes, in its order. [default: its own, or the data's, sorted]",
        metavar="A,B,…|FILE",
    )
    tokenizer: object = option(None, MODEL, "A text model's tokenizer.json.", metavar="FILE|FOLDER", kind="path")
    scores: str = option(
        "auto", MODEL, "What the model puts out. [default: auto]", choices=("auto", "logits", "probabilities")
    )
    size: Numbers = option(None, IMAGES, "The model's image size. With it, the file takes raw images.", metavar="N|HxW")
    resize: Numbers = option(
        None, IMAGES, "Before the centre crop: N is the short side, HxW stretches.", metavar="N|HxW"
    )
    interpolation: str | None = option(
        None, IMAGES, "How images are resized. [default: bilinear]", choices=("bilinear", "bicubic")
    )
    mean: Numbers = option(None, IMAGES, "Subtracted from pixels that run from 0 to 1. [default: 0]", metavar="R,G,B")
    std: Numbers = option(None, IMAGES, "What they are then divided by. [default: 1]", metavar="R,G,B")
    distributed: bool = option(False, None, "The ranks of a torchrun job share the work.")


@dataclass(frozen=True)
class WrapOptions(ModelOptions):
    """The options of `wrap`."""

    model: Any = option(
        None,
        None,
        "The path of an ONNX classifier or a calwrap file, an `onnx.ModelProto`, or a fitted scikit-learn classifier "
        "or pipeline. With none, `data` holds saved scores.",
    )
    _: KW_ONLY
    data: object = option(None, ROWS, "Labelled rows that the model was not trained on.", metavar="NAME|PATH")
    same: bool = option(False, MODEL, "Start from the options that this calwrap file was made with.", kind="switch")
    threshold_only: bool = option(
        False,
        ANSWERS,
        "Keep all of this calwrap file but its threshold, and set that on {data}.",
        kind="switch",
        clashes={"same": "one keeps the file's head, and the other fits it again"},
    )
    source_output: str | None = option(None, MODEL, "The output that holds the class scores.", metavar="NAME")
    out: PathLike | None = option(
        None, OUTPUT, "The file to write. [default: MODEL's name, ending in .calibrated.onnx]", kind="path"
    )


@dataclass(frozen=True)
class ExportOptions(ModelOptions):
    """The options of `export`."""

    model: Any = option(MISSING, None, 'The path of a checkpoint, a torch module, or "hf:NAME_OR_FOLDER".')
    _: KW_ONLY
    data: object = option(
        None, ROWS, "What to calibrate on. [default: the checkpoint's validation split]", metavar="NAME|PATH"
    )
    input: Literal["image", "tensor"] = option(
        "image", IMAGES, "tensor leaves preprocessing to you. [default: image]", choices=("image", "tensor")
    )
    out: PathLike | None = option(
        None, OUTPUT, "The file to write. [default: the checkpoint's name ending in .onnx, or model.onnx]", kind="path"
    )

"""`calwrap export`: a checkpoint, or any torch module, becomes a calibrated file.

torch takes seconds to import, so that waits until the options have been checked.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from calwrap.adapters.hugging_face import PREFIX, load_classifier
from calwrap.adapters.image_options import ImageOptions, Numbers
from calwrap.adapters.score_kinds import SCORE_KINDS
from calwrap.api.calls import public
from calwrap.data.classes import Classes, read_classes
from calwrap.data.loading import is_named, load
from calwrap.data.provenance import TrainingRecord
from calwrap.fitting.by_class import Fractions
from calwrap.fitting.calibration_rows import CalibrationData, calibration_data
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.pipeline import calibrate
from calwrap.plugin.contract import Calibrator
from calwrap.schema.errors import CalwrapError, check_choice
from calwrap.schema.manifest import InputKind
from calwrap.schema.results import ExportResult
from calwrap.system.files import PathLike, existing_file, sha256
from calwrap.system.outputs import MODEL, writable_file

if TYPE_CHECKING:
    import torch

    from calwrap.training.checkpoint import Checkpoint


@public
def export(
    model: "PathLike | torch.nn.Module",
    *,
    data: object = None,
    input: Literal["image", "tensor"] = "image",
    out: PathLike | None = None,
    temperature: str | float = "auto",
    correction: str | Calibrator = "auto",
    rehearse: str = "auto",
    adapt: object = None,
    shift: str = "T0",
    coverage: float | None = None,
    max_error: Fractions = None,
    max_miss: Fractions = None,
    delta: float | None = None,
    novelty_rate: float | None = None,
    set_coverage: float | None = None,
    per_class: bool = False,
    costs: PathLike | Mapping[str, Mapping[str, float]] | None = None,
    prior: Fractions = None,
    prior_from: object = None,
    quantize: Literal["int8"] | None = None,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    seed: int = 0,
    download: bool = False,
    distributed: bool = False,
    classes: Classes = None,
    size: Numbers = None,
    resize: Numbers = None,
    interpolation: str | None = None,
    mean: Numbers = None,
    std: Numbers = None,
    scores: str = "auto",
    tokenizer: object = None,
) -> ExportResult:
    """Write a checkpoint, a module or "hf:NAME" as a calibrated ONNX file. Returns what `--json` prints.

    The keywords are the command's flags. A module needs `data`, and those from `classes` on, which are
    `wrap`'s, are for a module alone. With `distributed`, the ranks of a torchrun job share the work.
    """
    options, images = CalibrationOptions.among(locals()), ImageOptions(size, resize, interpolation, mean, std)
    check_choice("--input", input, ("image", "tensor"))
    check_choice("scores", scores, SCORE_KINDS)
    named = None if classes is None else read_classes(classes)
    published = (
        os.fspath(model).removeprefix(PREFIX)
        if str(model).startswith(PREFIX) and isinstance(model, str | os.PathLike)
        else None
    )
    if isinstance(model, str | os.PathLike) and published is None:
        if named or images.given() or scores != "auto" or tokenizer is not None:
            raise CalwrapError("A checkpoint brings its own classes and preprocessing. Those options are for a module.")
        path = existing_file(model)
        return _export_checkpoint(
            path,
            data,
            input,
            options,
            writable_file(out or path.with_suffix(".onnx"), MODEL, path, data, adapt, costs, prior_from),
        )
    import torch

    from calwrap.adapters.modules import from_module, module_inputs

    if published is None and not isinstance(model, torch.nn.Module):
        raise CalwrapError(f"export takes a checkpoint's path or a torch.nn.Module, not {type(model).__name__}.")
    if data is None:
        raise CalwrapError(
            f"Pass {'--data' if published else 'data='}: labelled rows that the model was not trained on."
        )
    target = writable_file(out or "model.onnx", MODEL, data, adapt, costs, prior_from)
    module = model if isinstance(model, torch.nn.Module) else load_classifier(str(published))
    intake, metadata = module_inputs(module, images, tokenizer, data)
    dataset = load(data, download, replace(options.roles, scores=False, intake=intake))
    uncalibrated = replace(from_module(module, dataset, images, named, scores, input), metadata=metadata)
    return calibrate(uncalibrated, calibration_data(dataset, uncalibrated.classes), options, target)


def _export_checkpoint(
    path: Path, data: object, kind: InputKind, options: CalibrationOptions, out: Path
) -> ExportResult:
    from calwrap.adapters.checkpoints import from_checkpoint
    from calwrap.training.checkpoint import Checkpoint

    checkpoint = Checkpoint.load(path)
    rows = _validation_rows(checkpoint, data, options)
    return calibrate(from_checkpoint(checkpoint, sha256(path), kind, rows.rows, options.device), rows, options, out)


def _validation_rows(checkpoint: "Checkpoint", data: object, options: CalibrationOptions) -> CalibrationData:
    remembered = checkpoint.settings.data
    if data is None and not is_named(remembered) and not Path(remembered).exists():
        raise CalwrapError(f"The training data is no longer at {remembered}. Say where it is with --data.")
    dataset = load(remembered if data is None else data, options.download, options.roles)
    trained_on = TrainingRecord.stored(checkpoint.fingerprints, checkpoint.val_share)
    chosen = calibration_data(dataset, checkpoint.classes, trained_on)
    unchanged = chosen.training and chosen.training.fingerprint == trained_on.fingerprint
    if data is None and "val" not in dataset.splits and not unchanged:
        raise CalwrapError(
            f"{dataset.title} has changed since training, so its validation rows can no longer be told from its "
            "training rows. Train again, or pass --data with images that the model was not trained on."
        )
    return chosen

"""`calwrap export`: a checkpoint, or any torch module, becomes a calibrated file."""

import os
from pathlib import Path
from typing import Any

import torch

from calwrap.adapters.image_options import ImageOptions
from calwrap.adapters.modules import Scorer, from_module
from calwrap.adapters.score_kinds import SCORE_KINDS
from calwrap.adapters.tracing import PARITY_ROWS, check_parity, trace, traced_once
from calwrap.data.classes import read_classes
from calwrap.data.images import normalised
from calwrap.data.loading import is_named, load
from calwrap.data.rows import Rows
from calwrap.fitting.calibration_rows import CalibrationData, calibration_data
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.pipeline import UncalibratedModel, calibrate
from calwrap.graph import names
from calwrap.graph.edits import rename
from calwrap.schema.errors import CalwrapError, check_choice
from calwrap.schema.manifest import InputSpec
from calwrap.scoring.backbone import Backbone
from calwrap.system.files import PathLike, sha256, writable_file
from calwrap.training.checkpoint import Checkpoint


def export(
    model: PathLike | torch.nn.Module,
    *,
    data: Any = None,
    input: str = "image",
    out: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write a checkpoint or a module as a calibrated ONNX file. Returns what `calwrap export --json` prints.

    `options` are the command's calibration options, such as `temperature="auto"` and `coverage=0.9`. A module
    needs `data`, and also takes `wrap`'s `classes`, `size`, `resize`, `interpolation`, `mean`, `std` and `scores`.
    """
    check_choice("--input", input, ("image", "tensor"))
    if isinstance(model, torch.nn.Module):
        return _export_module(model, data, input, writable_file(out or "model.onnx", data), options)
    if not isinstance(model, str | os.PathLike):
        raise CalwrapError(f"export takes a checkpoint's path or a torch.nn.Module, not {type(model).__name__}.")
    chosen, path = CalibrationOptions.of(**options), Path(model)
    checkpoint = Checkpoint.load(path)
    target = writable_file(out or path.with_suffix(".onnx"), path, data)
    rows = _validation_rows(checkpoint, data, chosen.download)
    return calibrate(_from_checkpoint(checkpoint, sha256(path), input, rows.rows, chosen), rows, chosen, target)


def _export_module(module: torch.nn.Module, data: Any, kind: str, out: Path, options: dict[str, Any]) -> dict[str, Any]:
    images = ImageOptions(**{name: options.pop(name, None) for name in vars(ImageOptions())})
    classes, scores = options.pop("classes", None), options.pop("scores", "auto")
    check_choice("scores", scores, SCORE_KINDS)
    chosen = CalibrationOptions.of(**options)
    if data is None:
        raise CalwrapError("Pass data=: labelled rows that the module was not trained on.")
    dataset = load(data, chosen.download)
    uncalibrated = from_module(
        module, dataset, images, None if classes is None else read_classes(classes), scores, kind
    )
    return calibrate(uncalibrated, calibration_data(dataset, uncalibrated.classes), chosen, out)


def _from_checkpoint(
    checkpoint: Checkpoint, digest: str, kind: str, rows: Rows, options: CalibrationOptions
) -> UncalibratedModel:
    network, input_spec = Scorer(checkpoint.network(), []).eval(), InputSpec(kind, checkpoint.preprocessing)
    graph = traced_once(digest, lambda: trace(network, {names.TENSOR: torch.zeros(1, *checkpoint.architecture.shape)}))
    rename(graph.graph, {graph.graph.output[0].name: names.LOGITS})
    backbone = Backbone(graph, input_spec, options.device, options.batch_size)
    pixels = backbone.pixels(rows.sample(PARITY_ROWS))
    with torch.no_grad():
        expected = network([torch.from_numpy(normalised(pixels, checkpoint.preprocessing))])
    check_parity(expected, backbone.run({names.PIXELS: pixels})[names.LOGITS])
    settings = checkpoint.settings
    source = {"kind": "checkpoint", "sha256": digest, "arch": settings.arch, "plugins": settings.plugin}
    run = {"recipe": settings.recipe, "epochs": len(checkpoint.history), "seed": settings.seed}
    return UncalibratedModel(graph, input_spec, checkpoint.classes, {**source, **run}, checkpoint.history)


def _validation_rows(checkpoint: Checkpoint, data: Any, download: bool) -> CalibrationData:
    remembered, trained_on = checkpoint.settings.data, checkpoint.fingerprints["train"]
    if data is None and not is_named(remembered) and not Path(remembered).exists():
        raise CalwrapError(f"The training data is no longer at {remembered}. Say where it is with --data.")
    dataset = load(remembered if data is None else data, download)
    sketch = checkpoint.fingerprints.get("sketch", "")
    chosen = calibration_data(dataset, checkpoint.classes, trained_on, checkpoint.val_share, sketch)
    if (
        data is None
        and "val" not in dataset.splits
        and not (chosen.training and chosen.training.fingerprint == trained_on)
    ):
        raise CalwrapError(
            f"{dataset.title} has changed since training, so its validation rows can no longer be told from its "
            "training rows. Train again, or pass --data with images that the model was not trained on."
        )
    return chosen

"""`calwrap export`: a checkpoint becomes a calibrated file."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from calwrap.data.loading import is_named, load
from calwrap.data.rows import WHOLE
from calwrap.data.splits import with_splits
from calwrap.errors import CalwrapError, check_choice
from calwrap.exporting.tracing import check_parity, trace, traced_once
from calwrap.files import PathLike, sha256, writable_file
from calwrap.graph import names
from calwrap.graph.manifest import Input
from calwrap.notices import warn
from calwrap.runtime.backbone import Backbone
from calwrap.training.checkpoint import Checkpoint
from calwrap.wrapping.options import Options
from calwrap.wrapping.pipeline import Bare, CalibrationData, calibrate

PARITY_ROWS = 16


def export(
    model: PathLike, *, data: Any = None, input: str = "image", out: PathLike | None = None, **options: Any
) -> dict[str, Any]:
    """Write a checkpoint as a calibrated ONNX file. Returns what `calwrap export --json` prints.

    `options` are the command's calibration options, such as `temperature="auto"` and `coverage=0.9`.
    """
    chosen = Options.of(**options)
    check_choice("--input", input, ("image", "tensor"))
    path = Path(model)
    checkpoint = Checkpoint.load(path)
    target = writable_file(out or path.with_suffix(".onnx"), path, data)
    calibration = _calibration_data(checkpoint, data, chosen.download)
    network, digest = checkpoint.network(), sha256(path)
    graph = traced_once(digest, lambda: trace(network, torch.zeros(1, *checkpoint.architecture.shape)))

    takes, preprocessing = Input(input, checkpoint.preprocessing), checkpoint.preprocessing
    backbone = Backbone(graph, takes, chosen.device, chosen.batch_size)
    feeds = backbone.feeds(calibration.rows.sample(PARITY_ROWS))
    normalised = (feeds[names.PIXELS] / 255 - preprocessing.mean) / preprocessing.std
    inputs = torch.from_numpy(normalised.astype(np.float32)).permute(0, 3, 1, 2).contiguous()
    check_parity(network, inputs, backbone.run(feeds)[names.LOGITS])

    settings = checkpoint.settings
    source: dict[str, Any] = {"kind": "checkpoint", "sha256": digest, "arch": settings.arch, "plugins": settings.plugin}
    source |= {"recipe": settings.recipe, "epochs": len(checkpoint.history), "seed": settings.seed}
    return calibrate(Bare(graph, takes, checkpoint.classes, source, checkpoint.history), calibration, chosen, target)


def _calibration_data(checkpoint: Checkpoint, data: Any, download: bool) -> CalibrationData:
    """The remembered validation split or, given other data, its `val` split or all of it."""
    remembered = checkpoint.settings.data
    if data is None and not is_named(remembered) and not Path(remembered).exists():
        raise CalwrapError(f"The training data is no longer at {remembered}. Say where it is with --data.")
    dataset = load(remembered if data is None else data, download)
    cut = with_splits(dataset, checkpoint.val_share) if {WHOLE, "train"} & set(dataset.splits) else dataset
    trained_on = "train" in cut.splits and cut.split("train").fingerprint == checkpoint.fingerprints["train"]
    if WHOLE in dataset.splits and data is not None and not trained_on and not dataset.name:
        split, cut = WHOLE, dataset
    else:
        split = "val"
    rows = cut.matched(cut.split(split), checkpoint.classes)
    if data is None and "val" not in dataset.splits and not trained_on:
        raise CalwrapError(
            f"{dataset.title} has changed since training, so its validation rows can no longer be told from its "
            "training rows. Train again, or pass --data with images that the model was not trained on."
        )
    if rows.fingerprint == checkpoint.fingerprints["train"]:
        warn(f"{dataset.title} is what the model was trained on, so the file will be overconfident on new images.")
    training = cut.matched(cut.split("train"), checkpoint.classes) if trained_on else None
    earlier = {"train": checkpoint.fingerprints["train"]}
    return CalibrationData(dataset.name, split, rows, training, checkpoint.val_share, earlier)

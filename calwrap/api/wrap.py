"""`calwrap wrap`: someone's ONNX model, an earlier calwrap file, or bare scores become a calibrated file."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from calwrap.adapters.image_options import ImageOptions
from calwrap.adapters.onnx_models import adapt
from calwrap.adapters.score_kinds import SCORE_KINDS, is_log_probabilities, read_values
from calwrap.data.classes import classes_for, read_classes
from calwrap.data.loading import load
from calwrap.data.rows import Dataset
from calwrap.data.scores import check_scores
from calwrap.data.sources import read_rows
from calwrap.fitting.calibration_rows import any_rows, calibration_data
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.pipeline import UncalibratedModel, calibrate
from calwrap.graph import endings, names
from calwrap.graph.builder import Builder, tensor
from calwrap.graph.edits import prune, rename
from calwrap.graph.model_file import CalibratedFile, metadata, read_model
from calwrap.graph.upgrade import drop_weight_inputs
from calwrap.metrics.row_scores import improbable_rows
from calwrap.schema.errors import CalwrapError, check_choice, listing
from calwrap.schema.manifest import KEY, InputSpec, Manifest
from calwrap.system.files import PathLike, sha256, writable_file
from calwrap.system.notices import note, warn


def wrap(
    model: PathLike | None = None,
    *,
    data: Any = None,
    classes: Any = None,
    size: Any = None,
    resize: Any = None,
    interpolation: str | None = None,
    mean: Any = None,
    std: Any = None,
    source_output: str | None = None,
    scores: str = "auto",
    out: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Calibrate an ONNX classifier or, with no model, the scores in `data`. Returns what `--json` prints.

    `options` are the command's calibration options, such as `temperature="auto"` and `coverage=0.9`.
    """
    chosen, images = CalibrationOptions.of(**options), ImageOptions(size, resize, interpolation, mean, std)
    check_choice("--scores", scores, SCORE_KINDS)
    named = None if classes is None else read_classes(classes)
    graph = None if model is None else read_model(Path(model))
    earlier = CalibratedFile.of(graph, str(model)) if graph and KEY in metadata(graph) else None
    data = earlier.manifest.data.name if earlier and data is None else data
    if data is None:
        raise CalwrapError("Pass --data: labelled rows that the model was not trained on.")
    origin = Path(model or (data if isinstance(data, str | os.PathLike) else "scores"))
    target = writable_file(out or origin.with_name(f"{origin.stem}.calibrated.onnx"), model, data)
    dataset = load(data, chosen.download)
    if earlier:
        if earlier.manifest.input.kind == "scores":
            check_scores(dataset.title, any_rows(dataset), earlier.manifest.source.get("scores"))
        uncalibrated, record = _unwrapped(earlier, images, named), earlier.manifest.data
        record.check_columns(dataset.title, any_rows(dataset).source.headings)
        _warn_of_lost_options(earlier.manifest, chosen)
        trained_on = record.fingerprints.get("train")
        rows = calibration_data(dataset, uncalibrated.classes, trained_on, record.val_share, record.training_sketch)
        return calibrate(uncalibrated, rows, chosen, target)
    if graph is None:
        uncalibrated = _from_scores(dataset, images, named, scores)
    else:
        uncalibrated = from_graph(
            graph, dataset, images, named, source_output, scores, {"kind": "onnx", "sha256": sha256(origin)}
        )
    return calibrate(uncalibrated, calibration_data(dataset, uncalibrated.classes), chosen, target)


def from_graph(
    graph: onnx.ModelProto,
    dataset: Dataset,
    images: ImageOptions,
    classes: tuple[str, ...] | None,
    output: str | None,
    scores: str,
    source: dict[str, Any],
) -> UncalibratedModel:
    drop_weight_inputs(graph)
    own = endings.class_labels(graph.graph)
    if classes and own and classes != own and sorted(classes) == sorted(own):
        raise CalwrapError(f"The model lists its classes in the order {listing(own)}. Leave out --classes.")
    classes = classes or own
    likely = len(classes or dataset.classes or ()) or int(any_rows(dataset).labels.max()) + 1
    adapted = adapt(graph, images.for_graph(graph.graph), any_rows(dataset), output, scores, likely)
    source = source | {"output": adapted.output, "scores": adapted.reading.kind}
    count = max(adapted.reading.width, 2)
    return UncalibratedModel(
        adapted.backbone, adapted.input_spec, _counted(classes or classes_for(dataset, count), count), source
    )


def _counted(classes: tuple[str, ...], count: int) -> tuple[str, ...]:
    if len(classes) != count:
        raise CalwrapError(f"There are {len(classes)} class names, but the scores are of {count} classes.")
    return classes


def _from_scores(
    dataset: Dataset, images: ImageOptions, classes: tuple[str, ...] | None, score_kind: str
) -> UncalibratedModel:
    rows = any_rows(dataset)
    name = rows.source.score_column()
    if name is None or images != ImageOptions():
        raise CalwrapError(
            f'Give a model to wrap. Without one, {dataset.title} must hold "logits" or "probabilities" (in a CSV, '
            "scores and no path column), and the options for images do not apply."
        )
    improbable, column = check_scores(dataset.title, rows), rows.source.columns[name]
    width = int(np.prod(column.shape[1:]))
    seem_so = name.startswith("prob") or (width > 1 and improbable.mean() < 0.1)
    if improbable.any() and (score_kind == "probabilities" or (score_kind == "auto" and seem_so)):
        where = rows.source.name(rows.index[improbable.argmax()])
        raise CalwrapError(
            f"{dataset.title}, {where}: these scores are not probabilities, which lie in [0, 1] and sum to 1. "
            "Mend the row or, if they are all logits, pass --scores logits."
        )
    sample = read_rows(column, rows.index[:100]).reshape(-1, width)
    if score_kind == "auto" and width > 1 and not improbable_rows(sample / 100).any():
        raise CalwrapError(
            f"The scores in {dataset.title} sum to 100. Divide percentages by 100, or write them as 97%."
        )
    labelled = set(np.unique(rows.labels))
    unused = [name for k, name in enumerate(dataset.classes or ()) if k not in labelled]
    if unused and dataset.names_columns and len(rows) >= 20 * width:
        warn(f"No row of {dataset.title} is labelled {listing(unused)}. Remove a column that is not a class.")
    reading = read_values(names.SCORES, width, float(improbable.mean()), score_kind, is_log_probabilities(sample))
    note(f"Reading the scores as {reading}")
    graph = Builder("").model([tensor(names.SCORES, np.float32, ["N", width])], [])
    endings.end_in_logits(graph, names.SCORES, width, reading.probabilities)
    count = max(width, 2)
    return UncalibratedModel(
        graph,
        InputSpec("scores"),
        _counted(classes or classes_for(dataset, count), count),
        {"kind": "scores", "scores": reading.kind},
    )


def _warn_of_lost_options(earlier: Manifest, options: CalibrationOptions) -> None:
    lost = {
        f"--max-error {earlier.guarantee and earlier.guarantee['max_error']}": earlier.guarantee
        and not options.max_error,
        f"--set-coverage {earlier.set_coverage}": earlier.set_coverage and not options.set_coverage,
        "--temperature adaptive": earlier.calibration["method"] == "adaptive" != options.temperature,
    }
    if flags := " ".join(flag for flag, is_lost in lost.items() if is_lost):
        warn(f"The earlier file was made with {flags}, and this one is not. Options are not remembered.")


def _unwrapped(file: CalibratedFile, images: ImageOptions, classes: tuple[str, ...] | None) -> UncalibratedModel:
    note("This is a calwrap file, so its head is replaced")
    endings.expose(file.backbone, [names.LOGITS])
    prune(file.backbone.graph)
    manifest, preprocessing = file.manifest, images.for_graph(file.backbone.graph)
    input_spec = replace(manifest.input, kind="image", preprocessing=preprocessing) if preprocessing else manifest.input
    if preprocessing:
        rename(file.backbone.graph, {names.IMAGE: f"source/{names.IMAGE}"})
    return UncalibratedModel(
        file.backbone,
        input_spec,
        _counted(classes or manifest.classes, len(manifest.classes)),
        manifest.source,
        file.history,
    )

"""`calwrap wrap`: someone's ONNX model, an earlier calwrap file, or bare scores become a calibrated file.

The head is the part of a calibrated file that turns the model's logits into a confidence and a decision to answer or
abstain. Feeds are the arrays that a graph is run on, by input name, and a feeder makes them from rows.
"""

import copy
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from calwrap.adapters.calwrap_files import (
    check_reading,
    from_calwrap_file,
    read_stored_calibration,
    read_training_record,
    rebuild_feeder,
    rebuild_reader,
)
from calwrap.adapters.image_options import ImageOptions
from calwrap.adapters.language_models import from_logprobs, settle_class_tokens
from calwrap.adapters.onnx_models import build_input_metadata, build_source_feeder, from_graph
from calwrap.adapters.saved_scores import from_scores
from calwrap.adapters.tokenizer_files import find_tokenizer
from calwrap.api.calibrating import calibrate_and_write, calibrate_on_dataset
from calwrap.api.calls import make_public_with_options
from calwrap.api.default_output import require_same_model, require_same_scores
from calwrap.api.new_file import write_and_tell
from calwrap.api.options import WrapOptions
from calwrap.api.threshold_only import move_threshold, repeat_promise_terms
from calwrap.data.classes import read_classes
from calwrap.data.tables.blocks import Tabular
from calwrap.data.tables.formats import is_table
from calwrap.fitting.adaptation import adapt_stored_file
from calwrap.fitting.backbone.calibration_rows import (
    CalibrationData,
    build_roles,
    choose_calibration_data,
    read_calibration_dataset,
)
from calwrap.fitting.backbone.uncalibrated import UncalibratedModel
from calwrap.fitting.options.remembered import (
    explain_origin,
    find_repeated_options,
    repeat_options,
    warn_of_lost_options,
)
from calwrap.graph.model_file import CalibratedFile, hash_graph, read_manifest, read_model, read_model_metadata
from calwrap.inputs.feeder import Feeder
from calwrap.inputs.kinds import build_reader
from calwrap.inputs.logprobs import LogprobReader, find_answer_column
from calwrap.inputs.reader import Reader
from calwrap.inputs.scores import ScoreReader
from calwrap.labelling.belief import list_tables
from calwrap.runtime.sessions import choose_device_for_file
from calwrap.schema.errors import CalwrapError
from calwrap.schema.flags import Flag
from calwrap.schema.manifest import KEY, Manifest, SourceRecord
from calwrap.schema.reading import Reading
from calwrap.schema.results import ExportResult
from calwrap.system.files import hash_file
from calwrap.system.outputs import MODEL, require_writable_file


def add_earlier_options(given: dict[str, Any], earlier: Manifest | None = None) -> dict[str, Any]:
    """Return the keywords that were given, with those of the earlier file that `same` or `threshold_only` repeats.

    `earlier` is that file's manifest, if it has been read already.
    """
    mode = "threshold_only" if given.get("threshold_only") else "same"
    if not given.get(mode):
        return given
    if not isinstance(given.get("model"), str | os.PathLike):
        raise CalwrapError(f"{Flag(mode, True)} repeats the options of a calwrap file. Name that file.")
    repeat = repeat_options if mode == "same" else repeat_promise_terms
    return given | repeat(earlier or read_manifest(given["model"]), given)


@make_public_with_options(WrapOptions, add_earlier_options)
def wrap(options: WrapOptions) -> ExportResult:
    """Calibrate an ONNX classifier, a fitted scikit-learn estimator or, with no model, the scores in `data`.

    `data` is a path, a DataFrame, a list of dicts, `(inputs, labels)`, a dict of arrays, a Dataset or a DataLoader.

    Returns:
        What `calwrap wrap --json` prints: the `path` that was written, and its manifest as `model`. It prints as
        the command's summary.

    Example:
        >>> result = calwrap.wrap(pipeline, data=validation_frame, max_error=0.05)
        >>> result["path"]
        'model.calibrated.onnx'
    """
    model = options.model
    if model is None:
        return _wrap_scores(options, _choose_output(options))
    if isinstance(model, onnx.ModelProto):
        return _wrap_onnx(copy.deepcopy(model), None, options)
    if isinstance(model, str | os.PathLike):
        return _wrap_onnx(read_model(Path(model)), Path(model), options)
    return _wrap_estimator(options, _choose_output(options))


def _choose_output(options: WrapOptions) -> Path:
    """Return the path to write, which must be no input. By default it is named for the model or the scores."""
    model_path = Path(options.model) if isinstance(options.model, str | os.PathLike) else None
    origin = model_path or Path("model")
    if options.model is None:
        origin = Path(options.data if isinstance(options.data, str | os.PathLike) else "scores")
    inputs = [model_path, options.data, options.adapt, options.costs, options.prior_from, options.first]
    inputs += list_tables(options.labels)
    return require_writable_file(options.out or origin.with_name(f"{origin.stem}.calibrated.onnx"), MODEL, *inputs)


def _wrap_onnx(graph: onnx.ModelProto, path: Path | None, options: WrapOptions) -> ExportResult:
    """Calibrate an ONNX model, which is either someone's own or a file that calwrap made."""
    out = _choose_output(options)
    if KEY not in read_model_metadata(graph):
        source = (
            SourceRecord(kind="onnx", sha256=hash_file(path))
            if path
            else SourceRecord(kind="onnx", graph_sha256=hash_graph(graph))
        )
        require_same_model(out, source, options)
        return _wrap_graph(graph, source, options, out)
    earlier = CalibratedFile.of(graph, path or "The model")
    require_same_model(out, earlier.manifest.source, options)
    if options.threshold_only:
        return move_threshold(earlier, options, out)
    repeated = find_repeated_options(earlier.manifest, options) if options.same else {}
    with explain_origin(repeated):
        return _wrap_again(earlier, options, out)


def _wrap_estimator(options: WrapOptions, out: Path) -> ExportResult:
    """Convert a fitted scikit-learn classifier or pipeline to ONNX, and calibrate it."""
    if not (hasattr(options.model, "fit") and hasattr(options.model, "predict")):
        raise CalwrapError(
            "wrap takes an ONNX model or its path, or a fitted scikit-learn classifier such as XGBClassifier, not "
            f"{type(options.model).__name__}. For a torch module, use calwrap.export."
        )
    if options.labels is not None:
        raise CalwrapError(
            f"An estimator needs its labels in {Flag('data')}. {Flag('labels')} is for a file that has been wrapped."
        )
    if {"tokenizer", "source_output", "scores"} & set(options.list_given()) or ImageOptions.from_options(
        options
    ).list_given():
        raise CalwrapError("An estimator brings its own preprocessing and scores. Those options are for an ONNX model.")
    from calwrap.adapters.estimators.conversion import from_estimator

    if options.device == "auto":  # calibrate it where its file will run
        options = replace(options, device="cpu")
    model, dataset = from_estimator(options.model, options.data, read_classes(options.classes), options.text, options)
    require_same_model(out, model.source, options)
    return calibrate_on_dataset(model, dataset, options, out)


def _wrap_scores(options: WrapOptions, out: Path) -> ExportResult:
    """Calibrate saved scores, for a file that takes such scores as its input."""
    if options.tokenizer is not None or options.text:
        raise CalwrapError(f"{Flag('tokenizer')} and {Flag('text')} are for a text model. Name the model to wrap.")
    reader = ScoreReader(Reading("scores"), read_classes(options.classes) or ())
    table = reader.open_table(options.data, build_roles(options)) if is_table(options.data) else None
    if table and find_answer_column(table) is not None:
        return _wrap_logprobs(table, options, out)
    dataset = read_calibration_dataset(table or options.data, reader, options)
    require_same_scores(out, dataset, options)
    model = from_scores(dataset, reader.classes, ImageOptions.from_options(options), options.scores)
    return calibrate_on_dataset(model, dataset, options, out)


def _wrap_logprobs(table: Tabular, options: WrapOptions, out: Path) -> ExportResult:
    """Calibrate a language model's saved log-probabilities, for a file that takes those as its input."""
    classes = read_classes(options.classes) or ()
    if len(classes) < 2:
        raise CalwrapError(
            f"{table.title} has log-probabilities. Name the classes with {Flag('classes')}, as the model writes them."
        )
    reader = LogprobReader(Reading("logprobs", class_tokens=()), classes)
    dataset = settle_class_tokens(read_calibration_dataset(table, reader, options), classes)
    require_same_scores(out, dataset, options)
    model = from_logprobs(dataset, classes)
    return calibrate_on_dataset(model, dataset, options, out)


def _wrap_graph(graph: onnx.ModelProto, source: SourceRecord, options: WrapOptions, out: Path) -> ExportResult:
    """Calibrate someone's own ONNX classifier."""
    file_metadata, classes = _read_metadata_and_classes(graph, read_model_metadata(graph), options)
    feeder = build_source_feeder(graph, ImageOptions.from_options(options), file_metadata)
    reader = build_reader(feeder, classes=classes or ())
    dataset = read_calibration_dataset(options.data, reader, options, options.text)
    model = from_graph(graph, dataset, feeder, classes, options.source_output, options.scores, source)
    return calibrate_on_dataset(model, dataset, options, out)


def _wrap_again(earlier: CalibratedFile, options: WrapOptions, out: Path) -> ExportResult:
    """Give a calwrap file a new head: fitted on labelled rows, or adapted from what the file stored of its own."""
    check_reading(earlier.manifest, options.source_output, options.scores)
    if earlier.first and (options.learn or options.adapts):
        renewal = Flag("learn", True) if options.learn else Flag("adapt")
        raise CalwrapError(
            f"{renewal} cannot renew a cascade. Wrap it without {Flag('same', True)} for its large model alone, and "
            "renew that."
        )
    warn_of_lost_options(earlier.manifest, options, options.same)
    options = replace(options, device=choose_device_for_file(earlier.manifest, options.device))
    reader, feeder = reopen_inputs(earlier, options)
    needs_labels = options.temperature != "auto" or options.correction != "auto" or options.quantize
    if options.adapts and options.data is None and not needs_labels:
        stored = read_stored_calibration(earlier, "The file")
        if stored:
            model = from_calwrap_file(earlier, None, reader, feeder)
            return write_and_tell(adapt_stored_file(model, stored, options), options, out)
    model, data = reopen_model(earlier, reader, feeder, options)
    return calibrate_and_write(model, data, options, out)


def reopen_inputs(earlier: CalibratedFile, options: WrapOptions) -> tuple[Reader, Feeder]:
    """Return the reader and the feeder of an earlier file, as the options change them."""
    file_metadata, classes = _read_metadata_and_classes(earlier.backbone, earlier.metadata, options)
    feeder = rebuild_feeder(earlier, ImageOptions.from_options(options), file_metadata)
    return rebuild_reader(earlier.manifest, feeder, earlier.manifest.reading, classes), feeder


def reopen_model(
    earlier: CalibratedFile, reader: Reader, feeder: Feeder, options: WrapOptions
) -> tuple[UncalibratedModel, CalibrationData]:
    """Return the model inside an earlier file, and the rows to calibrate it on: by default, the file's named set."""
    data = earlier.manifest.data.name if options.data is None else options.data
    dataset = settle_class_tokens(read_calibration_dataset(data, reader, options, options.text), reader.classes)
    model = from_calwrap_file(earlier, dataset, reader, feeder)
    return model, choose_calibration_data(dataset, model.classes, options.is_promising, read_training_record(earlier))


def _read_metadata_and_classes(
    graph: onnx.ModelProto, stored_metadata: dict[str, str], options: WrapOptions
) -> tuple[dict[str, str], tuple[str, ...] | None]:
    """Return the metadata that the file will keep, and the classes that the user or a tokenizer's folder names."""
    tokenizer = None if options.tokenizer is None else find_tokenizer(options.tokenizer)
    classes = read_classes(options.classes) or (tokenizer.classes if tokenizer else None)
    return build_input_metadata(graph, stored_metadata, tokenizer), classes

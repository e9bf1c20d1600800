"""`calwrap wrap`: someone's ONNX model, an earlier calwrap file, or bare scores become a calibrated file."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from calwrap.adapters.calwrap_files import check_reading, from_calwrap_file, remembered_calibration, training_record
from calwrap.adapters.image_options import ImageOptions, Numbers
from calwrap.adapters.onnx_models import from_graph, input_metadata
from calwrap.adapters.saved_scores import from_scores
from calwrap.adapters.score_kinds import SCORE_KINDS
from calwrap.adapters.tokenizer_files import find_tokenizer
from calwrap.api.calls import Parameters, public
from calwrap.data.classes import Classes, read_classes
from calwrap.data.intake import Intake
from calwrap.data.loading import as_remembered, load
from calwrap.fitting.advice import warn_of_lost_options
from calwrap.fitting.by_class import Fractions
from calwrap.fitting.calibration_rows import UNKNOWN, calibration_data
from calwrap.fitting.options import CalibrationOptions
from calwrap.fitting.pipeline import adapt_alone, calibrate
from calwrap.fitting.remembered import same_keywords
from calwrap.graph.builder import ports_of
from calwrap.graph.model_file import CalibratedFile, metadata, read_manifest, read_model
from calwrap.plugin.contract import Calibrator
from calwrap.schema.errors import CalwrapError, check_choice
from calwrap.schema.manifest import KEY, TOKENIZER_KEY, Source
from calwrap.schema.results import ExportResult
from calwrap.system.files import PathLike, sha256
from calwrap.system.outputs import MODEL, writable_file


def _repeating(call: Callable[Parameters, ExportResult]) -> Callable[Parameters, ExportResult]:
    """With `same`, the earlier file's options stand in for the keywords that were not given."""

    @functools.wraps(call)
    def repeated(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> ExportResult:
        if not keywords.get("same"):
            return call(*arguments, **keywords)
        model = arguments[0] if arguments else keywords.get("model")
        if not isinstance(model, str | os.PathLike):
            raise CalwrapError("--same repeats the options of a calwrap file. Name that file.")
        earlier = read_manifest(model)
        return call(*arguments, **keywords, **same_keywords(earlier, keywords))  # type: ignore[arg-type]

    return repeated


@public
@_repeating
def wrap(
    model: PathLike | None = None,
    *,
    data: object = None,
    same: bool = False,
    classes: Classes = None,
    size: Numbers = None,
    resize: Numbers = None,
    interpolation: str | None = None,
    mean: Numbers = None,
    std: Numbers = None,
    tokenizer: object = None,
    source_output: str | None = None,
    scores: str = "auto",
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
) -> ExportResult:
    """Calibrate an ONNX classifier or, with no model, the scores in `data`. Returns what `--json` prints.

    The keywords are the command's flags. With `distributed`, the ranks of a torchrun job share the work.
    """
    options, images = CalibrationOptions.among(locals()), ImageOptions(size, resize, interpolation, mean, std)
    check_choice("--scores", scores, SCORE_KINDS)
    named = None if classes is None else read_classes(classes)
    graph = None if model is None else read_model(Path(model))
    notes = metadata(graph) if graph else {}
    earlier = CalibratedFile.of(graph, str(model)) if graph and KEY in notes else None
    kept = {key: text for key, text in notes.items() if key.split(".")[0] != KEY or key == TOKENIZER_KEY}
    found = None if tokenizer is None else find_tokenizer(tokenizer)
    if graph:
        kept |= input_metadata(earlier.backbone if earlier else graph, found)
    elif found:
        raise CalwrapError("--tokenizer is for a text model. Name the model to wrap.")
    named = named or (found.classes if found else None)
    if earlier:
        check_reading(earlier.manifest, source_output, scores)
        warn_of_lost_options(earlier.manifest, options)
        roles = as_remembered(options.roles, earlier.manifest.data, data)
        options = replace(options, label=roles.label, id=roles.id)
    origin = Path(model or (data if isinstance(data, str | os.PathLike) else "scores"))
    target = writable_file(
        out or origin.with_name(f"{origin.stem}.calibrated.onnx"), MODEL, model, data, adapt, costs, prior_from
    )
    if earlier and data is None:
        refits = (options.temperature, options.correction) != ("auto", "auto") or options.quantize
        if options.adapts and not refits and (remembered := remembered_calibration(earlier, model)):
            return adapt_alone(
                replace(from_calwrap_file(earlier, None, images, named), metadata=kept), remembered, options, target
            )
        data = earlier.manifest.data.name
    if data is None:
        raise CalwrapError("Pass --data: labelled rows that the model was not trained on.")

    of_scores = earlier.manifest.input.kind == "scores" if earlier else graph is None
    source_graph, columns = (earlier.backbone, earlier.manifest.data.columns) if earlier else (graph, [])
    own_inputs = not images.given() and (not earlier or earlier.manifest.input.kind == "own")
    intake = Intake.of(ports_of(source_graph.graph), kept, columns) if source_graph and own_inputs else None
    dataset = load(data, download, replace(options.roles, scores=of_scores, intake=intake))
    if earlier:
        uncalibrated = from_calwrap_file(earlier, dataset, images, named)
    elif graph:
        source = Source(kind="onnx", sha256=sha256(origin))
        uncalibrated = from_graph(graph, dataset, images, named, source_output, scores, source)
    else:
        uncalibrated = from_scores(dataset, images, named, scores)
    rows = calibration_data(dataset, uncalibrated.classes, training_record(earlier) if earlier else UNKNOWN)
    return calibrate(replace(uncalibrated, metadata=kept), rows, options, target)

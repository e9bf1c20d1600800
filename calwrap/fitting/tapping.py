"""Give a backbone its taps. Shapes come from a real run, because shape inference fails on many models."""

import copy

import onnx

from calwrap.data.intake import Intake
from calwrap.data.readers.cells import missing_category
from calwrap.data.rows import Rows
from calwrap.data.texts import LENGTHS
from calwrap.fitting.calibration_rows import intake_of
from calwrap.fitting.options import CalibrationOptions
from calwrap.graph.columns import add_columns
from calwrap.graph.edits import set_items
from calwrap.graph.taps import add_taps, candidates
from calwrap.graph.uncalibrated import UncalibratedModel
from calwrap.schema.manifest import InputSpec
from calwrap.scoring.backbone import Backbone

PROBE_ROWS = 3


def tapped_backbone(model: UncalibratedModel, rows: Rows, options: CalibrationOptions) -> Backbone:
    graph = with_columns(tapped(model.backbone, model.input_spec, rows), intake_of(model))
    return Backbone(graph, model.input_spec, options.device, options.batch_size)


def tapped(model: onnx.ModelProto, input_spec: InputSpec, rows: Rows) -> onnx.ModelProto:
    """A copy with taps, or the model itself where its graph has no inner features."""
    among = candidates(model.graph)
    if not among:
        return model
    probe = copy.deepcopy(model)
    set_items(probe.graph.output, [onnx.ValueInfoProto(name=cut.name) for cut in among])
    backbone, sample = Backbone(probe, input_spec, "cpu", None), rows.sample(1 if input_spec.row_by_row else PROBE_ROWS)
    feeds = backbone.feeds(sample)
    feeds.pop(LENGTHS, None)  # so that they run as one batch
    found = feeds | backbone.run(feeds)
    shapes = {name: each.shape for name, each in found.items() if getattr(each, "shape", ())[:1] == (len(sample),)}
    model = copy.deepcopy(model)
    add_taps(model, among, shapes, input_spec.preprocessing)
    return model


def with_columns(model: onnx.ModelProto, intake: Intake | None) -> onnx.ModelProto:
    """A copy that puts out its columns, or the model itself where it takes no table."""
    if not (intake and intake.takes_columns and all(port.width for port in intake.ports)):
        return model
    model, categories = copy.deepcopy(model), intake.categories or [()] * len(intake.dtypes(0))
    add_columns(model, categories, list(map(missing_category, categories)))
    return model

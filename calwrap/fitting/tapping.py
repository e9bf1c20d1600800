"""Give a backbone its taps. Shapes come from a real run, because shape inference fails on many models."""

import copy

import onnx

from calwrap.data.rows import Rows
from calwrap.graph.edits import set_items
from calwrap.graph.taps import add_taps, candidates
from calwrap.schema.manifest import InputSpec
from calwrap.scoring.backbone import Backbone

PROBE_ROWS = 3


def tapped(model: onnx.ModelProto, input_spec: InputSpec, rows: Rows) -> onnx.ModelProto:
    """A copy with taps, or the model itself where its graph has no inner features."""
    among = candidates(model.graph)
    if not among:
        return model
    probe = copy.deepcopy(model)
    set_items(probe.graph.output, [onnx.ValueInfoProto(name=cut.name) for cut in among])
    backbone, sample = Backbone(probe, input_spec, "cpu", None), rows.sample(1 if input_spec.row_by_row else PROBE_ROWS)
    feeds = backbone.feeds(sample)
    found = feeds | backbone.run(feeds)
    shapes = {name: each.shape for name, each in found.items() if getattr(each, "shape", ())[:1] == (len(sample),)}
    model = copy.deepcopy(model)
    add_taps(model, among, shapes, input_spec.preprocessing)
    return model

"""Give a backbone its taps. Shapes come from a real run, because shape inference fails on many models."""

import copy

import onnx

from calwrap.data.rows import Rows
from calwrap.graph.edits import set_items
from calwrap.graph.manifest import Input
from calwrap.graph.taps import add_taps, candidates
from calwrap.runtime.backbone import Backbone

PROBE_ROWS = 3


def tapped(model: onnx.ModelProto, takes: Input, rows: Rows) -> onnx.ModelProto:
    """A copy with taps, or the model itself where its graph has no inner features."""
    among = candidates(model.graph)
    if not among:
        return model
    probe = copy.deepcopy(model)
    set_items(probe.graph.output, [onnx.ValueInfoProto(name=cut.name) for cut in among])
    backbone, sample = Backbone(probe, takes, "cpu", None), rows.sample(1 if takes.row_by_row else PROBE_ROWS)
    feeds = backbone.feeds(sample)
    found = feeds | backbone.run(feeds)
    shapes = {name: each.shape for name, each in found.items() if getattr(each, "shape", ())[:1] == (len(sample),)}
    model = copy.deepcopy(model)
    add_taps(model, among, shapes, takes.preprocessing)
    return model

"""A checkpoint of `calwrap train` as an uncalibrated graph."""

import torch

from calwrap.adapters.modules import Scorer
from calwrap.adapters.tracing import PARITY_ROWS, check_parity, trace, traced_once
from calwrap.data.images import normalised
from calwrap.data.rows import Rows
from calwrap.graph import names
from calwrap.graph.edits import rename
from calwrap.graph.uncalibrated import UncalibratedModel
from calwrap.schema.manifest import InputKind, InputSpec, Source
from calwrap.scoring.backbone import Backbone
from calwrap.training.checkpoint import Checkpoint


def from_checkpoint(checkpoint: Checkpoint, digest: str, kind: InputKind, rows: Rows, device: str) -> UncalibratedModel:
    """The graph is checked against torch on some of `rows`."""
    network, input_spec = Scorer(checkpoint.network(), []).eval(), InputSpec(kind, checkpoint.preprocessing)
    graph = traced_once(digest, lambda: trace(network, {names.TENSOR: torch.zeros(1, *checkpoint.architecture.shape)}))
    rename(graph.graph, {graph.graph.output[0].name: names.LOGITS})
    backbone = Backbone(graph, input_spec, device, None)
    pixels = backbone.pixels(rows.sample(PARITY_ROWS))
    with torch.no_grad():
        expected = network([torch.from_numpy(normalised(pixels, checkpoint.preprocessing))])
    check_parity(expected, backbone.run({names.PIXELS: pixels})[names.LOGITS])
    settings = checkpoint.settings
    source = Source(
        kind="checkpoint",
        sha256=digest,
        arch=settings.arch,
        plugins=list(settings.plugin),
        recipe=settings.recipe,
        epochs=len(checkpoint.history),
        seed=settings.seed,
    )
    return UncalibratedModel(graph, input_spec, checkpoint.classes, source, checkpoint.history)

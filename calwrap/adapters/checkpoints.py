"""A checkpoint of `calwrap train` as an uncalibrated graph."""

from dataclasses import replace

import torch

from calwrap.adapters.modules import Scorer
from calwrap.adapters.tracing import PARITY_ROWS, check_parity, trace, traced_once
from calwrap.data.images import normalised
from calwrap.fitting.backbone.calibration_rows import CalibrationData
from calwrap.fitting.backbone.uncalibrated import UncalibratedModel
from calwrap.graph import names
from calwrap.graph.builder import ports_of
from calwrap.graph.edits import rename
from calwrap.inputs.kinds import new_modality
from calwrap.schema.manifest import Source
from calwrap.schema.reading import Kind
from calwrap.scoring.backbone import Backbone
from calwrap.training.checkpoint import Checkpoint


def from_checkpoint(
    checkpoint: Checkpoint, digest: str, kind: Kind, data: CalibrationData, device: str
) -> UncalibratedModel:
    """The graph is checked against torch on some of the rows."""
    network = Scorer(checkpoint.network(), []).eval()
    graph = traced_once(digest, lambda: trace(network, {names.TENSOR: torch.zeros(1, *checkpoint.architecture.shape)}))
    rename(graph.graph, {graph.graph.output[0].name: names.LOGITS})
    reading = replace(data.reading, kind=kind)
    modality = new_modality(reading, ports_of(graph.graph), {}, checkpoint.preprocessing, checkpoint.classes)
    backbone = Backbone(graph, modality, device)
    pixels = backbone.pixels(data.rows.sample(PARITY_ROWS))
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
    return UncalibratedModel(graph, modality, source, checkpoint.history)

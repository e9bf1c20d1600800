"""Convert a checkpoint of `calwrap train` to an uncalibrated model."""

from pathlib import Path

import torch

from calwrap.adapters.frozen_encoders import FrozenEncoder
from calwrap.adapters.hugging_face import PREFIX
from calwrap.adapters.image_encoders import ImageEncoder
from calwrap.adapters.modules import Scorer
from calwrap.adapters.sentence_encoders import SentenceEncoder
from calwrap.adapters.tracing import PARITY_ROWS, check_parity, trace, trace_with_cache
from calwrap.data.images import normalise_images
from calwrap.fitting.backbone.calibration_rows import CalibrationData
from calwrap.fitting.backbone.uncalibrated import UncalibratedModel
from calwrap.graph import names
from calwrap.graph.builder import read_input_ports
from calwrap.graph.edits import rename
from calwrap.graph.trained_layer import append_trained_layer
from calwrap.inputs.kinds import build_feeder, build_reader
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import SourceRecord
from calwrap.schema.reading import Kind
from calwrap.scoring.backbone import Backbone
from calwrap.system.notices import quietly
from calwrap.training.architectures import EmbeddingHead
from calwrap.training.checkpoint import Checkpoint

PARITY_PHOTOS = 4  # the images on which an encoder's graph is compared with torch, each of which is slow


def from_checkpoint(
    checkpoint: Checkpoint, digest: str, kind: Kind, data: CalibrationData, device: str
) -> UncalibratedModel:
    """Return a trained image network as an uncalibrated model, whose graph is checked against torch on some rows."""
    assert checkpoint.preprocessing
    network = Scorer(checkpoint.build_network(), []).eval()
    graph = trace_with_cache(
        digest, lambda: trace(network, {names.TENSOR: torch.zeros(1, *checkpoint.architecture.shape)})
    )
    rename(graph.graph, {graph.graph.output[0].name: names.LOGITS})
    feeder = build_feeder(kind, read_input_ports(graph.graph), {}, checkpoint.preprocessing)
    backbone = Backbone(graph, feeder, device)
    pixels = backbone.pixels(data.rows.sample(PARITY_ROWS))
    with torch.no_grad():
        expected = network([torch.from_numpy(normalise_images(pixels, checkpoint.preprocessing))])
    check_parity(expected, backbone.run({names.PIXELS: pixels})[names.LOGITS])
    reader = build_reader(feeder, data.reading, checkpoint.classes, data.rows.label_kind)
    return UncalibratedModel(graph, reader, feeder, _describe_checkpoint(checkpoint, digest), checkpoint.history)


def from_encoder_checkpoint(
    checkpoint: Checkpoint, digest: str, kind: Kind, data: CalibrationData, device: str
) -> UncalibratedModel:
    """Return a frozen encoder and its trained layer as one model, whose graph is checked against torch on some rows."""
    encoder = _load_encoder(checkpoint)
    head = checkpoint.build_network()
    assert isinstance(head, EmbeddingHead)
    graph = encoder.convert()
    append_trained_layer(graph, *head.compute_affine_map())
    feeder_kind = "text" if checkpoint.text else kind
    feeder = build_feeder(feeder_kind, read_input_ports(graph.graph), encoder.feeder.metadata, checkpoint.preprocessing)

    rows = data.rows.sample(PARITY_ROWS if checkpoint.text else PARITY_PHOTOS)
    with torch.no_grad():
        expected = head(encoder.run_in_torch(encoder.make_torch_inputs(rows)))
    with quietly():  # any warning about these rows is given again for them all
        outputs = Backbone(graph, feeder, device).compute_scores(rows)
    check_parity(expected, outputs.logits[:])
    reader = build_reader(feeder, data.reading, checkpoint.classes, data.rows.label_kind)
    return UncalibratedModel(graph, reader, feeder, _describe_checkpoint(checkpoint, digest), checkpoint.history)


def _locate_encoder(arch: str) -> str:
    """Return `arch` or, if its folder is gone, as on another machine, the folder of that name in the current one."""
    folder = Path(arch.removeprefix(PREFIX))
    if not folder.is_absolute() or folder.is_dir():
        return arch
    if not Path(folder.name).is_dir():
        raise CalwrapError(
            f'The encoder is no longer at {folder}. Copy it into the current folder, as "{folder.name}".'
        )
    return f"{PREFIX}{Path(folder.name).resolve()}"


def _load_encoder(checkpoint: Checkpoint) -> FrozenEncoder:
    """Return the encoder that a checkpoint names, and refuse it unless it is the one that its layer was trained on."""
    arch = _locate_encoder(checkpoint.settings.arch)
    encoder: FrozenEncoder
    if checkpoint.text:
        encoder = SentenceEncoder.load(arch, checkpoint.text.as_configured)
    else:
        encoder = ImageEncoder.load(arch, preprocessing=checkpoint.preprocessing)
    if encoder.digest != checkpoint.encoder_digest:
        raise CalwrapError(f"{arch} has changed since this head was trained on it. Train again.")
    return encoder


def _strip_folder(arch: str) -> str:
    """Return an architecture's name with no absolute path, since a deployed file must hold none of its maker's."""
    folder = Path(arch.removeprefix(PREFIX))
    return PREFIX + folder.name if folder.is_absolute() else arch


def _describe_checkpoint(checkpoint: Checkpoint, digest: str) -> SourceRecord:
    """Return the manifest's record of the checkpoint that a file was made from."""
    settings = checkpoint.settings
    return SourceRecord(
        kind="checkpoint",
        sha256=digest,
        arch=_strip_folder(settings.arch),
        plugins=list(settings.plugin),
        recipe=settings.recipe,
        epochs=len(checkpoint.history),
        seed=settings.seed,
    )

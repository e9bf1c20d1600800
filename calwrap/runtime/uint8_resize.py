"""Run a file that resizes in uint8 on a GPU. CUDA gets that Resize wrong, so it stays on the CPU."""

from pathlib import Path

import onnx

from calwrap.graph.assembly import joined
from calwrap.graph.model_file import CalibratedFile
from calwrap.graph.prefix import normalising_half, resizing_half
from calwrap.runtime.sessions import Session, Threads


def split_after_resize(source: Path | bytes, device: str, threads: Threads) -> tuple[Session, Session]:
    """The first feeds the second."""
    file = (
        CalibratedFile.read(source)
        if isinstance(source, Path)
        else CalibratedFile.of(onnx.load_from_string(source), "")
    )
    steps = file.manifest.input.preprocessing
    assert steps
    rest = joined(normalising_half(steps, file.backbone.graph.input[0]), file.backbone, file.head)
    resizer = Session(resizing_half(steps, in_float=False).SerializeToString(), "cpu", threads)
    return resizer, Session(rest.SerializeToString(), device, threads)

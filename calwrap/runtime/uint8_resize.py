"""Run a file that resizes in uint8 on a GPU. CUDA gets that Resize wrong, so it stays on the CPU."""

from calwrap.graph.assembly import joined
from calwrap.graph.model_file import CalibratedFile
from calwrap.graph.prefix import normalising_half, resizing_half
from calwrap.runtime.sessions import Session, Threads
from calwrap.system.files import PathLike


def split_after_resize(path: PathLike, device: str, threads: Threads) -> tuple[Session, Session]:
    """The first feeds the second."""
    file = CalibratedFile.read(path)
    steps = file.manifest.input.preprocessing
    assert steps
    rest = joined(normalising_half(steps, file.backbone.graph.input[0]), file.backbone, file.head)
    resizer = Session(resizing_half(steps, in_float=False).SerializeToString(), "cpu", threads)
    return resizer, Session(rest.SerializeToString(), device, threads)

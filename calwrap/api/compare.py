"""`calwrap compare`: may a new file take the place of an old one?"""

from collections.abc import Sequence

from calwrap.api.calls import public
from calwrap.evaluation.differences import check_classes, compared
from calwrap.evaluation.harness import Names, run_evaluation
from calwrap.graph.model_file import read_manifest
from calwrap.schema.monitor_results import CompareResult
from calwrap.system.files import PathLike


@public
def compare(
    old: PathLike,
    new: PathLike,
    *,
    data: object = None,
    split: str | None = None,
    shift: Names = None,
    ood: Names = None,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    seed: int = 0,
    download: bool = False,
) -> CompareResult:
    """Score two files on the same rows, and test whether the new one is worse. Returns what `--json` prints.

    The keywords are those of `evaluate`.
    """
    shared = {name: value for name, value in locals().items() if name not in ("old", "new")}
    before, after = read_manifest(old), read_manifest(new)
    check_classes(before.classes, after.classes)
    shared["data"] = before.data.name if data is None else data
    return compared(run_evaluation(old, **shared), run_evaluation(new, **shared))

"""`calwrap evaluate`: the harness, and a report if one is asked for."""

from collections.abc import Sequence
from pathlib import Path

from calwrap.api.calls import public, report_file
from calwrap.evaluation.harness import Names, run_evaluation
from calwrap.evaluation.requirements import Limit
from calwrap.metrics.binned import DEFAULT_BINS
from calwrap.schema.results import EvaluateResult
from calwrap.system import ranks
from calwrap.system.files import PathLike
from calwrap.system.notices import warn
from calwrap.system.outputs import write_atomically


@public
def evaluate(
    model: PathLike,
    *,
    data: object = None,
    split: str | None = None,
    shift: Names = None,
    ood: Names = None,
    bins: int = DEFAULT_BINS,
    by: str | None = None,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    require: str | Sequence[str] = (),
    report: PathLike | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    seed: int = 0,
    download: bool = False,
    distributed: bool = False,
) -> EvaluateResult:
    """Score a calibrated file. Returns what `calwrap evaluate --json` prints.

    The keywords are the command's flags. `shift` and `ood` take a list, or names with commas between them.
    With `distributed`, the ranks of a torchrun job share the work. A requirement that fails raises nothing: look at
    `met` under `requirements`.
    """
    limits = list(map(Limit.parse, [require] if isinstance(require, str) else require))
    target = report_file(report, model, data)
    evaluation = run_evaluation(
        model,
        data=data,
        split=split,
        shift=shift,
        ood=ood,
        bins=bins,
        by=by,
        label=label,
        id=id,
        device=device,
        batch_size=batch_size,
        seed=seed,
        download=download,
    )
    result = evaluation.to_json()
    if limits:
        result["requirements"] = [limit.check(result["sets"]) for limit in limits]
    for alert in next(iter(result["sets"].values())).get("alerts", []):
        warn(alert)
    if target and ranks.is_leader():
        from calwrap.report.details import with_details
        from calwrap.report.model_page import model_page  # Matplotlib takes a second to import
        from calwrap.report.targets import chooser

        document = with_details(evaluation) | {"requirements": result.get("requirements", [])}
        write_atomically(target, model_page(Path(model).name, document, chooser(Path(model).name, evaluation)))
    return result

"""`calwrap evaluate`: the harness, and a report if one is asked for."""

from pathlib import Path
from typing import Any

from calwrap.evaluation.harness import run_evaluation
from calwrap.system import ranks
from calwrap.system.files import PathLike, writable_file, write_atomically


def evaluate(model: PathLike, *, report: PathLike | None = None, **options: Any) -> dict[str, Any]:
    """Score a calibrated file. Returns what `calwrap evaluate --json` prints.

    `options` are the command's: `data`, `split`, `shift`, `ood`, `bins`, `device`, `batch_size`, `seed`
    and `download`. `shift` and `ood` take a list, or names with commas between them.
    """
    target = writable_file(report, model, options.get("data")) if report else None
    evaluation = run_evaluation(model, **options)
    if target and ranks.is_leader():
        from calwrap.report.details import with_details
        from calwrap.report.model_page import model_page  # Matplotlib takes a second to import

        write_atomically(target, model_page(Path(model).name, with_details(evaluation)))
    return evaluation.to_json()

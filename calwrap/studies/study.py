"""`calwrap study`: perform the runs that are still to do, then write the tables."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from calwrap.runtime.sessions import check_device
from calwrap.schema.errors import CalwrapError, cause
from calwrap.studies.outputs import StudyResult, check_output_folder, write_outputs
from calwrap.studies.plan import read_plan
from calwrap.studies.run import as_begun, perform, plugin_code, run_folder, stored_result, study_rehearsal
from calwrap.system import ranks
from calwrap.system.notices import note, warn
from calwrap.system.outputs import write_atomically

ERROR = "error.txt"


def study(
    file: Path,
    *,
    out: Path | None = None,
    plugin: Sequence[str] = (),
    shard: str = "1/1",
    device: str = "auto",
    download: bool = False,
    **overrides: Any,
) -> StudyResult:
    """Returns what results.json holds, and the folder that it is in."""
    plan, out = read_plan(file, plugin, overrides), out or Path(f"{file.stem}-results")
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise CalwrapError(f'--shard must be this machine\'s number and how many there are, as in 1/4, not "{shard}".')
    check_device(device)
    check_output_folder(out)
    plan = replace(plan, runs=list(dict.fromkeys(as_begun(run, out / "runs") for run in plan.runs)))
    folders = {run: run_folder(run, out / "runs") for run in plan.runs}
    rehearse = study_rehearsal(out / "runs")
    mine = plan.runs[int(found[1]) - 1 :: int(found[2])][ranks.rank() :: ranks.count()]
    for number, run in enumerate(mine, 1):
        if stored := stored_result(run, folders[run]):
            if stored.get("code") and stored["code"] != plugin_code(run):
                warn(f"The code of {run.label} has changed since it ran. To run it again, delete {folders[run]}.")
            continue
        note(f"Run {number} of {len(mine)}: {run.id}")
        (folders[run] / ERROR).unlink(missing_ok=True)
        try:
            with ranks.sharing(False):  # each rank has runs of its own
                perform(run, plan, folders[run], rehearse, device, download)
        except Exception as error:  # whatever stops one run, the others still deserve their turn
            message = str(error) if isinstance(error, CalwrapError) else f"{type(error).__name__}: {cause(error)}"
            warn(f"{run.id} failed: {message}")
            write_atomically(folders[run] / ERROR, message)
    ranks.gather(None)  # under torchrun, wait for the others' runs
    results = [result for run in plan.runs if (result := stored_result(run, folders[run]))]
    failed = {run.id: path.read_text("utf-8") for run in plan.runs if (path := folders[run] / ERROR).exists()}
    note("Writing the tables and figures")
    document = write_outputs(plan.name, results, failed, len(plan.runs), out) if ranks.is_leader() else None
    return ranks.gather(document)[0] | {"path": str(out)}

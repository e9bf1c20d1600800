"""`calwrap study`: perform the runs that are still to do, then write the tables."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from calwrap.runtime.sessions import check_device
from calwrap.schema.errors import CalwrapError, summarise_error
from calwrap.schema.flags import Flag
from calwrap.studies.data_checks import check_test_sets
from calwrap.studies.migration import migrate_plan
from calwrap.studies.outputs import StudyResult, check_output_folder, write_outputs
from calwrap.studies.plan import Plan, Run, read_plan
from calwrap.studies.results import read_result
from calwrap.studies.run import hash_plugin_code, perform
from calwrap.system import ranks
from calwrap.system.notices import note, warn
from calwrap.system.outputs import write_atomically

ERROR_FILE = "error.txt"  # in the folder of a run that failed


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
    """Perform a study's unfinished runs and write its tables. Return what results.json holds, and its folder."""
    plan = read_plan(file, plugin, overrides)
    out = out or Path(f"{file.stem}-results")
    shard_slice = _parse_shard(shard)
    check_device(device)
    check_output_folder(out)
    runs_folder = out / "runs"
    plan = migrate_plan(plan, runs_folder)
    check_test_sets(plan, [run for run in plan.runs[shard_slice] if _awaits_test_sets(run, runs_folder)], download)

    assigned_runs = plan.runs[shard_slice][ranks.rank() :: ranks.count()]
    for number, run in enumerate(assigned_runs, 1):
        result = read_result(run, runs_folder)
        if result is None:
            note(f"Run {number} of {len(assigned_runs)}: {run.id}")
            _attempt_run(run, plan, runs_folder, device, download)
        elif result.get("code") and result["code"] != hash_plugin_code(run):
            warn(f"The code of {run.label} has changed since it ran. To run it again, delete {runs_folder / run.id}.")
    ranks.gather(None)  # under torchrun, wait for the others' runs

    results = [result for run in plan.runs if (result := read_result(run, runs_folder))]
    failed = _read_errors(plan, runs_folder)
    note("Writing the tables and figures")
    document = write_outputs(plan.name, results, failed, len(plan.runs), out) if ranks.is_leader() else None
    return ranks.gather(document)[0] | {"path": str(out)}


def _awaits_test_sets(run: Run, runs_folder: Path) -> bool:
    """Return whether a run has sets in `test_on` that are still to be scored. A finished run needs no data."""
    return bool(run.scoring.test_on) and read_result(run, runs_folder) is None


def _parse_shard(shard: str) -> slice:
    """Return the slice of the runs that a shard such as "2/4" stands for: every fourth, from the second."""
    numbers = re.fullmatch(r"(\d{1,6})/(\d{1,6})", shard)
    if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
        raise CalwrapError(
            f'{Flag("shard")} must be this machine\'s number and how many there are, as in 1/4, not "{shard}".'
        )
    return slice(int(numbers[1]) - 1, None, int(numbers[2]))


def _attempt_run(run: Run, plan: Plan, runs_folder: Path, device: str, download: bool) -> None:
    """Perform one run. If it fails, warn and store the error in its folder, so that the others still get their turn."""
    error_file = runs_folder / run.id / ERROR_FILE
    error_file.unlink(missing_ok=True)
    try:
        with ranks.sharing(False):  # each rank has runs of its own
            perform(run, plan, runs_folder, device, download)
    except Exception as error:
        message = str(error) if isinstance(error, CalwrapError) else f"{type(error).__name__}: {summarise_error(error)}"
        warn(f"{run.id} failed: {message}")
        write_atomically(error_file, message)


def _read_errors(plan: Plan, runs_folder: Path) -> dict[str, str]:
    """Return the stored error of each run that failed, by the run's id."""
    error_files = {run.id: runs_folder / run.id / ERROR_FILE for run in plan.runs}
    return {run_id: path.read_text("utf-8") for run_id, path in error_files.items() if path.exists()}

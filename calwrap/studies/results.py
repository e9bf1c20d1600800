"""The file in which a finished run stores its result."""

import json
from dataclasses import asdict
from pathlib import Path

from calwrap.report.comparison import Result
from calwrap.schema.errors import check_format
from calwrap.schema.migrations.studies import add_missing_resamples
from calwrap.studies.plan import Run
from calwrap.studies.resampling import RESAMPLES
from calwrap.system.outputs import write_atomically

FORMAT = 1
RESULT_FILE = "result.json"


def write_result(run: Run, runs_folder: Path, findings: Result) -> None:
    """Store a run's findings in its folder, which marks it as finished."""
    result = {"format": FORMAT, **_describe_run(run), **findings}
    write_atomically(runs_folder / run.id / RESULT_FILE, json.dumps(result, allow_nan=False))


def read_result(run: Run, runs_folder: Path) -> Result | None:
    """Return a run's result in today's form, or None unless it has finished and was scored as the study now asks."""
    path = runs_folder / run.id / RESULT_FILE
    try:
        result = json.loads(path.read_bytes())
        version = result["format"]
        scoring = result["scoring"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    check_format(path, version, FORMAT)
    description = _describe_run(run)
    if scoring != description["scoring"]:
        return None
    result |= description  # an older result has fewer settings, and may spell its label in another way
    add_missing_resamples(result, RESAMPLES)
    return result


def _describe_run(run: Run) -> Result:
    """Return the keys of a result that say which run it is, as they read back from JSON."""
    description = {"id": run.id, "label": run.label, "settings": asdict(run.settings), "scoring": run.scoring.to_json()}
    return json.loads(json.dumps(description))

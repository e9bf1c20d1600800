"""Bring a study that an earlier release began up to date, as it is opened. Its stored runs are never rewritten."""

from dataclasses import replace
from pathlib import Path

from calwrap.plugin.specs import choose_plugins, spell_short_spec
from calwrap.schema.errors import CalwrapError
from calwrap.schema.flags import Flag
from calwrap.schema.migrations.studies import FIRST_FOLDER_NAME, list_earlier_spellings
from calwrap.studies.plan import Plan, Run
from calwrap.studies.results import read_result


def migrate_plan(plan: Plan, runs_folder: Path) -> Plan:
    """Return the plan with the settings and folders of the runs that an earlier release left, so that they count.

    A study that was begun before rehearsal existed goes on without it, so that all its runs ship the same kind of head.
    """
    if any(FIRST_FOLDER_NAME.search(folder.name) for folder in runs_folder.glob("*")):
        runs = [_drop_rehearse_key(run, runs_folder) for run in plan.listed_runs]
        plan = replace(plan, listed_runs=runs, rehearse="off")
    runs = [_adopt_earlier_training(run, runs_folder) for run in plan.listed_runs]
    runs = [_adopt_earlier_result(run, runs_folder) for run in runs]
    return replace(plan, listed_runs=runs)


def _drop_rehearse_key(run: Run, runs_folder: Path) -> Run:
    """Return a run of a study that predates rehearsal as if its file had no `rehearse`, since it is off anyway."""
    if run.scoring.rehearse == "auto":
        raise CalwrapError(
            f"The study in {runs_folder.parent} was begun before rehearsal existed, and goes on without it. Leave out "
            f'rehearse = "auto", or choose another folder with {Flag("out")}.'
        )
    return Run.from_settings(run.settings, replace(run.scoring, rehearse=None), run.label, run.written_plugins)


def _adopt_earlier_training(run: Run, runs_folder: Path) -> Run:
    """Return the run with an earlier release's plugin defaults, if that release began to train it here.

    Its label is spelled as today, so that no table mixes it with runs that have today's defaults.
    """
    for specs, label in list_earlier_spellings(run.written_plugins, run.settings.plugin, run.label):
        earlier = Run.from_settings(replace(run.settings, plugin=specs), run.scoring, label, run.written_plugins)
        if earlier != run and any(runs_folder.glob(f"{earlier.training_id}*")):
            return replace(earlier, label=spell_short_spec(choose_plugins(specs)))
    return run


def _adopt_earlier_result(run: Run, runs_folder: Path) -> Run:
    """Return the run under the id that the first studies gave it, if it finished there with the same scoring."""
    earlier = replace(run, id=run.training_id)
    return earlier if read_result(earlier, runs_folder) else run

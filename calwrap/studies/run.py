"""One run of a study: train, export, evaluate, and store the result in the run's own folder."""

import inspect
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypedDict

from calwrap.api.export import export
from calwrap.api.train import name_partial_file, train
from calwrap.calibration.logits import Logits
from calwrap.calibration.score_map import ScoreMap
from calwrap.calibration.temperature import choose_grid_temperature, fit_temperature
from calwrap.evaluation.harness import Evaluation, run_evaluation
from calwrap.evaluation.options import ScoringOptions
from calwrap.graph.head.scaling import Scaling
from calwrap.graph.head.stages import Head
from calwrap.inputs.images.shifts import CLEAN
from calwrap.metrics.classwise import ClasswiseTally
from calwrap.plugin.discovery import discover
from calwrap.report.comparison import SHIFTED_SETS
from calwrap.report.details import collect_report_details
from calwrap.schema.figures import Metrics
from calwrap.scoring.outcomes import Tallies, run_head
from calwrap.studies.plan import Plan, Run
from calwrap.studies.resampling import Resampled, resample_figures
from calwrap.studies.results import write_result
from calwrap.system.files import hash_file
from calwrap.system.outputs import write_atomically


class TemperatureBaseline(TypedDict):
    """A plain temperature, and the figures that it gives on each test set."""

    temperature: float
    sets: dict[str, Metrics]
    resampled: dict[str, Resampled]


def hash_plugin_code(run: Run) -> dict[str, str]:
    """Return a hash of the module of each of a run's plugins, by the plugin's name.

    calwrap's own plugins are left out, since their results stay valid from release to release.
    """
    installed = discover().plugins
    hashes = {}
    for spec in run.settings.plugin:
        entry = installed[spec.partition(":")[0]]
        if entry.package != "calwrap":
            hashes[entry.plugin.name] = hash_file(Path(inspect.getfile(entry.plugin)))
    return hashes


def perform(run: Run, plan: Plan, runs_folder: Path, device: str, download: bool) -> None:
    """Train, export and evaluate one run, and store its result. Training goes on from any epochs that were saved."""
    checkpoint = runs_folder / run.id / "model.pt"
    model = runs_folder / run.id / "model.onnx"
    common: Mapping[str, Any] = {"device": device, "download": download, "data": plan.locate(run.settings.data)}
    _borrow_checkpoint(run, runs_folder, checkpoint)
    train(**{**asdict(run.settings), **common}, resume=True, out=checkpoint)
    rehearse = run.scoring.rehearse or plan.rehearse
    export(checkpoint, rehearse=rehearse, device=device, out=model)
    ood_names = {plan.locate(name): name for name in run.scoring.ood}
    options = ScoringOptions(shift=run.scoring.shift, ood=list(ood_names), **common)
    test_on = {name: plan.locate(data) for name, data in run.scoring.test_on.items()}
    evaluation = run_evaluation(model, options, run.scoring.bins, test_on=test_on)
    document = collect_report_details(evaluation)
    for name, scored in evaluation.sets.items():
        outcomes = scored.outcomes
        document["sets"][name]["resampled"] = resample_figures(outcomes.calibrated, evaluation.bins, outcomes)
        document["sets"][name]["raw"]["resampled"] = resample_figures(outcomes.raw, evaluation.bins)
    document["sets"] = {ood_names.get(name, name): figures for name, figures in document["sets"].items()}
    temperatures = _fit_temperatures(model, evaluation, common)
    findings = {
        "code": hash_plugin_code(run),
        "head": {"rehearse": rehearse},
        "evaluation": document,
        "baselines": {stage: _score_temperature(value, evaluation) for stage, value in temperatures.items()},
    }
    write_result(run, runs_folder, findings)


def _borrow_checkpoint(run: Run, runs_folder: Path, checkpoint: Path) -> None:
    """Copy the checkpoint of a run that differs only in its scoring, if this run has none, to spare training again."""
    partial = name_partial_file(checkpoint)
    if checkpoint.exists() or partial.exists():
        return
    for target in checkpoint, partial:
        twin = next(runs_folder.glob(f"{run.training_id}*/{target.name}"), None)
        if twin:
            write_atomically(target, twin.read_bytes())
            return


def _fit_temperatures(model: Path, evaluation: Evaluation, common: Mapping[str, Any]) -> dict[str, float]:
    """Return each baseline stage's temperature, fitted on the validation split as `export --correction none` does.

    No row of a set in `test_on` is fitted on, so such a set alone gives no stage that is fitted under shift.
    """
    shift = next((evaluation.sets[name].shift for name in SHIFTED_SETS if name in evaluation.sets), None)
    validation = run_evaluation(model, ScoringOptions(split="val", shift=[CLEAN, shift or CLEAN], **common)).sets
    logits = {
        level: Logits.from_matrix(each.scores.logits, each.rows.labels).drop_invalid()
        for level, each in validation.items()
    }
    temperatures = {"temperature": fit_temperature(logits[CLEAN])}
    if shift:  # a WILDS validation split is shifted as it comes
        temperatures["grid_shifted"] = choose_grid_temperature(logits[shift])
        temperatures["temperature_shifted"] = fit_temperature(logits[shift])
    return temperatures


def _score_temperature(temperature: float, evaluation: Evaluation) -> TemperatureBaseline:
    """Return the figures that a plain temperature gives on the logits of each in-distribution test set."""
    baseline: TemperatureBaseline = {"temperature": temperature, "sets": {}, "resampled": {}}
    for name, scored in evaluation.sets.items():
        if scored.ood:
            continue
        classes = scored.scores.logits.shape[1]
        head = Head(classes, Scaling(ScoreMap(temperature))).build()
        tally = ClasswiseTally(classes, evaluation.bins)
        calibrated = run_head(head, scored.scores, scored.rows.labels, Tallies(calibrated=tally)).calibrated
        baseline["sets"][name] = calibrated.metrics(evaluation.bins)
        baseline["sets"][name]["classwise_ece"] = tally.ece
        baseline["resampled"][name] = resample_figures(calibrated, evaluation.bins)
    return baseline

"""One run of a study: train, export, evaluate, and store the result in the run's own folder."""

import inspect
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypedDict

from calwrap.api.export import export
from calwrap.api.train import side_file, train
from calwrap.calibration.logits import Logits
from calwrap.calibration.score_map import ScoreMap
from calwrap.calibration.temperature import fit_temperature, grid_temperature
from calwrap.evaluation.harness import Evaluation, run_evaluation
from calwrap.evaluation.options import ScoringOptions
from calwrap.graph.head.scaling import Scaling
from calwrap.graph.head.stages import Head
from calwrap.inputs.images.shifts import CLEAN
from calwrap.plugin.discovery import discover
from calwrap.report.comparison import SHIFTED_SETS, Result
from calwrap.report.details import with_details
from calwrap.schema.errors import check_format
from calwrap.schema.figures import Metrics
from calwrap.schema.migrations.plugins import earlier_labels, earlier_specs
from calwrap.scoring.outcomes import run_head
from calwrap.studies.plan import Plan, Run
from calwrap.studies.resampling import Resampled, resampled
from calwrap.system.files import sha256
from calwrap.system.outputs import write_atomically

FORMAT = 1
RESULT = "result.json"
FIRST_IDS = r"-seed\d+-[0-9a-f]{8}$"  # they have no hash of the scoring


class Baseline(TypedDict):
    temperature: float
    sets: dict[str, Metrics]
    resampled: dict[str, Resampled]


def as_begun(run: Run, runs: Path) -> Run:
    """The run with an earlier release's defaults, if that release began it here."""
    for plugin, label in zip(earlier_specs(run.settings.plugin), earlier_labels(run.label), strict=True):
        earlier = replace(run, settings=replace(run.settings, plugin=plugin), label=label)
        if any(runs.glob(f"{earlier.training_id}*")):
            return earlier
    return run


def run_folder(run: Run, runs: Path) -> Path:
    """Where the run's result is, or will be."""
    return runs / (run.training_id if stored_result(run, runs / run.training_id) else run.id)


def stored_result(run: Run, folder: Path) -> Result | None:
    """The run's result, if it has finished and was scored as the study now asks."""
    try:
        result = json.loads((folder / RESULT).read_bytes())
        version, scoring = result["format"], result["scoring"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    check_format(folder / RESULT, version, FORMAT)
    return result if scoring == json.loads(json.dumps(asdict(run.scoring))) else None


def study_rehearsal(runs: Path) -> str:
    """`off` for a study that was begun before rehearsal, so that all of its runs ship the same kind of head."""
    return "off" if any(re.search(FIRST_IDS, folder.name) for folder in runs.glob("*")) else "auto"


def plugin_code(run: Run) -> dict[str, str]:
    """A hash of each plugin's module, but for calwrap's own, whose results stay valid from release to release."""
    installed = discover().plugins
    chosen = (installed[spec.partition(":")[0]] for spec in run.settings.plugin)
    return {
        each.plugin.name: sha256(Path(inspect.getfile(each.plugin))) for each in chosen if each.package != "calwrap"
    }


def perform(run: Run, plan: Plan, folder: Path, rehearse: str, device: str, download: bool) -> None:
    data, checkpoint, model = plan.located(run.settings.data), folder / "model.pt", folder / "model.onnx"
    common: Mapping[str, Any] = {"device": device, "download": download, "data": data}
    _borrow_checkpoint(run, checkpoint)
    train(**{**asdict(run.settings), **common}, resume=True, out=checkpoint)
    export(checkpoint, rehearse=rehearse, device=device, out=model)
    foreign = {plan.located(name): name for name in run.scoring.ood}
    tested = run_evaluation(
        model, ScoringOptions(shift=run.scoring.shift, ood=list(foreign), **common), run.scoring.bins
    )
    document = with_details(tested)
    for name, scored in tested.sets.items():
        document["sets"][name]["resampled"] = resampled(scored.outcomes.calibrated, tested.bins, scored.outcomes)
        document["sets"][name]["raw"]["resampled"] = resampled(scored.outcomes.raw, tested.bins)
    document["sets"] = {foreign.get(name, name): figures for name, figures in document["sets"].items()}
    result = {
        "format": FORMAT,
        "id": run.id,
        "label": run.label,
        "settings": asdict(run.settings),
        "scoring": asdict(run.scoring),
        "code": plugin_code(run),
        "head": {"rehearse": rehearse},
        "evaluation": document,
        "baselines": _baselines(model, tested, common),
    }
    write_atomically(folder / RESULT, json.dumps(result, allow_nan=False))


def _borrow_checkpoint(run: Run, checkpoint: Path) -> None:
    """Scoring a run in another way does not train it again."""
    for own in checkpoint, side_file(checkpoint):
        twin = next(checkpoint.parents[1].glob(f"{run.training_id}*/{own.name}"), None)
        if twin and not checkpoint.exists() and not side_file(checkpoint).exists():
            write_atomically(own, twin.read_bytes())


def _baselines(model: Path, tested: Evaluation, common: Mapping[str, Any]) -> dict[str, Baseline]:
    """Plain temperatures, as `export --correction none` fits them, scored over the same cached logits."""
    shifted = next((tested.sets[name].shift for name in SHIFTED_SETS if name in tested.sets), None)
    validation = run_evaluation(model, ScoringOptions(split="val", shift=[CLEAN, shifted or CLEAN], **common)).sets
    logits = {level: Logits.of(each.scores.logits, each.rows.labels).valid() for level, each in validation.items()}
    temperatures = {"temperature": fit_temperature(logits[CLEAN])}
    if shifted:  # a WILDS validation split is shifted as it comes
        temperatures["grid_shifted"] = grid_temperature(logits[shifted])
        temperatures["temperature_shifted"] = fit_temperature(logits[shifted])
    baselines: dict[str, Baseline] = {}
    for stage, temperature in temperatures.items():
        head = Head(logits[CLEAN].classes, Scaling(ScoreMap(temperature))).build()
        own = {name: each for name, each in tested.sets.items() if not each.foreign}
        outcomes = {name: run_head(head, each.scores, each.rows.labels) for name, each in own.items()}
        sets = {name: each.calibrated.metrics(tested.bins) for name, each in outcomes.items()}
        drawn = {name: resampled(each.calibrated, tested.bins) for name, each in outcomes.items()}
        baselines[stage] = {"temperature": temperature, "sets": sets, "resampled": drawn}
    return baselines

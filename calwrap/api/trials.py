"""Find what `wrap` would make of an evaluated file under other options, by the steps that `wrap` itself takes.

No file is written. Options that differ only in a level share every stage of the head but the decision.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from calwrap.api.calibrating import prepare_for_fitting
from calwrap.api.options import WrapOptions
from calwrap.api.threshold_only import reopen_stages
from calwrap.api.wrap import add_earlier_options, reopen_inputs, reopen_model
from calwrap.evaluation.harness import SHIFTED, Evaluation, ScoredSet
from calwrap.evaluation.options import EvaluateOptions
from calwrap.evaluation.wrap_commands import format_wrap_command, select_row_keywords
from calwrap.fitting.fitted_models import FittedModel, UndecidedModel
from calwrap.fitting.kept_stages import find_obstacle
from calwrap.fitting.pipeline import decide, fit_before_decision
from calwrap.fitting.record.manifest import LabelledRowsRecord, build_manifest
from calwrap.fitting.record.moved_threshold import build_moved_manifest
from calwrap.formatting.promise_wording import list_lost_safeguards
from calwrap.graph.model_file import CalibratedFile
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import Manifest
from calwrap.scoring.outcomes import Outcomes, run_head
from calwrap.system.notices import quietly


@dataclass(frozen=True)
class Trial:
    """A command that makes a new file, and what that file would do."""

    command: str
    threshold: float
    calibration: Outcomes  # the rows whose figures the command prints
    sets: Mapping[str, Outcomes]  # each set that was evaluated
    losses: list[str]  # what the evaluated file has and the new one lacks, in words
    spends_rows: bool  # the new file would be calibrated on the rows that were evaluated


class Trials:
    """The trials of one evaluated file."""

    def __init__(self, evaluation: Evaluation, options: EvaluateOptions) -> None:
        self._evaluation = evaluation
        self._options = options
        self._stages: dict[tuple[object, ...], UndecidedModel | None] = {}

    def run(self, goals: Mapping[str, Any], refit: bool = False) -> Trial | None:
        """Return the trial of these options of `wrap`, or None if `wrap` would refuse them.

        Only the threshold moves where the file and the rows allow that, unless `refit` asks for a whole new head.
        """
        modes = ["same"] if refit or find_obstacle(self._evaluation.file) else ["threshold_only", "same"]
        with quietly(), suppress(CalwrapError):
            for mode in modes:
                options = self._make_options(mode, goals)
                if undecided := self._find_stages(options):
                    command = format_wrap_command(self._options, mode, goals)
                    return self._measure(decide(undecided, options), options, command)
        return None

    def _make_options(self, mode: str, goals: Mapping[str, Any]) -> WrapOptions:
        """Return the options that `wrap` would make of the command, with those that it repeats from the file."""
        given = {"model": self._options.model, mode: True, **select_row_keywords(self._options), **goals}
        given |= {"device": self._options.device, "batch_size": self._options.batch_size}
        return WrapOptions(**add_earlier_options(given, self._evaluation.file.manifest))

    def _find_stages(self, options: WrapOptions) -> UndecidedModel | None:
        """Return all that comes before the decision, or None if `wrap` would refuse that. It is fitted only once."""
        key = (options.threshold_only, bool(options.error_limits), options.max_miss is None, options.by)
        if key not in self._stages:
            try:
                if options.threshold_only:
                    self._stages[key] = reopen_stages(self._evaluation.file, self._evaluation.backbone, options)
                else:
                    self._stages[key] = _refit_stages(options)
            except CalwrapError:
                self._stages[key] = None
        return self._stages[key]

    def _measure(self, fitted: FittedModel, options: WrapOptions, command: str) -> Trial:
        """Return what a fitted head makes of each set. Its own calibration rows get the figures that `wrap` prints."""
        evaluation = self._evaluation
        calibration = fitted.fitted_head.reported_outcomes()
        spends_rows = evaluation.data["split"] == fitted.scored.data.split
        sets = {}
        for name, scored_set in evaluation.sets.items():
            is_calibration_set = scored_set.shift == options.shift and not scored_set.ood and name != SHIFTED
            sets[name] = calibration if spends_rows and is_calibration_set else self._judge_set(fitted, scored_set)
        manifest = _build_new_manifest(evaluation.file, fitted, options)
        losses = _list_losses(evaluation.file.manifest, manifest)
        return Trial(command, manifest.threshold, calibration, sets, losses, spends_rows)

    def _judge_set(self, fitted: FittedModel, scored_set: ScoredSet) -> Outcomes:
        """Return what the new file would make of one of the evaluated sets."""
        backbone = fitted.scored.backbone
        request = scored_set.rows, scored_set.shift, self._evaluation.seed
        scores = scored_set.scores if backbone is self._evaluation.backbone else backbone.compute_scores(*request)
        if fitted.cascade:
            scores = scores.add_first_stage(backbone.build_sibling(fitted.cascade.first).compute_scores(*request))
        scores = scores.apply_layer(fitted.scored.model.layer)
        outcomes = run_head(fitted.fitted_head.head.build(), scores, scored_set.rows.labels)
        return replace(outcomes, clusters=scored_set.outcomes.clusters)


def _refit_stages(options: WrapOptions) -> UndecidedModel:
    """Fit every stage of a calibrated file's head again, as `wrap` would, except the one that decides to abstain."""
    file = CalibratedFile.read(options.model)  # reopening edits it
    reader, feeder = reopen_inputs(file, options)
    model, data = reopen_model(file, reader, feeder, options)
    model, data = prepare_for_fitting(model, data, options)
    return fit_before_decision(model, data, options)


def _build_new_manifest(file: CalibratedFile, fitted: FittedModel, options: WrapOptions) -> Manifest:
    """Return the new file's manifest, but with the old one's record of its rows, which takes long to make."""
    earlier = file.manifest
    if options.threshold_only:
        return build_moved_manifest(earlier, fitted, options)
    labelled = LabelledRowsRecord(earlier.data, earlier.calibration, file.fitted_rows, fitted.scored.bands)
    manifest = build_manifest(fitted.scored.model, fitted.fitted_head, labelled, fitted.goals, options)
    return replace(manifest, cascade=fitted.cascade.record if fitted.cascade else None)


def _list_losses(old: Manifest, new: Manifest) -> list[str]:
    """Return in words the safeguards, and the other features, that only the old file has."""
    losses = list_lost_safeguards(old, new)
    if old.is_rehearsed and not new.is_rehearsed:
        losses.append("the lower confidence on corrupted images that rehearsal taught it")
    if old.adaptation:
        losses.append("its adaptation to a new domain")
    if old.learning and old.learning["kept"] and not (new.learning and new.learning["kept"]):
        losses.append("its learned last layer")
    if old.cascade and not new.cascade:
        losses.append("its cascade")
    return losses

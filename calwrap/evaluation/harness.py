"""Score a file on each set of rows, by running its own head over its backbone's cached scores.

"The file" is the calibrated ONNX model that calwrap writes. The backbone is the user's own model, as it sits inside a
calibrated file. The head is the part of a calibrated file that turns the model's logits into a confidence and a
decision to answer or abstain. A blank row is one that was drawn for labelling and left without a label.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from calwrap.data.groups import assign_groups, find_band_edges
from calwrap.data.readers.wilds_sets import compute_official_metric
from calwrap.data.roles import Roles, parse_column_names
from calwrap.data.rows import Rows
from calwrap.evaluation.options import ScoringOptions, Sets
from calwrap.evaluation.other_test_sets import read_other_test_set
from calwrap.evaluation.scored_rows import LabelledRows, find_promised_groups, select_scored_rows
from calwrap.graph.model_file import CalibratedFile
from calwrap.inputs.images.out_of_distribution import GAUSSIAN, make_gaussian_noise, read_ood_rows
from calwrap.inputs.images.shifts import CLEAN, LEVELS, parse_shift_level
from calwrap.inputs.kinds import restore_reader
from calwrap.inputs.reader import Reader
from calwrap.metrics.binned import DEFAULT_BINS, MAX_BINS
from calwrap.metrics.ranking import auroc
from calwrap.metrics.row_scores import mean
from calwrap.schema.errors import CalwrapError, check_count
from calwrap.schema.flags import Flag
from calwrap.schema.options import Names
from calwrap.schema.results import EvaluateResult, ScoredData, SetResult, convert_manifest_to_json
from calwrap.scoring.backbone import Backbone, BackboneOutputs
from calwrap.scoring.breakdown import compute_set_intervals, list_class_alerts, measure_classes
from calwrap.scoring.clusters import drop_trivial_clusters, find_labelled_clusters
from calwrap.scoring.label_checks import check_not_own_answers, check_sample
from calwrap.scoring.outcomes import Outcomes, Tallies, describe_label, run_head
from calwrap.system.files import PathLike
from calwrap.system.notices import warn

SHIFTED = "shifted"  # the official test set of a WILDS set


@dataclass(frozen=True)
class ScoredSet:
    """One set of rows, with the backbone's scores for them and what the file's head made of those."""

    rows: Rows
    shift: str
    ood: bool  # the rows are out of distribution, so they have no true class
    scores: BackboneOutputs
    outcomes: Outcomes
    new_classes: np.ndarray  # for each row, the name of its class if the file lacks it, and otherwise ""
    blank_rows: int  # places of the random sample that have no label, and so are not among the rows
    tallies: Tallies  # for the classwise ECE. An out-of-distribution set has none
    from_other_data: bool  # the rows are not of the data that the evaluation names

    def true_class(self, row: int, classes: Sequence[str]) -> str:
        """Return the name of a row's class, even if the file lacks it."""
        return self.new_classes[row] or describe_label(self.rows.labels[row], classes)


@dataclass(frozen=True)
class Evaluation:
    """A file's results on every set that it was scored on."""

    file: CalibratedFile
    reader: Reader
    backbone: Backbone
    data: ScoredData
    sets: dict[str, ScoredSet]
    clean: Outcomes | None  # the unshifted rows, from which AUROC tells each other set apart
    bins: int
    seed: int

    def to_json(self) -> EvaluateResult:
        """Return what `calwrap evaluate --json` prints, short of the requirements and the verdict."""
        return {
            "format": 1,
            "model": convert_manifest_to_json(self.file.manifest),
            "provider": self.backbone.provider,
            "data": self.data,
            "bins": self.bins,
            "sets": {name: self._measure_set(scored) for name, scored in self.sets.items()},
        }

    def _measure_set(self, scored: ScoredSet) -> SetResult:
        """Return all the figures of one set."""
        outcomes = scored.outcomes
        if scored.ood:
            measured = _measure_unlabelled(outcomes)
        else:
            measured = self._measure_labelled(outcomes, scored.blank_rows, scored.tallies)
        figures = cast(SetResult, {**measured, "n": len(scored.rows), "cached": scored.scores.cached})
        if not scored.ood:
            data_name = None if scored.from_other_data else self.data["name"]
            if official := compute_official_metric(data_name, scored.rows, outcomes.decision):
                figures["official"] = official
            if scored.rows.by:
                figures["groups"] = self._measure_groups(scored)
            figures["blank_rows"] = scored.blank_rows
            figures["new_classes"] = dict(Counter(filter(None, scored.new_classes)).most_common())
            figures["rehearsed"] = scored.shift != CLEAN and self.file.manifest.is_rehearsed
        if self.clean and outcomes is not self.clean:
            by_confidence = auroc(self.clean.calibrated.confidence, outcomes.calibrated.confidence)
            has_gate = self.clean.novelty.any()
            figures["auroc"] = auroc(outcomes.novelty, self.clean.novelty) if has_gate else by_confidence
            figures["auroc_confidence"] = by_confidence
        return figures

    def _measure_groups(self, scored: ScoredSet) -> dict[str, SetResult]:
        """Return the figures of each group of the `--by` columns, with those whose error is most surely high first."""
        manifest = self.file.manifest
        columns = scored.rows.by
        by_group = {}
        for column, values in columns.items():
            names = scored.outcomes.groups if column == manifest.reading.group_column else None
            if names is None:
                names = assign_groups(column, values, find_band_edges(values))
            for name in np.unique(names).tolist():
                measured = self._measure_labelled(scored.outcomes[names == name], scored.blank_rows, Tallies())
                figures = cast(SetResult, {"cached": scored.scores.cached, **measured})
                answers = {label: class_row["answers"] for label, class_row in figures["classes"].items()}
                figures["selection_rates"] = {label: answers.get(label, 0) / figures["n"] for label in manifest.classes}
                by_group[f"{column}={name}" if len(columns) > 1 else name] = figures
        return dict(sorted(by_group.items(), key=lambda item: -item[1]["intervals"]["selective_error"][0]))

    def _measure_labelled(self, outcomes: Outcomes, blank_rows: int, tallies: Tallies) -> Mapping[str, object]:
        """Return the figures of labelled rows, overall and for each class, with intervals that allow for the blanks."""
        manifest = self.file.manifest
        classes = measure_classes(outcomes, manifest.classes, self.bins, blank_rows)
        figures = outcomes.figures(self.bins, manifest.costs)
        figures["raw"]["classwise_ece"] = tallies.raw.ece if tallies.raw else None
        figures["calibrated"]["classwise_ece"] = tallies.calibrated.ece if tallies.calibrated else None
        return {
            "n": len(outcomes.labels),
            **figures,
            "intervals": compute_set_intervals(outcomes, blank_rows),
            "classes": classes,
            "alerts": list_class_alerts(classes, manifest.promises),
        }


def _measure_unlabelled(outcomes: Outcomes) -> Mapping[str, object]:
    """Return the figures that need no labels: abstentions and mean confidence."""
    return {
        **outcomes.abstentions(),
        "raw": {"mean_confidence": mean(outcomes.raw.confidence)},
        "calibrated": {"mean_confidence": mean(outcomes.calibrated.confidence)},
    }


def run_evaluation(
    model: PathLike,
    options: ScoringOptions,
    bins: int = DEFAULT_BINS,
    by: Names = None,
    also_real: Sequence[str] = (),
    test_on: Mapping[str, str] | None = None,
) -> Evaluation:
    """Score a file on the sets that the options name.

    `also_real` are the classes of a file that it is compared with. `test_on` gives other labelled data by name, each
    to be scored whole.
    """
    levels = list(dict.fromkeys(parse_shift_level(level) for level in _split_names(options.shift))) or [CLEAN]
    check_count(str(Flag("bins")), bins, 1, MAX_BINS)
    seed = options.seed
    file = CalibratedFile.read(model)
    backbone = Backbone.from_file(file, options.device, options.batch_size)
    reader = restore_reader(file.manifest, backbone.feeder)
    roles = Roles(parse_column_names(options.label), options.id, parse_column_names(by))
    chosen = select_scored_rows(file, reader, roles, options, also_real)
    check_sample(file.head, backbone, chosen.clean.rows, chosen.unlabelled)
    ood_sets = {name: _read_ood_rows(name, file, reader, options) for name in _split_names(options.ood)}
    other_sets = {
        name: read_other_test_set(data, file, reader, options.download) for name, data in (test_on or {}).items()
    }

    clusters: dict[int, np.ndarray] = {}  # the shift levels share their rows

    def score(name: str, labelled: LabelledRows, level: str = CLEAN) -> ScoredSet:
        """Score one set of rows at one shift level."""
        rows = labelled.rows
        scores = backbone.compute_scores(rows, level, seed, f"Scoring {name}")
        tallies = Tallies() if name in ood_sets else Tallies.start(scores.logits.shape[1], bins)
        outcomes = run_head(file.head, scores, rows.labels, tallies)
        if name not in ood_sets:
            if id(rows) not in clusters:
                clusters[id(rows)] = find_labelled_clusters(rows, reader, scores.logits, "rows")
            outcomes = replace(
                outcomes,
                clusters=drop_trivial_clusters(clusters[id(rows)]),
                groups=find_promised_groups(rows, file.manifest),
            )
        return ScoredSet(
            rows=rows,
            shift=level,
            ood=name in ood_sets,
            scores=scores,
            outcomes=outcomes,
            new_classes=labelled.new_classes,
            blank_rows=labelled.blank_rows,
            tallies=tallies,
            from_other_data=name in ood_sets or name in other_sets,
        )

    sets = {level: score(level, chosen.clean, level) for level in levels}
    if chosen.from_table and not options.label and CLEAN in sets:
        outcomes = sets[CLEAN].outcomes
        agreeing = outcomes.calibrated.correct | ~outcomes.wrong
        check_not_own_answers(outcomes.calibrated.confidence, agreeing, chosen.clean.blank_rows)
    if chosen.shifted:
        sets[SHIFTED] = score(SHIFTED, chosen.shifted)
    for name, labelled in other_sets.items():
        sets[name] = score(name, labelled)
    clean = None
    if CLEAN in sets:
        clean = sets[CLEAN].outcomes
    elif ood_sets:
        clean = score(CLEAN, chosen.clean).outcomes
    for name, others in ood_sets.items():
        sets[name] = score(name, LabelledRows(others, np.full(len(others), "", object)))
    data = ScoredData(name=chosen.name, split=chosen.split)
    return Evaluation(
        file=file, reader=reader, backbone=backbone, data=data, sets=sets, clean=clean, bins=bins, seed=seed
    )


def _split_names(names: Sets) -> list[str]:
    """Return an option's names as a flat list. Commas separate names, except in a path that exists."""
    given = [names] if isinstance(names, str | os.PathLike) else names
    parts = []
    for name in given or []:
        text = os.fspath(name)
        parts += [text] if os.path.exists(text) else text.split(",")  # noqa: PTH110
    return [part.strip() for part in parts if part.strip()]


def _read_ood_rows(name: str, file: CalibratedFile, reader: Reader, options: ScoringOptions) -> Rows:
    """Return the rows of one out-of-distribution set: Gaussian noise, a named set, or a path."""
    record = file.manifest.data
    preprocessing = file.manifest.input.preprocessing
    if name in (*LEVELS, SHIFTED):
        raise CalwrapError(f"{name} is a shift level, so it belongs in {Flag('shift')}. For a folder, write ./{name}.")
    if name.lower() == GAUSSIAN:
        if not (preprocessing and record.pixel_mean and record.pixel_std):
            raise CalwrapError(f"{Flag('ood', GAUSSIAN)} makes images, and this file does not take images.")
        return make_gaussian_noise(preprocessing.size, record.pixel_mean, record.pixel_std, options.seed)
    if record.name and (name.lower() == record.name or {name.lower(), record.name} == {"mnist", "digits"}):
        warn(
            f"{name} shows this model's own classes, so it is in distribution. For a model of digits, use "
            "fashion-mnist."
        )
    return read_ood_rows(name, options.download, reader)

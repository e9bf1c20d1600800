"""A file's answers to the rows that `monitor` is given, with whatever labels they have."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from calwrap.data.classes import matched, positions_of
from calwrap.data.loading import is_named, load
from calwrap.data.readers.folders import class_name
from calwrap.data.roles import Roles
from calwrap.data.rows import NO_LABEL, Rows
from calwrap.data.some_labels import label_numbers, some_labels
from calwrap.data.sources import FileSource
from calwrap.data.splits import with_splits
from calwrap.data.unlabelled import rows_for
from calwrap.evaluation.scored_rows import roles_for
from calwrap.graph.model_file import CalibratedFile
from calwrap.monitoring.answer_log import file_id, is_log, read_log
from calwrap.monitoring.answers import Answered
from calwrap.monitoring.windows import History
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import Manifest
from calwrap.scoring.backbone import Backbone
from calwrap.scoring.outcomes import answers_of
from calwrap.system.notices import note


def history_of(file: CalibratedFile, backbone: Backbone, data: Any, roles: Roles, download: bool) -> History:
    manifest = file.manifest
    if isinstance(data, str | os.PathLike) and Path(data).is_file() and is_log(Path(data)):
        return _from_log(file, Path(data))
    if is_named(data):
        dataset = with_splits(load(data, download), manifest.data.val_share)
        rows = matched(dataset, dataset.split("test"), manifest.classes)
        truth: np.ndarray | None = rows.labels
    else:
        inputs, labelled = (
            (data[0], {"labels": data[1]}) if isinstance(data, tuple) and len(data) == 2 else (data, data)
        )
        roles = roles_for(file, inputs, roles)
        kind = manifest.source.get("scores") if manifest.input.kind == "scores" else None
        rows = rows_for(inputs, manifest.classes, kind, download, roles)
        truth = some_labels(labelled, roles, manifest.classes, manifest.multi_label)
    in_folders = isinstance(data, str | os.PathLike) and Path(data).is_dir() and not is_named(data)
    if in_folders:
        truth = _by_folder(rows, manifest)
    answers = answers_of(file.head, backbone.scores(rows), np.arange(len(rows)))
    if truth is None:
        return History(answers, _none(answers))
    if len(truth) != len(rows):
        raise CalwrapError(f"There are {len(rows):,} rows, and {len(truth):,} labels for them.")
    if not (in_folders or is_named(data)):
        return History(answers, truth)
    note("These rows are in no order of time, so the windows are random samples of them")
    order = np.random.default_rng(0).permutation(len(rows))
    return History(answers[order], truth[order])


def _none(answers: Answered) -> np.ndarray:
    return np.full(answers.label.shape, NO_LABEL)


def _by_folder(rows: Rows, manifest: Manifest) -> np.ndarray | None:
    """An image in a folder that is named for a class has that label."""
    if not isinstance(rows.source, FileSource) or manifest.multi_label:
        return None
    known = {name.casefold(): k for k, name in enumerate(manifest.classes)}
    labels = np.array([known.get(class_name(path.parent.name).casefold(), NO_LABEL) for path in rows.source.paths])
    return labels if len(set(labels.tolist()) - {NO_LABEL}) > 1 else None


def _from_log(file: CalibratedFile, path: Path) -> History:
    manifest, columns = file.manifest, file.backbone.graph.output[-1].type.tensor_type.shape.dim[1].dim_value
    logged = read_log(path, file_id(file.metadata), manifest, columns * manifest.column_gate)
    truth = _none(logged.answers)
    if not manifest.multi_label:
        truth = label_numbers(
            ["" if each is None else str(each) for each in logged.truths], manifest.classes, str(path)
        )
    for row, names in enumerate(logged.truths):
        if manifest.multi_label and isinstance(names, list):
            truth[row] = np.isin(range(len(manifest.classes)), positions_of(names, manifest.classes, str(path)))
    return History(logged.answers, truth, logged.times)

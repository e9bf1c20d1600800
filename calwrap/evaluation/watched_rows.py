"""A file's answers to the rows that `monitor` is given, with whatever labels they have."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from calwrap.data.classes import positions_of
from calwrap.data.labels import read_labels
from calwrap.data.matching import matched, settled_numbering
from calwrap.data.named_sets import is_named, read_named
from calwrap.data.reading import read
from calwrap.data.roles import Roles
from calwrap.data.rows import NO_LABEL, WHOLE, Dataset, Rows
from calwrap.data.sources import ArraySource
from calwrap.data.splits import with_splits
from calwrap.data.tables.blocks import Block
from calwrap.data.tables.formats import is_table_file
from calwrap.data.tables.frames import column_of
from calwrap.evaluation.scored_rows import fitted_overlap, promised_groups
from calwrap.graph.model_file import CalibratedFile
from calwrap.monitoring.answer_log import file_id, is_log, read_log
from calwrap.monitoring.answers import Answered
from calwrap.monitoring.windows import History
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import Manifest, check_label_kind
from calwrap.scoring.backbone import Backbone
from calwrap.scoring.cases import cases_of
from calwrap.scoring.outcomes import answers_of
from calwrap.system.notices import note, warn


def history_of(file: CalibratedFile, backbone: Backbone, data: Any, roles: Roles, download: bool) -> History:
    manifest = file.manifest
    if isinstance(data, str | os.PathLike) and Path(data).is_file() and is_log(Path(data)):
        return _from_log(file, Path(data))
    if is_named(data):
        dataset = with_splits(read_named(data.lower(), download), manifest.data.val_share)
        rows = dataset.split("test")
    else:
        dataset = read(data, replace(roles, labelled="some"), backbone.modality, download)
        rows = dataset.split(WHOLE)
    labelled = dataset.classes is None or (rows.labels != NO_LABEL).any()
    if fitted_overlap(file, rows).serious:
        found = f"{dataset.title} holds rows that this file was trained or calibrated on"
        if labelled and (manifest.guarantee or manifest.promises):
            raise CalwrapError(f"{found}, so they cannot show whether its promises hold. Pass rows that came later.")
        warn(f"{found}, so its figures here flatter it.")
    answers = answers_of(file.head, backbone.scores(rows), np.arange(len(rows)))
    truth = _none(answers)
    if labelled:
        check_label_kind(dataset.title, rows.multi_label, manifest)
        truth = matched(dataset, rows, manifest.classes, manifest.reading.label_numbers).labels
    in_folders = isinstance(data, str | os.PathLike) and Path(data).is_dir() and not is_table_file(data)
    if not (in_folders or is_named(data)):
        return History(answers, truth, (), cases_of(rows, backbone.modality), promised_groups(rows, manifest))
    note("These rows are in no order of time, so the windows are random samples of them")
    order = np.random.default_rng(0).permutation(len(rows))
    return History(answers[order], truth[order])


def _none(answers: Answered) -> np.ndarray:
    return np.full(answers.label.shape, NO_LABEL)


def _logged_labels(truths: list[Any], manifest: Manifest, title: str) -> np.ndarray:
    """Numbers that the file has no record of are positions, as the log's own `label` is."""
    numbering = manifest.reading.label_numbers
    block = Block(title, ["true"], [column_of(truths)], np.arange(len(truths)))
    labels = read_labels(block, {*manifest.classes, *map(str, numbering or ())}, partial=True)
    rows = Rows.of(ArraySource({}), labels.values)
    dataset = Dataset(title, {WHOLE: rows}, labels.classes)
    return matched(
        dataset, rows, manifest.classes, numbering or settled_numbering(dataset, manifest.classes, None)
    ).labels


def _from_log(file: CalibratedFile, path: Path) -> History:
    manifest, columns = file.manifest, file.backbone.graph.output[-1].type.tensor_type.shape.dim[1].dim_value
    logged = read_log(path, file_id(file.metadata), manifest, columns * manifest.column_gate)
    truth = _none(logged.answers)
    if not manifest.multi_label:
        truth = _logged_labels(logged.truths, manifest, str(path))
    for row, names in enumerate(logged.truths):
        if manifest.multi_label and isinstance(names, list):
            truth[row] = np.isin(range(len(manifest.classes)), positions_of(names, manifest.classes, str(path)))
    return History(logged.answers, truth, logged.times)

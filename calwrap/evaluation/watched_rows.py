"""A file's answers to the rows that `monitor` is given, with whatever labels they have."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from calwrap.data.classes import positions_of
from calwrap.data.labels import read_labels
from calwrap.data.late_labels import LateLabels, Named
from calwrap.data.matching import matched, settled_numbering
from calwrap.data.named_sets import is_named, read_named
from calwrap.data.reading import read
from calwrap.data.roles import Roles, column_names
from calwrap.data.rows import NO_LABEL, WHOLE, Dataset, Rows
from calwrap.data.sources import ArraySource
from calwrap.data.splits import with_splits
from calwrap.data.tables.blocks import BLOCK_ROWS, Block
from calwrap.data.tables.formats import is_table_file
from calwrap.data.tables.frames import column_of
from calwrap.data.times import seconds_of
from calwrap.evaluation.options import MonitorOptions
from calwrap.evaluation.scored_rows import fitted_overlap, promised_groups
from calwrap.graph.model_file import CalibratedFile
from calwrap.inputs.modality import Modality
from calwrap.monitoring.answer_log import Logged, file_id, is_log, read_log
from calwrap.monitoring.answers import Answered
from calwrap.monitoring.columns import TableSummary
from calwrap.monitoring.expectation import Expectation
from calwrap.monitoring.windows import History
from calwrap.schema.errors import CalwrapError
from calwrap.schema.manifest import Manifest, check_label_kind
from calwrap.scoring.backbone import Backbone
from calwrap.scoring.cases import cases_of
from calwrap.scoring.outcomes import answers_of
from calwrap.system.notices import note, warn


def is_log_file(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).is_file() and is_log(Path(data))


def logged_answers(file: CalibratedFile, modality: Modality, path: Path) -> Logged:
    return read_log(path, file_id(file.metadata), file.manifest, len(modality.column_names) * file.manifest.column_gate)


def history_of(file: CalibratedFile, backbone: Backbone, expected: Expectation, options: MonitorOptions) -> History:
    manifest, modality, data = file.manifest, backbone.modality, options.data
    roles = Roles(column_names(options.label), options.id, time=options.time, labelled="some")
    if is_log_file(data):
        logged = logged_answers(file, modality, Path(str(data)))
        history = History(logged.answers, _logged_truth(logged, manifest, str(data)), logged.times)
        if options.labels is None:
            return history
        return _with_late(
            history, LateLabels.join(options.labels, logged.ids, logged.log_ids, roles, modality), manifest
        )
    late = None
    if options.labels is not None:
        named = Named.read(data, roles, modality, options.download)
        late = LateLabels.join(options.labels, named.ids, named.other_names(), roles, modality)
        dataset, rows = named.dataset, named.dataset.split(WHOLE)
    elif is_named(data):
        dataset = with_splits(read_named(str(data).lower(), options.download), manifest.data.val_share)
        rows = dataset.split("test")
    else:
        dataset = read(data, roles, modality, options.download)
        rows = dataset.split(WHOLE)
    if rows.chance is not None:
        raise CalwrapError(f"{dataset.title} has only the rows that `review` picked. Pass it as --labels for them all.")
    labelled = not late and (dataset.classes is None or bool((rows.labels != NO_LABEL).any()))
    _check_unseen(file, dataset.title, rows, labelled or bool(late))
    answers = answers_of(file.head, backbone.scores(rows), np.arange(len(rows)))
    if expected.table:
        answers = replace(answers, bins=column_bins(expected.table, modality, rows))
    truth = _none(answers)
    if labelled:
        check_label_kind(dataset.title, rows.multi_label, manifest)
        truth = matched(dataset, rows, manifest.classes, manifest.reading.label_numbers).labels
    history = _with_late(History(answers, truth), late, manifest) if late else History(answers, truth)
    in_folders = isinstance(data, str | os.PathLike) and Path(data).is_dir() and not is_table_file(data)
    if options.time and options.time not in rows.by:
        raise CalwrapError(f"{dataset.title} has no columns, and --time names one. Give a table that has it.")
    if in_folders or is_named(data):
        note("These rows are in no order of time, so the windows are random samples of them")
        return history[np.random.default_rng(0).permutation(len(rows))]
    history = replace(history, cases=cases_of(rows, modality), groups=promised_groups(rows, manifest))
    return _in_order(history, rows.by[options.time], f'the column "{options.time}"') if options.time else history


def _in_order(history: History, cells: np.ndarray, what: str) -> History:
    times = seconds_of(cells, what)
    # Rows of one time, as of one date, are put in an order that does not depend on the file's.
    tie = history.answers.confidence.astype(np.float32).view(np.uint32) * np.uint32(2654435761)
    history = replace(history, times=times)[np.lexsort((tie, times))]
    assert history.cases is not None
    firsts, which = np.unique(history.cases, return_index=True, return_inverse=True)[1:]
    return replace(history, cases=np.argsort(np.argsort(firsts))[which])


def _check_unseen(file: CalibratedFile, title: str, rows: Rows, labelled: bool) -> None:
    if fitted_overlap(file, rows).serious:
        found = f"{title} holds rows that this file was trained or calibrated on"
        if labelled and (file.manifest.guarantee or file.manifest.promises):
            raise CalwrapError(f"{found}, so they cannot show whether its promises hold. Pass rows that came later.")
        warn(f"{found}, so its figures here flatter it.")


def column_bins(summary: TableSummary, modality: Modality, rows: Rows) -> np.ndarray:
    feeds = (modality.feeds(rows.source.columns, some.index) for _, some in rows.batches(BLOCK_ROWS))
    return np.concatenate(
        [summary.bins(modality.column_values(each), modality.gate_categories or ()) for each in feeds]
    )


def _with_late(history: History, late: LateLabels, manifest: Manifest) -> History:
    """In place of any labels that the rows had."""
    count = len(history.answers)
    dataset = late.labelled(Rows.unlabelled(ArraySource({}), count))
    rows = dataset.split(WHOLE)
    check_label_kind(late.title, rows.multi_label, manifest)
    truth = _none(history.answers)
    truth[late.positions] = matched(dataset, rows, manifest.classes, manifest.reading.label_numbers).labels
    if late.chance is None:
        return replace(history, truth=truth)
    chance = np.ones(count)
    chance[late.positions] = late.chance
    return replace(history, truth=truth, chance=chance)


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


def _logged_truth(logged: Logged, manifest: Manifest, title: str) -> np.ndarray:
    if not manifest.multi_label:
        return _logged_labels(logged.truths, manifest, title)
    truth = _none(logged.answers)
    for row, names in enumerate(logged.truths):
        if isinstance(names, list):
            truth[row] = np.isin(range(len(manifest.classes)), positions_of(names, manifest.classes, title))
    return truth

"""Read whatever a user gave into a Dataset.

An `InputReader` reads the model's inputs, and this module attaches the labels, ids, groups and splits.

A column's role is its use other than as an input: the label, the id, the group or the split.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from calwrap.data.input_reader import InputReader
from calwrap.data.labels import Labels, read_labels
from calwrap.data.named import NAMED
from calwrap.data.named_sets import is_named, read_folder, read_named
from calwrap.data.readers import arrays, objects
from calwrap.data.readers.folders import require_image_files, tidy_class_name
from calwrap.data.readers.idx import find_idx_files
from calwrap.data.readers.named_arrays import NamedArrays, make_label_block
from calwrap.data.readers.split_folders import SPLIT_NAMES
from calwrap.data.roles import RoleColumns, Roles
from calwrap.data.rows import WHOLE, Dataset, Rows
from calwrap.data.sources import ArraySource, FileSource, RowSource
from calwrap.data.table_reader import TableReader
from calwrap.data.tables.blocks import Block, Tabular
from calwrap.data.tables.cells import as_names, is_text
from calwrap.data.tables.formats import SUFFIXES, find_format_suffix
from calwrap.data.tables.frames import TITLE
from calwrap.data.unlabelled import digest_labels, find_rows_to_skip
from calwrap.schema.errors import CalwrapError, join_names
from calwrap.schema.flags import Flag
from calwrap.schema.label_kinds import NO_LABEL


def read_dataset(given: Any, roles: Roles, reader: InputReader, allow_download: bool = False) -> Dataset:
    """Read a named set, a table, a folder, a file of arrays or a Python object into a Dataset.

    Unless all the rows are to have labels, the result has the one split WHOLE, in the order that was given.
    """
    inputs = given
    separate_labels = None
    if objects.is_pair(given, roles.labelled != "none"):
        inputs, separate_labels = given
    if is_named(given):
        _check_no_roles(given, roles)
        dataset = _select_wanted_rows(read_named(given.lower(), allow_download), roles)
    elif table := reader.open_table(inputs, roles):
        dataset = _read_table(table, separate_labels, roles, reader)
    elif isinstance(given, str | os.PathLike):
        dataset = _read_path(Path(given), roles, reader)
    elif columns := objects.convert_to_named_arrays(inputs, separate_labels, roles.labelled == "all"):
        dataset = _read_arrays(TITLE, columns, roles, reader)
    else:
        _check_no_roles("A Dataset or DataLoader", roles)
        spool = objects.Spool(given, roles.labelled == "all")
        dataset = _read_arrays(TITLE, spool.columns, roles, reader, spool.source)
    return reader.check_dataset(replace(dataset, reading=dataset.reading or reader.reading))


def _read_table(table: Tabular, separate_labels: Any, roles: Roles, reader: InputReader) -> Dataset:
    """Read a table's inputs, labels, ids, groups and splits.

    The labels come from one or more of its columns, unless the caller passed (table, labels).
    """
    record = reader.reading
    role_columns = RoleColumns.find_in_table(table, roles, record, reader.input_words)
    labels_are_in_table = separate_labels is None
    needs_all_labels = roles.labelled == "all"
    if labels_are_in_table and needs_all_labels:
        role_columns.check_labels(table.header)
    wanted = [] if roles.labelled == "none" else role_columns.to_read
    role_cells = read_name_columns(table, wanted)

    # The labels are read first, since they may show which columns are the inputs.
    if labels_are_in_table:
        label_columns = role_columns.labels if wanted else []
        label_cells = role_cells.only(range(len(label_columns)))
    else:
        label_columns = []
        label_cells = make_label_block(table.title, separate_labels, roles)
    skipped = find_rows_to_skip(label_cells, roles, record, reader.classes)
    any_case = labels_are_in_table and not reader.classes
    labels = _read_kept_labels(label_cells, len(role_cells), skipped, roles, reader, any_case)

    complete_labels = labels if needs_all_labels else None
    table_reader = TableReader(table, roles, record, reader.choose_columns, role_columns, complete_labels)
    source = reader.read_source(table_reader)
    heading_classes = table_reader.choice.classes
    if heading_classes and labels.names:
        labels = labels.reindex(heading_classes)

    column_at: dict[int | None, pa.Array] = dict(zip(wanted, role_cells.columns, strict=True))
    groups = {name: column_at[position] for name, position in role_columns.by.items()} if wanted else {}
    rows = _assemble_rows(source, labels, column_at.get(role_columns.id), groups)
    split_column = column_at.get(role_columns.split)

    label_headings = () if role_columns.answers else tuple(table.headings(label_columns))
    reading = replace(
        table_reader.update_record(record),
        label_columns=label_headings or record.label_columns,
        id_column=_choose_id_column(roles, record.id_column),
    )
    if skipped.any():
        reading = replace(reading, training_labels=digest_labels(label_cells))
        rows = rows.take(~skipped)
        role_cells = role_cells.take(np.flatnonzero(~skipped))
        if split_column is not None:
            split_column = split_column.filter(~skipped)

    splits = {WHOLE: rows}
    if split_column is not None and needs_all_labels:
        splits = _divide_by_split(rows, split_column, role_cells)
    return Dataset(
        title=table.title,
        splits=splits,
        classes=heading_classes or labels.classes,
        names_columns=bool(heading_classes),
        reading=reading,
        left_out=tuple(table_reader.left_out),
    )


def read_name_columns(table: Tabular, positions: list[int]) -> Block:
    """Read the columns at these positions, for all of a table's rows, into one block of trimmed text."""
    parts = [replace(block, columns=list(map(as_names, block.columns))) for block in table.blocks(positions)]
    columns = [pa.concat_arrays([part.columns[column] for part in parts]) for column in range(len(positions))]
    return replace(parts[0], columns=columns, numbers=np.concatenate([part.numbers for part in parts]))


def _read_path(path: Path, roles: Roles, reader: InputReader) -> Dataset:
    """Read a path that is not a table: a file of arrays, or a folder of images."""
    if not path.exists():
        raise CalwrapError(f"{path} does not exist, and is not a named set ({join_names(NAMED)}).")
    if not path.is_dir():
        if path.suffix.lower() not in arrays.SUFFIXES:
            raise CalwrapError(f"{path} is not a folder, nor a .csv, .parquet, .jsonl, .npz or .h5 file.")
        return _read_arrays(str(path), arrays.read_columns(path), roles, reader)
    if reader.reads_tables:
        tables = [entry.name for entry in path.iterdir() if find_format_suffix(entry) in SUFFIXES]
        if tables:
            raise CalwrapError(
                f"{path} is a folder of tables ({join_names(sorted(tables), 3)}). Name one, or join them."
            )
    _check_no_roles(path, roles)
    if roles.labelled == "all" or find_idx_files(path, "images"):
        return _select_wanted_rows(read_folder(path, reader.classes), roles)
    files = require_image_files(path)
    labels = _label_by_folder(files, reader) if roles.labelled == "some" else Labels.none(len(files))
    return Dataset(str(path), {WHOLE: Rows.from_labels(FileSource(files), labels.values)}, labels.classes)


def _label_by_folder(files: list[Path], reader: InputReader) -> Labels:
    """Label each image by its folder, where that is named for one of the model's classes.

    No image gets a label unless at least two classes have folders, and each row has exactly one class.
    """
    position_by_name = {name.casefold(): k for k, name in enumerate(reader.classes)}
    values = np.array([position_by_name.get(tidy_class_name(path.parent.name).casefold(), NO_LABEL) for path in files])
    if not reader.label_kind.is_exclusive or len(set(values.tolist()) - {NO_LABEL}) < 2:
        return Labels.none(len(files))
    return Labels(values, reader.classes)


def _read_arrays(
    title: str, columns: Mapping[str, Any], roles: Roles, reader: InputReader, source: RowSource | None = None
) -> Dataset:
    """Read named arrays. A `source` that is given holds the inputs, in place of those arrays."""
    record = reader.reading
    named = NamedArrays.from_arrays(title, columns, roles, record, [port.name for port in reader.ports])
    if named.classes and named.labels and len(named.labels.columns) == 1:
        labels = named.read_listed_labels(partial=roles.labelled == "some")
    else:
        labels = _read_label_cells(named.labels, named.rows, roles, reader, any_case=False)
    source = source or ArraySource(named.inputs)
    names_columns = bool(named.classes) and source.score_column() is not None
    reading = replace(
        record, label_columns=roles.label or record.label_columns, id_column=_choose_id_column(roles, record.id_column)
    )
    rows = _assemble_rows(source, labels, named.ids, named.by)
    classes = named.classes or labels.classes
    return Dataset(title, {WHOLE: rows}, classes, names_columns=names_columns, reading=reading)


def _read_kept_labels(
    cells: Block, rows: int, skipped: np.ndarray, roles: Roles, reader: InputReader, any_case: bool
) -> Labels:
    """Return the labels of all the rows, without reading those that are skipped."""
    if not skipped.any():
        return _read_label_cells(cells, rows, roles, reader, any_case)
    kept = cells.take(np.flatnonzero(~skipped))
    return _read_label_cells(kept, len(kept), roles, reader, any_case).insert_gaps(skipped)


def list_known_labels(reader: InputReader) -> set[str]:
    """Return every text that names one of the model's classes, even if it would otherwise mean a missing value."""
    return {*reader.classes, *map(str, reader.reading.label_numbers or ())}


def _read_label_cells(cells: Block | None, rows: int, roles: Roles, reader: InputReader, any_case: bool) -> Labels:
    """Return the labels that the cells give for this many rows, or blank ones if there are none or none are wanted."""
    if cells is None or not cells.columns or roles.labelled == "none":
        return Labels.none(rows)
    if len(cells) != rows:
        raise CalwrapError(f"{cells.title} has {rows:,} rows, and {len(cells):,} labels for them.")
    known = list_known_labels(reader)
    as_numbers = not (reader.numerals_are_names and is_text(cells.columns[0]))
    return read_labels(cells, known, partial=roles.labelled == "some", as_numbers=as_numbers, any_case=any_case)


def _assemble_rows(source: RowSource, labels: Labels, ids: pa.Array | None, by: Mapping[str, pa.Array]) -> Rows:
    """Return all the rows of a source, with their labels, ids and groups.

    Ids and groups are kept as Python's strings. As NumPy's own, each would take the room of the longest.
    """
    groups = {name: column.to_numpy(zero_copy_only=False) for name, column in by.items()}
    row_ids = None if ids is None else ids.to_numpy(zero_copy_only=False)
    return replace(Rows.from_labels(source, labels.values), ids=row_ids, by=groups)


def _choose_id_column(roles: Roles, recorded: str | None) -> str | None:
    """Return the name of the id column to record: the user's choice, even of none, or else the recorded one."""
    if roles.id is None:
        return recorded
    return roles.id or None


def _divide_by_split(rows: Rows, column: pa.Array, block: Block) -> dict[str, Rows]:
    """Divide rows by a column that says train, val or test. `block` serves to name a row that says anything else."""
    distinct = column.dictionary_encode()
    codes = distinct.indices.to_numpy()
    names = distinct.dictionary.to_pylist()
    for code, name in enumerate(names):
        if name.lower() not in SPLIT_NAMES:
            place = block.place(int((codes == code).argmax()))
            raise CalwrapError(f'{place}: the split "{name[:40]}" is not train, val or test.')
    splits = np.array([SPLIT_NAMES[name.lower()] for name in names])[codes]
    return {str(name): rows.take(splits == name) for name in np.unique(splits)}


def _select_wanted_rows(dataset: Dataset, roles: Roles) -> Dataset:
    """Return a labelled set in the form that the roles ask for.

    Unless all rows are to have labels, one split stands for new rows: the only one, or else `test`. Its labels are
    removed if none are wanted.
    """
    if roles.labelled == "all":
        return dataset
    rows = dataset.split(WHOLE if WHOLE in dataset.splits else "test")
    if roles.labelled == "some":
        return replace(dataset, splits={WHOLE: rows})
    return replace(dataset, splits={WHOLE: rows.without_labels()}, classes=())


def _check_no_roles(what: object, roles: Roles) -> None:
    """Raise an error if options name columns and the data has none. `what` names the data in the message."""
    if roles.labelled == "all" and (roles.label or roles.id or roles.by):
        raise CalwrapError(
            f"{what} has no columns for {Flag('label')}, {Flag('id')} or {Flag('by')}. "
            "Give a table or arrays that have them, such as a CSV that lists the images."
        )

"""Labels that came later than their rows, in a table of their own, joined by id."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from calwrap.data.labels import Labels, read_labels
from calwrap.data.matching import matched
from calwrap.data.reading import as_name_columns, read
from calwrap.data.roles import LABEL_WORDS, Roles
from calwrap.data.rows import NO_LABEL, WHOLE, Dataset, Rows
from calwrap.data.sources import FileSource
from calwrap.data.tables.blocks import Block, Tabular
from calwrap.data.tables.cells import without_zeros
from calwrap.data.tables.csv_header import Hints
from calwrap.data.tables.formats import open_table
from calwrap.data.weighting import chances_in
from calwrap.schema.errors import CalwrapError, listing
from calwrap.system.notices import note, warn

if TYPE_CHECKING:
    from calwrap.inputs.modality import Modality

ID_WORDS = ("id", "logid", "path")


@dataclass(frozen=True)
class Named:
    """Rows as they came, with the name by which a label finds each."""

    dataset: Dataset  # its one split is WHOLE
    ids: list[str]
    table: Tabular | None

    @classmethod
    def read(cls, data: Any, roles: Roles, modality: "Modality", download: bool) -> "Named":
        """A row's name is its id, an image's its path within the folder, and any other's its number from 0."""
        roles = replace(roles, labelled="some", label=())
        table = modality.table_of(data, roles) if not isinstance(data, tuple) else None
        own = roles.id or modality.reading.id_column or ""
        by_usual_name = table is not None and table.header.find(own) is None and table.header.find("id") is not None
        dataset = read(table or data, replace(roles, id="id") if by_usual_name else roles, modality, download)
        if by_usual_name and dataset.reading:
            dataset = replace(dataset, reading=replace(dataset.reading, id_column=modality.reading.id_column))
        rows = dataset.split(WHOLE)
        if rows.ids is not None:
            return cls(dataset, rows.ids.tolist(), table)
        if isinstance(rows.source, FileSource):
            folder = table.folder if table else Path(data)
            return cls(dataset, [Path(os.path.relpath(each, folder)).as_posix() for each in rows.source.paths], table)
        return cls(dataset, list(map(str, range(len(rows)))), table)

    def other_names(self) -> list[str]:
        """An image's path as `predict` writes it."""
        source = self.dataset.split(WHOLE).source
        return list(map(str, source.paths)) if isinstance(source, FileSource) else []


def told_apart(ids: Sequence[str]) -> list[str]:
    """An id that several rows share gets #1, #2… after it."""
    counts, seen = Counter(ids), Counter[str]()
    names = []
    for name in ids:
        seen[name] += 1
        names.append(name if counts[name] == 1 and name else f"{name}#{seen[name]}")
    return names


@dataclass(frozen=True)
class LateLabels:
    title: str
    positions: np.ndarray  # ascending, among the rows
    labels: Labels
    chance: np.ndarray | None

    @classmethod
    def join(
        cls, given: Any, ids: Sequence[str], other_names: Sequence[str], roles: Roles, modality: "Modality"
    ) -> "LateLabels":
        table = open_table(given, Hints([(roles.id or "", *ID_WORDS), *roles.header_hints(modality.reading)]))
        if table is None:
            raise CalwrapError('--labels must be a CSV, Parquet or JSON lines file with the columns "id" and "label".')
        label_columns = _label_columns(table, roles, modality)
        chance_at = table.header.find("chance")
        positions = [_id_column(table, roles, modality), *label_columns, *([] if chance_at is None else [chance_at])]
        block = as_name_columns(table, positions)
        cells = block.only(range(1, 1 + len(label_columns)))
        known = {*modality.classes, *map(str, modality.reading.label_numbers or ())}
        values = read_labels(cells, known, partial=True).values.reshape(len(block), -1)
        lines = _lines_of_rows(block, values, ids, other_names)
        taken = np.array([lines[row] for row in sorted(lines)])
        labels = read_labels(cells.take(taken), known, as_numbers=not modality.numerals_are_names)
        chance = None if chance_at is None else chances_in(block.only([len(positions) - 1]).take(taken))
        note(f"{table.title} has labels for {len(lines):,} of the {len(ids):,} rows")
        return cls(table.title, np.array(sorted(lines)), labels, chance)

    def labelled(self, rows: Rows) -> Dataset:
        """Those of these rows that have a label."""
        own = replace(rows.take(self.positions), labels=self.labels.values, chance=self.chance)
        return Dataset(self.title, {WHOLE: own}, self.labels.classes)


def _id_column(table: Tabular, roles: Roles, modality: "Modality") -> int:
    """A file that `review` wrote names its rows under "id", whatever else it has."""
    own = [roles.id or modality.reading.id_column or ""]
    names = [*own, *ID_WORDS] if table.header.find("chance") is None else [*ID_WORDS, *own]
    if (at := table.header.first_of(names)) is None:
        raise CalwrapError(f'{table.title} has no "id" column, only {table.header}. Name it with --id.')
    return at


def _label_columns(table: Tabular, roles: Roles, modality: "Modality") -> list[int]:
    header = table.header
    if roles.label:
        return header.required(roles.label, " for --label")
    if modality.multi_label:
        recorded = header.all_of(modality.reading.label_columns)
        return recorded or header.required(modality.classes, ", which are the file's labels")
    has_answers = header.find("confidence") is not None  # and then "class" holds those
    names = ["label", *modality.reading.label_columns, "truth", *LABEL_WORDS]
    if (at := header.first_of(name for name in names if not (has_answers and name.lower() == "class"))) is None:
        raise CalwrapError(f'{table.title} has no "label" column, only {header}. Name it with --label.')
    return [at]


def _lines_of_rows(block: Block, values: np.ndarray, ids: Sequence[str], other_names: Sequence[str]) -> dict[int, int]:
    """For each row that has a label, where that is in the block. All that is left out is counted."""
    rows = {name: row for names in (other_names, told_apart(ids)) for row, name in enumerate(names)}
    shared = {name for name, count in Counter(ids).items() if count > 1}
    names = [name if name in rows else without_zeros(name) for name in block.columns[0].to_pylist()]
    lines: dict[int, list[int]] = defaultdict(list)
    strays: list[int] = []
    for line in np.flatnonzero(values[:, 0] != NO_LABEL).tolist():
        (lines[rows[names[line]]] if names[line] in rows else strays).append(line)
    repeated = [own for own in lines.values() if len(own) > 1]
    differing = [own[0] for own in repeated if (values[own] != values[own[0]]).any()]
    faults = {
        "are unknown, and are left out": [line for line in strays if names[line] not in shared],
        "belong to several rows, and are left out": [line for line in strays if names[line] in shared],
        "are doubled with the same label, and count once": sorted({own[0] for own in repeated} - set(differing)),
        "are doubled with different labels, and are left out": differing,
    }
    for fault, found in faults.items():
        if found:
            warn(f"{len(found):,} ids in {block.title} {fault}: {listing((names[line][:40] for line in found), 3)}.")
    left_out = set(differing)
    if not (found_lines := {row: own[0] for row, own in lines.items() if own[0] not in left_out}):
        cause = f"Its ids match none of the rows', such as {listing(ids[:2])}" if strays else "Fill in its labels"
        raise CalwrapError(f"{block.title} labels no row of --data. {cause}.")
    return found_lines


def read_with_labels(data: Any, given: Any, roles: Roles, modality: "Modality", download: bool) -> Dataset:
    """The rows that the table `given` labels. The others are kept as `unlabelled`."""
    named = Named.read(data, roles, modality, download)
    whole = named.dataset
    rows = whole.split(WHOLE)
    late = LateLabels.join(given, named.ids, named.other_names(), roles, modality)
    found = late.labelled(rows)
    if whole.names_columns and whole.classes:
        found = replace(found, splits={WHOLE: matched(found, found.split(WHOLE), whole.classes)}, classes=whole.classes)
    others = rows.take(np.isin(np.arange(len(rows)), late.positions, invert=True)).without_labels()
    return replace(whole, splits=found.splits, classes=found.classes, unlabelled=others if len(others) else None)

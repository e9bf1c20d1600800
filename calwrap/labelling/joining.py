"""Find the row of the data that each line of a table of labels is about.

A sheet is the CSV of randomly drawn rows that `calwrap review` writes for people to label. A key is the first cell of a
sheet's line, and identifies the line's row and the draw that chose it.

The id `7` also finds `007`. Where the table holds some of the inputs too, they must be those of the row, and the
command stops if over 2% are not. Ids that are unknown, that several rows share, or that are listed twice with different
labels are counted and left out.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from calwrap.data.sources import FileSource
from calwrap.data.tables.cells import strip_decimal_zeros
from calwrap.labelling.held_inputs import HeldInputs
from calwrap.labelling.keys import Key, hash_id
from calwrap.labelling.label_tables import LabelTable
from calwrap.labelling.named_rows import NamedRows
from calwrap.schema.errors import CalwrapError, join_names
from calwrap.system.notices import warn

NO_ROW = -1
MOST_EDITED = 0.02  # of the lines. With more, the ids have come apart from their rows
LEAST_FOUND = 0.1  # of a sheet's lines. Fewer may equal other rows by chance
NUMBERED_ID = re.compile(r"(.*)#(\d{1,9})")  # the second of the rows that share the id 17 is 17#2


def join_labels(labels: LabelTable, data: NamedRows) -> np.ndarray:
    """Return the position of each line's row, or NO_ROW. Every label that finds no row is counted in a warning."""
    if labels.keys is None:
        return _join_by_id(labels, data)
    rows = _join_by_content(labels.keys, data)
    if (rows == NO_ROW).any():
        _join_by_hashed_id(labels, data, rows)
    lost = np.flatnonzero((rows == NO_ROW) & labels.labelled)
    if (rows != NO_ROW).mean() < LEAST_FOUND:
        raise CalwrapError(
            f"{labels.title} was drawn from other rows than those of the data. {_explain_no_row(labels)}"
        )
    _warn_of_lines(labels, lost, "are of rows that are no longer in the data as they were, and are left out")
    return rows


def _explain_no_row(labels: LabelTable) -> str:
    """Return what to pass instead, for a sheet that matches none of the rows."""
    if labels.keys and labels.keys[0].log_id:
        return "It is from a log, so pass that log, or rows with the ids that were sent to the server."
    return "Pass the rows that `review` was given."


def _join_by_content(keys: Sequence[Key], data: NamedRows) -> np.ndarray:
    """Return each key's row, found by the hash of its inputs.

    Among rows with equal inputs, the id chooses, and failing that their order.
    """
    rows_by_content = defaultdict(list)
    wanted = np.array([key.content_hash for key in keys], np.uint64)
    for row in np.flatnonzero(np.isin(data.hashes, wanted)).tolist():
        rows_by_content[int(data.hashes[row])].append(row)
    rows_by_content_and_id = defaultdict(list)
    for content_hash, rows in rows_by_content.items():
        for row in rows:
            rows_by_content_and_id[content_hash, hash_id(data.ids[row])].append(row)

    row_of_key: dict[Key, int] = {}
    taken: set[int] = set()

    def take_first_free(key: Key, rows: Iterable[int]) -> None:
        row = next((row for row in rows if row not in taken), None)
        if key not in row_of_key and row is not None:
            row_of_key[key] = row
            taken.add(row)

    in_draw_order = sorted(set(keys), key=lambda key: (key.draw.round, key.place, str(key)))
    for key in in_draw_order:
        take_first_free(key, rows_by_content_and_id[key.content_hash, key.id_hash])
    for key in in_draw_order:
        rows = rows_by_content[key.content_hash]
        if key not in row_of_key:
            same_copy = rows[key.copy : key.copy + 1]
            take_first_free(key, [*same_copy, *rows])
    return np.array([row_of_key.get(key, NO_ROW) for key in keys])


def _join_by_hashed_id(labels: LabelTable, data: NamedRows, rows: np.ndarray) -> None:
    """Fill in the `rows` that were not found by the hash of their inputs, using the hash of their id instead.

    The hash of the inputs fails for a log, which has no inputs, and for a model that reads other columns of the same
    table.
    """
    assert labels.keys
    rows_by_id_hash = _group_positions(map(hash_id, data.ids))
    unjoined = np.flatnonzero(rows == NO_ROW).tolist()
    candidates = {line: rows_by_id_hash.get(labels.keys[line].id_hash, []) for line in unjoined}
    held = HeldInputs(labels, data, itertools.chain.from_iterable(candidates.values()))
    # Every model hashes an image alike, so a file of the same name with another hash is another image.
    shows_inputs = bool(held) and not isinstance(data.rows.source, FileSource)
    taken = set(rows.tolist())
    row_of_line = {}
    contradicted = 0
    for line, same_id in candidates.items():
        is_between_log_and_rows = bool(labels.keys[line].log_id) != bool(data.log_ids)
        if not (shows_inputs or (is_between_log_and_rows and not data.numbered)):
            continue
        agreeing = [row for row in same_id if row not in taken and held.agree(line, row)]
        if len(agreeing) == 1:
            row_of_line[line] = agreeing[0]
        elif same_id and not any(held.agree(line, row) for row in same_id):
            contradicted += 1
    # Where many ids name rows with other inputs, the lines that agree may do so by chance.
    if contradicted <= max(1, MOST_EDITED * len(labels)):
        rows[list(row_of_line)] = list(row_of_line.values())


def _join_by_id(labels: LabelTable, data: NamedRows) -> np.ndarray:
    """Return the row of each line of a table without keys, found by id and checked against any inputs that it holds."""
    index = _IdIndex(data, labels.ids)
    candidates = list(map(index.find, labels.ids))
    held = HeldInputs(labels, data, itertools.chain.from_iterable(candidates))
    rows = np.full(len(labels), NO_ROW)
    unknown = []
    edited = []
    shared = []
    for line, same_id in enumerate(candidates):
        agreeing = [row for row in same_id if held.agree(line, row)]
        numbered = index.find_numbered(labels.ids[line])
        if len(agreeing) == 1:
            rows[line] = agreeing[0]
        elif numbered is not None and numbered in agreeing:
            rows[line] = numbered
        elif agreeing:
            shared.append(line)
        elif same_id:
            edited.append(line)
        else:
            unknown.append(line)
    if len(edited) > max(1, MOST_EDITED * len(labels)):
        raise CalwrapError(
            f"For {len(edited):,} ids in {labels.title}, such as {_name_lines(labels, edited)}, the inputs are not "
            f"those that the data has under that id. Rows or ids have changed since, so the labels would join "
            "the wrong "
            "rows. Pass the rows as they were, or ids that name them."
        )
    if (rows == NO_ROW).all():
        raise CalwrapError(
            f"{labels.title} labels no row of the data. Its ids match none of the rows', such as "
            f"{join_names(data.ids[:2])}."
        )
    labelled = labels.labelled
    faults = {
        "are unknown, and are left out": unknown,
        "belong to several rows, and are left out": shared,
        "have other inputs than in the data, and are left out": edited,
    }
    for fault, lines in faults.items():
        _warn_of_lines(labels, [line for line in lines if labelled[line]], fault)
    return rows


class _IdIndex:
    """An index from an id to the rows that it could name."""

    def __init__(self, data: NamedRows, wanted: Sequence[str]) -> None:
        self._exact = _group_positions(data.other_names) | _group_positions(data.ids)
        self._by_number = _group_positions(map(_as_spreadsheet_number, data.ids))
        self._kept_zeros = any(name.isdecimal() and name != _as_spreadsheet_number(name) for name in wanted)

    def find(self, name: str) -> list[int]:
        """Return the rows that an id could name. Where a spreadsheet has made 7 of 007, the id 7 could be either."""
        if not name:
            return []
        if self._kept_zeros and name in self._exact:
            return self._exact[name]
        if same_number := self._by_number.get(_as_spreadsheet_number(name)):
            return same_number
        if name in self._exact:
            return self._exact[name]
        numbered = NUMBERED_ID.fullmatch(name)
        return self._exact.get(numbered[1], []) if numbered else []

    def find_numbered(self, name: str) -> int | None:
        """Return the row that a name such as 17#2 stands for, in the order that the rows have now."""
        numbered = NUMBERED_ID.fullmatch(name)
        if not numbered or name in self._exact:
            return None
        sharing = self._exact.get(numbered[1], [])
        number = int(numbered[2])
        return sharing[number - 1] if 1 <= number <= len(sharing) else None


def _as_spreadsheet_number(name: str) -> str:
    """Return an id as a spreadsheet would save it: a number loses the zeros that do not change its value."""
    name = strip_decimal_zeros(name)
    return (name.lstrip("0") or "0") if name.isdecimal() else name


def _group_positions(names: Iterable[str]) -> dict[str, list[int]]:
    """Return the positions at which each name occurs."""
    positions = defaultdict(list)
    for position, name in enumerate(names):
        positions[name].append(position)
    return dict(positions)


def _warn_of_lines(labels: LabelTable, lines: Sequence[int] | np.ndarray, fault: str) -> None:
    """Warn that these lines have a fault, if there are any, and name the first few."""
    if len(lines):
        warn(f"{len(lines):,} ids in {labels.title} {fault}: {_name_lines(labels, lines)}.")


def _name_lines(labels: LabelTable, lines: Sequence[int] | np.ndarray) -> str:
    """Return the ids of the first few of these lines, for a message."""
    return join_names((labels.ids[line][:40] for line in lines), 3)

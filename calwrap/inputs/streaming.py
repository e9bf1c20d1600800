"""Feed a table a block at a time, so that it need not fit in memory.

Feeds are the arrays that a graph is run on, by input name, and a feeder makes them from rows. A block is a batch of
consecutive rows of a table, held by column.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from calwrap.data.roles import RoleColumns, Roles
from calwrap.data.table_reader import TableReader
from calwrap.data.tables.blocks import Block, Faults, Tabular
from calwrap.data.tables.cells import as_names, as_text
from calwrap.inputs.feeder import Feeder, Feeds
from calwrap.inputs.reader import Reader
from calwrap.schema.flags import Flag

TOKENISED_ROWS = 2**11  # how many texts are tokenised at a time


@dataclass(frozen=True)
class FeedBlock:
    """Some rows of a table, ready for the model."""

    start: int  # how many rows came before these
    ids: pa.Array  # text: from the id column, or else the rows' numbers from 0
    feeds: Feeds  # with a stand-in for each row that has an error
    errors: dict[int, str] = field(default_factory=dict)  # by the row's place in the block
    named: bool = False  # the ids are the table's own
    cells: Block | None = None  # the model's columns, as they were read

    def __len__(self) -> int:
        return len(self.ids)

    def rows(self, start: int, stop: int) -> "FeedBlock":
        """Return the rows from `start` up to `stop` as a block of their own."""
        feeds = {name: values[start:stop] for name, values in self.feeds.items()}
        errors = {row - start: error for row, error in self.errors.items() if start <= row < stop}
        cells = self.cells.rows(start, stop) if self.cells else self.cells
        return FeedBlock(self.start + start, self.ids[start:stop], feeds, errors, self.named, cells)

    def select_readable_feeds(self) -> Feeds | None:
        """Return the feeds of the rows that have no error, or None if every row has one."""
        if len(self.errors) == len(self):
            return None
        if not self.errors:
            return self.feeds
        return {name: np.delete(values, list(self.errors), axis=0) for name, values in self.feeds.items()}


def feed_blocks(
    reader: Reader,
    feeder: Feeder,
    table: Tabular,
    id_column: str | None = None,
    step: int | None = None,
    set_aside: bool = True,
    first: int = 0,
) -> Iterator[FeedBlock]:
    """Yield the feeds of a table, at most `step` rows at a time, from the row numbered `first` on.

    With `set_aside`, a row that cannot be read gets an error of its own. Otherwise that error is raised.
    """
    table.faults = Faults(set_aside)
    if not step:
        step = TOKENISED_ROWS if feeder.tokenizer else 2**31
    table_reader, id_position = match_columns(reader, table, id_column)
    start = 0
    for inputs, beside in table_reader.blocks([] if id_position is None else [id_position]):
        ids = as_names(beside.columns[0]) if beside.columns else as_text(pa.array(start + np.arange(len(inputs))))
        for offset in range(max(0, first - start), len(inputs), step):
            cells = inputs.rows(offset, offset + step)
            feeds = feeder.make_feeds(reader.read_arrays(cells), np.arange(len(cells)))
            errors = table.faults.pop_errors(cells.numbers)
            yield FeedBlock(
                start + offset, ids[offset : offset + step], feeds, errors, named=id_position is not None, cells=cells
            )
        start += len(inputs)


def match_columns(reader: Reader, table: Tabular, id_column: str | None = None) -> tuple[TableReader, int | None]:
    """Return a reader of the table's columns that the model takes, and the position of any column of ids."""
    roles = Roles(id=id_column, labelled="none")
    if id_column:
        table.header.require_columns([id_column], f" for {Flag('id')}")
    role_columns = RoleColumns.find(table.header, roles, reader.reading, reader.input_words)
    table_reader = TableReader(table, roles, reader.reading, reader.choose_columns, role_columns)
    id_position = _find_usual_id_column(reader, table_reader) if role_columns.id is None else role_columns.id
    return table_reader, id_position


def _find_usual_id_column(reader: Reader, table_reader: TableReader) -> int | None:
    """Return the column that has a usual heading for ids, unless it holds the scores of a class called "id"."""
    column = table_reader.table.header.find_first_column(reader.id_headings)
    if "id" in reader.classes and column in table_reader.choice.positions:
        return None
    return column

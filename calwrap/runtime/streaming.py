"""Answer a table a block at a time, so that it need not fit in memory."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from calwrap.data.by_name import score_positions
from calwrap.data.intake import Intake, holds_numbers
from calwrap.data.readers.blocks import Block, column_called, column_for, word_of
from calwrap.data.readers.cells import as_text, stripped
from calwrap.data.readers.csv_numbers import OTHER_WORDS
from calwrap.data.readers.model_inputs import Parted, parted_blocks
from calwrap.data.readers.table_formats import table_blocks
from calwrap.data.readers.tables import passed_over, unlabelled_layout
from calwrap.data.roles import Roles
from calwrap.runtime.loaded import Arrays, LoadedModel
from calwrap.runtime.ports import array_feeds
from calwrap.schema.errors import CalwrapError
from calwrap.system.notices import warn

TEXTS, TABLE_ROWS = 2**11, 2**13  # at a time


@dataclass(frozen=True)
class Fed:
    """Some rows of a table, ready for the model."""

    start: int  # how many came before
    ids: pa.Array  # text: from the id column, or else the rows' numbers from 0
    feeds: Arrays

    def rows(self, start: int, stop: int) -> "Fed":
        return Fed(
            self.start + start, self.ids[start:stop], {name: each[start:stop] for name, each in self.feeds.items()}
        )


def takes_tables(model: LoadedModel) -> bool:
    return bool(model.intake) or model.manifest.input.kind == "scores"


def rows_in_a_run(model: LoadedModel, asked: int | None, usual: int) -> int:
    """A table's rows are so light that a run's own cost would dominate a small batch."""
    return asked or (TABLE_ROWS if takes_tables(model) and not (model.intake and model.intake.takes_tokens) else usual)


def fed_blocks(model: LoadedModel, table: Any, id_column: str | None = None, step: int | None = None) -> Iterator[Fed]:
    step = step or (TEXTS if model.intake and model.intake.tokenizer else 2**31)
    roles, start = replace(model.roles, id=id_column or model.roles.id), 0
    for parted in parted_blocks(table, roles, labelled=False) if model.intake else _score_blocks(model, table, roles):
        if not start and _by_position(model, parted.inputs):
            warn("The file was made from arrays, so it knows no column names and takes these by position.")
        ids = _ids(parted.others, roles, bool(id_column), start)
        for at in range(0, len(ids), step):
            yield Fed(start + at, ids[at : at + step], _feeds(model, parted.inputs.rows(at, at + step)))
        start += len(ids)


def _by_position(model: LoadedModel, inputs: Block) -> bool:
    intake = model.intake
    return bool(intake and not intake.columns and any(inputs.header) and len(intake.names) > len(intake.ports))


def _ids(others: Block, roles: Roles, required: bool, start: int) -> pa.Array:
    at = column_called(roles.id or "id", others.header)
    if required and roles.id:
        at = column_for(others.title, "--id", roles.id, others.header)
    return as_text(pa.array(start + np.arange(len(others)))) if at is None else stripped(as_text(others.columns[at]))


def _feeds(model: LoadedModel, block: Block) -> Arrays:
    if model.intake:
        return model.table_feeds(block)
    return array_feeds(model.inputs, _matrix(model, block), np.arange(len(block)))


def _matrix(model: LoadedModel, block: Block) -> dict[str, np.ndarray]:
    return Intake((replace(model.inputs[0], shape=[None, len(block.columns)]),)).arrays(block)


def _score_blocks(model: LoadedModel, table: Any, roles: Roles) -> Iterator[Parted]:
    """The first block shows which columns are scores."""
    blocks = table_blocks(table, lambda head: unlabelled_layout(head, roles))
    first = next(blocks)
    others = passed_over(first.header, roles) | {
        at for at, name in enumerate(first.header) if any(first.header) and word_of(name) in OTHER_WORDS
    }
    numeric = [at for at in range(len(first.header)) if at not in others and holds_numbers(first, at)]
    if not numeric:
        raise CalwrapError(f"The file takes class scores, and {first.title} has no columns of numbers.")
    ((values,), headings) = _matrix(model, first.only(numeric)).values(), first.only(numeric).header
    scores = [numeric[at] for at in score_positions(first.title, headings, values, model.manifest.classes)]
    return (Parted(block.only(scores), block) for block in itertools.chain([first], blocks))

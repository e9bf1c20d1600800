"""Read a table's columns as the inputs of a table or text model."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from calwrap.data.intake import Intake
from calwrap.data.readers.blocks import Block, column_among, column_called, column_for, word_of
from calwrap.data.readers.csv_files import Head, Layout, read_text
from calwrap.data.readers.csv_labels import LABEL_WORDS
from calwrap.data.readers.csv_numbers import is_number
from calwrap.data.readers.records import frame_block
from calwrap.data.readers.table_formats import is_table_file, table_blocks
from calwrap.data.roles import Roles
from calwrap.data.sources import ArraySource, Places
from calwrap.data.texts import TEXT
from calwrap.schema.errors import CalwrapError, listing


@dataclass(frozen=True)
class Parted:
    inputs: Block  # in the model's order
    others: Block  # labels, ids, groups and splits, and perhaps more


def parted_blocks(given: Any, roles: Roles, labelled: bool) -> Iterator[Parted]:
    """Unless `labelled`, the label column need not be there."""
    intake = roles.intake
    assert intake
    if not (intake.takes_columns or intake.takes_text):
        raise CalwrapError(
            f"The model takes {listing(intake.ports)}. For text, wrap it with --tokenizer. Otherwise give an .npz or "
            ".h5 with those arrays."
        )
    if intake.takes_text and not labelled and is_table_file(given) and Path(given).suffix.lower() == ".txt":
        given = _lines(Path(given), intake)
    blocks = table_blocks(given, lambda head: _layout(head, roles, intake))
    first = next(blocks)
    taken = _role_columns(first, roles, labelled)
    positions = intake.positions(first, taken)
    # An id or a group may well be an input too, but a label never is.
    if roles.label and (leaked := {column_called(name, first.header) for name in roles.label} & set(positions)):
        raise CalwrapError(f'"{first.header[leaked.pop() or 0]}" is an input of the model, so it cannot be the label.')
    for block in itertools.chain([first], blocks):
        yield Parted(block.only(positions), block.only(taken) if labelled else block)


def read_inputs(given: Any, roles: Roles, labelled: bool) -> tuple[ArraySource, list[Block]]:
    """The model's inputs, and the columns that have other roles."""
    assert roles.intake
    parts, others = [], []
    for parted in parted_blocks(given, roles, labelled):
        parts.append(roles.intake.arrays(parted.inputs))
        others.append(parted.others if labelled else parted.others.only([]))
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    places = Places(others[0].unit, np.concatenate([block.numbers for block in others]))
    return roles.intake.source(arrays, places, roles.intake.columns or parted.inputs.header), others


def _lines(path: Path, intake: Intake) -> Block:
    lines = [line for line in read_text(path).split("\n") if line.strip()]
    return frame_block(str(path), {TEXT: lines[bool(lines) and word_of(lines[0]) in intake.header_words() :]})


def _layout(head: Head, roles: Roles, intake: Intake) -> Layout:
    words = intake.header_words() | set(map(word_of, (*(roles.label or LABEL_WORDS), roles.id or "")))
    layout = head.naming(words) or head.above(is_number)
    if layout is None:
        raise CalwrapError(f"{head.path} has no header that names the model's columns: {listing(intake.names)}.")
    own = [at for at, name in enumerate(layout.header) if word_of(name) in intake.header_words()]
    return replace(layout, needed=max(own, default=len(layout.header) - 1) + 1)


def _role_columns(block: Block, roles: Roles, labelled: bool) -> list[int]:
    assert roles.intake
    title, header, inputs = block.title, block.header, set(map(word_of, roles.intake.names))
    found: list[int | None] = []
    if labelled:
        found += [column_for(title, "--id", roles.id, header)] if roles.id else []
        found += [column_for(title, "--label", name, header) for name in roles.label]
        found += [column_for(title, "--by", roles.by, header)] if roles.by else []
    else:
        found += [column_called(name, header) for name in (*roles.label, roles.id) if name]
    usual = [("split",), ("id",), () if roles.label else LABEL_WORDS]
    found += [column_among(title, [word for word in words if word not in inputs], header) for words in usual]
    if labelled and not roles.label and found[-1] is None:
        raise CalwrapError(f'{title} has no "label" column, only {listing(header, 20)}. Name it with --label.')
    return list(dict.fromkeys(at for at in found if at is not None))

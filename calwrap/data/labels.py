"""The one reader of labels, as people spell them."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from calwrap.data.readers.folders import class_name
from calwrap.data.rows import NO_LABEL, class_order
from calwrap.data.tables.blocks import Block
from calwrap.data.tables.cells import MISSING, TRUTHS, as_names, without_zeros
from calwrap.schema.errors import CalwrapError
from calwrap.system.notices import warn


@dataclass(frozen=True)
class Labels:
    values: np.ndarray  # as `Rows.labels`: positions in `classes` or NO_LABEL, or else the bare numbers
    classes: tuple[str, ...] | None
    cells: Block | None = None  # that they were read from

    @classmethod
    def none(cls, rows: int) -> "Labels":
        return cls(np.full(rows, NO_LABEL), ())

    @property
    def names(self) -> list[str]:
        return list(map(str, np.unique(self.values))) if self.classes is None else list(self.classes)

    def place_of(self, name: str) -> str:
        """The first row that has this label, for a message."""
        assert self.cells and self.classes
        return self.cells.place(int((self.values == self.classes.index(name)).argmax()))

    def under(self, classes: tuple[str, ...]) -> "Labels":
        """By position in other classes, which hold these in some letter case."""
        positions = {name.casefold(): k for k, name in enumerate(classes)}
        found = np.array([positions[name.casefold()] for name in self.names])
        own = np.unique(self.values, return_inverse=True)[1] if self.classes is None else self.values
        return Labels(found[own], classes)


def is_numeral(name: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{1,9}", name))


def read_labels(
    block: Block, known: Collection[str] = (), partial: bool = False, as_numbers: bool = True, any_case: bool = False
) -> Labels:
    """From one column of classes, or from a column of 1 and 0 for each of several labels.

    With `partial`, an empty cell, "NA" or −1 is no label, unless it is among the `known` ones. Without `as_numbers`,
    numerals are names too. With `any_case`, labels that differ only in letter case are one class.
    """
    if len(block.columns) > 1:
        return _flags(block, partial)
    names, which = _distinct(block, 0)
    absent = {name for name in names if name not in known and name.casefold() in (*MISSING, "-1")} if partial else set()
    if "" in names and not partial:
        row = int(np.isin(which, np.flatnonzero(np.array(names, object) == "")).argmax())
        raise CalwrapError(f'{block.place(row)}: "{block.headings[0]}" is empty.')
    if as_numbers and not partial and all(map(is_numeral, names)):
        return Labels(np.array(list(map(int, names)))[which], None)
    if any_case and not partial:
        names = _spelled_alike(block.title, names, np.bincount(which))
    classes = class_order(set(names) - absent)
    positions = {name: k for k, name in enumerate(classes)}
    return Labels(np.array([positions.get(name, NO_LABEL) for name in names])[which], classes, block)


def _distinct(block: Block, at: int) -> tuple[list[str], np.ndarray]:
    """A column's labels, and which of them each row has."""
    encoded = as_names(block.columns[at]).dictionary_encode()
    return [without_zeros(class_name(name)) for name in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()


def _flags(block: Block, partial: bool) -> Labels:
    flags = np.empty((len(block), len(block.columns)), np.int64)
    for at in range(len(block.columns)):
        names, which = _distinct(block, at)
        for code, name in enumerate(names):
            if name.casefold() not in (*TRUTHS, *((*MISSING, "-1") if partial else ())):
                block.refuse(int((which == code).argmax()), at, name, "is not 1 or 0")
        flags[:, at] = np.array([TRUTHS.get(name.casefold(), NO_LABEL) for name in names])[which]
    flags[(flags == NO_LABEL).any(1)] = NO_LABEL
    return Labels(flags, tuple(map(class_name, block.headings)) if all(block.headings) else None)


def _spelled_alike(title: str, names: Sequence[str], counts: np.ndarray) -> list[str]:
    """Each label in its commonest letter case. Single letters are never merged: "a" and "A" may be two classes."""
    usual: dict[str, str] = {}
    for _, name in sorted(zip(counts.tolist(), names, strict=True), reverse=True):
        first = usual.setdefault(_plain(name), name)
        if name != first:
            if len(name) == 1 or name.casefold() != first.casefold():
                raise CalwrapError(f'{title} has the labels "{first}" and "{name}". Spell a class one way.')
            warn(f'{title}: reading the label "{name}" as "{first}".')
    return [usual[_plain(name)] for name in names]


def _plain(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".\0")

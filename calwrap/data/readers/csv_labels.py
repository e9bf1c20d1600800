"""A CSV's labels, as people spell them."""

import re
import unicodedata
from collections import Counter

from calwrap.data.readers.blocks import Table
from calwrap.data.readers.cells import TRUTHS
from calwrap.schema.errors import CalwrapError
from calwrap.system.notices import warn

LABEL_WORDS = ("label", "labels", "class", "target", "y", "ytrue", "truelabel")


def truth(table: Table, line: int, at: int) -> bool:
    text = table.rows[line][at]
    if (word := re.sub(r"[.,]0+$", "", text.casefold())) not in TRUTHS:
        raise CalwrapError(f'{table.path}, line {line}: "{text[:40]}" under "{table.header[at]}" is not 1 or 0.')
    return TRUTHS[word]


def spelled_alike(path: str, labels: list[str]) -> list[str]:
    """Each label in its commonest letter case. Single letters are never merged: "a" and "A" may be two classes."""
    counts, usual = Counter(labels), dict[str, str]()
    for name in sorted(counts, key=lambda each: (counts[each], each), reverse=True):
        first = usual.setdefault(_plain(name), name)
        if name != first:
            if len(name) == 1 or name.casefold() != first.casefold():
                raise CalwrapError(f'{path} has the labels "{first}" and "{name}". Spell a class one way.')
            warn(f'{path}: reading the label "{name}" as "{first}".')
    spelled = {name: usual[_plain(name)] for name in counts}
    return [spelled[name] for name in labels]


def _plain(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".\0")


def label_positions(labels: list[str], classes: tuple[str, ...]) -> list[int]:
    positions = {name.casefold(): k for k, name in enumerate(classes)}
    return [positions[label.casefold()] for label in labels]

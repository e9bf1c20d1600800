"""Labels that were not all equally likely to be asked for. Each stands for 1/chance rows.

A row is weighed by repeating it, and its copies are one case. Every fit, figure and interval then allows for it.
"""

from dataclasses import replace

import numpy as np

from calwrap.data.rows import Rows
from calwrap.data.sources import ArraySource, FileSource, Source, read_rows
from calwrap.data.tables.blocks import Block
from calwrap.data.tables.numbers import rough_numbers
from calwrap.schema.errors import CalwrapError

MOST_RATIO = 100  # between two chances
FINE_COPIES = 16  # of the heaviest row, where the weights are not whole multiples of the lightest


def chances_in(block: Block) -> np.ndarray:
    chance = rough_numbers(block.columns[0])
    for row in np.flatnonzero(~((chance > 0) & (chance <= 1))).tolist():
        block.refuse(row, 0, str(block.columns[0][row].as_py()), "is no chance. Leave that column as `review` wrote it")
    if chance.max() > MOST_RATIO * chance.min():
        raise CalwrapError(f"The chances in {block.title} differ over {MOST_RATIO} times, so a few rows would decide.")
    return chance


def copies_for(chance: np.ndarray) -> np.ndarray:
    """How often each row is to appear. It is exact for the chances that `review` gives, and else right on average."""
    weights = chance.max() / chance
    if np.allclose(weights, weights.round(), atol=0.02):
        return weights.round().astype(int)
    weights = weights * max(1, FINE_COPIES // weights.max())
    return np.floor(weights + np.random.default_rng(0).random(len(weights))).astype(int)


def weighed(rows: Rows) -> Rows:
    if rows.chance is None or (copies := copies_for(rows.chance)).max() == 1:
        return replace(rows, chance=None)
    copy_of = np.repeat(np.arange(len(rows)), copies)
    repeated = rows.take(copy_of)
    source = _repeated(rows.source, rows.index, copy_of)
    return replace(repeated, source=source, index=np.arange(len(copy_of)), chance=None, copy_of=copy_of)


def uniform(rows: Rows, seed: int) -> Rows:
    """Those that would have been picked even at the least chance, which a promise needs."""
    if rows.chance is None:
        return rows
    kept = np.random.default_rng([seed, 2]).random(len(rows)) * rows.chance <= rows.chance.min()
    return replace(rows.take(kept), chance=None)


def _repeated(source: Source, index: np.ndarray, copy_of: np.ndarray) -> Source:
    if isinstance(source, FileSource):
        return FileSource([source.paths[row] for row in index[copy_of]])
    columns = {name: read_rows(column, index)[copy_of] for name, column in source.columns.items()}
    places = source.places and replace(source.places, numbers=source.places.numbers[index[copy_of]])
    repeated = ArraySource(columns, places, source.headings)
    repeated.captions = None if source.captions is None else source.captions[index[copy_of]]
    return repeated

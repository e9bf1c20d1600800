"""Put a table's columns in the order in which a model takes them."""

from collections.abc import Sequence
from dataclasses import replace

from calwrap.data.classes import positions_of
from calwrap.data.readers.csv_files import column_called
from calwrap.data.readers.score_columns import score_columns
from calwrap.data.rows import Rows
from calwrap.data.sources import ArraySource
from calwrap.schema.errors import CalwrapError, listing


def as_features(title: str, rows: Rows, expected: Sequence[str]) -> Rows:
    """`expected` are the headings that a file remembers. Other columns are left out."""
    headings = list(rows.source.headings)
    if not (headings and expected) or headings == list(expected):
        return rows

    def position(name: str) -> int:
        if (at := column_called(name, headings)) is not None:
            return at
        raise CalwrapError(
            f'{title} has not one column of numbers called "{name}". The file takes: {listing(expected)}.'
        )

    return _taken(rows, list(map(position, expected)), expected)


def as_scores(title: str, rows: Rows, classes: Sequence[str]) -> Rows:
    """Unlabelled scores. Where the headings neither name nor number the classes, they keep their order."""
    if len(rows.source.headings) < 2:
        return rows
    (values,) = rows.source.columns.values()
    found = score_columns(title, rows.source.headings, values, classes)
    if found.classes is None:
        return _taken(rows, found.positions)
    by_class = sorted(zip(positions_of(found.classes, classes, title), found.positions, strict=True))
    return _taken(rows, [at for _, at in by_class])


def _taken(rows: Rows, positions: list[int], headings: Sequence[str] = ()) -> Rows:
    source = rows.source
    columns = {name: values[:, positions] for name, values in source.columns.items()}
    names = [source.name(row) for row in range(rows.index.max() + 1)]
    return replace(rows, source=ArraySource(columns, names, headings))

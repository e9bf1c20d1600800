"""What each decision costs: a row for each true class, a column for each decision, and perhaps one for `abstain`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from calwrap.data.classes import positions_of
from calwrap.data.readers.folders import class_name
from calwrap.data.tables.cells import as_names
from calwrap.data.tables.csv_files import CsvFile
from calwrap.data.tables.csv_header import Hints
from calwrap.schema.errors import CalwrapError, listing
from calwrap.system.files import existing_file

ABSTAIN = "abstain"
MOST_COST = 1e30
DECISION_WORDS = re.compile(r"\W*(y_?)?(pred|deci|action|answer|guess)", re.IGNORECASE)
Cells = list[tuple[str, list[tuple[str, str]]]]  # each row's class, and its headings with their costs


def read_costs(given: object, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray | None]:
    """From a CSV, or from {true class: {decision: cost}}. Returns the decisions' costs, and those of abstaining."""
    if isinstance(given, Mapping) and all(isinstance(row, Mapping) for row in given.values()):
        title, cells = (
            "costs",
            [
                (str(true), [(str(name), repr(_plain(cost))) for name, cost in row.items()])
                for true, row in given.items()
            ],
        )
    elif isinstance(given, str | os.PathLike):
        title, cells = str(given), _csv_cells(given, classes)
    else:
        raise CalwrapError("costs must be a CSV's path, or {true class: {decision: cost}}.")
    if any(_is_abstain(true, classes) for true, _ in cells):
        raise CalwrapError(f"{title} has a row called abstain. Rows are the true classes, and columns the decisions.")
    costs = np.full((len(classes), len(classes) + 1), np.nan)
    for row, (true, pairs) in zip(_each_once(title, "row", [true for true, _ in cells], classes), cells, strict=True):
        decisions = [pair for pair in pairs if not _is_abstain(pair[0], classes)]
        columns = _each_once(title, "column", [name for name, _ in decisions], classes)
        costs[row, columns] = [_cost(title, true, *pair) for pair in decisions]
        for pair in (pair for pair in pairs if pair not in decisions):
            costs[row, -1] = _cost(title, true, *pair)
    if np.isnan(costs[:, -1]).any() and not np.isnan(costs[:, -1]).all():
        raise CalwrapError(f"{title} gives the cost of abstaining for some classes only.")
    if (costs[:, :-1].diagonal() >= costs[:, :-1].max(1)).all():
        raise CalwrapError(f"In {title}, no mistake costs more than the right answer. Give costs, not gains.")
    return costs[:, :-1], None if np.isnan(costs[0, -1]) else costs[:, -1]


def _plain(cost: object) -> object:
    return cost.item() if isinstance(cost, np.generic) else cost


def _is_abstain(name: str, classes: Sequence[str]) -> bool:
    return name.strip().casefold() == ABSTAIN and name not in classes


def _csv_cells(path: str | os.PathLike[str], classes: Sequence[str]) -> Cells:
    known = {name.casefold() for name in classes} | {ABSTAIN}
    header, rows = _read_csv(existing_file(path), classes)
    filled = [at for at, name in enumerate(header) if name or any(row[at] for row in rows)]
    others = [at for at in filled if class_name(header[at]).casefold() not in known]
    naming = [at for at in others if all(class_name(row[at]).casefold() in known for row in rows)]
    first = (naming or filled)[0]
    remarks = [at for at in others if not any(re.search(r"\d", row[at]) for row in rows)]
    columns = [at for at in filled if at != first and at not in remarks]
    if DECISION_WORDS.match(header[first]):  # the corner says what the rows are
        return [(header[at], [(row[first], row[at]) for row in rows]) for at in columns]
    return [(row[first], [(header[at], row[at]) for at in columns]) for row in rows]


def _read_csv(path: Path, classes: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    table = CsvFile(path, Hints([(name,) for name in (*classes, ABSTAIN)]))
    if len(table.header) < 3 or table.header.first_of([*classes, ABSTAIN]) is None:
        raise CalwrapError(
            f"{path} has no header that names the decisions. Start it with true,{','.join(classes[:3])}"
            f"{',…' if len(classes) > 3 else ''} and give each true class a row."
        )
    blocks = table.blocks(range(len(table.header)))
    columns = ([as_names(column).to_pylist() for column in block.columns] for block in blocks)
    return table.header.names, [list(row) for some in columns for row in zip(*some, strict=True)]


def _each_once(title: str, kind: str, names: list[str], classes: Sequence[str]) -> list[int]:
    positions = positions_of([class_name(name) for name in names], classes, title)
    counts = np.bincount(positions, minlength=len(classes))
    if (counts != 1).any():
        fault, wrong = ("no", counts == 0) if (counts == 0).any() else ("more than one", counts > 1)
        raise CalwrapError(f"{title} has {fault} {kind} for {listing(np.array(classes)[wrong])}.")
    return positions


def _cost(title: str, true: str, decision: str, text: str) -> float:
    where, digits = (
        f'{title}: the cost "{text[:40]}" of deciding {decision} for {true}',
        text.replace("−", "-").strip("$€£¥ \xa0"),
    )
    if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", digits) and title != "costs":
        raise CalwrapError(
            f"{where} may be thousands or a fraction. Write it with no grouping, or with another number of decimals."
        )
    try:
        if abs(cost := float(digits.replace(",", "."))) < MOST_COST:
            return cost
    except ValueError:
        pass
    raise CalwrapError(f"{where} is not a plain, finite number.")

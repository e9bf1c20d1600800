"""What `?details=true` adds to a response, so that a person can act on the answers and save them."""

import io
from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow.csv

from calwrap.data.tables.cells import as_text
from calwrap.formatting.spreadsheets import csv_text
from calwrap.runtime.answer_tables import Answers, flattened, records_schema
from calwrap.runtime.loaded import LoadedModel
from calwrap.schema.results import Prediction

LIKELIEST, MOST_COLUMNS, MOST_LETTERS = 3, 30, 500


class RowDetails(TypedDict):
    likeliest: list[tuple[str, float]]  # classes, and their probabilities
    inputs: list[str]  # under `columns`


class Details(TypedDict):
    threshold: float  # of the file that gave these answers
    columns: list[str]
    rows: list[RowDetails]  # one for each prediction
    csv_header: str  # these two are what `calwrap predict --csv` writes
    csv_rows: str


class Predictions(TypedDict):
    """The response of /predict."""

    format: int
    predictions: list[Prediction]
    more: NotRequired[bool]  # the file has rows after these
    details: NotRequired[Details]
    error: NotRequired[str]  # with status 400, where no row has an answer


def of_tables(blocks: Sequence[Answers], model: LoadedModel, with_path: bool) -> Details:
    header, lines, rows, columns = io.BytesIO(), io.BytesIO(), list[RowDetails](), list[str]()
    pyarrow.csv.write_csv(Answers.none(model).table(model, False, with_path, as_csv=True), header)
    for block in blocks:
        table = block.table(model, False, with_path, as_csv=True)
        pyarrow.csv.write_csv(table, lines, pyarrow.csv.WriteOptions(include_header=False))
        cells = block.rows.cells
        shown = [] if cells is None else list(zip(cells.headings, cells.columns, strict=True))[:MOST_COLUMNS]
        shown = [(name, values) for name, values in shown if not pyarrow.types.is_nested(values.type)]
        columns = [name for name, _ in shown]
        texts = [as_text(values).to_pylist() for _, values in shown]
        probabilities = iter(block.outputs["probabilities"])
        for row in range(len(block.rows)):
            likeliest = [] if row in block.rows.errors else _likeliest(next(probabilities), model)
            rows.append(RowDetails(likeliest=likeliest, inputs=[each[row][:MOST_LETTERS] for each in texts]))
    return Details(
        threshold=model.manifest.threshold,
        columns=columns,
        rows=rows,
        csv_header=header.getvalue().decode(),
        csv_rows=lines.getvalue().decode(),
    )


def of_images(records: Sequence[Prediction], probabilities: Sequence[np.ndarray], model: LoadedModel) -> Details:
    """`probabilities` are those of the records that have no error."""
    names, each = records_schema(model, False).names, iter(probabilities)
    header = csv_text(names, [])
    return Details(
        threshold=model.manifest.threshold,
        columns=[],
        rows=[
            RowDetails(likeliest=[] if "error" in record else _likeliest(next(each), model), inputs=[])
            for record in records
        ],
        csv_header=header,
        csv_rows=csv_text(names, map(flattened, records)).removeprefix(header),
    )


def _likeliest(probabilities: np.ndarray, model: LoadedModel) -> list[tuple[str, float]]:
    top = np.argsort(-probabilities, kind="stable")[:LIKELIEST]
    return [(model.manifest.classes[k], float(probabilities[k])) for k in top.tolist()]

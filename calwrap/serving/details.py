"""What `?details=true` adds to a response, so that a person can act on the answers and save them."""

import io
from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow.csv

from calwrap.data.tables.cells import as_text
from calwrap.formatting.spreadsheets import format_safe_csv
from calwrap.runtime.answer_tables import AnswerBlock, build_records_schema, flatten_record
from calwrap.runtime.loaded import LoadedModel
from calwrap.schema.results import Prediction

LIKELIEST = 3  # classes that are shown for each row


# What is added for one row. This class and the next have no docstring, which would go into /openapi.json.
class RowDetails(TypedDict):
    likeliest: list[tuple[str, float]]  # classes, and their probabilities
    inputs: list[str]  # under `columns`


# What is added for a whole response.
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
    notices: NotRequired[list[str]]  # about how a table was read, such as that empty rows were left out
    details: NotRequired[Details]
    error: NotRequired[str]  # with status 400, where no row has an answer


def build_table_details(blocks: Sequence[AnswerBlock], model: LoadedModel, with_path: bool) -> Details:
    """Return the details of the answers to a table. With `with_path`, the CSV names each row's file."""
    header = io.BytesIO()
    pyarrow.csv.write_csv(AnswerBlock.none(model).table(model, False, with_path, as_csv=True), header)
    lines = io.BytesIO()
    rows: list[RowDetails] = []
    columns: list[str] = []
    for block in blocks:
        table = block.table(model, False, with_path, as_csv=True)
        pyarrow.csv.write_csv(table, lines, pyarrow.csv.WriteOptions(include_header=False))
        input_columns = _list_input_columns(block)
        columns = [name for name, _ in input_columns]
        probabilities = iter(block.outputs["probabilities"])
        for row in range(len(block.rows)):
            likeliest = [] if row in block.rows.errors else _list_likeliest(next(probabilities), model)
            inputs = [texts[row] for _, texts in input_columns]
            rows.append(RowDetails(likeliest=likeliest, inputs=inputs))
    return Details(
        threshold=model.manifest.threshold,
        columns=columns,
        rows=rows,
        csv_header=header.getvalue().decode(),
        csv_rows=lines.getvalue().decode(),
    )


def _list_input_columns(block: AnswerBlock) -> list[tuple[str, list[str]]]:
    """Return the name and the cells, as text, of each column that the model read."""
    cells = block.rows.cells
    if cells is None:
        return []
    return [(name, as_text(values).to_pylist()) for name, values in zip(cells.headings, cells.columns, strict=True)]


def build_image_details(
    records: Sequence[Prediction], probabilities: Sequence[np.ndarray], model: LoadedModel
) -> Details:
    """Return the details of the answers to images. `probabilities` are those of the records that have no error."""
    names = build_records_schema(model, False).names
    remaining = iter(probabilities)
    header = format_safe_csv(names, [])
    return Details(
        threshold=model.manifest.threshold,
        columns=[],
        rows=[
            RowDetails(likeliest=[] if "error" in record else _list_likeliest(next(remaining), model), inputs=[])
            for record in records
        ],
        csv_header=header,
        csv_rows=format_safe_csv(names, map(flatten_record, records)).removeprefix(header),
    )


def _list_likeliest(probabilities: np.ndarray, model: LoadedModel) -> list[tuple[str, float]]:
    """Return the names and probabilities of one row's likeliest classes."""
    top = np.argsort(-probabilities, kind="stable")[:LIKELIEST]
    return [(model.manifest.classes[k], float(probabilities[k])) for k in top.tolist()]

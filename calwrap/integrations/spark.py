"""Answer the rows of a Spark DataFrame."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from calwrap.data.tables.header import Header
from calwrap.runtime.predictor import Predictor
from calwrap.system.files import PathLike

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

ROW_NAMES = ("id", "path")  # which only repeat the frame's own


def predict(frame: "DataFrame", model: PathLike | bytes | Predictor, *, probabilities: bool = False) -> "DataFrame":
    """The frame with the columns of `Predictor.answers` added, apart from `id` and `path`.

    An answer's column whose name the frame already has is prefixed with `calwrap_`.

    Args:
        frame: A Spark DataFrame with the columns that the file takes.
        model: A file's path on the driver, its bytes or a Predictor. Each worker process opens it once.
        probabilities: Add a column for each class.

    Example:
        >>> calwrap.spark.predict(rows, "model.onnx").where("not abstain").count()
    """
    from pyspark.sql.pandas.types import from_arrow_schema
    from pyspark.sql.types import StructType

    predictor = model if isinstance(model, Predictor) else Predictor(model)
    empty = predictor.answers([], probabilities=probabilities)
    kept = [name for name in empty.column_names if name not in ROW_NAMES]
    added = empty.select(kept).rename_columns(_free_names(kept, frame.columns)).schema
    if (reading := predictor.manifest["reading"])["kind"] == "table":  # now, and not in every task
        Header("The frame", frame.columns).required(reading["columns"], ", which the model takes")
    shared = frame.sparkSession.sparkContext.broadcast(predictor)

    def answered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            answers = shared.value.answers(batch, probabilities=probabilities).select(kept)
            table = pa.table([*batch.columns, *answers.columns], [*batch.schema.names, *added.names])
            yield from table.to_batches()

    return frame.mapInArrow(answered, StructType([*frame.schema.fields, *from_arrow_schema(added).fields]))


def _free_names(wanted: list[str], own: list[str]) -> list[str]:
    """Spark takes names that differ only in letter case for the same."""
    taken = {name.lower() for name in own}
    names = []
    for name in wanted:
        while name.lower() in taken:
            name = f"calwrap_{name}"
        taken.add(name.lower())
        names.append(name)
    return names

"""The answers to a table's rows, as a CSV that is written a block at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from calwrap.data.roles import Roles
from calwrap.formatting.spreadsheets import safe_cell, safe_column
from calwrap.graph.names import DECISION, LABELS, NOVEL_COLUMN, REASONS, UNSURE
from calwrap.inputs.streaming import FeedBlock, feed_blocks
from calwrap.inputs.tokenizer import TRUNCATED
from calwrap.runtime.loaded import Arrays, LoadedModel
from calwrap.runtime.predictions import records
from calwrap.schema.results import Prediction
from calwrap.system.notices import warn
from calwrap.system.outputs import replacing


@dataclass(frozen=True)
class Answers:
    path: str
    rows: FeedBlock
    outputs: Arrays

    def records(self, model: LoadedModel, probabilities: bool) -> Iterator[Prediction]:
        pairs = zip(self.rows.ids.to_pylist(), records(self.outputs, model, probabilities), strict=True)
        for row, (name, record) in enumerate(pairs, self.rows.start):
            yield Prediction(path=f"{self.path}[{row}]", id=name) | record


def answer_tables(
    model: LoadedModel, paths: Sequence[Path], id_column: str | None, batch: int | None
) -> Iterator[Answers]:
    modality = model.modality
    cut = 0
    for path in paths:
        table = modality.table_of(path, Roles(id=id_column, labelled="none"))
        assert table
        for rows in feed_blocks(modality, table, id_column):
            (outputs,) = model.run([rows.feeds], batch or modality.rows_in_a_run)
            cut += int(np.sum(outputs.get(TRUNCATED, 0)))
            yield Answers(str(path), rows, outputs)
    if cut and modality.tokenizer:
        warn(f"{cut:,} {modality.tokenizer.cut_short}")


def written_as_csv(
    blocks: Iterable[Answers], target: Path, model: LoadedModel, probabilities: bool, with_path: bool
) -> Iterator[Answers]:
    """Passes the blocks on. The file appears once the last has been taken."""
    with replacing(target) as scratch, scratch.open("wb") as file:
        for block in blocks:
            columns = {"path": _named([block.path], np.zeros(len(block.rows.ids), int))} if with_path else {}
            columns |= _columns(block, model, probabilities)
            pyarrow.csv.write_csv(pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=not file.tell()))
            yield block


def _named(names: Sequence[str | None], codes: np.ndarray) -> pa.Array:
    return pa.array([name and safe_cell(name) for name in names], pa.string()).take(codes)


def _columns(block: Answers, model: LoadedModel, probabilities: bool) -> dict[str, pa.Array | np.ndarray]:
    outputs, classes = block.outputs, model.manifest.classes

    def listed(flags: np.ndarray) -> pa.Array:
        distinct, which = np.unique(flags, axis=0, return_inverse=True)
        return _named(["; ".join(classes[k] for k in np.flatnonzero(row)) for row in distinct], which.ravel())

    columns = {"id": safe_column(block.rows.ids)}
    columns |= {"class": _named(classes, outputs["label"])} if "label" in outputs else {}
    columns |= {name: listed(outputs[name]) for name in (LABELS, UNSURE) if name in outputs}
    columns |= {DECISION: _named(classes, outputs[DECISION])} if DECISION in outputs else {}
    columns |= {name: outputs[name] for name in ("confidence", "abstain")}
    columns["reason"] = _named(REASONS, outputs["reason"])
    if NOVEL_COLUMN in outputs:
        columns["column"] = _named([None, *model.modality.column_names], outputs[NOVEL_COLUMN] + 1)
    columns |= {name: outputs[name] for name in ("novelty", TRUNCATED) if name in outputs}
    columns |= {"prediction_set": listed(outputs["prediction_set"])} if "prediction_set" in outputs else {}
    if probabilities:
        columns |= {f"p_{name}": outputs["probabilities"][:, k] for k, name in enumerate(classes)}
    return columns

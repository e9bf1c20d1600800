"""Answer whatever a caller gives a model: a table, images or arrays, in memory or in files."""

import functools
from collections import deque
from collections.abc import Iterator, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from calwrap.data.images import NamedImage
from calwrap.data.readers.arrays import SUFFIXES as ARRAY_SUFFIXES
from calwrap.data.readers.folders import require_image_files
from calwrap.data.roles import Roles
from calwrap.data.tables.blocks import Tabular
from calwrap.data.tables.cells import as_text
from calwrap.inputs.feeder import Feeds, count_rows
from calwrap.inputs.given import feed_given, list_given_images
from calwrap.inputs.streaming import FeedBlock, feed_blocks
from calwrap.inputs.tokenizer import TRUNCATED
from calwrap.runtime.answer_tables import AnswerBlock, build_records_table
from calwrap.runtime.loaded import LoadedModel
from calwrap.runtime.predictions import build_records
from calwrap.runtime.sessions import concatenate_arrays
from calwrap.schema.errors import CalwrapError, NoRowsError, check_count
from calwrap.schema.flags import Flag
from calwrap.schema.results import Prediction
from calwrap.system.notices import show_progress, warn
from calwrap.system.prefetch import prefetch_results

IMAGES = 256  # the most images that are read and answered together


def choose_run_batch_size(model: LoadedModel, given: int | None) -> int:
    """Return the batch size that was given, if it is valid, or else the model's default."""
    if given is not None:
        check_count(Flag("batch_size"), given, 1)
    return given or model.feeder.rows_in_a_run * model.feeder.batch_growth


def compute_outputs(model: LoadedModel, given: Any, batch_size: int) -> dict[str, np.ndarray]:
    """Return the graph's outputs for the given inputs, as `Predictor.predict` does. An unreadable input raises."""
    if model.single_row_feeder and (feeds := model.single_row_feeder.make_feeds(given)):
        return model.session.run(feeds)
    if table := model.reader.open_table_to_predict(given):
        blocks = feed_blocks(model.reader, model.feeder, table, set_aside=False)
        return concatenate_arrays(list(model.run_blocks((block.feeds for block in blocks), batch_size)))
    batches = feed_given(model.reader, model.feeder, given, batch_size)
    results = prefetch_results(functools.partial(model.run, most_rows=batch_size), batches, model.runs_ahead)
    return concatenate_arrays([outputs for result in results for outputs in result])


def answer_as_table(model: LoadedModel, given: Any, batch_size: int, probabilities: bool) -> pa.Table:
    """Return a table of answers, as `Predictor.answers` does. An unreadable row has an error in place of one."""
    try:
        if isinstance(given, Sized) and not isinstance(given, str | bytes) and not len(given):
            raise NoRowsError
        if table := model.reader.open_table_to_predict(given):
            blocks = _answer_table_blocks(model, table, None, batch_size)
            return pa.concat_tables(block.table(model, probabilities) for block in blocks)
        if (images := list_given_images(model.reader, given)) is not None:
            return build_records_table(_answer_images(model, images, batch_size, probabilities), model, probabilities)
    except NoRowsError:
        return make_empty_answers(model, probabilities)
    outputs = compute_outputs(model, given, batch_size)
    if not model.reader.reads_tables:
        return build_records_table(list(build_records(outputs, model, probabilities)), model, probabilities)
    numbers = as_text(pa.array(np.arange(count_rows(outputs))))
    return AnswerBlock("", FeedBlock(0, numbers, {}), outputs).table(model, probabilities)


def make_empty_answers(model: LoadedModel, probabilities: bool) -> pa.Table:
    """Return a table with the columns of this model's answers, and no rows."""
    if not model.reader.reads_tables:
        return build_records_table([], model, probabilities)
    return AnswerBlock.none(model).table(model, probabilities)


def _answer_table_blocks(
    model: LoadedModel, table: Tabular, id_column: str | None, batch_size: int
) -> Iterator[AnswerBlock]:
    """Yield the answers to a table, a block of rows at a time."""
    unanswered = deque[FeedBlock]()

    def read_feeds() -> Iterator[Feeds | None]:
        for rows in feed_blocks(model.reader, model.feeder, table, id_column):
            unanswered.append(rows)
            yield rows.select_readable_feeds()

    for outputs in model.run_blocks(read_feeds(), batch_size):
        yield AnswerBlock(table.title, unanswered.popleft(), outputs)


def answer_table_files(
    model: LoadedModel, paths: Sequence[Path], id_column: str | None, batch_size: int
) -> Iterator[AnswerBlock]:
    """Yield the answers to these files of rows, a block at a time, and then warn of any texts that were cut short."""
    truncated = 0
    for path in paths:
        table = model.reader.open_table(path, Roles(id=id_column, labelled="none"))
        assert table
        for block in _answer_table_blocks(model, table, id_column, batch_size):
            truncated += int(np.sum(block.outputs.get(TRUNCATED, 0)))
            yield block
    if truncated and model.feeder.tokenizer:
        warn(f"{truncated:,} {model.feeder.tokenizer.truncation_warning}")


def answer_files(model: LoadedModel, paths: Sequence[Path], batch_size: int, probabilities: bool) -> list[Prediction]:
    """Return a record for each row of a file of arrays, each image file, and each image in a folder."""
    predictions = []
    images = list[NamedImage]()
    for path in paths:
        if path.suffix.lower() in ARRAY_SUFFIXES:
            answers = build_records(compute_outputs(model, path, batch_size), model, probabilities)
            predictions += [Prediction(path=f"{path}[{row}]") | record for row, record in enumerate(answers)]
        else:
            files = require_image_files(path) if path.is_dir() else [path]
            images += [(str(file), file) for file in files]
    starts = range(0, len(images), IMAGES)
    for start in show_progress(starts, "Predicting", len(starts)):
        predictions += _answer_images(model, images[start : start + IMAGES], batch_size, probabilities)
    return predictions


def _answer_images(
    model: LoadedModel, images: list[NamedImage], batch_size: int, probabilities: bool
) -> list[Prediction]:
    """Return a record for each image, with an error in place of the answer where it cannot be read.

    A batch that fails is halved until the images at fault stand alone.
    """
    if len(images) <= IMAGES:
        named = [Prediction() if path is None else Prediction(path=path) for path, _ in images]
        try:
            outputs = compute_outputs(model, [image for _, image in images], batch_size)
            return [
                name | record for name, record in zip(named, build_records(outputs, model, probabilities), strict=True)
            ]
        except CalwrapError as error:
            if len(images) <= 1:
                return [name | Prediction(error=str(error)) for name in named]
    halves = images[: len(images) // 2], images[len(images) // 2 :]
    return [record for half in halves for record in _answer_images(model, half, batch_size, probabilities)]

"""Read a request for texts or a table's rows, which may be sent as JSON or as files."""

import contextlib
import json
import tempfile
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from calwrap.data.roles import Roles
from calwrap.data.tables.frames import Frame
from calwrap.inputs.streaming import FeedBlock, feed_blocks
from calwrap.runtime.loaded import LoadedModel
from calwrap.schema.errors import CalwrapError, join_names, summarise_error
from calwrap.serving.limits import Limits, Refusal
from calwrap.serving.uploads import Upload
from calwrap.system.notices import redirect_notices

TITLE = "The request"  # what messages call a table that was sent as JSON
UPLOADED = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson")  # not Parquet or gzip, which may unpack to any size


@dataclass(frozen=True)
class TableRequest:
    """The rows of a request, as blocks of feeds for the model."""

    parts: list[tuple[str, FeedBlock]]  # each with the name of its file, or of its JSON key
    notices: list[str]  # what the command line would say while it read these rows
    more: bool = False  # there are rows after those that were asked for


def read_json_rows(model: LoadedModel, body: bytes, limits: Limits) -> TableRequest:
    """Read a request of the form {"texts": [...]} or {"rows": [{...}, ...]}."""
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise CalwrapError(f"The request is not JSON: {summarise_error(error)}.") from error
    keys = [key for key in ("texts", "rows") if isinstance(document, dict) and key in document]
    reader = model.reader
    if len(keys) != 1 or (keys == ["texts"] and reader.build_form()["takes"] != "text"):
        raise CalwrapError(f"This model takes {reader.describe_input()}.")
    given: Any = document[keys[0]]
    if not isinstance(given, list) or not given:
        raise CalwrapError(f'"{keys[0]}" must be a list, with something in it.')
    limits.check_rows(len(given))
    table = _read_texts(document, reader.column_names[0]) if keys == ["texts"] else Frame.from_records(given, TITLE)
    notices: list[str] = []
    with redirect_notices(notices.append):
        parts = [(keys[0], block) for block in feed_blocks(reader, model.feeder, table)]
    return TableRequest(parts, notices)


def _read_texts(document: dict[str, Any], column: str) -> Frame:
    """Return a table with the request's "texts" in this column, and its "ids" if it has any."""
    texts = document["texts"]
    if not all(isinstance(text, str) for text in texts):
        raise CalwrapError('Each of "texts" must be a string.')
    columns = {column: texts}
    if "ids" in document:
        if not isinstance(document["ids"], list) or len(document["ids"]) != len(texts):
            raise CalwrapError('"ids" must be a list, with an id for each of "texts".')
        columns["id"] = document["ids"]
    return Frame.from_frame(columns, TITLE)


def read_uploaded_rows(model: LoadedModel, uploads: list[Upload], start: str | None, limits: Limits) -> TableRequest:
    """Read the rows of uploaded files.

    With `start`, take as many rows from that one on as a request may have. Without it, take them all, or raise an error
    if they are too many.
    """
    if start is not None and not (start.isascii() and start.isdecimal() and len(start) < 10):
        raise CalwrapError("start must be the number of a row, from 0.")
    first_row = int(start or 0)
    if first_row and len(uploads) > 1:
        return _read_page(model, uploads, limits, first=0, skipped=first_row, paged=True)
    return _read_page(model, uploads, limits, first=first_row, skipped=0, paged=start is not None)


def _read_page(
    model: LoadedModel, uploads: list[Upload], limits: Limits, first: int, skipped: int, paged: bool
) -> TableRequest:
    """Return as many of the files' rows as a request may have. Unless it is `paged`, refuse one that has more.

    A lone file is read from its `first` row. With several files, the rows to be `skipped` must be read to be counted.
    """
    room = limits.max_batch
    parts: list[tuple[str, FeedBlock]] = []
    notices: list[str] = []
    for name, content in uploads:
        blocks = _read_uploaded_blocks(model, name, content, limits.max_batch, first, notices)
        with contextlib.closing(blocks):
            for block in blocks:
                if wanted := block.rows(skipped, skipped + room):
                    parts.append((name, wanted))
                if len(block) > skipped + room:
                    if not paged:
                        raise Refusal(413, f"The request has over {limits.max_batch} rows, which is the limit.")
                    return TableRequest(parts, notices, more=True)
                skipped = max(0, skipped - len(block))
                room -= len(wanted)
    return TableRequest(parts, notices)


def _read_uploaded_blocks(
    model: LoadedModel, name: str, content: bytes, step: int, first: int, notices: list[str]
) -> Generator[FeedBlock, None, None]:
    """Yield an uploaded file's rows from the `first` on, `step` at a time.

    What the reader says of the file is added to `notices`. Those, and errors, name the upload and not its copy.
    """
    reader = model.reader
    suffix = PurePath(name).suffix.lower()
    if suffix not in UPLOADED and (suffix or b"\0" in content[:100]):
        columns = f" with the columns {join_names(reader.column_names)}" if reader.column_names else ""
        raise CalwrapError(
            f"This model does not take images, or files such as {name[:200]}. Save the rows as a CSV{columns}."
        )
    with tempfile.TemporaryDirectory(prefix="calwrap-") as folder:
        path = Path(folder, "upload" + (suffix or ".csv"))
        path.write_bytes(content)

        def restore_name(message: str) -> str:
            return message.replace(str(path), name[:200] or "The file")

        try:
            with redirect_notices(lambda message: notices.append(restore_name(message))):
                table = reader.open_table(path, Roles(labelled="none"))
                assert table
                for block in feed_blocks(reader, model.feeder, table, step=step, first=first):
                    yield replace(block, errors={row: restore_name(error) for row, error in block.errors.items()})
        except CalwrapError as error:
            raise CalwrapError(restore_name(str(error))) from error

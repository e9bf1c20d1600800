"""Sentences and a table's rows, sent as JSON or as files."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, TypedDict

from calwrap.data.readers.records import frame_block, records_block
from calwrap.data.readers.table_formats import SUFFIXES
from calwrap.data.texts import TEXT
from calwrap.runtime.loaded import LoadedModel
from calwrap.runtime.streaming import Fed, fed_blocks
from calwrap.schema.errors import CalwrapError, cause
from calwrap.serving.limits import Limits, Refusal
from calwrap.serving.uploads import Upload

TITLE = "The request"
UPLOADED = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson")  # not Parquet, which may unpack to any size


@dataclass(frozen=True)
class TableRequest:
    parts: list[tuple[str, Fed]]  # each with the name of its file, or of its JSON key
    more: bool = False  # there are rows after those that were asked for


class Field(TypedDict):
    name: str
    numeric: bool
    categories: list[str]


class Form(TypedDict):
    """What the page asks a visitor for."""

    takes: str  # images, text, rows, scores or tensors
    fields: list[Field]


def form_of(model: LoadedModel) -> Form:
    intake = model.intake
    if intake and intake.takes_columns:
        known = intake.categories or [()] * len(intake.names)
        columns = zip(intake.names, intake.dtypes(len(intake.names)), known, strict=False)
        fields = [Field(name=name, numeric=dtype.kind != "O", categories=list(own)) for name, dtype, own in columns]
        return Form(takes="rows", fields=fields)
    if intake and intake.takes_text:
        return Form(takes="text", fields=[])
    spec = model.manifest.input
    return Form(takes="images" if spec.preprocessing else "scores" if spec.kind == "scores" else "tensors", fields=[])


def from_json(model: LoadedModel, body: bytes, limits: Limits) -> TableRequest:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise CalwrapError(f"The request is not JSON: {cause(error)}.") from error
    keys = [key for key in ("texts", "rows") if isinstance(document, dict) and key in document]
    takes_text = bool(model.intake and model.intake.takes_text)
    if len(keys) != 1 or (keys == ["texts"] and not takes_text):
        raise CalwrapError(f"This model takes {model.takes()}.")
    given: Any = document[keys[0]]
    if not isinstance(given, list) or not given:
        raise CalwrapError(f'"{keys[0]}" must be a list, with something in it.')
    limits.check_rows(len(given))
    if keys == ["texts"] and not all(isinstance(each, str) for each in given):
        raise CalwrapError('Each of "texts" must be a string.')
    block = frame_block(TITLE, {TEXT: given}) if keys == ["texts"] else records_block(TITLE, given)
    return TableRequest([(keys[0], fed) for fed in fed_blocks(model, block)])


def from_files(model: LoadedModel, uploads: list[Upload], start: str | None, limits: Limits) -> TableRequest:
    """With `start`, as many rows from there as a request may have. Without it, all of them or none."""
    if start is not None and not (start.isascii() and start.isdecimal() and len(start) < 10):
        raise CalwrapError("start must be the number of a row, from 0.")
    skipped, room, parts = int(start or 0), limits.max_batch, list[tuple[str, Fed]]()
    for name, content in uploads:
        suffix = PurePath(name).suffix.lower()
        if suffix not in UPLOADED and (suffix or b"\0" in content[:100]):
            hint = " Save it as a CSV." * (suffix in SUFFIXES)
            raise CalwrapError(
                f"This file does not take images, or files such as {name[:200]}.{hint} It takes {model.takes()}."
            )
        with tempfile.TemporaryDirectory(prefix="calwrap-") as folder:
            (path := Path(folder, "upload" + (suffix or ".csv"))).write_bytes(content)
            try:
                for fed in fed_blocks(model, path, step=limits.max_batch):
                    wanted, skipped = fed.rows(skipped, skipped + room), max(0, skipped - len(fed.ids))
                    parts, room = parts + [(name, wanted)] * bool(len(wanted.ids)), room - len(wanted.ids)
                    if not room and wanted.start + len(wanted.ids) < fed.start + len(fed.ids):
                        break
                else:
                    continue
            except CalwrapError as error:
                raise CalwrapError(str(error).replace(str(path), name[:200] or "The file")) from error
        if start is None:
            raise Refusal(413, f"The request has over {limits.max_batch} rows, which is the limit.")
        return TableRequest(parts, more=True)
    return TableRequest(parts)

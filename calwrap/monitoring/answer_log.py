"""The log of answers that `serve --log` writes: a JSON object on each line, with nothing of the inputs in it."""

import datetime
import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from calwrap.data.times import seconds_of
from calwrap.graph.names import REASONS
from calwrap.monitoring.answers import Answered, Likeliest
from calwrap.schema.errors import CalwrapError, check_format, listing
from calwrap.schema.figures import Share
from calwrap.schema.manifest import KEY, Manifest
from calwrap.system.notices import warn

FORMAT = 1
MOST_CLASSES = 10  # whose probabilities a line holds. The others are taken to share the rest
MOST_ID_LETTERS, BLOCK_LINES = 200, 2**14
MARKS = b'"log_id"', b'"file"', b'"confidence"'


class Entry(msgspec.Struct, omit_defaults=True):
    format: int
    log_id: str  # the client got it too, so that a label can find its answer
    time: str
    model: str
    file: str  # tells the files apart that were served under one name
    label: int | list[int]  # a multi-label file lists the true ones
    confidence: Share
    reason: str | None
    novelty: float
    probabilities: dict[int, Share]
    decision: int | None = None
    column: int = -1
    stage: Literal[0, 1] = 0
    id: str | None = None  # the caller's own
    truth: str | int | list[str] | None = None  # a user's to add


@dataclass(frozen=True)
class Logged:
    answers: Answered
    times: np.ndarray  # in seconds since 1970
    truths: list[str | int | list[str] | None]
    ids: list[str]  # the caller's, or else the log's
    log_ids: list[str]


def file_id(metadata: Mapping[str, str]) -> str:
    return hashlib.sha256(metadata[KEY].encode()).hexdigest()[:12]


def log_lines(answers: Answered, ids: Sequence[str], callers: Sequence[str], model: str, file: str) -> bytes:
    time = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
    several, probabilities = answers.label.ndim == 2, answers.probabilities.astype(float).round(6)
    likeliest = np.argsort(-probabilities, 1)[:, : None if several else MOST_CLASSES].tolist()
    entries = (
        Entry(
            FORMAT,
            ids[row],
            time,
            model,
            file,
            label=np.flatnonzero(answers.label[row]).tolist() if several else int(answers.label[row]),
            confidence=round(float(answers.confidence[row]), 6),
            reason=REASONS[answers.reason[row]],
            novelty=round(float(answers.novelty[row]), 6),
            probabilities=dict(zip(likeliest[row], probabilities[row, likeliest[row]].tolist(), strict=True)),
            decision=None if several or answers.decision[row] == answers.label[row] else int(answers.decision[row]),
            column=int(answers.column[row]),
            stage=1 if answers.stage[row] else 0,
            id=callers[row][:MOST_ID_LETTERS] or None,
        )
        for row in range(len(answers))
    )
    return msgspec.json.Encoder().encode_lines(entries)


def is_log(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**12)
    return all(mark in start for mark in MARKS) and start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{")


def read_log(path: Path, file: str, manifest: Manifest, columns: int) -> Logged:
    """The answers of this file, in the order of their times."""
    others: set[str] = set()

    def own() -> Iterator[Entry]:
        for entry in _entries(path):
            if entry.file == file:
                yield entry
            else:
                others.add(entry.model)

    parts, entries = [], own()
    while some := list(itertools.islice(entries, BLOCK_LINES)):
        try:
            parts.append(_columns(some, manifest, columns))
        except (IndexError, ValueError, TypeError, OverflowError) as error:
            raise CalwrapError(f"{path} is damaged: it has answers that this file cannot give.") from error
    if not parts:
        raise CalwrapError(f"{path} has no answers of this file, only of another served as {listing(sorted(others))}.")
    if others:
        warn(f"{path} also has answers of other files, served as {listing(sorted(others))}. They are left out.")
    times = seconds_of(np.concatenate([part["time"] for part in parts]), str(path))
    order = np.argsort(times, kind="stable")
    found = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
    probabilities = Likeliest(found["classes"], found["values"], len(manifest.classes))[:]
    plain = (found[name] for name in ("label", "decision", "confidence", "reason", "novelty", "column", "stage"))
    answers = Answered(*plain, probabilities, np.empty((len(order), 0), np.uint8))  # type: ignore[call-arg]
    return Logged(answers, times[order], found["truth"].tolist(), found["id"].tolist(), found["log_id"].tolist())


def _entries(path: Path) -> Iterator[Entry]:
    decoder, damaged = msgspec.json.Decoder(Entry), []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                entry = decoder.decode(line.removeprefix(b"\xef\xbb\xbf"))
            except (msgspec.MsgspecError, UnicodeError):
                damaged += [number] * bool(line.strip())
                continue
            check_format(path, entry.format, FORMAT)
            yield entry
    if damaged:  # as the last may be, of a server that was killed
        warn(f"{path}: these lines are not whole answers, and are left out: {listing(damaged, 6)}.")


def _columns(entries: list[Entry], manifest: Manifest, columns: int) -> dict[str, np.ndarray]:
    """Indexing refuses a class or a column that the file lacks."""
    classes = np.arange(len(manifest.classes), dtype=np.int32)
    few = len(classes) if manifest.multi_label else min(len(classes), MOST_CLASSES)
    if manifest.multi_label:
        label = decision = np.array([np.isin(classes, classes[each.label]) for each in entries])
    else:
        label = classes[[each.label for each in entries]].reshape(len(entries))
        decision = classes[[each.label if each.decision is None else each.decision for each in entries]]
    return {
        "label": label,
        "decision": decision,
        "confidence": np.array([each.confidence for each in entries], np.float32),
        "reason": np.array([REASONS.index(each.reason) for each in entries]),
        "novelty": np.array([each.novelty for each in entries], np.float32),
        "column": np.arange(-1, columns)[[each.column + 1 for each in entries]],
        "stage": np.array([each.stage for each in entries], np.int8),
        "classes": classes[np.array([list(each.probabilities) for each in entries])].reshape(len(entries), few),
        "values": np.array([list(each.probabilities.values()) for each in entries], np.float32),
        "time": np.fromiter((each.time for each in entries), object),
        "truth": np.fromiter((each.truth for each in entries), object),
        "id": np.fromiter((each.id or each.log_id for each in entries), object),
        "log_id": np.fromiter((each.log_id for each in entries), object),
    }

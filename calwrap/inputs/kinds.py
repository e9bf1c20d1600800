"""Build the reader and the feeder for a kind of input. This is the one switch on that kind.

Feeds are the arrays that a graph is run on, by input name, and a feeder makes them from rows.

Two objects take a row from a user's file to the graph. A `Reader` makes rows from a table. It needs no graph, so it
also reads rows for training, and before a model has been converted. A `Feeder` makes one graph's inputs from those
rows. Whatever differs between images, tensors, tables, text, scores and plain arrays is a method of one of the two.

A row takes these steps.

1. `Reader.open_table` makes a `Tabular` of a file, a frame, dicts or a list of strings.
2. `RoleColumns` finds the labels, the id and the groups, by option, by the file's record, or by a usual name.
3. `Reader.choose_columns` picks the model's columns, and `TableReader` yields Arrow blocks of just those.
4. `Reader.read_arrays` types a block, as floats, exact integers, categories or strings.
5. `Feeder.make_feeds` makes the graph's inputs. It casts a table's arrays, and tokenises a text.
6. `Feeder.split_batches` cuts them for a session: a table in order, and texts by length.

`data.reading.read` takes the reading steps for `wrap`, `export`, `evaluate`, `compare` and `monitor`. It holds the
arrays, and alone attaches labels, ids and groups. It knows a reader only as the protocol `InputReader`, so `data`
imports nothing from `inputs`. `inputs.streaming.feed_blocks` takes all the steps a block at a time, for `predict`,
`Predictor` and the server. The one shortcut is `inputs/single_rows.py`, which feeds a lone dict of plain cells without
Arrow. A property test holds it to the same feeds and errors.

The calibration rows settle the columns and the classes. So `wrap` and `export` read those rows with one reader, which
knows only what the model and the options say, and then build the file's own reader from what the rows showed.

To add a kind of input:

1. Subclass `Reader` and `Feeder` in new files of `inputs/`, and override what differs from plain arrays.
2. Add its name to `Kind` in `schema/reading.py`. Have `own_kind` there, or an adapter, choose it for a new file.
3. Name its two classes here, and give it a summary in `inputs/summaries.py`.
4. Raise `FORMAT` in `schema/manifest.py`, so that an older calwrap refuses the file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from calwrap.inputs.feeder import Feeder, ScoreFeeder
from calwrap.inputs.images.feeder import ImageFeeder, TensorFeeder
from calwrap.inputs.images.reader import ImageReader
from calwrap.inputs.logprobs import LogprobReader
from calwrap.inputs.reader import Reader
from calwrap.inputs.scores import ScoreReader
from calwrap.inputs.table import ColumnReader
from calwrap.inputs.table_feeder import ColumnFeeder, read_categories
from calwrap.inputs.text import TextReader
from calwrap.inputs.text_feeder import TextFeeder
from calwrap.inputs.tokenizer import Tokenizer
from calwrap.schema.label_kinds import SINGLE_LABEL, LabelKind
from calwrap.schema.manifest import InputKind, InputSpec, Manifest
from calwrap.schema.port import Port
from calwrap.schema.preprocessing import Preprocessing
from calwrap.schema.reading import TOKENIZER_KEY, Kind, Reading

# Each kind's feeder, and what the manifest's `input.kind` calls that kind.
FEEDERS: dict[Kind, tuple[type[Feeder], InputKind]] = {
    "image": (ImageFeeder, "image"),
    "tensor": (TensorFeeder, "tensor"),
    "table": (ColumnFeeder, "own"),
    "text": (TextFeeder, "own"),
    "scores": (ScoreFeeder, "scores"),
    "logprobs": (ScoreFeeder, "scores"),
    "arrays": (Feeder, "own"),
}


def build_feeder(
    kind: Kind,
    ports: Sequence[Port],
    metadata: Mapping[str, str],
    preprocessing: Preprocessing | None = None,
    row_by_row: bool = False,
) -> Feeder:
    """Return the feeder of a graph that is about to become a calibrated file."""
    feeder_class, stored_kind = FEEDERS[kind]
    most_tokens = None
    if kind == "text" and TOKENIZER_KEY in metadata:
        most_tokens = Tokenizer(metadata[TOKENIZER_KEY], ports).most_tokens
    spec = InputSpec(
        stored_kind, preprocessing, row_by_row, float_resize=stored_kind == "image", most_tokens=most_tokens
    )
    return feeder_class(kind, spec, ports, metadata)


def build_reader(
    feeder: Feeder,
    reading: Reading | None = None,
    classes: tuple[str, ...] = (),
    label_kind: LabelKind = SINGLE_LABEL,
    score_kind: str | None = None,
) -> Reader:
    """Return the reader for a graph that is about to become a file. `reading` says how any earlier rows were read."""
    reading = replace(reading, kind=feeder.kind) if reading else Reading(feeder.kind)
    if feeder.tokenizer:
        reading = replace(reading, truncation_side=feeder.tokenizer.side)
    return _build_reader_of_kind(feeder, reading, classes, label_kind, score_kind, gated=False)


def _build_reader_of_kind(
    feeder: Feeder,
    reading: Reading,
    classes: tuple[str, ...],
    label_kind: LabelKind,
    score_kind: str | None,
    gated: bool,
) -> Reader:
    """Return the reader whose rows this feeder takes."""
    ports = feeder.ports
    match feeder.kind:
        case "image" | "tensor":
            return ImageReader(reading, classes, ports, label_kind)
        case "table":
            categories = read_categories(feeder.metadata)
            return ColumnReader(reading, classes, ports, label_kind, categories=categories, gated=gated)
        case "text":
            return TextReader(reading, classes, ports, label_kind, allows_pairs=TOKENIZER_KEY in feeder.metadata)
        case "scores":
            return ScoreReader(reading, classes, ports, label_kind, score_kind=score_kind)
        case "logprobs":
            return LogprobReader(reading, classes, ports, label_kind, score_kind=score_kind)
        case "arrays":
            return Reader(reading, classes, ports, label_kind)


def restore_feeder(manifest: Manifest, ports: Sequence[Port], metadata: Mapping[str, str]) -> Feeder:
    """Return the feeder of a calibrated file. `ports` are the inputs of the whole file, or of its backbone."""
    kind = manifest.reading.kind
    feeder_class, _ = FEEDERS[kind]
    return feeder_class(kind, manifest.input, ports, metadata)


def restore_reader(manifest: Manifest, feeder: Feeder) -> Reader:
    """Return the reader of a calibrated file, which reads new rows as its calibration rows were read."""
    return _build_reader_of_kind(
        feeder,
        manifest.reading,
        manifest.classes,
        manifest.label_kind,
        score_kind=manifest.source.get("scores"),
        gated=manifest.column_gate,
    )

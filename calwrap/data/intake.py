"""How a model takes a table: which column feeds which input, and in what form."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from calwrap.data.readers.blocks import Block, column_among, column_called, word_of
from calwrap.data.readers.cells import BadCell, as_categories, as_numbers, as_text, is_text
from calwrap.data.sources import ArraySource, Places
from calwrap.data.texts import TEXT, TextSource, Tokenizer
from calwrap.schema.errors import CalwrapError, listing
from calwrap.schema.manifest import CATEGORIES_KEY, TOKENIZER_KEY, Manifest, decoded
from calwrap.schema.port import Port

TEXT_WORDS = (TEXT, "texts", "sentence", "review", "message", "tweet", "query", "comment", "content", "body")
NEVER_INPUTS = ("", "id", "index", "row", "unnamed0", "indexlevel0", "split")  # unless a model names them
Categories = tuple[tuple[str, ...], ...]  # for each column: the values that the model's encoders know


@dataclass(frozen=True)
class Intake:
    ports: tuple[Port, ...]
    columns: tuple[str, ...] = ()  # the headings, in the order of the inputs. Empty until a table has shown them
    categories: Categories = ()
    tokenizer: Tokenizer | None = None
    gated: bool = False  # the file refuses a row that has a value far out of range

    @classmethod
    def of(
        cls, ports: Sequence[Port], metadata: Mapping[str, str], columns: Sequence[str] = (), gated: bool = False
    ) -> "Intake | None":
        """From a model's own inputs, and a file's metadata. None for one that takes larger tensors."""
        if not all(len(port.shape) in (1, 2) for port in ports):
            return None
        tokenizer = Tokenizer(metadata[TOKENIZER_KEY], ports) if TOKENIZER_KEY in metadata else None
        categories = decoded(metadata.get(CATEGORIES_KEY, "[]"), tuple[tuple[str, ...], ...], "The file")
        return cls(tuple(ports), tuple(columns), categories, tokenizer, gated)

    @classmethod
    def of_file(cls, ports: Sequence[Port], metadata: Mapping[str, str], manifest: Manifest) -> "Intake | None":
        own = manifest.input.kind == "own"
        return cls.of(ports, metadata, manifest.data.columns, manifest.column_gate) if own else None

    @property
    def takes_tokens(self) -> bool:
        rows = [port for port in self.ports if port.width != 1 and port.dtype.kind in "biu"]
        return any(not port.width or re.search("ids|mask|token", port.name.lower()) for port in rows)

    @property
    def takes_columns(self) -> bool:
        sized = len(self.ports) == 1 or all(port.width for port in self.ports)
        return sized and not (self.takes_tokens or self.takes_text)

    @property
    def takes_text(self) -> bool:
        lone_string = [(port.dtype.kind, port.width or 1) for port in self.ports] == [("O", 1)]
        return bool(self.tokenizer) or (lone_string and not any(self.categories))

    @property
    def names(self) -> tuple[str, ...]:
        """The headings, or else what stands for them."""
        if self.columns or self.takes_text:
            return self.columns or (TEXT,)
        places = ((port, at) for port in self.ports for at in range(port.width or 0))
        return tuple(port.name if port.width == 1 else f"{port.name}[{at}]" for port, at in places)

    def dtypes(self, count: int) -> list[np.dtype]:
        """Of each of the `count` columns."""
        if self.takes_text:
            return [np.dtype(object)]
        return [port.dtype for port in self.ports for _ in range(port.width or count)]

    def header_words(self) -> set[str]:
        return {*map(word_of, self.names), *(TEXT_WORDS if self.takes_text else ())}

    def positions(self, block: Block, taken: Collection[int | None]) -> list[int]:
        """Of the columns that the model takes, in its order. `taken` are those of labels, ids and groups."""
        free = [at for at, name in enumerate(block.header) if at not in taken and word_of(name) not in NEVER_INPUTS]
        if self.takes_text:
            return [self._text_column(block, free)]
        if not any(block.header):
            return self._counted(block, list(range(len(block.header))), len(self.names), "columns with no names")
        if self.columns:
            return _called(block, self.columns)
        singles = [port.name for port in self.ports if port.width == 1 and len(self.ports) > 1]
        by_name, found = dict(zip(singles, _called(block, singles), strict=True)), list[int]()
        for port in self.ports:
            left = [at for at in free if at not in (*by_name.values(), *found)]
            found += [by_name[port.name]] if port.name in by_name else self._matrix(block, port, left)
        return found

    def _text_column(self, block: Block, free: list[int]) -> int:
        at = column_called(self.names[0], block.header)
        at = column_among(block.title, TEXT_WORDS, block.header) if at is None else at
        if at is not None:
            return at
        if len(wordy := [at for at in free if not holds_numbers(block, at)]) != 1:
            raise CalwrapError(
                f'The model takes text, and {block.title} has the columns {listing(block.header)}. Call one "text".'
            )
        return wordy[0]

    def _matrix(self, block: Block, port: Port, free: list[int]) -> list[int]:
        if len(self.ports) == 1 and len(free) == port.width:
            return free
        wordy = port.dtype.kind == "O"
        alike = [at for at in free if holds_numbers(block, at) != wordy]
        return self._counted(block, alike, port.width, "columns of text" if wordy else "columns of numbers")

    def _counted(self, block: Block, found: list[int], wanted: int | None, what: str) -> list[int]:
        if not found or len(found) != (wanted or len(found)):
            names = listing(filter(None, (block.header[at] for at in found)))
            raise CalwrapError(
                f"The model takes {listing(self.ports)}, and {block.title} has {len(found)} {what}"
                f"{names and f': {names}'}. Give it just the model's columns, in the model's order, and name any id "
                "with --id. If categories are encoded first, put the encoder into the ONNX model."
            )
        return found

    def arrays(self, block: Block) -> dict[str, np.ndarray]:
        """From a block of just the model's columns: an array for each input, or the texts."""
        if self.takes_text:
            return {TEXT: as_text(block.columns[0]).to_numpy(zero_copy_only=False)}
        count = len(block.columns)
        if count != len(dtypes := self.dtypes(count)):
            raise CalwrapError("The file's record of its columns does not match its inputs. Wrap the model again.")
        values, arrays = iter([self._values(block, at, dtype) for at, dtype in enumerate(dtypes)]), {}
        for port in self.ports:
            own = [next(values) for _ in range(port.width or count)]
            # Rows are recognised by a hash that includes this name, which a lone matrix has had from the start.
            name = "scores" if len(self.ports) == 1 and port.dtype.kind == "f" else port.name
            arrays[name] = own[0] if port.width == 1 and name == port.name else np.column_stack(own)
        return arrays

    def _values(self, block: Block, at: int, dtype: np.dtype) -> np.ndarray:
        if dtype.kind == "O":
            return as_categories(block.columns[at], self.categories[at] if at < len(self.categories) else ())
        try:
            numbers = as_numbers(block.columns[at], block.decimal)
            return numbers if dtype.kind == "f" else self._whole(numbers, dtype)
        except BadCell as bad:
            raise CalwrapError(
                f'{block.place(bad.row)}: "{bad.text}" under "{block.header[at][:40]}" {bad.fault}.'
            ) from None

    def _whole(self, numbers: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """No whole number stands for a missing value. Where the file has a gate, it gets one that the gate refuses."""
        if self.gated and dtype.kind == "i" and dtype.itemsize >= 4:
            numbers = np.where(np.isnan(numbers), np.iinfo(dtype).min, numbers)
        with np.errstate(invalid="ignore"):
            whole = numbers.astype(dtype)
        if (odd := whole != numbers).any():
            text = f"{numbers[odd.argmax()]:g}".replace("nan", "")
            raise BadCell(int(odd.argmax()), text, f"cannot be given to the model, which takes {dtype} there")
        return whole

    def source(self, arrays: Mapping[str, np.ndarray], places: Places | None, headings: Sequence[str]) -> ArraySource:
        if self.tokenizer:
            return TextSource(arrays[TEXT], self.tokenizer, places, headings)
        return ArraySource(arrays, places, headings if all(headings) else ())


def _called(block: Block, names: Sequence[str]) -> list[int]:
    found = {name: column_called(name, block.header) for name in names}
    if lacking := [f'"{name}"' for name, at in found.items() if at is None]:
        raise CalwrapError(
            f"{block.title} has not one column called {listing(lacking, 6)}, which the model takes. "
            f"It has: {listing(block.header)}."
        )
    return [at for at in map(found.get, names) if at is not None]


def holds_numbers(block: Block, at: int) -> bool:
    """Mostly, so that a column with one bad cell is named for that cell."""
    if not is_text(column := block.columns[at]):
        return True
    cells, numbers = as_text(column).unique()[:20], 0
    for row in range(len(cells)):
        try:
            numbers += not np.isnan(as_numbers(cells[row : row + 1], block.decimal or ",")[0])
        except BadCell:
            numbers -= 1
    return numbers > 0

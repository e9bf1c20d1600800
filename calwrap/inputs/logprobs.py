"""No model at all: the rows hold the `top_logprobs` that a language model's API gave."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from calwrap.data.roles import Roles
from calwrap.data.rows import Dataset
from calwrap.data.sources import ArraySource, Places, Source
from calwrap.data.table_reader import Candidates, Choice, TableReader
from calwrap.data.tables.blocks import Block, Tabular
from calwrap.data.tables.cells import as_names
from calwrap.data.tables.csv_header import Hints
from calwrap.data.tables.frames import Frame
from calwrap.inputs.class_tokens import ClassTokens, tokens_in
from calwrap.inputs.scores import Scores
from calwrap.inputs.text import TEXT_WORDS

COLUMN = "top_logprobs"


@dataclass(frozen=True)
class Logprobs(Scores):
    poor_accuracy_advice = "that the first token of each answer is its class"

    @property
    def input_words(self) -> Collection[str]:
        return ()

    def header_hints(self, roles: Roles) -> Hints:
        return Hints([(COLUMN,), *roles.header_hints(self.reading)])

    def table_of(self, given: Any, roles: Roles) -> Tabular | None:
        return Frame.of(given) if isinstance(given, Mapping) and COLUMN in given else super().table_of(given, roles)

    def choose(self, candidates: Candidates) -> Choice:
        return Choice(candidates.table.header.required([COLUMN], ", which the file takes"), ["text"])

    def arrays(self, block: Block) -> dict[str, np.ndarray]:
        classes = ClassTokens(self.classes)
        scores = np.zeros((len(block), len(self.classes)))
        for row, cell in enumerate(block.columns[0].to_pylist()):
            try:
                scores[row] = classes.probabilities(tokens_in(cell))
            except ValueError as error:
                block.refuse(row, 0, str(cell), str(error))
        return {"scores": scores}

    def source(self, reader: TableReader) -> Source:
        """A report names a row by its id, and shows its text."""
        plain = super().source(reader)
        header = reader.table.header

        def cells(at: int) -> np.ndarray:
            parts = (as_names(block.columns[0]) for block in reader.table.blocks([at]))
            return np.concatenate([each.to_numpy(zero_copy_only=False) for each in parts])

        id_at, text_at = header.find("id"), header.first_of([*TEXT_WORDS, "prompt", "input"])
        source = ArraySource(plain.columns, plain.places if id_at is None else Places("id", cells(id_at)))
        source.captions = None if text_at is None else cells(text_at)
        return source

    def checked(self, dataset: Dataset) -> Dataset:
        """A row of NaN is an answer that named no class, and no fault of the data."""
        return dataset

    @property
    def least_format(self) -> int:
        return 3

    def description(self) -> str:
        return f'a language model\'s "{COLUMN}": JSON lines with that key, or {{"rows": […]}} at a server'

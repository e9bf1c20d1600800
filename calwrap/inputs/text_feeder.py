"""Feed texts to a graph: through a tokenizer that the file holds, or as strings.

Feeds are the arrays that a graph is run on, by input name, and a feeder makes them from rows.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calwrap.data.rows import Rows
from calwrap.data.sources import ArraySource, Columns
from calwrap.inputs.feeder import Batch, Feeder, Feeds
from calwrap.inputs.text import PAIR, TEXT, TEXT_PAIR, WORDS_IN_PROSE
from calwrap.inputs.tokenizer import LENGTHS, TRUNCATED, Tokenizer
from calwrap.schema.reading import TOKENIZER_KEY
from calwrap.system.notices import warn

SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
LONG_SHARE = 0.5  # unless this share of the texts have several sentences, short ones are familiar without excerpts
WORDS_FOR_A_TOPIC = 6  # a shorter sentence, such as "Not good at all!", could be about anything
SORTED_TEXTS = 512  # how many texts are sorted by length together
CPU_TOKENS = 1024  # the most tokens in a batch. More run no faster on a CPU, and attention's memory grows with them
GPU_TOKENS = 2**15
MOST_GROWTH = 4  # of a cascade's batches. It bounds their memory where every row is handed over
MOST_PADDING = 0.05  # on a CPU, a text is padded by at most this share of the longest in its batch


@dataclass(frozen=True)
class TextFeeder(Feeder):
    """Tokenises texts if the file has a tokenizer, and otherwise feeds them as strings."""

    counts_words = True

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        if TOKENIZER_KEY not in self.metadata:
            return None
        return Tokenizer(self.metadata[TOKENIZER_KEY], self.ports)

    @property
    def scoring_rows(self) -> int:
        """How many rows to prepare at a time for a backbone."""
        return SORTED_TEXTS

    def size_for_cascade(self, kept: float) -> Feeder:
        """Return a feeder whose batches are so much larger that the rows which are handed over fill a usual one."""
        if self.tokenizer is None:
            return self
        return replace(self, batch_growth=int(1 / max(1 - kept, 1 / MOST_GROWTH)))

    def _get_tokenizer_for(self, columns: Columns) -> Tokenizer | None:
        """Return the tokenizer, or None if the rows are token ids already or the model takes strings."""
        return self.tokenizer if TEXT in columns else None

    def make_feeds(self, columns: Columns, index: np.ndarray) -> Feeds:
        """Return the graph's inputs for the rows at `index`."""
        if tokenizer := self._get_tokenizer_for(columns):
            texts = [columns[name][index] for name in PAIR if name in columns]
            return tokenizer.make_feeds(*texts)
        return super().make_feeds(columns, index)

    def make_probe(self) -> Feeds | None:
        """Return a few made-up rows to try the graph on, or None if their shape is not known."""
        if self.tokenizer is None:
            return super().make_probe()
        return self.tokenizer.make_feeds(np.array(["a probe", "a probe of another length, and so of padding"]))

    def split_batches(self, feeds: Feeds, most_rows: int, on_cpu: bool) -> Iterator[Batch]:
        """Yield the feeds in batches of at most `most_rows`, or of fewer where that runs faster."""
        if LENGTHS in feeds:
            most_tokens = self.batch_growth * CPU_TOKENS if on_cpu else GPU_TOKENS
            return _split_by_length(feeds, most_rows, most_tokens, on_cpu)
        return super().split_batches(feeds, most_rows, on_cpu)

    def make_excerpts(self, rows: Rows, seed: int) -> Rows | None:
        """Return one sentence of each text that has several, or None if few texts do, or the rows are pairs.

        The sentence is chosen by the text's own hash, so the other rows do not change it.
        """
        columns = rows.source.columns
        if not self._get_tokenizer_for(columns) or TEXT_PAIR in columns:
            return None
        texts = columns[TEXT][rows.index]
        excerpts = []
        for text, text_hash in zip(texts, rows.hashes.tolist(), strict=True):
            if sentences := list_excerpts(text):
                excerpts.append(sentences[(text_hash + seed) % len(sentences)])
        if not excerpts or len(excerpts) < LONG_SHARE * len(texts):
            return None
        return Rows.from_unlabelled(ArraySource({TEXT: np.array(excerpts, object)}), len(excerpts))

    def find_cache_key(self, rows: Rows) -> str | None:
        """Return whatever else these rows' scores depend on, beside the backbone and its preprocessing."""
        tokenizer = self._get_tokenizer_for(rows.source.columns)
        return tokenizer.digest if tokenizer else None

    def warn_of_truncation(self, rows: Rows) -> None:
        """Warn if the model will read only a part of some of these rows."""
        tokenizer = self._get_tokenizer_for(rows.source.columns)
        if tokenizer is None:
            return
        truncated = 0
        for _, batch in rows.batches(SORTED_TEXTS):
            truncated += int(self.make_feeds(rows.source.columns, batch.index)[TRUNCATED].sum())
        if truncated:
            warn(f"{truncated:,} of {len(rows):,} {tokenizer.truncation_warning}")


def list_excerpts(text: str) -> list[str]:
    """Return the sentences that may stand for a text, or none if it is a single sentence itself.

    Short sentences are left out if there are others, because a gate that passes them passes short texts on any topic.
    """
    sentences = [part for part in SENTENCE_END.split(text) if len(part.split()) >= WORDS_IN_PROSE]
    if len(sentences) < 2:
        return []
    return [sentence for sentence in sentences if len(sentence.split()) >= WORDS_FOR_A_TOPIC] or sentences


def _split_by_length(feeds: Feeds, most_rows: int, most_tokens: int, on_cpu: bool) -> Iterator[Batch]:
    """Yield batches of texts of like length, so that little of the work is on padding.

    The feeds are padded on the right, so each batch is cut to the length of its longest text.
    """
    order = np.argsort(-feeds[LENGTHS], kind="stable")
    lengths = feeds[LENGTHS][order]
    start = 0
    while start < len(order):
        longest = int(lengths[start])
        count = min(most_rows, most_tokens // longest)
        if on_cpu:
            shortest_allowed = (1 - MOST_PADDING) * longest - 1
            count = int((lengths[start : start + count] >= shortest_allowed).sum())
        rows = order[start : start + max(1, count)]
        yield Batch(rows, {name: values[rows, :longest] for name, values in feeds.items() if values.ndim == 2})
        start += len(rows)

"""Turn texts into the token inputs of a text model."""

import functools
import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np

from calwrap.schema.errors import CalwrapError, join_names, summarise_error
from calwrap.schema.port import Port

# Beside the inputs, feeds hold each text's number of tokens, and whether it was cut short.
LENGTHS = "calwrap/lengths"
TRUNCATED = "truncated"
LETTERS_FOR_A_TOKEN = 100  # far more than any token has, so what lies beyond is not even read
# An input has the role of the first of these words that is in its name. An input with none takes token ids.
ROLES = {"mask": "mask", "type": "types", "segment": "types", "position": "positions"}


def find_port_role(port: Port) -> str:
    """Return what an input of a text model holds: "ids", "mask", "types" or "positions"."""
    return next((role for word, role in ROLES.items() if word in port.name.lower()), "ids")


class Tokenizer:
    """Fills a text model's inputs by a `tokenizer.json`, which holds its own truncation and padding."""

    def __init__(self, definition: str, ports: Sequence[Port]) -> None:
        roles = [find_port_role(port) for port in ports]
        if roles.count("ids") != 1 or any(len(port.shape) != 2 for port in ports):
            raise CalwrapError(
                f"A tokenizer needs a model of token ids and a mask, and this takes {join_names(ports)}."
            )
        try:
            self._tokenizer, truncation, padding = _parse_definition(definition)
            self.most_tokens: int = truncation["max_length"]
            self._pad: int = padding["pad_id"]
        except Exception as error:  # the library raises nothing narrower
            raise CalwrapError(
                f"The file's tokenizer is damaged ({summarise_error(error)}). Export it again."
            ) from error
        self.side: Literal["left", "right"] = truncation["direction"]  # the end that a long text loses
        self._pads_left = padding["direction"] == "left"
        self.definition = definition
        self._ports = ports

    @cached_property
    def digest(self) -> str:
        """A hash of the tokenizer's definition."""
        return hashlib.sha256(self.definition.encode()).hexdigest()

    @property
    def blank_ids(self) -> list[int]:
        """The ids of padding, and of the tokens in a text that is empty or all white space."""
        blanks = self._tokenizer.encode_batch_fast(["", " ", "  ", "\n", "\t", "\r\n", ("", "")])
        return sorted({self._pad, *(token for encoding in blanks for token in encoding.ids)})

    @property
    def unknown_ids(self) -> list[int]:
        """The id of the token for unknown text, in a list that is empty if there is none."""
        model = json.loads(self.definition)["model"]
        unknown = self._tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
        return [] if unknown is None else [unknown]

    def measure_unknown(self, texts: Sequence[str]) -> np.ndarray:
        """Return the share of each text's letters that become the unknown token, in the part that the model reads."""
        unknown_ids = self.unknown_ids
        shortened = [text[: LETTERS_FOR_A_TOKEN * self.most_tokens] for text in texts]
        shares = []
        for text, encoded in zip(shortened, self._tokenizer.encode_batch(shortened), strict=True):
            spans = list(zip(encoded.ids, encoded.offsets, strict=True))
            read = {index for _, span in spans for index in range(*span) if text[index].isalpha()}
            lost = {index for token, span in spans if token in unknown_ids for index in range(*span)}
            shares.append(len(read & lost) / max(1, len(read)))
        return np.array(shares)

    @property
    def truncation_warning(self) -> str:
        """The end of a warning about truncated texts, which begins with their number."""
        end = "end" if self.side == "left" else "start"
        return f"texts are longer than {self.most_tokens:,} tokens, and the model reads only their {end}."

    def make_feeds(self, *texts: np.ndarray) -> dict[str, np.ndarray]:
        """Return the model's inputs for one column of texts, or for the two columns of pairs.

        Rows are padded on the right to the longest. If the model has a fixed length, they are padded to that, on the
        tokenizer's own side.
        """
        most_letters = LETTERS_FOR_A_TOKEN * self.most_tokens
        encodings = self._encode(texts, most_letters)
        lengths = np.fromiter(map(len, encodings), int, len(encodings))
        fixed_length = self._ports[0].shape[1]
        mask = np.arange(fixed_length or max(1, lengths.max())) < lengths[:, None]
        if fixed_length and self._pads_left:
            mask = mask[:, ::-1]
        by_role = {"mask": mask, "ids": np.full(mask.shape, self._pad), "types": np.zeros(mask.shape, int)}
        by_role["ids"][mask] = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), int)
        if "types" in map(find_port_role, self._ports):
            by_role["types"][mask] = np.fromiter(chain.from_iterable(encoding.type_ids for encoding in encodings), int)
        by_role["positions"] = np.broadcast_to(np.arange(mask.shape[1]), mask.shape)
        is_truncated = np.array([bool(encoding.overflowing) for encoding in encodings])
        for column in texts:
            is_truncated |= np.fromiter(map(len, column), int, len(column)) > most_letters
        feeds = {port.name: by_role[find_port_role(port)].astype(port.dtype) for port in self._ports}
        feeds[LENGTHS] = np.full(len(lengths), fixed_length) if fixed_length else lengths.clip(1)
        feeds[TRUNCATED] = is_truncated
        return feeds

    def _encode(self, texts: Sequence[np.ndarray], most_letters: int) -> list[Any]:
        """Return the library's encoding of each row, after cutting each text to `most_letters`."""
        kept = slice(-most_letters, None) if self.side == "left" else slice(most_letters)
        shortened = [[text[kept] for text in column] for column in texts]
        try:
            rows = list(zip(*shortened, strict=True)) if len(texts) > 1 else shortened[0]
            return self._tokenizer.encode_batch_fast(rows)
        except Exception as error:
            raise CalwrapError(f"The tokenizer failed on this text: {summarise_error(error)}.") from error


@functools.lru_cache(4)
def _parse_definition(definition: str) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Return the library's tokenizer with its padding turned off, and its settings of truncation and of padding."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_str(definition)
    padding = tokenizer.padding or {}
    tokenizer.no_padding()
    return tokenizer, tokenizer.truncation or {}, padding

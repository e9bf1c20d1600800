"""Sentences as a text model's token inputs."""

import hashlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from calwrap.data.sources import ArraySource, Places
from calwrap.schema.errors import CalwrapError, cause, listing
from calwrap.schema.port import Port
from calwrap.system.notices import warn

# Beside the inputs, feeds hold each text's number of tokens, and whether it was cut short.
LENGTHS, TRUNCATED = "calwrap/lengths", "truncated"
TEXT = "text"
LETTERS_FOR_A_TOKEN = 100  # far more than any token has, so what lies beyond is not even read
ROLES = {"mask": "mask", "type": "types", "segment": "types", "position": "positions"}


def role_of(port: Port) -> str:
    return next((role for word, role in ROLES.items() if word in port.name.lower()), "ids")


class Tokenizer:
    """A `tokenizer.json` that holds its own truncation and padding, and the inputs that it fills."""

    def __init__(self, definition: str, ports: Sequence[Port]) -> None:
        import tokenizers

        if [role_of(port) for port in ports].count("ids") != 1 or any(len(port.shape) != 2 for port in ports):
            raise CalwrapError(f"A tokenizer needs a model of token ids and a mask, and this takes {listing(ports)}.")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(definition)
            self.most_tokens: int = (self._tokenizer.truncation or {})["max_length"]
            self._pad: int = (self._tokenizer.padding or {})["pad_id"]
        except Exception as error:  # the library raises nothing narrower
            raise CalwrapError(f"The file's tokenizer is damaged ({cause(error)}). Export it again.") from error
        self._tokenizer.no_padding()
        self.definition, self._ports = definition, ports

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.definition.encode()).hexdigest()

    def feeds(self, texts: np.ndarray) -> dict[str, np.ndarray]:
        """Padded on the right to the longest, or to the one length that the model takes."""
        letters = LETTERS_FOR_A_TOKEN * self.most_tokens
        try:
            encoded = self._tokenizer.encode_batch_fast([text[:letters] for text in texts])
        except Exception as error:
            raise CalwrapError(f"The tokenizer failed on this text: {cause(error)}.") from error
        lengths, fixed = np.array(list(map(len, encoded))), self._ports[0].shape[1]
        mask = np.arange(fixed or max(1, lengths.max())) < lengths[:, None]
        values = {"mask": mask, "ids": np.full(mask.shape, self._pad), "types": np.zeros(mask.shape, int)}
        values["ids"][mask] = [token for each in encoded for token in each.ids]
        values["types"][mask] = [kind for each in encoded for kind in each.type_ids]
        values["positions"] = np.broadcast_to(np.arange(mask.shape[1]), mask.shape)
        cut = [bool(each.overflowing) or len(text) > letters for each, text in zip(encoded, texts, strict=True)]
        feeds = {port.name: values[role_of(port)].astype(port.dtype) for port in self._ports}
        return feeds | {LENGTHS: np.full(len(lengths), fixed) if fixed else lengths.clip(1), TRUNCATED: np.array(cut)}


class TextSource(ArraySource):
    def __init__(self, texts: np.ndarray, tokenizer: Tokenizer, places: Places | None, headings: Sequence[str]) -> None:
        super().__init__({TEXT: texts}, places, headings)
        self.tokenizer = tokenizer

    def feeds(self, index: np.ndarray) -> dict[str, np.ndarray]:
        return self.tokenizer.feeds(self.columns[TEXT][index])

    def warn_of_truncation(self, index: np.ndarray) -> None:
        if cut := sum(int(self.feeds(index[at : at + 512])[TRUNCATED].sum()) for at in range(0, len(index), 512)):
            warn(
                f"{cut:,} of {len(index):,} texts are longer than {self.tokenizer.most_tokens:,} tokens, "
                "and the model reads only their start."
            )

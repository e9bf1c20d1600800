"""Find a text model's tokenizer, and set it to cut and pad as the model needs."""

import json
import os
from bisect import bisect_left
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from calwrap.adapters.own_classes import classes_in_metadata
from calwrap.data.texts import Tokenizer, role_of
from calwrap.graph.builder import ports_of
from calwrap.runtime.sessions import Session
from calwrap.schema.errors import CalwrapError, cause, missing_extra
from calwrap.system.files import existing_file

USUAL_TOKENS, MOST_TOKENS = 512, 2**14
PAD_TOKENS = ("[PAD]", "<pad>", "<|endoftext|>")


@dataclass(frozen=True)
class FoundTokenizer:
    tokenizer: Any  # of the tokenizers library, and a copy of our own
    most_tokens: int
    pad: int
    classes: tuple[str, ...] | None = None  # from a config.json beside it

    def definition(self, most_tokens: int | None = None, fixed: bool = False) -> str:
        length = most_tokens or self.most_tokens
        self.tokenizer.enable_truncation(length)
        pad_token = self.tokenizer.id_to_token(self.pad) or PAD_TOKENS[0]
        self.tokenizer.enable_padding(pad_id=self.pad, pad_token=pad_token, length=length if fixed else None)
        return self.tokenizer.to_str()

    def fitted_to(self, model: onnx.ModelProto) -> str:
        """The definition, for the longest text that the model can take."""
        ports = ports_of(model.graph)
        Tokenizer(self.definition(), ports)  # which checks that they are a text model's
        session, fixed = Session(model.SerializeToString()), ports[0].shape[1]

        def runs(tokens: int, token: int) -> bool:
            values = {"ids": token, "mask": 1, "types": 0, "positions": np.arange(tokens)}
            rows = ports[0].shape[0] or 1
            try:
                session.run({each.name: np.full((rows, tokens), values[role_of(each)], each.dtype) for each in ports})
            except CalwrapError:
                return False
            return True

        last = max(self.tokenizer.get_vocab().values())
        if not runs(fixed or 4, last):
            raise CalwrapError(f"The model fails on the last of the tokenizer's {last + 1:,} tokens. Give its own.")
        if fixed or runs(self.most_tokens, last):
            return self.definition(fixed, bool(fixed))
        return self.definition(3 + bisect_left(range(4, self.most_tokens), True, key=lambda each: not runs(each, last)))


def find_tokenizer(given: Any) -> FoundTokenizer:
    """From a tokenizer.json, a model's folder, or an object of transformers or of tokenizers."""
    if not isinstance(given, str | os.PathLike):
        inner = getattr(given, "backend_tokenizer", given)
        if not hasattr(inner, "to_str"):
            raise CalwrapError(f"tokenizer must be a path or a fast tokenizer, not {type(given).__name__}.")
        limit, pad = (getattr(given, name, None) for name in ("model_max_length", "pad_token_id"))
        return _found(inner.to_str().encode(), "The tokenizer", limit, pad)
    path = Path(given)
    file = path / "tokenizer.json" if path.is_dir() else existing_file(path)
    settings, config = (_json(file.with_name(name)) for name in ("tokenizer_config.json", "config.json"))
    classes = classes_in_metadata({"id2label": repr(config.get("id2label"))})
    found = (
        _found(file.read_bytes(), file, settings.get("model_max_length"), config.get("pad_token_id"))
        if file.is_file()
        else find_tokenizer(pretrained_tokenizer(str(path)))
    )
    return replace(found, classes=None if not classes or classes[0] == "LABEL_0" else classes)


def pretrained_tokenizer(name: str) -> Any:
    try:
        from transformers import AutoTokenizer
    except ImportError as error:
        raise missing_extra(f"{name} has no tokenizer.json, and making one", "hf") from error
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
    except Exception as error:  # transformers, the hub and each tokenizer have their own types
        raise CalwrapError(f"{name} has no tokenizer that loads: {cause(error)}.") from error
    if len(tokenizer) <= len(tokenizer.all_special_tokens):  # which is what transformers makes from no files
        raise CalwrapError(f"{name} has no tokenizer.json or vocabulary. Save the tokenizer there too.")
    return tokenizer


def _found(content: bytes, what: object, limit: object, pad: object) -> FoundTokenizer:
    import tokenizers

    try:
        tokenizer = tokenizers.Tokenizer.from_buffer(content)
    except Exception as error:  # the library raises nothing narrower
        raise CalwrapError(f"{what} is not a tokenizer.json: {cause(error)}. Give that file, or its folder.") from error
    limits = limit, (tokenizer.truncation or {}).get("max_length"), USUAL_TOKENS
    pads = pad, (tokenizer.padding or {}).get("pad_id"), *map(tokenizer.token_to_id, PAD_TOKENS), 0
    most_tokens = next(each for each in limits if isinstance(each, int) and 4 <= each <= MOST_TOKENS)
    return FoundTokenizer(tokenizer, most_tokens, next(each for each in pads if isinstance(each, int) and each >= 0))


def _json(path: Path) -> dict[str, object]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise CalwrapError(f"{path} is not a JSON object: {cause(error)}.") from error

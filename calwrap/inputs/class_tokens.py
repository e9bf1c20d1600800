"""From the likeliest first tokens of a language model's answer to a probability for each class."""

import ast
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from calwrap.schema.errors import CalwrapError

Tokens = list[tuple[str, float]]  # each with its log-probability
AROUND = " \t\r\n▁Ġ\"'`*.,:!()[]“”"  # a space as tokenizers write it, and what a chat model puts around a word
LEAST_MASS = 0.02  # with less on all the classes together, the model has answered something else
ROUNDING = 1e-6  # of the probabilities that an API lists
LEAST_LOGPROB = -60.0  # APIs write -9999 for none


def tokens_in(cell: Any) -> Tokens:
    """Raises a ValueError whose text completes a message about the cell."""
    try:
        tokens = _listed(_parsed(cell) if isinstance(cell, str) else cell)
    except (ValueError, TypeError, KeyError, IndexError, SyntaxError, RecursionError, MemoryError, OverflowError):
        raise ValueError("is not a list of {token, logprob}, nor a mapping from token to log-probability") from None
    if not all(logprob <= 1e-3 for _, logprob in tokens):
        raise ValueError("has a value that is above 0 or NaN, which no log-probability is")
    return tokens


def _parsed(text: str) -> Any:
    """JSON, or what pandas writes of a list in a CSV."""
    if text.lstrip("[{( ").startswith("'"):
        return ast.literal_eval(text.strip())
    return json.loads(text) if text.strip() else None


def _listed(value: Any) -> Tokens:
    """Where there are several positions of an answer, the first counts."""
    if not value:
        return []
    if isinstance(value, dict):
        nested = next((value[key] for key in ("content", "top_logprobs") if isinstance(value.get(key), list)), None)
        if nested is not None:
            return _listed(nested)
        return [(token, float(logprob)) for token, logprob in value.items() if logprob is not None]
    first = value[0]
    if isinstance(first, dict) and "logprob" in first and not first.get("top_logprobs"):
        return [(str(each["token"]), float(each["logprob"])) for each in value]
    if isinstance(first, dict) or isinstance(first[0], dict):
        return _listed(first)
    return [(str(token), float(logprob)) for token, logprob in value]


class ClassTokens:
    def __init__(self, classes: Sequence[str]) -> None:
        self._words = [_word(name) for name in classes]
        self._meanings: dict[str, list[int]] = {}
        if len(set(self._words) - {""}) < len(classes):
            raise CalwrapError("Tokens are matched whatever their letter case, so the classes must differ by more.")

    def classes_of(self, token: str) -> list[int]:
        """The class that it spells, or else all those that it begins."""
        if token not in self._meanings:
            word = _word(token)
            begun = [k for k, own in enumerate(self._words) if word and own.startswith(word)]
            self._meanings[token] = [k for k in begun if self._words[k] == word] or begun
        return self._meanings[token]

    def probabilities(self, tokens: Tokens) -> np.ndarray:
        """They sum to 1. They are NaN, which a file refuses as invalid, where the answer is no class."""
        listed = [math.exp(max(logprob, LEAST_LOGPROB)) for _, logprob in tokens]
        mass = np.zeros(len(self._words))
        for (token, _), probability in zip(tokens, listed, strict=True):
            meant = self.classes_of(token)
            for k in meant:
                mass[k] += probability / len(meant)
        if mass.sum() < LEAST_MASS:
            return np.full(len(mass), np.nan)
        # A class that is not listed has less than the last token, and shares what the list leaves.
        missing = mass == 0
        left = max(1 - sum(listed), ROUNDING) / max(1, missing.sum())
        mass[missing] = min(*listed, mass[~missing].min(), left) / 2
        return mass / mass.sum()


def _word(text: str) -> str:
    return text.strip(AROUND).casefold()

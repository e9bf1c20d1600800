"""Turn a language model's answer into a probability for each class.

"The file" is the calibrated ONNX model that calwrap writes.

The probabilities are those of the answer's first word. Quotes, asterisks and a `<think>` block before it are passed
over.

Each kind of token counts as follows.

- A class's name, in any letter case: That class. Its spellings are added up.
- The start of a name, in an answer that goes on to spell it: That class.
- The start of a name, such as `neg`, as a rival or in an answer that is cut off: That class, if the calibration rows
  showed that it stands for it.
- Any other token: Nothing.

The calibration rows show this by how the answers that start with the token go on. Where those were cut off, they show
it by their labels: the rows of that class must give the token more probability than the others do. The file records
these tokens.

A class may be missing from the list. It can then be no likelier than the last token listed, or than its share of the
probability that is left over. It gets half of the smaller. With no `top_logprobs`, every class but the answer is
missing, so confidence is coarser.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from calwrap.inputs.api_responses import Answer, Position, Token
from calwrap.schema.errors import CalwrapError

PUNCTUATION = " \t\r\n\"'`*.,:!()[]“”"  # what a chat model puts around a word
SPACES = str.maketrans("▁ĠĊ", "  \n")  # as tokenizers write them
LOST = "\ufffd"  # what a server sends for a part of a character
END_OF_TURN = re.compile(rb"<\|.*\|>|</s>|<eos>|<end_of_turn>")
END_OF_REASONING = b"</think>"
SENTENCE = re.compile(r"(?:i|a|no)[ '’][a-z]")  # "I cannot", "A lot" and "No idea" do not name the classes I, A and no
LEAST_MASS = 0.02  # with less on all the classes together, the model has answered something else
ROUNDING = 1e-6  # of the probabilities that an API lists


def normalise_word(content: bytes) -> str:
    """Return the text of some tokens, in the form in which it is compared with the names of classes."""
    return content.decode(errors="backslashreplace").translate(SPACES).strip(PUNCTUATION).casefold()


def trim_answer(answer: Answer) -> Answer:
    """Return the answer from its first word on, without any reasoning, or the token that ends a turn."""
    ends = [index for index, position in enumerate(answer) if position.token.content.strip() == END_OF_REASONING]
    after_reasoning = answer[ends[-1] + 1 :] if ends else answer
    kept = [position for position in after_reasoning if not END_OF_TURN.fullmatch(position.token.content)]
    start = next((index for index, position in enumerate(kept) if normalise_word(position.token.content)), 0)
    return kept[start:]


def join_answer_text(answer: Answer) -> str:
    """Return the whole text of an answer, in the form in which it is compared with the names of classes."""
    return normalise_word(b"".join(position.token.content for position in answer))


class ClassNames:
    """Matches text to classes by the spelling of their names alone."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.words = [normalise_word(name.encode(errors="replace")) for name in classes]
        if len(set(self.words) - {""}) < len(classes):
            raise CalwrapError("Tokens are matched whatever their letter case, so the classes must differ by more.")
        self._by_word = {word: k for k, word in enumerate(self.words)}
        self._by_start: dict[str, set[int]] = defaultdict(set)
        for k, word in enumerate(self.words):
            content = word.encode()
            for start in (content[:end] for end in range(1, len(content) + 1)):
                self._by_start[normalise_word(start)].add(k)
                self._by_start[start.decode(errors="replace")].add(k)
        self._longest_first = sorted(range(len(classes)), key=lambda k: -len(self.words[k]))
        groups = (f"({_build_name_pattern(self.words[k])})" for k in self._longest_first)
        self._names = re.compile(rf"(?:{'|'.join(groups)})(?!\w|\.\d)")

    def __len__(self) -> int:
        return len(self.words)

    def find_equal(self, word: str) -> int | None:
        """Return the class whose name is exactly this word."""
        return self._by_word.get(word)

    def find_begun(self, word: str) -> list[int]:
        """Return the classes whose names start with this text."""
        return sorted(self._by_start.get(re.sub(f"{LOST}+", LOST, word), ())) if word else []

    def find_spelled(self, text: str) -> int | None:
        """Return the class with the longest name that the text starts with, as a whole word."""
        match = self._names.match(text)
        if not (match and match.lastindex):
            return None
        if len(match[0]) <= 2 and SENTENCE.match(text):
            return None
        return self._longest_first[match.lastindex - 1]

    def find_possible(self, text: str) -> list[int]:
        """Return the classes that an answer may be, if it was cut short or has lost a part of a character."""
        if LOST not in text:
            return self.find_begun(text)
        letters = set(text) - {LOST}
        begun = self.find_begun(text[: text.index(LOST) + 1])
        return [k for k in begun if letters <= set(self.words[k])]


def _build_name_pattern(name: str) -> str:
    """Return a pattern that also matches "card lost" for "card_lost"."""
    return r"[\s_-]+".join(map(re.escape, re.split(r"(?<=\w)[\s_-]+(?=\w)", name)))


class ClassTokens:
    """Scores answers by their first token.

    A part of a name counts for its class only where the answer spells the rest, or where the pair of that word and
    that class is in `shown`, because the calibration rows showed it.
    """

    def __init__(self, classes: Sequence[str], shown: Iterable[tuple[str, int]]) -> None:
        self.names = ClassNames(classes)
        self._shown: dict[str, list[int]] = defaultdict(list)
        for word, k in shown:
            self._shown[word].append(k)

    def find_token_classes(self, word: str) -> list[int]:
        """Return the classes that a first token counts for, where nothing is known of what follows it."""
        if shown := self._shown.get(word):
            return shown
        equal = self.names.find_equal(word)
        return [] if equal is None else [equal]

    def score_answer(self, answer: Answer) -> np.ndarray:
        """Return probabilities that sum to 1, or NaN, on which a calibrated file abstains, where no class is named."""
        answer = trim_answer(answer)
        named = self._find_named(answer)
        if named is None:
            return self._make_invalid_scores()
        first = answer[0]
        return self._spread_over_classes(first.candidates, {normalise_word(first.token.content): named})

    def _find_named(self, answer: Answer) -> list[int] | None:
        """Return the classes that the first token stands for in this answer, or None if the answer is no class."""
        if not answer:
            return None
        text = join_answer_text(answer)
        spelled = self.names.find_spelled(text)
        if spelled is not None and len(answer) > 1:
            return [spelled]
        possible = self.names.find_possible(text)
        first_word = normalise_word(answer[0].token.content)
        named = [k for k in self.find_token_classes(first_word) if k in possible]
        if named:
            return named
        if spelled is not None:
            return [spelled]
        return [] if len(answer) == 1 and self._leaves_classes_open(answer[0]) else None

    def _leaves_classes_open(self, first: Position) -> bool:
        """Return whether a class may still be the answer, although the first token names none."""
        if not normalise_word(first.token.content):
            return True
        on_classes = sum(
            token.probability for token in first.listed if self.find_token_classes(normalise_word(token.content))
        )
        return not first.is_written and on_classes >= 0.5

    def _spread_over_classes(self, tokens: Sequence[Token], known: Mapping[str, list[int]]) -> np.ndarray:
        """Return each class's probability from the alternatives at one position.

        `known` gives the classes of words whose meaning the rest of the answer has shown.
        """
        listed = [token.probability for token in tokens]
        mass = np.zeros(len(self.names))
        for token in tokens:
            word = normalise_word(token.content)
            meant = known.get(word) or self.find_token_classes(word)
            for k in meant:
                mass[k] += token.probability / len(meant)
        if mass.sum() < LEAST_MASS:
            return self._make_invalid_scores()
        # A class that is not listed has less than the last token, and shares what the list leaves.
        missing = mass == 0
        left = max(1 - sum(listed), ROUNDING) / max(1, missing.sum())
        mass[missing] = min(*listed, mass[~missing].min(), left) / 2
        return mass / mass.sum()

    def _make_invalid_scores(self) -> np.ndarray:
        """Return scores of NaN, on which a calibrated file abstains."""
        return np.full(len(self.names), np.nan)


class AnyStartTokens(ClassTokens):
    """Counts a token for every class that it begins, so its scores depend on no calibration rows."""

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__(classes, ())

    def find_token_classes(self, word: str) -> list[int]:
        """Return the classes that a first token counts for, where nothing is known of what follows it."""
        return super().find_token_classes(word) or self.names.find_begun(word)


class FirstPositionTokens(AnyStartTokens):
    """The rule of a file that records no tokens: the start of a name always counts, at the answer's first position.

    Such a file keeps the scores that it was calibrated on, and abstains where the answer shows them to be wrong.
    """

    def find_token_classes(self, word: str) -> list[int]:
        """Return the classes that a first token counts for, where nothing is known of what follows it."""
        is_whole = LOST not in word and "\\x" not in word
        return super().find_token_classes(word) if is_whole else []

    def score_answer(self, answer: Answer) -> np.ndarray:
        named = self._find_named(trim_answer(answer))
        if named is None:
            return self._make_invalid_scores()
        first = answer[0]
        scores = self._spread_over_classes(first.listed or [position.token for position in answer], {})
        is_misread = not first.listed or self.find_token_classes(normalise_word(first.token.content)) != named
        if named and is_misread and scores.argmax() not in named:
            return self._make_invalid_scores()
        return scores

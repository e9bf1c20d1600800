"""Counts of words and their n-grams, and TF-IDF, with words cut and dropped as scikit-learn does it.

A batch becomes one long vector of words, and then the entries of a sparse matrix. Nothing is as wide as the vocabulary.

`add` is the builder of the ONNX graph: calling it adds a node, and returns the name of that node's output. A part
(`Part`) is one tensor that holds some neighbouring columns of a step's input or output.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from calwrap.adapters.estimators.letter_case import lower_case, match_case
from calwrap.adapters.estimators.parameters import knows
from calwrap.adapters.estimators.parts import DOUBLE, SINGLE, TEXT, Conversion, NeedsText, Part, Unconvertible
from calwrap.adapters.estimators.sparse_blocks import Entries, where_true
from calwrap.adapters.estimators.token_patterns import PADDING, TokenPattern, translate_pattern
from calwrap.graph.columns import ML
from calwrap.graph.words import NO_WORD, STOP_WORD, UNKNOWN, WORD_IDS

# A vectoriser converts only if these parameters have their default values.
REQUIRED_DEFAULTS = {
    "analyzer": "word",
    "input": "content",
    "tokenizer": None,
    "preprocessor": None,
    "strip_accents": None,
}
WEIGHTING = "norm use_idf smooth_idf sublinear_tf"  # the parameters of TF-IDF
NO_COLUMN = -1  # for an n-gram that is not in the vocabulary
LAST = np.iinfo(np.int64).max  # as the end of a slice, this takes all that is left

Gram = tuple[str, ...]


@knows(
    *REQUIRED_DEFAULTS,
    WEIGHTING,
    "encoding decode_error lowercase stop_words token_pattern ngram_range binary dtype",
    "max_df min_df max_features vocabulary",
)
def convert_vectoriser(add: Conversion, step: Any, parts: list[Part], sample: Any) -> list[Part]:
    """Convert a CountVectorizer or TfidfVectorizer, and return its sparse matrix as one part."""
    (part,) = parts
    if part.dtype != TEXT:
        raise NeedsText(part)
    _check_settings(step)
    pattern = translate_pattern(step.token_pattern)
    grams = _list_grams(step, pattern)
    words = dict.fromkeys(word for gram in grams for word in gram)
    ids = {word: number for number, word in enumerate(words, UNKNOWN + 1)}
    numbers = ids | dict.fromkeys(sorted(step.get_stop_words() or ()), STOP_WORD) | {PADDING: NO_WORD}
    padded = _look_up_words(add, add("Reshape", part.tensor, [-1]), pattern, numbers, step.lowercase)
    counts = _count_grams(add, padded, grams, ids, len(step.vocabulary_))
    if step.binary:
        counts = replace(counts, values=add("Min", counts.values, add.exact(1, DOUBLE)))
    if hasattr(step, "sublinear_tf"):
        counts = _weigh_entries(add, step, counts)
    return [add.sparse_part(counts.cast(add, SINGLE), SINGLE)]


@knows(WEIGHTING)
def convert_tfidf(add: Conversion, step: Any, parts: list[Part], sample: Any) -> list[Part]:
    """Convert a TfidfTransformer. Counts that are sparse stay so."""
    counts = add.sparse.get(parts[0].tensor) if len(parts) == 1 else None
    if isinstance(counts, Entries):
        return [add.sparse_part(_weigh_entries(add, step, counts.cast(add, DOUBLE)).cast(add, SINGLE), SINGLE)]
    whole = add.join_parts(parts, DOUBLE)
    values = whole.tensor
    if step.sublinear_tf:
        values = add("Where", add("Equal", values, add.exact(0, DOUBLE)), values, _apply_sublinear_tf(add, values))
    if step.use_idf:
        values = add("Mul", values, add.exact(step.idf_, DOUBLE))
    if step.norm:
        values = _divide(add, values, add(f"Reduce{step.norm.upper()}", values, [1]))
    return [Part(add.cast(values, SINGLE), SINGLE, whole.width)]


def _check_settings(step: Any) -> None:
    """Raise an error for a vectoriser with a setting that the graph cannot follow."""
    for name, usual in REQUIRED_DEFAULTS.items():
        if getattr(step, name) != usual:
            raise Unconvertible(f"ONNX has nothing for its {name}={getattr(step, name)!r:.40}")
    if step.ngram_range[0] < 1:
        raise Unconvertible(f"its ngram_range={step.ngram_range} counts n-grams of no words")
    if np.dtype(step.dtype).itemsize < 4 and not step.binary:
        raise Unconvertible(f"its counts overflow in its dtype={np.dtype(step.dtype)}")


def _list_grams(step: Any, pattern: TokenPattern) -> dict[Gram, int]:
    """Return the column of each n-gram that can occur. A vocabulary that was given may hold others."""
    shortest, longest = step.ngram_range
    if longest == 1:
        return {(word,): column for word, column in step.vocabulary_.items()}
    if pattern.matches_spaces():
        raise Unconvertible(f"its token_pattern={step.token_pattern!r:.60} takes spaces, which also join its n-grams")
    grams = ((tuple(gram.split(" ")), column) for gram, column in step.vocabulary_.items())
    return {gram: column for gram, column in grams if shortest <= len(gram) <= longest}


def _look_up_words(add: Conversion, texts: str, pattern: TokenPattern, numbers: dict[str, int], lowercase: bool) -> str:
    """Cut the texts into words, and return their ids as int64 [N, most words]. The word gate reads these too."""
    tokens, counted = pattern.cut(add, lower_case(add, texts) if lowercase else texts)
    ids = add.look_up_strings(tokens, match_case(add, texts, pattern, numbers) if lowercase else numbers, UNKNOWN)
    if counted:
        ids = add("Where", counted, ids, NO_WORD)
    return add("Identity", ids, out=f"{WORD_IDS}{len(add.nodes)}")


def _count_grams(add: Conversion, padded: str, grams: dict[Gram, int], ids: dict[str, int], width: int) -> Entries:
    """Return how often each n-gram of the vocabulary occurs in each text, given the texts' padded word ids."""
    # An unknown word ends each text, so that no n-gram reaches into the next. Stop words go before n-grams are made.
    padded = add("Pad", padded, [0, 0, 0, 1], np.int64(UNKNOWN))
    flat = add("Reshape", padded, [-1])
    kept = where_true(add, add("Greater", flat, STOP_WORD))
    row_starts = add("Mul", add("Div", kept, add("Shape", padded, start=1)), width)
    cells = []
    for columns in _find_gram_columns(add, add("Gather", flat, kept), grams, ids):
        known = where_true(add, add("Greater", columns, NO_COLUMN))
        cells.append(add("Gather", add("Add", row_starts, columns), known))
    distinct, counts = _tally(add, add("Concat", *cells, [-1], axis=0))
    return Entries(
        rows=add("Div", distinct, width),
        columns=add("Mod", distinct, width),
        values=add.cast(counts, DOUBLE),
        row_count=add("Shape", padded, end=1),
        dtype=DOUBLE,
        width=width,
    )


def _tally(add: Conversion, cells: str) -> tuple[str, str]:
    """Return the distinct values of a vector that also holds one −1, and how often each occurs. Unique is slower."""
    rising = add("TopK", cells, add("Shape", cells), largest=0)
    add.nodes[-1].output.append(f"{rising}_order")  # unused, because CUDA does not keep the order of equal values
    following = add("Concat", add("Slice", rising, [1], [LAST]), [LAST], axis=0)
    ends = where_true(add, add("Less", rising, following))
    later_ends = add("Slice", ends, [1], [LAST])
    return add("Gather", rising, later_ends), add("Sub", later_ends, add("Slice", ends, [0], [-1]))


def _find_gram_columns(add: Conversion, words: str, grams: dict[Gram, int], ids: dict[str, int]) -> list[str]:
    """Return, for each length, the column of the n-gram that starts at each word.

    The beginnings of the known n-grams are numbered, length by length. The number of one, with the id of the word
    after it, finds the number of the next.
    """
    base = len(ids) + 1
    numbers: dict[Gram, int] = {(word,): number for word, number in ids.items()}
    prefix_numbers = words
    following = words
    columns = []
    for length in range(1, max(map(len, grams), default=1) + 1):
        if length > 1:
            beginnings = dict.fromkeys(gram[:length] for gram in grams if len(gram) >= length)
            keys = [numbers[each[:-1]] * base + ids[each[-1]] for each in beginnings]
            numbers = {each: number for number, each in enumerate(beginnings, UNKNOWN + 1)}
            following = add("Concat", add("Slice", following, [1], [LAST]), [UNKNOWN], axis=0)
            pairs = add("Add", add("Mul", prefix_numbers, base), following)
            values = list(numbers.values())
            prefix_numbers = add(
                "LabelEncoder", pairs, domain=ML, keys_int64s=keys, values_int64s=values, default_int64=UNKNOWN
            )
        table = np.array([NO_COLUMN, *(grams.get(each, NO_COLUMN) for each in numbers)], np.int32)
        columns.append(add.cast(add("Gather", table, prefix_numbers), np.dtype(np.int64)))
    return columns


def _weigh_entries(add: Conversion, step: Any, counts: Entries) -> Entries:
    """Return the TF-IDF of counts in doubles, as scikit-learn has them, since a tree may split on the last digit."""
    values = _apply_sublinear_tf(add, counts.values) if step.sublinear_tf else counts.values
    if step.use_idf:
        values = add("Mul", values, add("Gather", add.exact(step.idf_, DOUBLE), counts.columns))
    if step.norm == "l1":
        values = _divide(add, values, add("Gather", counts.sum_rows(add, add("Abs", values)), counts.rows))
    elif step.norm == "l2":
        lengths = add("Sqrt", counts.sum_rows(add, add("Mul", values, values)))
        values = _divide(add, values, add("Gather", lengths, counts.rows))
    return replace(counts, values=values)


def _apply_sublinear_tf(add: Conversion, counts: str) -> str:
    """Return 1 + log(count) for each count."""
    return add("Add", add("Log", counts), add.exact(1, DOUBLE))


def _divide(add: Conversion, values: str, lengths: str) -> str:
    """Return the quotient, in which a row of zeros stays as it is."""
    return add("Div", values, add("Max", lengths, add.exact(1e-300, DOUBLE)))

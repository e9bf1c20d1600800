"""Counts of words and their n-grams, and TF-IDF, with words cut and dropped as scikit-learn does it."""

import re
from typing import Any

import numpy as np

from calwrap.adapters.estimators.parts import SINGLE, TEXT, Conversion, NeedsText, Part, Unconvertible

WORD = r"\p{L}\p{N}_"  # Python's \w. In ONNX Runtime's expressions, that is ASCII alone
PADDING = " "
DROPPED, UNKNOWN = -1, 0


def vectorised(add: Conversion, step: Any, parts: list[Part], sample: Any) -> list[Part]:
    (part,) = parts
    if part.dtype != TEXT:
        raise NeedsText(part)
    settings = {"analyzer": "word", "input": "content", "tokenizer": None, "preprocessor": None, "strip_accents": None}
    for name, usual in settings.items():
        if getattr(step, name) != usual:
            raise Unconvertible(f"ONNX has nothing for its {name}={getattr(step, name)!r:.40}")
    grams = {tuple(gram.split(" ")): column for gram, column in step.vocabulary_.items()}
    ids = {word: number for number, word in enumerate(sorted({word for gram in grams for word in gram}), UNKNOWN + 1)}
    numbers = ids | dict.fromkeys([*(step.get_stop_words() or ()), PADDING], DROPPED)
    counts = _counted(add, _closed_up(add, add.looked_up(_words(add, step, part.tensor), numbers, UNKNOWN)), grams, ids)
    found = [Part(add("Min", counts, 1.0) if step.binary else counts, SINGLE, len(grams))]
    return weighted(add, step, found, sample) if hasattr(step, "sublinear_tf") else found


def weighted(add: Conversion, step: Any, parts: list[Part], sample: Any) -> list[Part]:
    whole = add.matrix(parts, SINGLE)
    values = whole.tensor
    if step.sublinear_tf:
        values = add("Add", add("Log", add("Max", values, 1.0)), add("Min", values, 1.0))
    if step.use_idf:
        values = add("Mul", values, step.idf_)
    if step.norm:
        values = add("Div", values, add("Max", add(f"Reduce{step.norm.upper()}", values, [1]), 1e-30))
    return [Part(values, SINGLE, whole.width)]


def _words(add: Conversion, step: Any, texts: str) -> str:
    """[N, words], padded. A pattern takes whole runs of letters anyway, so its \\b can go."""
    pattern = step.token_pattern.removeprefix("(?u)")
    inner = pattern.removeprefix(r"\b").removesuffix(r"\b")
    if inner != pattern and not re.fullmatch(r"(\\w(\+|\*|\{\d+,\})?)*\\w(\+|\*|\{\d+,\})", inner):
        raise Unconvertible(f"ONNX has nothing for its token_pattern={step.token_pattern!r:.60}")
    in_sets = re.sub(r"\[[^\]]*\]", lambda found: found[0].replace(r"\w", WORD), inner)
    texts = add("Reshape", texts, [-1])
    if step.lowercase:
        texts = add("StringNormalizer", texts, case_change_action="LOWER", is_case_sensitive=1)
    return add(
        "Tokenizer",
        texts,
        domain="com.microsoft",
        mark=0,
        mincharnum=1,
        pad_value=PADDING,
        tokenexp=in_sets.replace(r"\w", f"[{WORD}]"),
    )


def _closed_up(add: Conversion, ids: str) -> str:
    """Without the gaps of stop words, which scikit-learn drops before it makes n-grams."""
    ids = add("Pad", ids, [0, 0, 0, 1], np.int64(DROPPED))  # so that a batch with no word still has a column
    kept = add.cast(add("Greater", ids, DROPPED), SINGLE)
    add("TopK", kept, add("Shape", ids, start=1), axis=1)  # which keeps equal values in their order
    order = add.nodes[-1].output[0] + "_order"
    add.nodes[-1].output.append(order)
    return add("GatherElements", ids, order, axis=1)


def _counted(add: Conversion, words: str, grams: dict[tuple[str, ...], int], ids: dict[str, int]) -> str:
    by_length = sorted(grams, key=len)
    longest = len(by_length[-1])
    return add(
        "TfIdfVectorizer",
        words,
        mode="TF",
        min_gram_length=len(by_length[0]),
        max_gram_length=longest,
        max_skip_count=0,
        pool_int64s=[ids[word] for gram in by_length for word in gram],
        ngram_counts=[sum(len(gram) for gram in grams if len(gram) < length) for length in range(1, longest + 1)],
        ngram_indexes=[int(grams[gram]) for gram in by_length],
    )

"""With no model, a language model's log-probabilities stand in for one."""

from collections import Counter
from dataclasses import replace

import numpy as np

from calwrap.adapters.saved_scores import scores_graph
from calwrap.data.rows import Dataset
from calwrap.data.tables.blocks import Tabular
from calwrap.fitting.backbone.uncalibrated import UncalibratedModel
from calwrap.inputs.class_tokens import ClassTokens, tokens_in
from calwrap.inputs.logprobs import COLUMN
from calwrap.inputs.modality import Modality
from calwrap.schema.errors import CalwrapError, listing
from calwrap.system.notices import note

MOST_SHARED = 0.05  # of the answers may start with a token that begins several classes


def from_logprobs(table: Tabular, dataset: Dataset, modality: Modality) -> UncalibratedModel:
    rows = dataset.any_rows()
    if rows.multi_label:
        raise CalwrapError(f"{COLUMN} give one class for a row, and {table.title} has several labels for one.")
    _check_first_tokens(table, modality.classes)
    if unread := int(np.isnan(rows.source.columns["scores"][rows.index, 0]).sum()):
        note(f"{unread:,} of {len(rows):,} answers name no class. The file abstains on such rows, as invalid")
    modality = replace(modality, reading=dataset.reading or modality.reading, score_kind="probabilities")
    graph = scores_graph(len(modality.classes), probabilities=True, multi_label=False)
    return UncalibratedModel(graph, modality, {"kind": "scores", "scores": "probabilities"})


def _check_first_tokens(table: Tabular, classes: tuple[str, ...]) -> None:
    matcher = ClassTokens(classes)
    rows = list(map(tokens_in, table.sample(table.header.required([COLUMN], "")).columns[0].to_pylist()))
    likeliest = Counter(max(tokens, key=lambda each: each[1])[0] for tokens in rows if tokens)
    if np.mean([np.isnan(matcher.probabilities(tokens)[0]) for tokens in rows]) > 0.5:
        usual = listing((repr(token[:20]) for token, _ in likeliest.most_common()), 5) or "nothing"
        raise CalwrapError(
            f"Most answers in {table.title} name none of the classes {listing(classes, 5)}. They start with {usual}. "
            "Ask the model for the class alone, and give --classes as it writes them."
        )
    shared = [token for token, _ in likeliest.most_common() if len(matcher.classes_of(token)) > 1]
    if sum(likeliest[token] for token in shared) > MOST_SHARED * len(rows):
        alike = listing(classes[k] for k in matcher.classes_of(shared[0]))
        raise CalwrapError(
            f'The classes {alike} all start with the token "{shared[0]}", so a first token cannot tell them apart. '
            "Ask the model for names that start differently, such as A, B and C."
        )

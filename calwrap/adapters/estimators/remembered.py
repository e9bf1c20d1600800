"""Detect whether an estimator was trained on some rows, from what it stores, such as means or support vectors.

A promise is a statistical guarantee that a calibrated file records, such as a limit on the error among its answers.

The first 200,000 calibration rows are checked, in any order. An estimator can give them away in three ways.

- Trees, forests and boosters remember how many rows reached each leaf. Their own rows fill the leaves more exactly than
  independent rows could.
- Neighbours and support vectors are the rows themselves. More of their own rows are equal than ties by chance explain.
- Scalers, PCA, mean imputers, naive Bayes, LDA and TF-IDF remember means or word frequencies. On their own rows, all of
  those come out the same.
"""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.utils import _safe_indexing

from calwrap.adapters.estimators.leaves import MOST_TREES, fill_trees
from calwrap.adapters.estimators.nesting import unwrap_estimator
from calwrap.calibration.evenness import FilledTree, is_too_even
from calwrap.calibration.overlap import bound_chance_of_ties
from calwrap.data.provenance import CHANCE, SERIOUS_SHARE
from calwrap.schema.errors import CalwrapError, summarise_error
from calwrap.system.notices import warn

MOST_CHECKED_ROWS = 200_000
MANY_VALUES = 10  # with more distinct values than this, a column's mean hardly ever repeats by chance
MANY_COLUMNS = 20  # the means of this many columns of any kind hardly ever all repeat


def check_unseen(estimator: Any, values: Any, promising: bool) -> None:
    """Raise an error if the estimator seems to have been trained on these rows, or only warn unless `promising`."""
    try:
        sign = find_sign_of_training(estimator, values)
    except Exception as error:  # the estimator's own code runs here, and may refuse a row that the file abstains on
        warn(f"The rows could not be checked against those that the estimator was fitted on: {summarise_error(error)}.")
        return
    if sign is None:
        return
    finding = f"The calibration rows include what the model was trained on: {sign}."
    if promising:
        raise CalwrapError(f"{finding} Nothing can be guaranteed from them. Use rows that it has not seen.")
    warn(f"{finding} The file will be overconfident on new rows.")


def find_sign_of_training(estimator: Any, values: Any) -> str | None:
    """Return what shows that the estimator was fitted on these rows, or on many of them.

    A result of None does not prove that it was not.
    """
    trees: list[FilledTree] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for step, inputs in _walk_steps(estimator, values):
            if _has_same_means(step, inputs):
                return f"they have the very means that its {type(step).__name__} remembers"
            if _has_same_words(step, inputs):
                return f"each word is as frequent in them as its {type(step).__name__} remembers"
            if copies := _count_stored_copies(step, inputs):
                return f"{copies:,} of them are stored in its {type(step).__name__}"
            trees += itertools.islice(fill_trees(step, inputs), MOST_TREES - len(trees))
            if len(trees) == MOST_TREES:
                break
    if is_too_even(trees, len(estimator.classes_)):
        return "they fill the leaves of its trees more exactly than new rows could"
    return None


def _walk_steps(model: Any, values: Any) -> Iterator[tuple[Any, Any]]:
    """Yield every fitted step and member, with the rows in the form in which they reach it."""
    if (inner := unwrap_estimator(model)) is not None:
        yield from _walk_steps(inner, values)
    elif hasattr(model, "steps"):
        yield from _walk_pipeline(model, values)
    else:
        yield model, values
        for member, inputs in _walk_members(model, values):
            yield from _walk_steps(member, inputs)


def _walk_pipeline(pipeline: Any, values: Any) -> Iterator[tuple[Any, Any]]:
    """Yield a pipeline's steps and their members, passing the rows through each transformer in turn."""
    acting = [step for _, step in pipeline.steps if hasattr(step, "fit") and not hasattr(step, "fit_resample")]
    for step in acting:
        yield from _walk_steps(step, values)
        if step is not acting[-1]:
            values = step.transform(values)


def _walk_members(model: Any, values: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the estimators that are directly inside this one, each with the columns that it is given."""
    for _, member, columns in getattr(model, "transformers_", ()):
        columns = columns(values) if callable(columns) else columns
        if not isinstance(member, str) and np.size(columns):
            yield member, _safe_indexing(values, columns, axis=1)
    for _, member in getattr(model, "transformer_list", ()):
        yield member, values
    for fold in getattr(model, "calibrated_classifiers_", ()):
        yield fold.estimator, values
    members = getattr(model, "estimators_", [])
    members = members.ravel() if isinstance(members, np.ndarray) else members
    if hasattr(model, "estimators_features_"):  # bagging gives each member its own columns
        for member, columns in zip(members, model.estimators_features_, strict=True):
            yield member, _convert_to_matrix(values)[:, columns]
    else:
        yield from ((member, values) for member in members)


def _convert_to_matrix(values: Any) -> Any:
    """Return the values as a matrix of floats, which is sparse if they are."""
    return sparse.csr_array(values, dtype=float) if sparse.issparse(values) else np.asarray(values, float)


def _recall_means(step: Any) -> np.ndarray | None:
    """Return the column means of the step's training rows, if they follow from what it stores."""
    kind = type(step).__name__
    if kind in ("StandardScaler", "PCA"):
        return step.mean_
    if kind == "SimpleImputer" and step.strategy == "mean":
        return step.statistics_
    if kind == "GaussianNB":
        return step.class_count_ @ step.theta_ / step.class_count_.sum()
    if kind in ("MultinomialNB", "ComplementNB"):
        return step.feature_count_.sum(0) / step.class_count_.sum()
    if kind == "LinearDiscriminantAnalysis":
        return step.priors_ @ step.means_
    return None


def _has_same_means(step: Any, values: Any) -> bool:
    """Return whether all the columns have the remembered means, where neither chance nor design explains it."""
    if (remembered := _recall_means(step)) is None:
        return False
    matrix = _convert_to_matrix(values)
    means = np.ravel(matrix.mean(0)) if sparse.issparse(matrix) else np.nanmean(matrix, 0)
    if not np.allclose(means, remembered, rtol=1e-6, atol=1e-9, equal_nan=True):
        return False
    if sparse.issparse(matrix):
        return len(np.unique(means)) >= MANY_COLUMNS
    # Columns that were centred or ranked have the same mean in any rows, and dates have nearly the same.
    spread = np.nanstd(matrix, 0)
    middle = (np.nanmin(matrix, 0) + np.nanmax(matrix, 0)) / 2
    is_telling = np.minimum(abs(means), abs(means - middle)) > 1e-4 * spread
    is_telling &= abs(means - remembered) < 1e-5 * spread
    distinct = np.array([len(np.unique(column)) for column in matrix.T[is_telling]])
    return bool((distinct > MANY_VALUES).sum() >= 2 or (distinct > 2).sum() >= 4 or len(distinct) >= MANY_COLUMNS)


def _has_same_words(step: Any, values: Any) -> bool:
    """Return whether these rows give the very inverse document frequencies that the step remembers."""
    if not hasattr(step, "idf_") or len(np.unique(step.idf_)) < MANY_VALUES:
        return False
    counts = CountVectorizer.transform(step, values) if isinstance(step, CountVectorizer) else values
    return np.allclose(TfidfTransformer(smooth_idf=step.smooth_idf).fit(counts).idf_, step.idf_, rtol=1e-6)


def _count_stored_copies(step: Any, values: Any) -> int:
    """Return how many rows are among the step's neighbours or support vectors, or 0 if ties by chance explain them."""
    stored = getattr(step, "_fit_X", getattr(step, "support_vectors_", None))
    if stored is None or stored.shape[1] != values.shape[1]:
        return 0
    recorded = _hash_rows(stored)
    own = _hash_rows(values)
    copies = int(np.isin(own, recorded).sum())
    return copies if copies >= SERIOUS_SHARE * len(own) and bound_chance_of_ties(recorded, own) < CHANCE else 0


def _hash_rows(values: Any) -> np.ndarray:
    """Return a random sum of each row's bits. They are float32's, in which a step's last digits of rounding vanish."""
    matrix = sparse.csr_array(_convert_to_matrix(values), dtype=np.float32)
    bits = matrix.data.view(np.uint32).astype(np.uint64)
    factors = np.random.default_rng(0).integers(2**63, size=matrix.shape[1], dtype=np.uint64)
    return sparse.csr_array((bits, matrix.indices, matrix.indptr), shape=matrix.shape) @ factors

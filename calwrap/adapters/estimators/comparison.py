"""Compare an estimator's graph with the estimator, on real rows and on made-up ones. No difference is forgiven."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from scipy import sparse
from sklearn.utils import _safe_indexing

from calwrap.adapters.estimators.made_up_rows import MadeUpRows, make_up_rows
from calwrap.adapters.estimators.neighbours import TIED, count_ties
from calwrap.adapters.estimators.nesting import list_deciding_chain
from calwrap.adapters.estimators.own_rows import OwnRows
from calwrap.adapters.estimators.parts import TEXT, Conversion, Part, Unconvertible
from calwrap.adapters.estimators.whole_graph import SAMPLE_ROWS, EstimatorGraph, add_opsets, convert
from calwrap.data.tables.blocks import Block, Faults
from calwrap.data.tables.frames import convert_to_column
from calwrap.graph import endings
from calwrap.inputs.feeder import Feeder, Feeds
from calwrap.inputs.reader import Reader
from calwrap.runtime.batches import run_in_batches
from calwrap.runtime.sessions import Session
from calwrap.schema.errors import CalwrapError, summarise_error
from calwrap.schema.manifest import TunedThreshold
from calwrap.system.notices import note

TOLERANCE = 2e-3  # how far a probability or a margin may differ
TIE = 1e-4  # scores this close may be ranked either way, once float32 has rounded them
MOST_ABSTAINING = 0.01  # the share of real rows that it may refuse, such as texts with a letter that it cannot lower
LABELLED_ROWS = 2000  # on which the estimator's labels are checked against its scores
BATCH_ROWS = 256


class Differs(Exception):
    """The graph's results differ from the estimator's. `fault` is a sentence about the `step`, without its subject."""

    def __init__(self, fault: str, step: str | None = None) -> None:
        self.fault = fault
        self.step = step


@dataclass(frozen=True)
class Comparison:
    """An estimator and its graph, with the means to run both on the same rows."""

    estimator: Any
    graph: EstimatorGraph
    reader: Reader  # the graph gets its rows as calwrap reads them, so the reading is checked too
    feeder: Feeder

    def check(self, rows: OwnRows, feeds: Feeds, threshold: TunedThreshold | None) -> None:
        """Raise `Differs` unless the graph agrees with the estimator on these real rows, and on altered copies."""
        session = Session(self.graph.model.SerializeToString())
        self._check_real_rows(self._run_graph(session, feeds), rows, feeds, threshold)
        categories = {at: list(known) for at, known in self.graph.add.categories.items()}
        made_up = make_up_rows(self.estimator, rows, self.graph.used, categories)
        self._check_made_up_rows(session, made_up)
        note(f"The graph matches the estimator on {len(rows.values):,} real and {len(made_up.cells):,} made-up rows")

    def _check_real_rows(
        self, graph_scores: np.ndarray, rows: OwnRows, feeds: Feeds, threshold: TunedThreshold | None
    ) -> None:
        """Raise `Differs` unless the graph's scores are the estimator's, and its labels follow from them."""
        try:
            estimator_scores = self._run_estimator(rows)
            with warnings.catch_warnings(action="ignore"):
                labels = np.asarray(self.estimator.predict(rows.values[:LABELLED_ROWS]))
        except Exception as error:
            raise CalwrapError(f"The estimator itself fails on these rows: {summarise_error(error)}.") from error
        abstains = np.isnan(graph_scores).all(1)
        excused = abstains & (abstains.mean() <= MOST_ABSTAINING)
        differing = np.flatnonzero(~(_mark_close_rows(graph_scores, estimator_scores) | excused))
        if len(differing):
            sample = replace(rows, values=_safe_indexing(rows.values, differing[:SAMPLE_ROWS]))
            step = self._find_differing_step(sample, _take(feeds, differing[:SAMPLE_ROWS]))
            fault = f"gives other scores in ONNX, on {len(differing):,} of {len(estimator_scores):,} rows"
            raise Differs(fault + self._describe_ties(sample, step), step)
        is_explained = self._explains(graph_scores[:LABELLED_ROWS], labels, threshold) | excused[:LABELLED_ROWS]
        others = int((~is_explained).sum())
        if others:
            raise Differs(f"predicts another class than its own scores do, on {others:,} of {len(labels):,} rows")

    def _explains(self, scores: np.ndarray, labels: np.ndarray, threshold: TunedThreshold | None) -> np.ndarray:
        """Return, for each row, whether the estimator's own label follows from these scores."""
        order = np.argsort(self.estimator.classes_)
        predicted = order[np.searchsorted(self.estimator.classes_[order], labels)]
        if not threshold or "log_odds" not in threshold:
            return scores[np.arange(len(scores)), predicted] >= scores.max(1) - TIE
        positive = self.reader.classes.index(threshold["class"])
        logits = np.log(scores.clip(endings.PROBABILITY_FLOOR)) if self.graph.output == "probabilities" else scores
        lead = logits[:, positive] - logits[:, 1 - positive] - threshold["log_odds"]
        return ((lead >= 0) == (predicted == positive)) | (np.abs(lead) < TIE)

    def _check_made_up_rows(self, session: Session, made_up: MadeUpRows) -> None:
        """Raise `Differs` if the graph answers a made-up row otherwise than the estimator, or one that it rejects.

        A row on which the graph abstains cannot be wrong, so the estimator is given only the others.
        """
        feeds, readable = self._read(made_up.own(np.arange(len(made_up.cells))))
        graph_scores = self._run_graph(session, feeds)
        answered = np.flatnonzero(readable & np.isfinite(graph_scores).all(1))
        try:
            estimator_scores = self._run_estimator(made_up.own(answered))
        except Exception as error:
            row = self._find_failing_row(made_up, answered)
            step = self._find_differing_step(made_up.own(row), _take(feeds, row))
            fault = f"raises an error for a row with {made_up.descriptions[row[0]]}, which ONNX would answer"
            raise Differs(fault, step) from error
        differing = answered[~_mark_close_rows(graph_scores[answered], estimator_scores)][:1]
        if len(differing):
            sample = made_up.own(differing)
            step = self._find_differing_step(sample, _take(feeds, differing))
            fault = f"gives other scores in ONNX, on a row with {made_up.descriptions[differing[0]]}"
            raise Differs(fault + self._describe_ties(sample, step), step)

    def _describe_ties(self, sample: OwnRows, step: str) -> str:
        """Return the cause in words if one of these rows has a tie for its last neighbour, and else nothing."""
        last = list_deciding_chain(self.estimator)[-1]
        if step != "KNeighborsClassifier" or last.n_neighbors >= last.n_samples_fit_:
            return ""
        results = convert(self.estimator, sample).add.results
        features = results[-1][2] if results else sample.values
        return f" ({TIED})" if count_ties(last, features) else ""

    def _read(self, rows: OwnRows) -> tuple[Feeds, np.ndarray]:
        """Return the graph's inputs as `predict` makes them, and whether it could read each row."""
        index = np.arange(len(rows.values))
        readable = np.ones(len(index), bool)
        if isinstance(rows.values, list):
            return self.feeder.make_feeds({"text": np.array(rows.values, object)}, index), readable
        if not rows.headings:
            return self.feeder.make_feeds({"X": rows.values}, index), readable
        table = rows.values.iloc if hasattr(rows.values, "iloc") else rows.values
        columns = [convert_to_column(table[:, at]) for at in self.graph.used]
        faults = Faults(set_aside=True)
        block = Block("Made-up rows", [rows.headings[at] for at in self.graph.used], columns, index, faults=faults)
        feeds = self.feeder.make_feeds(self.reader.read_arrays(block), index)
        readable[list(faults.pop_errors(index))] = False
        return feeds, readable

    def _run_graph(self, session: Session, feeds: Feeds) -> np.ndarray:
        """Return the graph's scores for these inputs, or raise `Differs` with the step that fails to run."""
        try:
            return run_in_batches(session, self.feeder, feeds, BATCH_ROWS)[self.graph.output].astype(float)
        except CalwrapError as error:
            raise Differs(
                f"does not run in ONNX ({summarise_error(error)})", self._find_crashing_step(feeds)
            ) from error

    def _run_estimator(self, rows: OwnRows) -> np.ndarray:
        """Return the estimator's own probabilities or logits, with a column for each class."""
        method = "predict_proba" if self.graph.output == "probabilities" else "decision_function"
        with warnings.catch_warnings(action="ignore"):
            estimator_scores = np.asarray(getattr(self.estimator, method)(rows.values))
        return (
            np.column_stack([np.zeros(len(estimator_scores)), estimator_scores])
            if estimator_scores.ndim == 1
            else estimator_scores
        )

    def _find_failing_row(self, made_up: MadeUpRows, index: np.ndarray) -> np.ndarray:
        """Return an index of the one row for which the estimator raises an error, found by halving."""
        while len(index) > 1:
            first, index = np.array_split(index, 2)
            try:
                self._run_estimator(made_up.own(first))
            except Exception:
                index = first
        return index

    def _find_differing_step(self, sample: OwnRows, feeds: Feeds) -> str:
        """Return the name of the first step whose output in the graph is not its own, on these rows.

        The estimator is converted again with them as the sample, so that each step's own output on them is at hand.
        """
        try:
            add = convert(self.estimator, sample).add
        except Unconvertible as error:
            return error.step or self._last_step
        for title, parts, own in add.results:
            if any(part.dtype == TEXT for part in parts):
                continue
            outputs = self._open_probe(add, parts).run(feeds)
            expected = own.toarray() if sparse.issparse(own) else np.asarray(own, float)
            if not _mark_close_rows(np.hstack([outputs[part.tensor] for part in parts]), expected).all():
                return title
        return self._last_step

    def _find_crashing_step(self, feeds: Feeds) -> str:
        """Return the name of the first step whose nodes fail to run on these inputs."""
        for title, parts, _ in self.graph.add.results:
            try:
                run_in_batches(self._open_probe(self.graph.add, parts), self.feeder, feeds, BATCH_ROWS)
            except CalwrapError:
                return title
        return self._last_step

    @property
    def _last_step(self) -> str:
        """The name of the final classifier, which is blamed where no earlier step is at fault."""
        return type(list_deciding_chain(self.estimator)[-1]).__name__

    def _open_probe(self, add: Conversion, parts: list[Part]) -> Session:
        """Return a session that puts out these parts."""
        wanted = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(part.tensor for part in parts)]
        probe = add_opsets(add.model(self.graph.model.graph.input, wanted, abstaining=False))
        return Session(probe.SerializeToString())


def _take(feeds: Feeds, index: np.ndarray) -> Feeds:
    """Return these rows of each of the graph's inputs."""
    return {name: values[index] for name, values in feeds.items()}


def _mark_close_rows(graph_scores: np.ndarray, estimator_scores: np.ndarray) -> np.ndarray:
    """Return a mask of the rows in which the two arrays agree to within the tolerance."""
    if graph_scores.shape != estimator_scores.shape:
        return np.zeros(len(estimator_scores), bool)
    return np.isclose(graph_scores, estimator_scores, TOLERANCE, TOLERANCE, equal_nan=True).all(1)

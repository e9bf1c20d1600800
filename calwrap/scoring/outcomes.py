"""Run a head in ONNX Runtime over cached scores, and keep a few numbers for each row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from calwrap.calibration.rates import Rate
from calwrap.data.sources import read_rows
from calwrap.graph import names
from calwrap.graph.assembly import expose_calibrated_scores
from calwrap.graph.head.handing_over import NOVEL_AT
from calwrap.metrics.classwise import ClasswiseTally
from calwrap.metrics.row_scores import RowScores, mean, share
from calwrap.monitoring.answers import AnswerArrays
from calwrap.runtime.sessions import Session
from calwrap.schema.figures import Abstentions, Figures
from calwrap.schema.label_kinds import LabelKind
from calwrap.schema.manifest import CostTable
from calwrap.scoring.backbone import BackboneOutputs

BLOCK_CELLS = 2**19  # how many scores pass through the head at a time


@dataclass(frozen=True)
class Tallies:
    """The sums for the classwise ECE of a set of rows, before and after calibration, where they were asked for."""

    raw: ClasswiseTally | None = None
    calibrated: ClasswiseTally | None = None

    @classmethod
    def start(cls, classes: int, bins: int) -> "Tallies":
        """Return an empty tally for each of the two."""
        return cls(ClasswiseTally(classes, bins), ClasswiseTally(classes, bins))


@dataclass(frozen=True)
class Outcomes:
    """What a head made of some labelled rows. Each array has an entry for every row.

    In a multi-label file, `labels` and `decision` are [N, K], and a row is right only if all of its labels are.
    """

    labels: np.ndarray  # the true ones. A row with a negative one is never right, and lies outside every set
    decision: np.ndarray  # the class that an answer names: the file's `decision`, or else its `label`
    decision_probability: np.ndarray  # what thresholds apply to
    reason: np.ndarray
    novelty: np.ndarray
    source_label: np.ndarray  # the largest of the logits
    raw: RowScores  # of `source_label`, before calibration
    calibrated: RowScores  # of `label`; its confidence is the graph's own output
    # The probability of the true class, and 1 in an invalid row. In a multi-label file, that of each label, as [N, K].
    own_probability: np.ndarray
    own_share: np.ndarray | None = None  # `own_probability` divided by the row's largest probability
    own_ties_last: np.ndarray | None = None  # the source ranks the true class last, together with another
    unsure: np.ndarray | None = None  # [N, K], of a multi-label file
    set_size: np.ndarray | None = None
    set_covers: np.ndarray | None = None
    overruled: np.ndarray | None = None  # `decision` is not `label`, in a file that has both
    relabelled: np.ndarray | None = None  # `label` is not `source_label`
    handed: np.ndarray | None = None  # in a cascade, the large model answered
    large_label: np.ndarray | None = None  # what that model would have said
    large_refuses: np.ndarray | None = None  # that model's gate would have refused the row
    clusters: np.ndarray | None = None  # each row's cluster, or None where each row is its own
    groups: np.ndarray | None = None  # each row's group, where a promise is about groups

    @property
    def label_kind(self) -> LabelKind:
        return LabelKind.of(self.labels)

    @property
    def cluster_count(self) -> int:
        """The number of clusters among the rows."""
        return len(self.labels if self.clusters is None else np.unique(self.clusters))

    def rate(self, flags: np.ndarray, among: np.ndarray | slice = slice(None)) -> Rate:
        """Return the share of true `flags` among some of the rows, with an interval that allows for clusters."""
        return Rate.from_values(flags[among], None if self.clusters is None else self.clusters[among])

    @property
    def answered(self) -> np.ndarray:
        return self.reason == 0

    @property
    def wrong(self) -> np.ndarray:
        """A mask of the rows whose answer would be a mistake. Every promise and every selective error counts these."""
        return ~self.label_kind.agree(self.decision, self.labels) | (self.reason == names.INVALID)

    def __getitem__(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes(**{name: column[rows] for name, column in vars(self).items() if column is not None})

    def abstentions(self) -> Abstentions:
        """Return the figures that need no labels: how often the file answers, and why it does not."""
        refused = {reason: share(self.reason == code) for code, reason in enumerate(names.REASONS) if reason}
        figures = Abstentions(coverage=share(self.answered), refused=refused)
        if self.set_size is not None:
            figures["set_size"] = share(self.set_size)
        if self.handed is not None and self.large_refuses is not None:
            figures["handed_over"] = share(self.handed)
            figures["only_large_refuses"] = share(self.large_refuses & ~self.handed)
        return figures

    def mean_cost(self, costs: CostTable) -> float:
        """Return the mean cost of a row. One of a class that the model lacks costs the most that any class would.

        Where abstaining has no cost of its own, every row counts as answered.
        """
        known = self.labels >= 0
        truth = self.labels.clip(0)
        table = np.array(costs["decisions"])
        paid = np.where(known, table[truth, self.decision], table.max(0)[self.decision])
        if not costs["abstain"]:
            return share(paid)
        abstaining = np.where(known, np.array(costs["abstain"])[truth], max(costs["abstain"]))
        return share(np.where(self.answered, paid, abstaining))

    def figures(self, bins: int, costs: CostTable | None = None) -> Figures:
        """Return all the figures of these rows. `bins` is the number of bins for the calibration error."""
        figures: Figures = {
            **self.abstentions(),
            "selective_error": mean(self.wrong[self.answered]),
            "wrong_and_answered": share(self.wrong & self.answered),
            "raw": self.raw.metrics(bins),
            "calibrated": self.calibrated.metrics(bins),
        }
        if self.set_covers is not None:
            figures["set_coverage"] = share(self.set_covers)
        if self.overruled is not None:
            figures["decision_accuracy"] = share(~self.wrong)
        if self.large_label is not None:
            figures["accuracy_lost"] = share(self.large_label == self.labels) - share(self.calibrated.correct)
        if costs:
            figures["cost"] = self.mean_cost(costs)
        return figures


def describe_label(label: np.ndarray, classes: Sequence[str]) -> str:
    """Return the name of one row's class, or the names of its several labels."""
    return LabelKind.of(label[None]).describe(label, classes)


def run_head(
    head: onnx.ModelProto, scores: BackboneOutputs, labels: np.ndarray, tallies: Tallies | None = None
) -> Outcomes:
    """Run a head over the scores of all the rows, and compare its answers with their `labels`."""
    return run_heads([head], np.zeros(len(labels), int), scores, labels, tallies)


def run_heads(
    heads: Sequence[onnx.ModelProto],
    which: np.ndarray,
    scores: BackboneOutputs,
    labels: np.ndarray,
    tallies: Tallies | None = None,
) -> Outcomes:
    """Run each row through the head whose position `which` gives for it. The heads have the same inputs.

    The last head is the one that is shipped, and runs as it will when deployed. The others are never optimised, which
    would take longer than running them. The rows are counted in any `tallies`.
    """
    sessions = {
        number: Session(expose_calibrated_scores(heads[number]).SerializeToString(), optimise=number == len(heads) - 1)
        for number in np.unique(which).tolist()
    }
    columns = {value.name: scores.columns[value.name] for value in heads[0].graph.input}
    summarise = _summarise_single_label
    if any(value.name == names.LABELS for value in heads[0].graph.output):
        summarise = _summarise_multi_label
        labels = np.broadcast_to(labels.reshape(len(labels), -1), scores.logits.shape)
    step = max(1, BLOCK_CELLS // sum(column.shape[1] for column in columns.values()))
    fields: dict[str, np.ndarray] = {}
    raw: dict[str, np.ndarray] = {}
    calibrated: dict[str, np.ndarray] = {}
    for start in range(0, len(labels), step):
        feeds = {name: column[start : start + step] for name, column in columns.items()}
        head_numbers = which[start : start + step]
        for number in np.unique(head_numbers):
            chosen = np.flatnonzero(head_numbers == number)
            chosen_feeds = feeds if len(heads) == 1 else {name: values[chosen] for name, values in feeds.items()}
            blocks = summarise(sessions[number].run(chosen_feeds), labels[start + chosen], tallies or Tallies())
            for arrays, block in zip((fields, raw, calibrated), blocks, strict=True):
                _store_block(arrays, block, start + chosen, len(labels))
    is_blank = LabelKind.of(labels).is_blank(labels)
    for column in raw["brier"], raw["nll"], calibrated["brier"], calibrated["nll"]:
        column[is_blank] = np.nan
    return Outcomes(labels, raw=RowScores(**raw), calibrated=RowScores(**calibrated), **fields)


def _store_block(arrays: dict[str, np.ndarray], block: dict[str, np.ndarray], positions: np.ndarray, rows: int) -> None:
    """Copy a block's values to these positions of the `arrays`, each of which is made when it is first needed."""
    for name, values in block.items():
        if name not in arrays:
            arrays[name] = np.empty((rows, *values.shape[1:]), values.dtype)
        arrays[name][positions] = values


def _summarise_single_label(
    outputs: dict[str, np.ndarray], truth: np.ndarray, tallies: Tallies
) -> tuple[dict[str, np.ndarray], ...]:
    """Return, from a head's outputs, the fields of `Outcomes`, of its raw scores and of its calibrated scores."""
    invalid = outputs["reason"] == names.INVALID
    rows = np.arange(len(truth))
    known = truth >= 0
    true_class = rows, truth.clip(0)
    decision = outputs.get(names.DECISION, outputs["label"])
    fields = {"decision": decision, "reason": outputs["reason"], "novelty": outputs["novelty"]}
    fields["decision_probability"] = np.where(invalid, np.float32(0), outputs["probabilities"][rows, decision])
    fields["own_probability"] = np.where(invalid, np.float32(1), outputs["probabilities"][true_class]) * known
    fields["own_share"] = (
        np.where(invalid, np.float32(1), fields["own_probability"] / outputs["probabilities"].max(1)) * known
    )
    is_lowest = outputs["logits"] == outputs["logits"].min(1, keepdims=True)
    fields["own_ties_last"] = is_lowest[true_class] & known & (np.count_nonzero(is_lowest, axis=1) > 1)
    if "prediction_set" in outputs:
        fields |= {
            "set_size": outputs["prediction_set"].sum(1),
            "set_covers": outputs["prediction_set"][true_class] & known,
        }
    if names.DECISION in outputs:
        fields["overruled"] = decision != outputs["label"]
    if names.STAGE in outputs:
        fields["handed"] = outputs[names.STAGE] > 0
        fields["large_label"] = outputs[names.LARGE][:, : outputs["logits"].shape[1]].argmax(1)
        fields["large_refuses"] = outputs[names.LARGE][:, NOVEL_AT] > 0
    fields["source_label"] = outputs["logits"].argmax(1)
    fields["relabelled"] = (outputs["label"] != fields["source_label"]) & ~invalid
    raw = RowScores.from_logits(outputs["logits"], truth, tallies.raw)
    outputs[names.CALIBRATED][invalid] = np.nan
    calibrated = RowScores.from_logits(outputs[names.CALIBRATED], truth, tallies.calibrated)
    return (
        fields,
        vars(raw),
        vars(calibrated) | {"confidence": outputs["confidence"], "correct": (outputs["label"] == truth) & ~invalid},
    )


def _summarise_multi_label(
    outputs: dict[str, np.ndarray], truth: np.ndarray, tallies: Tallies
) -> tuple[dict[str, np.ndarray], ...]:
    """Return, from a multi-label head's outputs, the fields of `Outcomes`, of its raw scores and of its calibrated
    ones.

    A threshold applies to the least sure of a row's labels.
    """
    invalid = outputs["reason"] == names.INVALID
    predicted = outputs[names.LABELS]
    probabilities = outputs["probabilities"]
    fields = {
        "decision": predicted,
        "reason": outputs["reason"],
        "novelty": outputs["novelty"],
        "unsure": outputs[names.UNSURE],
    }
    fields["decision_probability"] = np.where(predicted, probabilities, 1 - probabilities).min(1) * ~invalid
    fields["own_probability"] = probabilities
    outputs[names.CALIBRATED][invalid] = np.nan
    fields["source_label"] = outputs["logits"] > 0
    fields["relabelled"] = (predicted != fields["source_label"]).any(1) & ~invalid
    raw = RowScores.from_log_odds(outputs["logits"], fields["source_label"], truth, tallies.raw)
    calibrated = RowScores.from_log_odds(outputs[names.CALIBRATED], predicted, truth, tallies.calibrated)
    return fields, vars(raw), vars(calibrated) | {"confidence": outputs["confidence"]}


def compute_answers(head: onnx.ModelProto, scores: BackboneOutputs, positions: np.ndarray) -> AnswerArrays:
    """Return a head's answers to the rows at these ascending positions.

    Unlike `Outcomes`, they hold every probability.
    """
    session = Session(head.SerializeToString())
    inputs = [value.name for value in head.graph.input]
    step = max(1, BLOCK_CELLS // sum(scores.columns[name].shape[1] for name in inputs))
    parts = (positions[start : start + step] for start in range(0, len(positions), step))
    outputs = (session.run({name: read_rows(scores.columns[name], part) for name in inputs}) for part in parts)
    return AnswerArrays.concatenate(list(map(AnswerArrays.from_outputs, outputs)))

"""Every promise against every option: the δ that reaches the binomial test, and what the test rows may change."""

from dataclasses import dataclass, fields

import numpy as np
import onnx
import pandas as pd
import pytest

import calwrap
from calwrap.calibration.rates import Rate
from calwrap.fitting.options.declared import CalibrationOptions
from calwrap.fitting.stages.partition import Partition
from calwrap.graph.builder import Builder, declare_tensor
from calwrap.schema.options import RowOptions
from tests.graphs import IMAGE_OPTIONS, cnn
from tests.samples import picture

CLASSES = ["a", "b", "c"]
COLUMNS = list("uvwxyz")
ROWS = 1200
DELTA = 0.05  # the default

# What is asked for, and the share of δ that the test of each level must get.
PROMISES = {
    "error": ({"max_error": 0.21}, {0.21: 1}),
    "errors by class": ({"max_error": ["0.24", "a=0.23"]}, {0.24: 1 / 2, 0.23: 1 / 2}),
    "misses": ({"max_miss": 0.12}, {0.12: 1 / 3}),
    "error and a miss": ({"max_error": 0.22, "max_miss": "a=0.13"}, {0.22: 1 / 2, 0.13: 1 / 2}),
    "sets": ({"set_coverage": 0.9}, {}),
    "sets by class": ({"set_coverage": 0.9, "per_class": True}, {}),
}
OF_ERRORS = {"error", "errors by class", "error and a miss"}
OF_SETS = {"sets", "sets by class"}
COSTS = {true: {said: 0 if said == true else 1 + (true == "a") for said in CLASSES} for true in CLASSES}


def table(count, seed):
    """The true logits are 3·(the first three values) + the last three."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(count, 6)).astype(np.float32)
    return values, (3 * values[:, :3] + values[:, 3:] + random.gumbel(size=(count, 3))).argmax(1)


def images(count, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=count)
    pixels = np.stack([picture(label, (16, 16), random) for label in labels])
    return pixels, np.where(random.random(count) < 0.02, (labels + 1) % 3, labels)


@dataclass(frozen=True)
class Column:
    options: dict
    refuses: frozenset | set = frozenset()  # the promises that the options do not allow
    kind: str = "table"


OPTIONS = {
    "defaults": Column({"correction": "auto"}),
    "delta": Column({"delta": 0.012}, OF_SETS),
    "coverage": Column({"coverage": 0.95}, OF_ERRORS),
    "by": Column({"by": "site"}, {"errors by class", "misses", *OF_SETS}),
    "id and seed": Column({"id": "customer", "seed": 7}),
    "costs": Column({"costs": COSTS}),
    "prior": Column({"prior": "a=0.5"}, {*OF_ERRORS, "sets"}),
    "prior from": Column(
        {"prior_from": pd.DataFrame(table(300, 5)[0], columns=COLUMNS), "correction": "vector"}, {*OF_ERRORS, "sets"}
    ),
    "grid and gate": Column({"temperature": "grid", "novelty_rate": 0.05}),
    "adaptive": Column({"temperature": "adaptive"}),
    "correction": Column({"correction": "vector"}),
    "adapt": Column({"adapt": "unread.csv"}, set(PROMISES)),
    "learn": Column({"learn": True}),
    "quantize": Column({"quantize": "int8"}),
    "first": Column({"first": "small.onnx", "max_loss": 0.02}),
    "rehearse": Column({"rehearse": "auto", "correction": "vector"}, kind="images"),
    "shift": Column({"shift": "T1"}, kind="images"),
    "several labels": Column({}, {"errors by class", *OF_SETS}, kind="labels"),
}


def network(weights, bias):
    add = Builder("n")
    add("Add", add("MatMul", add("MatMul", "values", np.eye(6)), weights), np.array(bias, float), out="scores")
    return add.model([declare_tensor("values", np.float32, ["N", 6])], [declare_tensor("scores", np.float32, ["N", 3])])


@dataclass
class Fit:
    tests: list  # the limit, the δ and the rate of each binomial test
    test_rows: np.ndarray
    promises: list
    outputs: dict  # on rows that are always the same


@pytest.fixture
def fit(monkeypatch):
    """Return a function that wraps a model, and says what happened on the way."""
    tests = []
    partitions = []
    is_at_most = Rate.is_at_most
    partition_of = Partition.divide

    def record_test(rate, limit, delta):
        tests.append((limit, delta, rate))
        return is_at_most(rate, limit, delta)

    def record_partition(*given, **named):
        partitions.append(partition_of(*given, **named))
        return partitions[-1]

    monkeypatch.setattr(Rate, "is_at_most", record_test)
    monkeypatch.setattr(Partition, "divide", record_partition)
    onnx.save(network(np.eye(6, 3) * 6, [0, 0, 0]), "small.onnx")

    def wrap(kind, inputs, labels, options):
        tests.clear()
        if kind == "images":
            model = cnn()
            data = (inputs, labels)
            options = options | IMAGE_OPTIONS
            probe = images(60, 9)[0] // 2
        else:
            model = network(np.vstack([6 * np.eye(3), 2 * np.eye(3)]), [3 if "learn" in options else 1, 0, 0])
            data = as_frame(inputs, labels, options, kind)
            options = options | ({"label": CLASSES} if kind == "labels" else {})
            probe = table(300, 9)[0] * np.linspace(0.5, 5, 300, dtype=np.float32)[:, None]
            probe = pd.DataFrame(probe, columns=COLUMNS)
        made = calwrap.wrap(model, data=data, classes=CLASSES, out="m.onnx", **options)["model"]
        return Fit(list(tests), partitions[-1].test, made["promises"], calwrap.Predictor("m.onnx").predict(probe))

    return wrap


def as_frame(values, labels, options, kind):
    frame = pd.DataFrame(values, columns=COLUMNS)
    if "by" in options:
        frame["site"] = np.where(frame.index % 2, "north", "south")
    if "id" in options:
        frame["customer"] = frame.index // 2
    if kind == "labels":
        return frame.assign(**{name: (values[:, k] > 0).astype(int) for k, name in enumerate(CLASSES)})
    return frame.assign(label=np.array(CLASSES)[labels])


def with_other_test_rows(kind, inputs, labels, test_rows, relabel):
    """Return rows whose test part is drawn anew and is harder. Some promises part rows by class, so labels may stay."""
    inputs = inputs.copy()
    labels = labels.copy()
    others, their_labels = (images if kind == "images" else table)(len(labels), 1)
    for k in range(len(CLASSES)):
        own = test_rows[labels[test_rows] == k]
        inputs[own] = others[their_labels == k][np.arange(len(own)) % (their_labels == k).sum()]
    inputs[test_rows[::25]] = (images if kind == "images" else table)(len(test_rows[::25]), 2)[0]
    inputs[test_rows[0]] *= 40  # which a gate would make room for, if it saw it
    if relabel:
        labels[test_rows[1::50]] = (labels[test_rows[1::50]] + 1) % len(CLASSES)
    return inputs, labels


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("promise", PROMISES)
def test_delta_arrives_and_test_rows_move_only_the_cutoffs(fit, promise, option):
    asked, shares = PROMISES[promise]
    column = OPTIONS[option]
    options = {"correction": "none"} | asked | column.options  # choosing a correction takes most of a fit's time
    inputs, labels = images(600, 0) if column.kind == "images" else table(ROWS, 0)
    if promise in column.refuses:
        with pytest.raises(
            calwrap.CalwrapError,
            match=r"class mix|several labels" if column.kind == "labels" or "prior" in option else option,
        ):
            fit(column.kind, inputs, labels, options)
        return

    before = fit(column.kind, inputs, labels, options)
    delta = options.get("delta", DELTA)
    arrived = {(limit, round(own, 12)) for limit, own, _ in before.tests}
    assert arrived == {(limit, round(share * delta, 12)) for limit, share in shares.items()}
    assert all(rate.rows <= len(before.test_rows) for _, _, rate in before.tests)
    assert sum(each["delta"] or 0 for each in before.promises) == pytest.approx(delta if shares else 0)

    changed = with_other_test_rows(column.kind, inputs, labels, before.test_rows, relabel=promise in OF_ERRORS)
    after = fit(column.kind, *changed, options)
    np.testing.assert_array_equal(after.test_rows, before.test_rows)
    assert (after.tests, after.promises) != (before.tests, before.promises)
    for name in before.outputs.keys() - set_by_cutoffs(promise):
        np.testing.assert_array_equal(after.outputs[name], before.outputs[name], err_msg=name)
    if promise not in OF_SETS:
        np.testing.assert_array_equal(after.outputs["reason"] > 1, before.outputs["reason"] > 1, err_msg="the gate")


def set_by_cutoffs(promise):
    """Return the outputs that a promise's test rows may change. A set holds whether or not its row is answered."""
    if promise in OF_SETS:
        return {"prediction_set", "abstain", "reason", "novelty", "novel_column"}
    return {"abstain", "reason", "unsure"}


def test_the_table_has_every_option():
    tried = {name for column in OPTIONS.values() for name in column.options}
    tried |= {name for asked, _ in PROMISES.values() for name in asked}
    declared = {each.name for each in fields(CalibrationOptions)} - {each.name for each in fields(RowOptions)}
    assert declared <= tried

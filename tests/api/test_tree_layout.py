"""Trees that are written in groups, and that sort their rows, still give each row the estimator's own scores."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

from calwrap.adapters.estimators import ensembles
from calwrap.adapters.estimators.own_rows import OwnRows
from calwrap.adapters.estimators.whole_graph import convert
from calwrap.runtime.sessions import Session

TREES = ensembles.LEAST_TREES_TO_SORT
MODELS = {
    "forest": lambda: RandomForestClassifier(TREES, random_state=0),
    "forest of codes": lambda: make_pipeline(OneHotEncoder(), RandomForestClassifier(TREES, random_state=0)),
    "LightGBM": lambda: LGBMClassifier(n_estimators=TREES, min_child_samples=5, verbose=-1),
    "XGBoost": lambda: XGBClassifier(n_estimators=TREES),
}


def run_graph(model, inputs):
    """Return the operators of a model's graph, and a function that runs it on a matrix."""
    graph = convert(model, OwnRows(inputs, [], []))
    session = Session(graph.model.SerializeToString())
    return [node.op_type for node in graph.model.graph.node], lambda rows: session.run({"X": rows})["probabilities"]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_groups_and_sorting_change_no_score(name, classes, monkeypatch):
    monkeypatch.setattr(ensembles, "GROUP_NODES", 100)
    generator = np.random.default_rng(classes)
    inputs = generator.integers(0, 90, (400, 2)).astype(float)
    labels = (inputs.sum(1) // 30 + (generator.random(400) < 0.2)).astype(int) % classes
    inputs[generator.random(inputs.shape) < 0.1] = np.nan
    model = MODELS[name]().fit(inputs, labels)
    operators, run = run_graph(model, inputs)
    assert "TopK" in operators
    assert operators.count(ensembles.OPERATOR) > 2
    mixed = generator.permuted(inputs, axis=0)
    for rows in mixed, mixed[:1], mixed[[0, 1, 0, 0]]:
        np.testing.assert_allclose(run(rows), model.predict_proba(rows), atol=1e-6)


@pytest.mark.parametrize("rare", [0, 1])
def test_a_rare_class_keeps_its_tiny_probabilities(rare):
    inputs = np.arange(200.0)[:, None] % 2
    labels = np.where(np.arange(200) < 10, rare, 1 - rare)
    model = RandomForestClassifier(TREES, bootstrap=False, class_weight={rare: 1e-5, 1 - rare: 1}).fit(inputs, labels)
    _, run = run_graph(model, inputs)
    np.testing.assert_allclose(run(inputs), model.predict_proba(inputs), rtol=1e-5)


def test_no_node_has_only_tests_of_equality():
    """ONNX Runtime 1.22 sends rows to the wrong leaves in such a node, and a file may be run on it."""
    codes = np.arange(400.0)[:, None] % 8
    model = LGBMClassifier(n_estimators=3, min_data_per_group=5, verbose=-1)
    model.fit(codes, codes[:, 0] % 3 == 0, categorical_feature=[0])
    nodes = convert(model, OwnRows(codes, [], [])).model.graph.node
    (modes,) = (set(each.strings) for node in nodes for each in node.attribute if each.name == "nodes_modes")
    assert modes == {b"BRANCH_EQ", b"BRANCH_GT", b"LEAF"}
    np.testing.assert_allclose(run_graph(model, codes)[1](codes), model.predict_proba(codes), atol=1e-6)

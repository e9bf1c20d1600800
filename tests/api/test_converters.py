"""One contract for every converter: the file gives a made-up row the estimator's own scores, or calls it invalid.

It calls a row invalid only where the estimator itself has no answer, picks one of two equally near neighbours, or
mistakes an unknown code for the next known one, as XGBoost does.
"""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from scipy.special import softmax
from sklearn import ensemble, preprocessing
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from xgboost import XGBClassifier

import calwrap
from calwrap.adapters.estimators import classifiers, parameters, transformers
from calwrap.adapters.estimators.nesting import all_steps
from calwrap.graph.names import INVALID
from samples.estimator_contract import judge
from samples.random_pipelines import CATEGORIES, DELEGATED, DISCRIMINANTS, NUMBERS, STEPS, random_pipeline, table_rows

pytestmark = pytest.mark.filterwarnings("ignore")
CONVERTERS = transformers.CONVERTERS | classifiers.CONVERTERS | classifiers.BOOSTERS
# skl2onnx converts these, or else their weights can be too large for float32.
MAY_BE_REFUSED = {*DELEGATED, *DISCRIMINANTS, preprocessing.PowerTransformer}
EACH_STEP = pytest.mark.parametrize("wanted", STEPS, ids=lambda kind: kind.__name__)


def hold_to_the_contract(wanted, examples):
    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def check(data):
        estimator, rows = random_pipeline(lambda values: data.draw(st.sampled_from(values)), wanted)
        try:
            path = calwrap.wrap(estimator, data=rows, novelty_rate=0, correction="none", out="m.onnx")["path"]
        except calwrap.CalwrapError as refusal:
            steps = {type(step) for step in all_steps(estimator)}
            assert "The step" in str(refusal) and (steps & MAY_BE_REFUSED or "missing=0.0" in str(refusal))
            return
        verdict = judge(estimator, path, rows[0], refusals_to_try=8)
        assert verdict.answered > verdict.rows / 2
        assert verdict.differing == []
        may_tie = any(getattr(step, "weights", None) == "distance" for step in all_steps(estimator))
        mistaken = {'an unknown category in "code"'} if isinstance(estimator, XGBClassifier) else set()
        assert may_tie or set(verdict.refused_needlessly) <= mistaken

    check()


@EACH_STEP
def test_a_step_keeps_the_contract(wanted):
    hold_to_the_contract(wanted, examples=2)


@pytest.mark.slow
@EACH_STEP
def test_a_step_keeps_the_contract_over_many_parameters(wanted):
    hold_to_the_contract(wanted, examples=20)


def test_every_converter_is_in_the_suite_and_declares_its_parameters():
    assert set(CONVERTERS) <= {kind.__name__ for kind in STEPS}
    assert [name for name, convert in CONVERTERS.items() if convert not in parameters.KNOWN] == []


def refusal_of(estimator, columns=NUMBERS):
    rows, labels = table_rows(300, 0, 2, missing=False)
    later, later_labels = table_rows(200, 1, 2, missing=False)
    with pytest.raises(calwrap.CalwrapError, match="Calibrate its scores instead") as refusal:
        calwrap.wrap(estimator.fit(rows[columns], labels), data=(later[columns], later_labels))
    return str(refusal.value)


def test_a_parameter_from_a_later_release_is_refused_unless_it_is_at_its_default():
    class StandardScaler(preprocessing.StandardScaler):
        __module__ = preprocessing.StandardScaler.__module__

        def __init__(self, winsorize=None, copy=True, with_mean=True, with_std=True):
            super().__init__(copy=copy, with_mean=with_mean, with_std=with_std)
            self.winsorize = winsorize

    refusal = refusal_of(make_pipeline(StandardScaler(winsorize=0.01), LogisticRegression()))
    assert '"standardscaler"' in refusal and "winsorize=0.01" in refusal
    parameters.check_parameters(StandardScaler(), CONVERTERS["StandardScaler"])
    assert "pred_early_stop" in refusal_of(LGBMClassifier(n_estimators=2, verbose=-1, pred_early_stop=True))


def test_a_converter_that_is_wrong_only_beyond_the_real_rows_is_found(monkeypatch):
    def clip_far_out(add, step, parts, sample):
        (part,) = CONVERTERS["StandardScaler"](add, step, parts, sample)
        return transformers._apply_arithmetic(add, part, ("Max", -4.5))

    monkeypatch.setitem(transformers.CONVERTERS, "StandardScaler", clip_far_out)
    refusal = refusal_of(make_pipeline(preprocessing.StandardScaler(), LogisticRegression(C=0.01)))
    assert '"standardscaler"' in refusal and "the gate's limit" in refusal


def test_a_graph_that_answers_where_the_estimator_raises_is_found(monkeypatch):
    monkeypatch.setattr(classifiers, "abstain_where_it_raises", lambda *arguments: None)
    refusal = refusal_of(ensemble.GradientBoostingClassifier(n_estimators=2))
    assert "GradientBoostingClassifier raises an error for a row with" in refusal


def test_scores_that_do_not_explain_the_estimators_labels_are_refused():
    rows, labels = table_rows(300, 0, 2, missing=False)
    estimator = SVC(probability=True, class_weight={1: 6}, random_state=0).fit(rows[NUMBERS], labels)
    with pytest.raises(calwrap.CalwrapError, match="predicts another class than its own scores do"):
        calwrap.wrap(estimator, data=(rows[NUMBERS], labels))


def test_an_encoder_from_another_library_is_named_for_what_it_is():
    class Lengths(TransformerMixin, BaseEstimator):
        def fit(self, rows, labels):
            self.feature_names_in_ = rows.columns.to_numpy()
            return self

        def transform(self, rows):
            return rows.assign(city=rows["city"].str.len())

    refusal = refusal_of(make_pipeline(Lengths(), LogisticRegression()), ["size", "city"])
    assert '"lengths" (Lengths)' in refusal and "no converter" in refusal


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_repeated_quantiles_and_those_of_a_sparse_matrix_convert(distribution, is_sparse):
    steps = [("passthrough", ["size", "count"]), (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["city"])]
    columns = make_column_transformer(*steps, sparse_threshold=float(is_sparse))
    quantiles = preprocessing.QuantileTransformer(output_distribution=distribution)
    estimator = make_pipeline(columns, quantiles, LogisticRegression()).fit(*table_rows(1200, 0, 2, False))
    rows, labels = table_rows(200, 1, 2, False)
    calwrap.wrap(estimator, data=(rows, labels), novelty_rate=0, correction="none", out="m.onnx")
    logits = calwrap.Predictor("m.onnx").predict(rows)["logits"]
    np.testing.assert_allclose(softmax(logits, 1), estimator.predict_proba(rows), atol=1e-5)


def test_naive_bayes_keeps_its_precision_on_a_long_text():
    words = [f"word{number}" for number in range(3000)]
    texts = [" ".join([*words, "yes"]), " ".join([*words, "no"])]
    estimator = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts, [0, 1])
    calwrap.wrap(estimator, data=(["yes", "no"] * 30, [0, 1, 1] * 20), novelty_rate=0, correction="none", out="m.onnx")
    long_text = [" ".join([*words * 5, "yes"])]
    logits = calwrap.Predictor("m.onnx").predict(long_text)["logits"]
    np.testing.assert_allclose(softmax(logits, 1), estimator.predict_proba(long_text), atol=1e-5)


def test_a_step_with_local_functions_is_named():
    assert '"knnimputer" (KNNImputer)' in refusal_of(make_pipeline(KNNImputer(), LogisticRegression()))


def test_a_missing_category_is_not_the_category_called_none():
    encoder = make_pipeline(SimpleImputer(strategy="constant", fill_value="Zürich"), preprocessing.OneHotEncoder())
    estimator = make_pipeline(make_column_transformer((encoder, ["city"])), LogisticRegression())
    calwrap.wrap(estimator.fit(*table_rows(300, 0, 2, False)), data=table_rows(200, 1, 2, False), out="m.onnx")
    rows = table_rows(2, 2, 2, False)[0].assign(city=pd.Series(["None", np.nan], dtype=object))
    logits = calwrap.Predictor("m.onnx").predict(rows)["logits"]
    np.testing.assert_allclose(softmax(logits, 1), estimator.predict_proba(rows), atol=1e-5)


@pytest.mark.parametrize(
    "booster", [LGBMClassifier(n_estimators=4, verbose=-1), XGBClassifier(n_estimators=4, enable_categorical=True)]
)
@pytest.mark.parametrize("form", ["frame", "csv"])
def test_a_boosters_own_categories_may_come_as_strings_and_numbers(booster, form):
    rows, labels = table_rows(400, 0, 2, missing=False)
    booster.fit(rows.astype(dict.fromkeys(CATEGORIES, "category")), labels)
    later, later_labels = table_rows(200, 1, 2, missing=False)
    later.assign(label=later_labels).to_csv("val.csv", index=False)
    calwrap.wrap(booster, data=(later, later_labels) if form == "frame" else "val.csv", novelty_rate=0, out="m.onnx")
    predictor = calwrap.Predictor("m.onnx")
    expected = booster.predict_proba(later.astype(dict.fromkeys(CATEGORIES, "category")))
    np.testing.assert_allclose(softmax(predictor.predict(later)["logits"], 1), expected, atol=1e-5)
    is_invalid = predictor.predict(later.assign(city="Oslo"))["reason"] == INVALID
    assert (is_invalid == isinstance(booster, XGBClassifier)).all()


def test_a_fraction_in_a_column_of_codes_is_dropped_as_xgboost_drops_it():
    rows, labels = table_rows(300, 0, 2, missing=False)
    values = np.column_stack([rows["size"], labels + rows["count"] % 2])
    booster = XGBClassifier(n_estimators=2, enable_categorical=True, feature_types=["q", "c"]).fit(values, labels)
    calwrap.wrap(booster, data=(values, labels), out="m.onnx")
    logits = calwrap.Predictor("m.onnx").predict(values + 0.5)["logits"]
    np.testing.assert_allclose(softmax(logits, 1), booster.predict_proba(values + 0.5), atol=1e-5)


def test_categories_that_xgboost_has_cut_short_are_not_guessed():
    rows, labels = table_rows(300, 0, 2, missing=False)
    booster = XGBClassifier(n_estimators=2, enable_categorical=True).fit(rows.astype({"city": "category"}), labels)
    plain = rows["city"].isin(["Basel", "Bern"])
    with pytest.raises(calwrap.CalwrapError, match=r'"city".*not ASCII'):
        calwrap.wrap(booster, data=(rows[plain], labels[plain]))


def test_inputs_that_differ_only_in_punctuation_find_their_own_columns():
    from skl2onnx import to_onnx

    rows, labels = table_rows(300, 0, 2, missing=False)
    rows = rows[["size", "change"]].set_axis(["margin", "margin %"], axis=1).astype(np.float32)
    estimator = make_pipeline(make_column_transformer(("passthrough", [0, 1])), LogisticRegression()).fit(rows, labels)
    calwrap.wrap(to_onnx(estimator, rows[:1]), data=rows.assign(label=labels), out="m.onnx")
    logits = calwrap.Predictor("m.onnx").predict(rows[["margin %", "margin"]])["logits"]
    assert (logits.argmax(1) == estimator.predict(rows)).all()

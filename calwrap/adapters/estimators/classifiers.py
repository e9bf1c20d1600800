"""Convert the classifier at the end of a pipeline, and the estimators that wrap or combine others.

`add` is the builder of the ONNX graph: calling it adds a node, and returns the name of that node's output. A part
(`Part`) is one tensor that holds some neighbouring columns of a step's input or output.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calwrap.adapters.estimators import boosters
from calwrap.adapters.estimators.delegated import delegate_to_skl2onnx
from calwrap.adapters.estimators.neighbours import weigh_neighbours
from calwrap.adapters.estimators.nesting import unwrap_estimator
from calwrap.adapters.estimators.parameters import check_parameters, knows
from calwrap.adapters.estimators.parts import DOUBLE, SINGLE, Conversion, Part, Unconvertible
from calwrap.adapters.estimators.raising import abstain_where_it_raises
from calwrap.adapters.estimators.transformers import blame_step, convert_transformer
from calwrap.adapters.estimators.trees import TREE_GROWING, Tree, read_sklearn_tree, sum_trees

# The parameters that linear models share, which act only in fitting.
LINEAR_FITTING = (
    "C class_weight cv dual fit_intercept intercept_scaling l1_ratio max_iter multi_class penalty scoring solver tol"
)
LEAST_MARGIN = -709.78  # below which SciPy's sigmoid is 0
BOOSTERS = {
    "GradientBoostingClassifier": boosters.convert_gradient_boosting,
    "HistGradientBoostingClassifier": boosters.convert_histogram_boosting,
    "LGBMClassifier": boosters.convert_lightgbm,
    "XGBClassifier": boosters.convert_xgboost,
    "XGBRFClassifier": boosters.convert_xgboost,
}


@dataclass(frozen=True)
class ScoreTensors:
    """The names of the float32 tensors that hold a classifier's scores. At least one of the two is there."""

    probabilities: str | None  # `predict_proba`: [N, K]
    margins: str | None  # `decision_function`: [N, 1] for two classes, and else [N, K]


def convert_classifier(add: Conversion, name: str, model: Any, parts: list[Part], sample: Any) -> ScoreTensors:
    """Add the nodes of any classifier, with the converter for its kind, and return the tensors of its scores.

    `name` is what its pipeline calls it, for messages. The file will abstain on numbers for which it raises an error.
    """
    if (inner := unwrap_estimator(model)) is not None:
        return convert_classifier(add, name, inner, parts, sample)
    with blame_step(name, model):
        kind = type(model).__name__
        convert = BOOSTERS.get(kind) or CONVERTERS.get(kind, _delegate_classifier)
        check_parameters(model, convert)
        if kind in BOOSTERS:
            outputs = _apply_softmax(add, BOOSTERS[kind](add, model, parts, sample), model)
        else:
            outputs = CONVERTERS.get(kind, _delegate_classifier)(add, model, parts, sample)
        if convert not in META_CONVERTERS:
            abstain_where_it_raises(add, model.predict, parts, sample, convert is _delegate_classifier)
        return outputs


def expand_to_logits(add: Conversion, margins: str, classes: int) -> str:
    """Return one logit for each class. The single margin of two classes gets a column of zeros before it."""
    return add("Pad", margins, [0, 1, 0, 0]) if classes == 2 else margins


def _apply_softmax(add: Conversion, margins: str, model: Any) -> ScoreTensors:
    """Return the margins, and the probabilities that a softmax makes of them."""
    log_odds = add("Mul", margins, 2.0) if getattr(model, "loss", None) == "exponential" else margins
    return ScoreTensors(add("Softmax", expand_to_logits(add, log_odds, len(model.classes_)), axis=1), margins)


@knows("steps memory transform_input")
def _convert_pipeline(add: Conversion, model: Any, parts: list[Part], sample: Any) -> ScoreTensors:
    """Convert each transformer of a Pipeline in turn, and then its classifier."""
    *steps, (last_name, last) = model.steps
    for name, step in steps:
        parts, sample = convert_transformer(add, name, step, parts, sample)
    return convert_classifier(add, last_name, last, parts, sample)


def _add_linear_margins(add: Conversion, parts: list[Part], weights: Any, bias: Any) -> str:
    """Return the float32 margins of a linear model: the columns times the weights, plus the bias."""
    whole = add.join_parts(parts)
    weights = weights.toarray() if hasattr(weights, "toarray") else np.atleast_2d(weights)
    product = add("MatMul", whole.tensor, add.exact(weights.T, whole.dtype))
    return add.cast(add("Add", product, add.exact(bias, whole.dtype)), SINGLE)


@knows(LINEAR_FITTING, "Cs l1_ratios refit use_legacy_attributes")
def _convert_logistic(add: Conversion, model: Any, parts: list[Part], sample: Any) -> ScoreTensors:
    """Convert a logistic regression. One that sets several classes each against the rest goes to skl2onnx."""
    one_against_the_rest = getattr(model, "multi_class", "") == "ovr" or model.solver == "liblinear"
    if one_against_the_rest and len(model.classes_) > 2:
        return _delegate_classifier(add, model, parts, sample)
    return _apply_softmax(add, _add_linear_margins(add, parts, model.coef_, model.intercept_), model)


@knows(
    LINEAR_FITTING,
    "loss alpha alphas average early_stopping epsilon eta0 learning_rate n_iter_no_change power_t shuffle",
    "validation_fraction copy_X positive store_cv_results store_cv_values",
)
def _convert_linear(add: Conversion, model: Any, parts: list[Part], sample: Any) -> ScoreTensors:
    """Convert a linear model such as LinearSVC or SGDClassifier, which has probabilities only under some losses."""
    margins = _add_linear_margins(add, parts, model.coef_, model.intercept_)
    if not hasattr(model, "predict_proba"):
        return ScoreTensors(None, margins)
    if model.loss == "modified_huber":
        shares = add("Clip", add("Div", add("Add", margins, 1.0), 2.0), 0.0, 1.0)
        return ScoreTensors(_normalise_one_vs_rest(add, shares, len(model.classes_)), margins)
    if len(model.classes_) == 2:
        return _apply_softmax(add, margins, model)
    # Sigmoids that sum to 1, by their logs, since float32 cannot hold the small ones.
    logs = add("Neg", add("Softplus", add("Neg", margins)))
    all_zero = add("Less", add("ReduceMax", margins, [1]), LEAST_MARGIN)
    return ScoreTensors(add("Softmax", add("Where", all_zero, 0.0, logs), axis=1), margins)


def _normalise_one_vs_rest(add: Conversion, shares: str, classes: int) -> str:
    """Return probabilities from each class's own against the rest. Of two classes, only the second has one."""
    if classes == 2:
        return add("Concat", add("Sub", 1.0, shares), shares, axis=1)
    shares = add("Add", shares, 1e-30)  # all of them may be 0, which counts as even
    return add("Div", shares, add("ReduceSum", shares, [1]))


@knows("solver shrinkage priors n_components store_covariance tol covariance_estimator")
def _convert_discriminant(add: Conversion, model: Any, parts: list[Part], sample: Any) -> ScoreTensors:
    """Convert a linear discriminant analysis, which is a softmax of linear margins."""
    return _apply_softmax(add, _add_linear_margins(add, parts, model.coef_, model.intercept_), model)


@knows("alpha force_alpha class_prior fit_prior norm")
def _convert_naive_bayes(add: Conversion, model: Any, parts: list[Part], sample: Any) -> ScoreTensors:
    """Convert a multinomial or complement naive Bayes model, which is linear in the counts."""
    prior = model.class_log_prior_ if type(model).__name__ == "MultinomialNB" else 0.0
    # Only the differences between classes count, and float32 would lose those in a long text's large sums.
    weights = model.feature_log_prob_ - model.feature_log_prob_.max(0)
    return ScoreTensors(add("Softmax", _add_linear_margins(add, parts, weights, prior), axis=1), None)


@knows(TREE_GROWING, "class_weight splitter monotonic_cst n_estimators bootstrap max_samples oob_score")
def _convert_forest(add: Conversion, model: Any, parts: list[Part], sample: Any) -> ScoreTensors:
    """Convert a decision tree, or a forest, whose probabilities are the mean of its leaves' class shares."""
    fitted = [each.tree_ for each in getattr(model, "estimators_", [model])]
    trees = [read_sklearn_tree(each, each.value[:, 0] / each.value[:, 0].sum(1, keepdims=True)) for each in fitted]
    inputs = add.join_parts(parts, SINGLE)
    if len(model.classes_) == 2:
        votes = _sum_binary_votes(add, trees, inputs)
    else:
        votes = sum_trees(add, trees, inputs, len(model.classes_))
    return ScoreTensors(add("Div", votes, float(len(trees))), None)


def _sum_binary_votes(add: Conversion, trees: list[Tree], inputs: Part) -> str:
    """Return the trees' votes for two classes. Summing one class is twice as quick, and the other gets the rest.

    It is the rarer class that is summed, since its shares are the tiny ones, which a difference would round.
    """
    rarer = int(np.mean([tree.values[0] for tree in trees], axis=0).argmin())
    votes = sum_trees(add, [replace(tree, values=tree.values[:, [rarer]]) for tree in trees], inputs, 1)
    rest = add("Sub", [[float(len(trees))]], votes)
    return add("Concat", *((rest, votes) if rarer else (votes, rest)), axis=1)


def _average(add: Conversion, tensors: list[str], weights: Any = None) -> ScoreTensors:
    """Return the mean of several tensors of probabilities, under the weights if there are any."""
    shares = np.ones(len(tensors)) if weights is None else np.array(weights, float)
    terms = (add("Mul", each, share) for each, share in zip(tensors, shares / shares.sum(), strict=True))
    return ScoreTensors(add("Sum", *terms), None)


@knows("estimators voting weights flatten_transform")
def _convert_voting(add: Conversion, model: Any, parts: list[Part], sample: Any) -> ScoreTensors:
    """Convert a soft VotingClassifier, which averages its members' probabilities."""
    if model.voting != "soft":
        raise Unconvertible("hard voting gives no scores")
    voters = {name: each for name, each in model.named_estimators_.items() if each != "drop"}
    tensors = [str(convert_classifier(add, name, each, parts, sample).probabilities) for name, each in voters.items()]
    return _average(add, tensors, model._weights_not_none)


@knows("estimator n_estimators max_samples max_features bootstrap bootstrap_features oob_score")
def _convert_bagging(add: Conversion, model: Any, parts: list[Part], sample: Any) -> ScoreTensors:
    """Convert a BaggingClassifier, in which each member has its own columns and may not have met every class."""
    matrix = sample.tocsr() if hasattr(sample, "tocsr") else np.asarray(sample)
    classes = np.eye(len(model.classes_))
    tensors = []
    for member, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        outputs = convert_classifier(add, "", member, add.select(parts, columns.tolist()), matrix[:, columns])
        votes = outputs.probabilities
        if votes is None:
            best = add("ArgMax", expand_to_logits(add, str(outputs.margins), len(member.classes_)), axis=1, keepdims=1)
            votes = add.cast(add("Equal", best, np.arange(len(member.classes_))), SINGLE)
        tensors.append(add("MatMul", votes, classes[member.classes_]))
    return _average(add, tensors)


@knows("estimator")
def _convert_one_vs_rest(add: Conversion, model: Any, parts: list[Part], sample: Any) -> ScoreTensors:
    """Convert a OneVsRestClassifier, which has a binary member for each class."""
    members = [convert_classifier(add, "", each, parts, sample) for each in model.estimators_]
    margins = None
    if all(each.margins for each in members):
        margins = add("Concat", *(each.margins for each in members), axis=1)
    if not hasattr(model, "predict_proba"):
        return ScoreTensors(None, margins)
    shares = add("Concat", *(add("Gather", each.probabilities, [1], axis=1) for each in members), axis=1)
    return ScoreTensors(_normalise_one_vs_rest(add, shares, len(model.classes_)), margins)


@knows("estimators final_estimator cv stack_method passthrough")
def _convert_stacking(add: Conversion, model: Any, parts: list[Part], sample: Any) -> ScoreTensors:
    """Convert a StackingClassifier, whose members' scores are the features of a final estimator."""
    binary = len(model.classes_) == 2
    methods = [each for each in model.stack_method_ if each != "drop"]
    features = []
    for member, method in zip(model.estimators_, methods, strict=True):
        outputs = convert_classifier(add, "", member, parts, sample)
        scores = {"predict_proba": outputs.probabilities, "decision_function": outputs.margins}.get(method)
        if scores is None:
            raise Unconvertible(f"the {method} of its {type(member).__name__} does not convert")
        if binary and method == "predict_proba":
            scores = add("Gather", scores, [1], axis=1)
        features.append(Part(scores, SINGLE, 1 if binary else len(model.classes_)))
    if model.passthrough:
        features += parts
    return convert_classifier(add, "", model.final_estimator_, features, model.transform(sample))


@knows("estimator method cv ensemble")
def _convert_calibrated(add: Conversion, model: Any, parts: list[Part], sample: Any) -> ScoreTensors:
    """Convert a CalibratedClassifierCV, which averages the calibrated probabilities of its folds' estimators."""
    if model.method not in ("sigmoid", "isotonic"):
        raise Unconvertible(f"its method is {model.method}. calwrap calibrates it anyway, so wrap its estimator")
    tensors = []
    binary = len(model.classes_) == 2
    for fold in model.calibrated_classifiers_:
        inner = convert_classifier(add, "", fold.estimator, parts, sample)
        by_margin = hasattr(fold.estimator, "decision_function")
        scores = inner.margins if by_margin else inner.probabilities
        if scores is None:
            raise Unconvertible(f"the margins of its {type(fold.estimator).__name__} do not convert")
        first = 1 if binary and not by_margin else 0  # of two probabilities, only the second is calibrated
        columns = [
            _apply_calibrator(add, add("Gather", scores, [k], axis=1), each)
            for k, each in enumerate(fold.calibrators, first)
        ]
        tensors.append(_normalise_one_vs_rest(add, add("Concat", *columns, axis=1), len(model.classes_)))
    return _average(add, tensors)


def _apply_calibrator(add: Conversion, scores: str, calibrator: Any) -> str:
    """Return one class's scores after scikit-learn's sigmoid or isotonic calibrator."""
    if hasattr(calibrator, "a_"):
        return add("Sigmoid", add("Sub", add("Mul", scores, -float(calibrator.a_)), float(calibrator.b_)))
    knots = calibrator.X_thresholds_
    values = calibrator.y_thresholds_
    along = add(
        "Div", add("Sub", add.cast(scores, DOUBLE), add.exact(knots[:-1], DOUBLE)), add.exact(np.diff(knots), DOUBLE)
    )
    rises = add("Mul", add("Clip", add.cast(along, SINGLE), 0.0, 1.0), np.diff(values))
    return add("Add", add("ReduceSum", rises, [1]), float(values[0]))


def _delegate_classifier(add: Conversion, model: Any, parts: list[Part], sample: Any) -> ScoreTensors:
    """Have skl2onnx convert a classifier that has no converter here."""
    if type(model).__name__ == "KNeighborsClassifier" and model.weights == "distance":
        return ScoreTensors(weigh_neighbours(add, model, parts, sample), None)
    scores = add.cast(delegate_to_skl2onnx(add, model, parts, zipmap=False)[0], SINGLE)
    if hasattr(model, "predict_proba"):
        return ScoreTensors(scores, None)
    if len(model.classes_) > 2:
        return ScoreTensors(None, scores)
    # Converters differ on which of the two columns has the margin's own sign.
    return ScoreTensors(None, add("Gather", scores, [0 if hasattr(model, "support_vectors_") else 1], axis=1))


# These estimators only hold others, which are each asked what numbers they reject.
META_CONVERTERS = (_convert_pipeline, _convert_voting, _convert_calibrated, _convert_one_vs_rest, _convert_stacking)
CONVERTERS: dict[str, Callable[[Conversion, Any, list[Part], Any], ScoreTensors]] = {
    "Pipeline": _convert_pipeline,
    "VotingClassifier": _convert_voting,
    "LinearDiscriminantAnalysis": _convert_discriminant,
    "BaggingClassifier": _convert_bagging,
    "OneVsRestClassifier": _convert_one_vs_rest,
    "StackingClassifier": _convert_stacking,
    "CalibratedClassifierCV": _convert_calibrated,
    **dict.fromkeys(["LogisticRegression", "LogisticRegressionCV"], _convert_logistic),
    **dict.fromkeys(
        ["LinearSVC", "SGDClassifier", "RidgeClassifier", "RidgeClassifierCV", "Perceptron"], _convert_linear
    ),
    **dict.fromkeys(["MultinomialNB", "ComplementNB"], _convert_naive_bayes),
    **dict.fromkeys(["DecisionTreeClassifier", "ExtraTreeClassifier"], _convert_forest),
    **dict.fromkeys(["RandomForestClassifier", "ExtraTreesClassifier"], _convert_forest),
}

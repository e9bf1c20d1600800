"""Convert boosted trees. Each converter returns the margins: float32 [N, 1] for two classes, and else [N, K].

`add` is the builder of the ONNX graph: calling it adds a node, and returns the name of that node's output. A part
(`Part`) is one tensor that holds some neighbouring columns of a step's input or output.
"""

import json
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from calwrap.adapters.estimators.parameters import knows
from calwrap.adapters.estimators.parts import DOUBLE, SINGLE, TEXT, Conversion, Part, Unconvertible
from calwrap.adapters.estimators.transformers import convert_transformer
from calwrap.adapters.estimators.trees import LEAF, TREE_GROWING, Tree, read_sklearn_tree, sum_trees

DUMPED_INFINITY = 1e300  # as LightGBM writes it


@knows(TREE_GROWING, "init loss learning_rate n_estimators n_iter_no_change subsample tol validation_fraction")
def convert_gradient_boosting(add: Conversion, model: Any, parts: list[Part], sample: Any) -> str:
    """Add the nodes of a GradientBoostingClassifier, and return its margins."""
    if model.init not in (None, "zero"):
        raise Unconvertible("it starts from another estimator")
    trees = [
        read_sklearn_tree(regressor.tree_, model.learning_rate * regressor.tree_.value[:, 0], k)
        for (_, k), regressor in np.ndenumerate(model.estimators_)
    ]
    start = model._raw_predict_init(np.zeros((1, model.n_features_in_)))
    return add("Add", sum_trees(add, trees, add.join_parts(parts, SINGLE), start.shape[1]), start)


@knows(
    "categorical_features class_weight early_stopping interaction_cst l2_regularization learning_rate loss max_bins",
    "max_depth max_features max_iter max_leaf_nodes min_samples_leaf monotonic_cst n_iter_no_change scoring tol",
    "validation_fraction",
)
def convert_histogram_boosting(add: Conversion, model: Any, parts: list[Part], sample: Any) -> str:
    """Add the nodes of a HistGradientBoostingClassifier, and return its margins."""
    parts, _ = convert_transformer(add, "", model._preprocessor, parts, sample)
    trees = [_read_histogram_tree(predictor, k) for stage in model._predictors for k, predictor in enumerate(stage)]
    start = model._baseline_prediction
    return add("Add", sum_trees(add, trees, add.join_parts(parts, DOUBLE), start.size), start)


def _read_histogram_tree(predictor: Any, target: int) -> Tree:
    """Return one tree of a HistGradientBoostingClassifier, which adds to the margin at position `target`."""
    nodes = predictor.nodes
    bits = np.unpackbits(predictor.raw_left_cat_bitsets.view(np.uint8), axis=1, bitorder="little")
    categorical_nodes = np.flatnonzero(nodes["is_categorical"] & (nodes["is_leaf"] == 0)).tolist()
    members: Any = {node: np.flatnonzero(bits[nodes["bitset_idx"][node]]).tolist() for node in categorical_nodes}
    return Tree(
        feature=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        left=np.where(nodes["is_leaf"], LEAF, nodes["left"].astype(int)),
        right=nodes["right"].astype(int),
        missing_left=nodes["missing_go_to_left"],
        values=nodes["value"][:, None],
        first_target=target,
        members=members,
    )


@knows(
    "boosting_type class_weight colsample_bytree importance_type learning_rate max_depth min_child_samples objective",
    "min_child_weight min_split_gain n_estimators num_leaves reg_alpha reg_lambda subsample subsample_for_bin",
    "subsample_freq",
)
def convert_lightgbm(add: Conversion, model: Any, parts: list[Part], sample: Any) -> str:
    """Add the nodes of an LGBMClassifier, and return its margins."""
    for name in model.get_params():
        if name.startswith("pred_"):  # the others act only in fitting
            raise Unconvertible(f"calwrap does not know its parameter {name}")
    dump = model.booster_.dump_model()
    objective, *settings = dump.get("objective", "custom").split()
    if objective not in ("binary", "multiclass", "cross_entropy"):
        raise Unconvertible(f"its objective is {objective}")
    known = dump.get("pandas_categorical")
    if known and hasattr(sample, "iloc"):
        columns = [position for position, dtype in enumerate(sample.dtypes) if dtype.name == "category"]
        if len(columns) != len(known):
            raise Unconvertible(f"it was fitted on {len(known)} columns of pandas categories, and gets {len(columns)}")
        parts = _encode_categories(add, parts, dict(zip(columns, known, strict=True)))
    targets = dump["num_tree_per_iteration"]
    trees = [
        _read_lightgbm_tree(each["tree_structure"], position % targets)
        for position, each in enumerate(dump["tree_info"])
    ]
    scale = next((float(each.partition(":")[2]) for each in settings if each.startswith("sigmoid:")), 1.0)
    if dump["average_output"]:
        scale /= len(trees) / targets
    return add("Mul", sum_trees(add, trees, _floor_codes(add, add.join_parts(parts, DOUBLE), trees), targets), scale)


def _read_lightgbm_tree(root: dict[str, Any], target: int) -> Tree:
    """Return one tree of LightGBM's dump, with its nested nodes numbered breadth first."""
    nodes = [root]
    rows = []
    members: dict[int, Any] = {}
    for position, node in enumerate(nodes):
        if "leaf_coeff" in node or node.get("missing_type") == "Zero":
            raise Unconvertible("it has linear_tree or zero_as_missing")
        if "split_feature" not in node:
            rows.append((0, 0.0, LEAF, LEAF, False, [node["leaf_value"]]))
            continue
        threshold = 0.0
        missing_left = False
        if node["decision_type"] == "==":
            members[position] = [int(each) for each in str(node["threshold"]).split("||")]
        else:  # where training had no missing value, one is taken for 0
            threshold = float(node["threshold"])
            threshold = np.inf if threshold >= DUMPED_INFINITY else threshold
            missing_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
        rows.append((node["split_feature"], threshold, len(nodes), len(nodes) + 1, missing_left, [0.0]))
        nodes += [node["left_child"], node["right_child"]]
    feature, thresholds, left, right, missing, values = map(np.array, zip(*rows, strict=True))
    return Tree(feature, thresholds, left, right, missing, values, target, members)


@knows(
    "objective base_score booster callbacks colsample_bylevel colsample_bynode colsample_bytree device gamma missing",
    "early_stopping_rounds enable_categorical eval_metric feature_types feature_weights grow_policy importance_type",
    "interaction_constraints learning_rate max_bin max_cat_threshold max_cat_to_onehot max_delta_step max_depth",
    "max_leaves min_child_weight monotone_constraints multi_strategy n_estimators num_parallel_tree reg_alpha",
    "reg_lambda sampling_method scale_pos_weight subsample tree_method validate_parameters verbosity",
)
def convert_xgboost(add: Conversion, model: Any, parts: list[Part], sample: Any) -> str:
    """Add the nodes of an XGBClassifier, and return its margins."""
    booster = model.get_booster()
    booster = booster[: model.best_iteration + 1] if hasattr(model, "best_iteration") else booster
    stored = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    if stored["name"] != "gbtree":
        raise Unconvertible(f"its booster is {stored['name']}")
    if "c" in (booster.feature_types or ()) and hasattr(sample, "iloc"):
        parts = _encode_xgboost_categories(add, model, parts, sample)
    whole = add.join_parts(parts, SINGLE)
    absent = 0.0 if sparse.issparse(sample) else float(model.missing)  # in a sparse matrix, a 0 is a missing value
    if not np.isnan(absent):
        whole = Part(add("Where", add("Equal", whole.tensor, absent), np.nan, whole.tensor), SINGLE, whole.width)
    trees = list(map(_read_xgboost_tree, stored["model"]["trees"], stored["model"]["tree_info"]))
    empty_row = np.full((1, whole.width), np.nan)
    start = np.ravel(booster.inplace_predict(empty_row, predict_type="margin", validate_features=False)).astype(float)
    for tree in trees:  # what is left of the margin of a row with no values is the intercept
        node = 0
        while tree.left[node] != LEAF:
            node = tree.left[node] if tree.missing_left[node] else tree.right[node]
        start[tree.first_target] -= tree.values[node, 0]
    return add("Add", sum_trees(add, trees, _floor_codes(add, whole, trees), len(start), "BRANCH_LT"), start)


def _encode_xgboost_categories(add: Conversion, model: Any, parts: list[Part], sample: Any) -> list[Part]:
    """Return the columns, with each of pandas categories replaced by the codes that XGBoost gave them in training."""
    booster = model.get_booster()
    if not hasattr(booster, "get_categories"):
        raise Unconvertible("XGBoost before 3.1 does not record its categories")
    if model.missing >= 0:
        raise Unconvertible(f"its missing={model.missing} is also a category's code, which varies between frames")
    categories = {}
    for position, (_, stored) in enumerate(booster.get_categories(export_to_arrow=True).to_arrow()):
        if stored is not None:
            categories[position] = _recover_categories(stored, sample.iloc[:, position])
    columns = add.split_columns(parts)
    codes = _encode_categories(add, columns, categories)
    for position in categories:
        _abstain_on_unknown(add, columns[position], codes[position])
    return codes


def _recover_categories(stored: pa.Array, column: Any) -> list[Any]:
    """Return a column's categories of training.

    XGBoost 3.2 measures them in letters and cuts them in bytes, so the end of a list that is not ASCII is lost.
    """
    if not pa.types.is_string(stored.type):
        return stored.to_pylist()
    pieces = stored.view(pa.binary()).to_pylist()
    if all(each.isascii() for each in pieces):
        return stored.to_pylist()
    sample_categories = list(column.cat.categories)
    if [each.encode() for each in sample_categories] == pieces:
        return sample_categories
    if list(map(len, sample_categories)) != list(map(len, pieces)) or not "".join(
        sample_categories
    ).encode().startswith(b"".join(pieces)):
        raise Unconvertible(
            f'XGBoost has lost letters of the categories of "{column.name}", since some are not ASCII. It converts '
            "if that column has the pandas categories that it had in training"
        )
    return sample_categories


def _abstain_on_unknown(add: Conversion, column: Part, codes: Part) -> None:
    """Have the file abstain where a column has a value but no code, since that is an unknown category.

    XGBoost raises an error for such a category, or mistakes it for the next known one. LightGBM takes it for missing.
    """
    missing = add.flag_strings(column.tensor, [""]) if column.dtype == TEXT else add("IsNaN", column.tensor)
    add.abstain_where(add("And", add("IsNaN", codes.tensor), add("Not", missing)))


def find_category_columns(model: Any) -> list[int]:
    """Return the positions of the columns that were pandas categories when LightGBM or XGBoost was fitted."""
    if hasattr(model, "get_booster"):
        return [position for position, kind in enumerate(model.get_booster().feature_types or ()) if kind == "c"]
    if not hasattr(model, "booster_"):
        return []
    positions = model.booster_.params.get("categorical_column", [])
    return list(positions) if len(positions) == len(model.booster_.pandas_categorical or ()) else []


def _read_xgboost_tree(stored: dict[str, Any], target: int) -> Tree:
    """Return one tree of XGBoost's JSON. It sends a node's categories right, so such a node's children swap."""
    left = np.array(stored["left_children"])
    right = np.array(stored["right_children"])
    missing_left = np.array(stored["default_left"], bool)
    nodes = stored["categories_nodes"]
    spans = zip(nodes, stored["categories_segments"], stored["categories_sizes"], strict=True)
    members = {node: stored["categories"][start : start + size] for node, start, size in spans}
    left[nodes], right[nodes] = right[nodes], left[nodes]
    missing_left[nodes] = ~missing_left[nodes]
    conditions = np.array(stored["split_conditions"], float)
    return Tree(
        feature=np.array(stored["split_indices"]),
        threshold=conditions,
        left=left,
        right=right,
        missing_left=missing_left,
        values=conditions[:, None],
        first_target=target,
        members=members,
    )


def _floor_codes(add: Conversion, whole: Part, trees: list[Tree]) -> Part:
    """Return the matrix with the numbers that stand for categories rounded down, as LightGBM and XGBoost do."""
    are_codes = np.isin(np.arange(whole.width), [tree.feature[node] for tree in trees for node in tree.members])
    if not are_codes.any():
        return whole
    return Part(add("Where", are_codes, add("Floor", whole.tensor), whole.tensor), whole.dtype, whole.width)


def _encode_categories(add: Conversion, parts: list[Part], categories: dict[int, list[Any]]) -> list[Part]:
    """Return one part for each column, with those whose positions are in `categories` replaced by their codes."""
    return [
        add.encode_categories(part, categories[position]) if position in categories else part
        for position, part in enumerate(add.split_columns(parts))
    ]

"""A small table of loans and a few sentences, with models of each that are fitted in a moment."""

import csv
from pathlib import Path

import numpy as np
import onnx
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["[PAD]", "[UNK]", "dull", "slow", *(f"w{k}" for k in range(4, 48)), "good", "great"]


def loans(count, seed):
    """Only `income` has missing values. "NA" is North America."""
    import pandas as pd

    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "customer": [f"{seed}{k:05}" for k in range(count)],
            "age": random.integers(18, 80, count),
            "income": np.where(random.random(count) < 0.1, np.nan, random.normal(3000, 800, count).round(2)),
            "debt ratio": random.random(count).round(2),
            "region": random.choice(["EU", "NA", "Côte d'Ivoire, south"], count),
        }
    )
    odds = 5 * rows["debt ratio"] - rows["age"] / 20 + 2 * (rows["region"] == "NA") + random.normal(size=count) - 0.5
    return rows.assign(label=np.where(odds > 0, "late", "paid"))


def loan_model(path):
    rows = loans(1500, 0)
    steps = [("words", OneHotEncoder(), ["region"]), ("numbers", SimpleImputer(), ["income", "debt ratio"])]
    columns = ColumnTransformer([*steps, ("age", "passthrough", ["age"])])
    forest = RandomForestClassifier(15, min_samples_leaf=10, random_state=0)
    pipeline = make_pipeline(columns, forest).fit(rows.drop(columns=["customer", "label"]), rows["label"])
    kinds = {
        "age": Int64TensorType,
        "income": FloatTensorType,
        "debt ratio": FloatTensorType,
        "region": StringTensorType,
    }
    onnx.save(to_onnx(pipeline, initial_types=[(name, kind([None, 1])) for name, kind in kinds.items()]), path)
    return pipeline


def reviews(count, seed):
    """For `graphs.text_model`: the later words of WORDS are the more positive."""
    random = np.random.default_rng(seed)
    tokens = [random.integers(2, 50, random.integers(2, 14)) for _ in range(count)]
    labels = ["positive" if each.mean() + random.normal(0, 2) > 24.5 else "negative" for each in tokens]
    return [" ".join(WORDS[k] for k in each) for each in tokens], labels


def write_reviews(path, count, seed, heading="text"):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([(heading, "label"), *zip(*reviews(count, seed), strict=True)])
    return path


def word_tokenizer():
    tokenizer = Tokenizer(models.WordLevel({word: k for k, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(16)
    return tokenizer

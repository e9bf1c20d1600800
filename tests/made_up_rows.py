"""Saved scores and a tiny table model, from which a file is made in a moment."""

import numpy as np
import onnx
import pandas as pd

from calwrap.graph.builder import Builder, declare_tensor

CLASSES = ["late", "prompt"]


def draw_scores(count, seed, flipped=0.0):
    """Return calibrated scores. A share of the labels of young men is `flipped`."""
    random = np.random.default_rng(seed)
    chance = random.beta(0.3, 0.3, count).clip(0.001, 0.999)
    rows = pd.DataFrame({"late": chance, "prompt": 1 - chance})
    rows["sex"] = random.choice(["f", "m"], count, p=[0.7, 0.3])
    rows["age"] = random.choice(["young", "old"], count, p=[0.3, 0.7])
    is_hard = ((rows["sex"] == "m") & (rows["age"] == "young")) & (np.abs(chance - 0.5) < 0.45)
    is_late = (random.random(count) < chance) ^ (is_hard & (random.random(count) < flipped))
    return rows.assign(label=np.where(is_late, "late", "prompt"))


def write_table_model(path):
    """Write a model whose logits follow the column `debt`, and which ignores `height`."""
    add = Builder("n")
    debt = add("Add", "debt", add("Mul", "height", 0.0))
    add("Concat", debt, add("Neg", debt), axis=1, out="scores")
    inputs = [declare_tensor(name, np.float32, ["N", 1]) for name in ("debt", "height")]
    onnx.save(add.model(inputs, [declare_tensor("scores", np.float32, ["N", 2])]), path)


def draw_table(count, seed, giants=0.0):
    """Return rows for the table model. A share of them are `giants`, whose height is far beyond the usual."""
    random = np.random.default_rng(seed)
    debt = random.normal(0, 2, count)
    height = random.normal(170, 10, count) + 1000 * (random.random(count) < giants)
    is_late = random.logistic(size=count) < 2 * debt
    return pd.DataFrame({"debt": debt, "height": height, "label": np.where(is_late, "late", "prompt")})

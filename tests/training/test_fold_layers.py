"""`train` keeps a layer without each fold, and `export` calibrates on the training rows by those layers."""

from pathlib import Path

import numpy as np
import pytest

import calwrap
from calwrap.data.rows import Rows
from calwrap.data.sources import ArraySource
from calwrap.training.checkpoint import Checkpoint
from calwrap.training.fold_layers import FOLDS, deal_folds
from tests.training.test_texts import ENCODER, tickets


def train(table, **options):
    table.to_csv("tickets.csv", index=False)
    calwrap.train(data="tickets.csv", arch=f"hf:{ENCODER}", label="queue", text="Body", **options)


def test_folds_keep_copies_and_ids_together_and_spread_each_class():
    texts = np.array([f"text {row}" for row in range(100)] + ["Text 0!", "other"], object)
    ids = np.array([*map(str, range(101)), "1"], object)
    labels = np.r_[np.arange(100) % 4, 0, 1]
    folds = deal_folds(Rows(ArraySource({"text": texts}), np.arange(102), labels, ids=ids))
    assert folds[100:].tolist() == folds[:2].tolist()
    for label in range(4):
        assert np.bincount(folds[:100][labels[:100] == label]).tolist() == [5] * FOLDS


def test_labels_that_were_learned_by_heart_give_no_confidence_even_when_sorted_or_quantised():
    table = tickets(150, 0).assign(queue=np.random.default_rng(1).integers(3, size=150))
    table["split"] = np.repeat(["train", "val", "test"], [120, 15, 15])
    train(table, lr=0.2, batch_size=128, epochs=60)
    memorised = Checkpoint.load(Path("model.pt")).history[-1]["train_accuracy"]
    table.sort_values("Body").to_csv("tickets.csv", index=False)
    for options in {}, {"quantize": "int8"}:
        with pytest.warns(calwrap.CalwrapWarning):
            made = calwrap.export("model.pt", **options)["model"]
        assert made["calibration"]["out_of_fold_rows"] == 120
        assert made["calibration"]["raw"]["accuracy"] < 0.45 < memorised
        assert made["novelty_threshold"] is not None


def test_every_validation_row_certifies_unless_other_rows_are_given():
    train(tickets(600, 0), epochs=6)
    made = calwrap.export("model.pt", max_error=0.4)["model"]
    assert made["guarantee"]["tested_rows"] == made["data"]["rows"] == 120
    assert made["calibration"]["out_of_fold_rows"] == 420
    assert calwrap.evaluate("model.onnx", data="tickets.csv")["sets"]["T0"]["n"] == 60

    tickets(400, 1).to_csv("other.csv", index=False)
    made = calwrap.export("model.pt", data="other.csv", max_error=0.4)["model"]
    assert made["guarantee"]["tested_rows"] == 200
    assert "out_of_fold_rows" not in made["calibration"]


def test_a_cascade_of_long_texts_is_fitted_on_the_training_rows():
    table = tickets(300, 0)
    table["Body"] = table["Body"] + ". " + table["Body"] + "."
    train(table, epochs=3)
    made = calwrap.export("model.pt", first="auto")["model"]
    assert made["cascade"] and made["calibration"]["out_of_fold_rows"] == 210
    answers = calwrap.Predictor("model.onnx").predict(table)
    assert (answers["novelty"] > made["novelty_threshold"]).mean() < 0.1
